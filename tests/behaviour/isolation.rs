//! A slow or panicking task harms no other.

use std::panic::resume_unwind;

use wheelwork::future::Timer;
use wheelwork::{DelayQueue, Handle, Listener, ManualClock, Outcome, Scheduler, TaskInfo, TimerId};

use crate::support::*;

#[test]
fn no_task_waits_behind_blocked_ones_while_a_worker_is_idle() {
    for (workers, tasks) in [(4, 1000), (2, 2), (40, 50_000)] {
        let scheduler = Scheduler::builder().workers(workers).build().unwrap();
        let (latch, log) = (Latch::new(), Log::new());
        let deadline = scheduler.now() + ms(20);
        // All workers but one get stuck, the first on the first task of all.
        let blockers = |number: usize| {
            number.is_multiple_of(tasks / (workers - 1))
                && number / (tasks / (workers - 1)) < workers - 1
        };
        for number in 0..tasks {
            if blockers(number) {
                scheduler.schedule(deadline, latch.task()).unwrap();
            } else {
                scheduler.schedule(deadline, log.task(())).unwrap();
            }
        }
        log.wait_for(tasks - (workers - 1));
    }
}

#[test]
fn a_backlog_far_beyond_the_channel_loses_nothing() {
    let (scheduler, log) = (Scheduler::builder().workers(1).build().unwrap(), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    (0..100_000).for_each(|number| _ = scheduler.schedule(NOW, log.task(number)).unwrap());
    drop(latch);
    assert!(log.wait_for(100_000).into_iter().eq(0..100_000));
}

fn good_tasks_still_run(scheduler: &Scheduler, clock: &ManualClock) {
    let log = Log::new();
    (0..100).for_each(|number| _ = scheduler.schedule(ms(1), log.task(number)).unwrap());
    let clock = clock.clone();
    run_with_timeout(move || clock.advance(ms(1)));
    assert_eq!(log.take().len(), 100);
}

#[test]
fn panics_in_tasks_are_counted_and_kill_no_worker() {
    let (scheduler, clock) = manual();
    (0..100).for_each(|_| _ = scheduler.schedule(NOW, panic_silently).unwrap());
    let payload_panics_when_dropped = || resume_unwind(Box::new(OnDrop::new(panic_silently)));
    scheduler.schedule(NOW, payload_panics_when_dropped).unwrap();
    good_tasks_still_run(&scheduler, &clock);
    let stats = scheduler.stats();
    assert_eq!((stats.panicked, stats.ran, stats.pending), (101, 100, 0));
}

#[test]
fn panics_in_destructors_are_counted_wherever_they_run() {
    let (scheduler, clock) = manual();
    let create_panicking_value = || OnDrop::new(panic_silently);
    assert!(scheduler.cancel(scheduler.schedule(HOUR, create_panicking_value().task()).unwrap()));
    scheduler.schedule(NOW, create_panicking_value().task()).unwrap();
    scheduler.submit(ms(1), create_panicking_value).unwrap();
    scheduler.keyed(drop).insert(1, NOW, create_panicking_value()).unwrap();
    let retained = create_panicking_value();
    let stop = move |run: &mut wheelwork::Run| (run.stop(), _ = &retained).0;
    scheduler.repeat(wheelwork::Repeat::every(ms(1)), stop).unwrap();
    let retried = scheduler.retry(NOW, [NOW], move |run| {
        if run.is_last() { Ok(7) } else { Err(create_panicking_value()) }
    });

    good_tasks_still_run(&scheduler, &clock);
    assert!(matches!(retried.unwrap().join(), Ok(Ok(7))));
    assert_eq!((scheduler.stats().panicked, scheduler.pending()), (6, 0));

    let (handle, log) = (scheduler.handle(), Log::new());
    (0..2).for_each(|_| _ = scheduler.schedule(HOUR, create_panicking_value().task()).unwrap());
    scheduler.schedule(HOUR, OnDrop::new(log.task("dropped")).task()).unwrap();
    drop(scheduler);
    assert_eq!((handle.stats().panicked, log.take()), (8, vec!["dropped"]));
}

#[test]
fn a_panicking_listener_stops_no_task() {
    struct Panics;
    impl Listener for Panics {
        fn before(&self, _: &TaskInfo) {
            panic_silently();
        }
        fn after(&self, _: &TaskInfo, _: Outcome) {
            panic_silently();
        }
    }
    let (scheduler, clock) = manual_with(Scheduler::builder().workers(1).listener(Panics));
    good_tasks_still_run(&scheduler, &clock);
    assert_eq!((scheduler.stats().panicked, scheduler.stats().ran), (200, 100));
}

#[test]
fn a_panicking_waker_stops_no_other_wake_up() {
    let (scheduler, clock) = manual();
    let timer = Timer::builder().clock(clock.clone()).build().unwrap();
    let queue = DelayQueue::builder().clock(clock.clone()).build().unwrap();
    let (bad, good) = (waker(panic_silently), Poller::new());

    let mut sleeps = [timer.sleep(ms(1)), timer.sleep(ms(1))];
    let mut receives = [Box::pin(queue.recv_async()), Box::pin(queue.recv_async())];
    let mut joined = scheduler.submit(ms(1), || 7).unwrap();
    queue.insert(ms(1), ()).unwrap();
    assert!(poll_with(&mut sleeps[0], &bad).is_pending() && good.poll(&mut sleeps[1]).is_pending());
    assert!(
        poll_with(&mut receives[0], &bad).is_pending() && good.poll(&mut receives[1]).is_pending()
    );
    assert!(poll_with(&mut joined, &bad).is_pending());

    good_tasks_still_run(&scheduler, &clock);
    assert_eq!((good.wakes(), timer.panicked(), scheduler.stats().panicked), (2, 1, 1));
    assert_eq!(joined.join().unwrap(), 7);
}

#[test]
fn a_task_that_rearms_at_zero_delay_forever_starves_nobody() {
    fn rearm(handle: Handle) {
        let _ = handle.clone().schedule(NOW, move || rearm(handle));
    }
    run_with_timeout(|| {
        let scheduler = Scheduler::builder().workers(1).build().unwrap();
        rearm(scheduler.handle());
        scheduler.keyed(|due| _ = due.again(NOW)).insert((), NOW, ()).unwrap();
        scheduler.retry(NOW, std::iter::repeat(NOW), |_| Err::<(), ()>(())).unwrap();
        scheduler.submit(ms(10), || {}).unwrap().join().unwrap();
        assert_eq!(scheduler.shutdown().len(), 1, "the retry is returned");
    });
}

#[test]
fn a_busy_pool_delays_no_future() {
    let scheduler = Scheduler::builder().workers(1).build().unwrap();
    let _latch = Latch::blocking(&scheduler, 1);
    run_with_timeout(|| futures::executor::block_on(wheelwork::future::sleep(ms(2))));
}

#[test]
fn a_joiners_panicking_waker_harms_nothing_however_the_task_ends() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let watched = |mut handle: wheelwork::JoinHandle<_>| {
        assert!(poll_with(&mut handle, &waker(panic_silently)).is_pending());
        handle.id()
    };
    let create_panicking_value = || Some(OnDrop::new(panic_silently));
    watched(scheduler.submit(ms(1), create_panicking_value).unwrap());
    assert!(scheduler.cancel(watched(scheduler.submit(HOUR, create_panicking_value).unwrap())));
    let retained = create_panicking_value();
    assert!(scheduler.cancel(watched(scheduler.submit(HOUR, || retained).unwrap())));
    good_tasks_still_run(&scheduler, &clock);
    assert_eq!(scheduler.stats().panicked, 5);

    let ran = log.task(());
    watched(scheduler.submit(HOUR, || (ran(), None).1).unwrap());
    scheduler.shutdown().into_iter().for_each(wheelwork::Task::run);
    assert_eq!((log.take().len(), scheduler.stats().panicked), (1, 6));
}

#[test]
fn a_join_handles_panicking_waker_is_counted_however_its_task_ends() {
    type EndTask = fn(Scheduler, &ManualClock, TimerId);
    let endings: [(&str, EndTask); 6] = [
        ("shutdown", |scheduler, _, _| drop(scheduler.shutdown())),
        ("shutdown_now", |scheduler, _, _| drop(scheduler.shutdown_now())),
        ("shutdown_timeout", |scheduler, _, _| drop(scheduler.shutdown_timeout(TIMEOUT))),
        ("drop", |scheduler, _, _| drop(scheduler)),
        ("cancel", |scheduler, _, id| assert!(scheduler.cancel(id))),
        ("expiry", |_scheduler, clock, _| clock.advance(HOUR)),
    ];
    for (name, end_task) in endings {
        for is_retry in [false, true] {
            let (scheduler, clock) = manual();
            let mut task = match is_retry {
                true => scheduler.retry(HOUR, [], |_| Ok::<(), ()>(())).unwrap(),
                false => scheduler.submit(HOUR, || Ok(())).unwrap(),
            };
            assert!(poll_with(&mut task, &waker(panic_silently)).is_pending());
            let handle = scheduler.handle();
            end_task(scheduler, &clock, task.id());
            assert!(task.is_finished());
            assert_eq!(handle.stats().panicked, 1, "{name}, is_retry = {is_retry}");
        }
    }
}

#[test]
fn a_consumers_panicking_waker_is_counted_at_expiry_and_at_close() {
    let clock = ManualClock::new();
    let queue = DelayQueue::builder().clock(clock.clone()).build().unwrap();
    let mut receive = Box::pin(queue.recv_async());
    assert!(poll_with(&mut receive, &waker(panic_silently)).is_pending());
    queue.insert(ms(1), 7).unwrap();
    clock.advance(ms(1));
    assert_eq!((queue.panicked(), queue.try_recv()), (1, Ok(7)));

    assert!(poll_with(&mut receive, &waker(panic_silently)).is_pending());
    assert!(queue.close().is_empty());
    assert_eq!(queue.panicked(), 2);
}
