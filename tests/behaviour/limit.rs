//! `max_pending`, refusals and back-pressure.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use wheelwork::{Handle, ManualClock, Repeat, ScheduleError, Scheduler};

use crate::support::*;

fn build_limited_scheduler(limit: usize) -> (Scheduler, ManualClock) {
    manual_with(Scheduler::builder().workers(1).max_pending(limit))
}

type Way = fn(&Handle) -> Result<(), ScheduleError>;

/// Every way of scheduling one timer, an hour away.
const WAYS: [Way; 6] = [
    |handle| Ok(handle.schedule(HOUR, || {}).map(drop)?),
    |handle| Ok(handle.submit(HOUR, || {}).map(drop)?),
    |handle| Ok(handle.repeat(Repeat::every(HOUR), |_| {}).map(drop)?),
    |handle| Ok(handle.retry(HOUR, [], |_| Ok::<(), ()>(())).map(drop)?),
    |handle| Ok(handle.group().schedule(HOUR, || {}).map(drop)?),
    |handle| Ok(handle.keyed(drop).insert(1, HOUR, ()).map(drop)?),
];

#[test]
fn the_limit_is_exact_among_many_threads() {
    let (scheduler, _) = build_limited_scheduler(1000);
    let accepted = AtomicUsize::new(0);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for id in (0..500).filter_map(|_| scheduler.schedule(HOUR, || {}).ok()) {
                    assert!(scheduler.pending() <= 1000 && scheduler.reschedule(id, HOUR));
                    accepted.fetch_add(1, SeqCst);
                }
            });
        }
    });
    let stats = scheduler.stats();
    assert_eq!((accepted.into_inner(), stats.pending, stats.refused), (1000, 1000, 3000));
}

#[test]
fn a_place_is_held_while_due_and_freed_by_the_start_or_a_cancel() {
    let (scheduler, _) = build_limited_scheduler(1);
    let _latch = Latch::blocking(&scheduler, 1);
    let due = scheduler.schedule(NOW, || {}).unwrap();
    assert!(scheduler.schedule(NOW, || {}).unwrap_err().is_full());
    assert!(scheduler.cancel(due));
    scheduler.schedule(NOW, || {}).unwrap();
}

#[test]
fn every_way_of_scheduling_counts_and_is_refused() {
    for way in WAYS {
        let (scheduler, _) = build_limited_scheduler(1);
        assert_eq!((way(&scheduler), way(&scheduler)), (Ok(()), Err(ScheduleError::Full)));
        assert_eq!(scheduler.pending(), 1);
        drop(scheduler.shutdown());
        assert_eq!(way(&scheduler), Err(ScheduleError::ShutDown));
        let stats = scheduler.stats();
        assert_eq!((stats.scheduled, stats.refused, stats.pending), (1, 2, 0));
    }
}

#[test]
fn the_caller_can_run_any_refused_task() {
    let ((scheduler, clock), log) = (build_limited_scheduler(1), Log::new());
    scheduler.schedule(HOUR, || {}).unwrap();
    let (repeated, retried) = (log.clone(), log.clone());
    let refusals = [
        scheduler.schedule(secs(1), log.task((1, true))).unwrap_err(),
        scheduler.submit(secs(1), log.task((1, true))).unwrap_err(),
        scheduler.group().schedule(secs(1), log.task((1, true))).unwrap_err(),
        scheduler
            .repeat(Repeat::every(secs(1)), move |run| repeated.push((run.number(), run.is_last())))
            .unwrap_err(),
        scheduler
            .retry(secs(1), [NOW], move |run| {
                retried.push((run.number(), run.is_last()));
                Err::<(), ()>(())
            })
            .unwrap_err(),
    ];
    for refusal in refusals {
        assert!(refusal.is_full() && !refusal.is_shut_down());
        let task = refusal.into_inner();
        assert_eq!((task.id(), task.deadline()), (None, Some(clock.now() + secs(1))));
        task.run();
        assert_eq!(log.take(), [(1, true)]);
    }
}

#[test]
fn a_blocking_handle_waits_for_room_or_for_shutdown() {
    for (way, shut_down) in WAYS.into_iter().flat_map(|way| [(way, false), (way, true)]) {
        let (scheduler, _) = build_limited_scheduler(1);
        let occupant = scheduler.schedule(HOUR, || {}).unwrap();
        let blocking_handle = scheduler.blocking(Duration::MAX);
        let producer = thread::spawn(move || way(&blocking_handle));
        // Lets it begin to wait. The test holds either way.
        thread::sleep(ms(10));
        assert!(!producer.is_finished());
        if shut_down {
            drop(scheduler.shutdown());
        } else {
            scheduler.cancel(occupant);
        }
        let expected = if shut_down { Err(ScheduleError::ShutDown) } else { Ok(()) };
        assert_eq!(run_with_timeout(|| producer.join().unwrap()), expected);
        assert_eq!(scheduler.pending(), usize::from(!shut_down));
    }
}

#[test]
fn a_blocking_handle_gives_up_after_its_wait() {
    let (scheduler, _) = build_limited_scheduler(1);
    scheduler.schedule(HOUR, || {}).unwrap();
    for way in WAYS {
        let start = Instant::now();
        assert_eq!(way(&scheduler.blocking(ms(10))), Err(ScheduleError::Full));
        assert!(start.elapsed() >= ms(10));
    }
}

#[test]
fn blocked_producers_all_get_through() {
    let scheduler = Scheduler::builder().workers(2).max_pending(3).build().unwrap();
    let producer = scheduler.blocking(TIMEOUT);
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| (0..1000).for_each(|_| _ = producer.schedule(NOW, || {}).unwrap()));
        }
    });
    assert!(scheduler.wait_idle_timeout(NOW, TIMEOUT));
    assert_eq!((scheduler.stats().ran, scheduler.stats().refused), (6000, 0));
}

/// Ten tasks arrive in each tick, and each takes a tick to run.
fn overload(scheduler: &Scheduler, clock: &ManualClock, arrivals: u64) -> Arc<AtomicUsize> {
    fn produce(
        handle: Handle,
        clock: ManualClock,
        by_caller: Arc<AtomicUsize>,
        left: Arc<AtomicUsize>,
    ) {
        clock.advance(ms(1));
        for _ in 0..10 {
            if left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err() {
                return;
            }
            let next = (handle.clone(), clock.clone(), Arc::clone(&by_caller), Arc::clone(&left));
            if let Err(refusal) =
                handle.schedule(NOW, move || produce(next.0, next.1, next.2, next.3))
            {
                by_caller.fetch_add(refusal.is_full().into(), SeqCst);
            }
        }
    }
    let refused = Arc::<AtomicUsize>::default();
    let first = (
        scheduler.handle(),
        clock.clone(),
        Arc::clone(&refused),
        Arc::new((arrivals as usize - 1).into()),
    );
    scheduler.schedule(NOW, move || produce(first.0, first.1, first.2, first.3)).unwrap();
    clock.advance(NOW);
    refused
}

#[test]
fn under_tenfold_overload_a_limit_caps_the_queue_and_each_refusal_comes_back() {
    let (scheduler, clock) = build_limited_scheduler(100);
    let came_back = overload(&scheduler, &clock, 20_000).load(SeqCst) as u64;
    let stats = scheduler.stats();
    assert_eq!((stats.refused, stats.ran + came_back), (came_back, 20_000));
    assert!(came_back > 17_000);
    assert!(stats.lateness.max() <= ms(100), "no more than the limit was ever ahead");
}

#[test]
fn under_tenfold_overload_nothing_is_lost_without_a_limit_and_lateness_recovers() {
    let (scheduler, clock) = manual();
    assert_eq!(overload(&scheduler, &clock, 20_000).load(SeqCst), 0);
    let stats = scheduler.stats();
    assert_eq!((stats.ran, stats.backlog), (20_000, 0));
    assert!(stats.lateness.max() > secs(17));

    let (due, handle) = (clock.now() + ms(5), scheduler.handle());
    let ran_at = scheduler.submit(due, move || handle.now()).unwrap();
    clock.advance(secs(1));
    assert_eq!(ran_at.join().unwrap(), due);
}
