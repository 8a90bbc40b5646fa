//! The real code under shuttle, which picks the thread that goes next at every lock,
//! atomic and channel operation. Run `cargo test` in this directory; `SCHEDULES` sets
//! how many schedules of each kind a test tries.
//!
//! Time stands still on a manual clock, so only a wake-up gets a due task to run.

mod explore;
mod keyed_queue;
mod sleep;

use std::collections::HashSet;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use explore::{explore_fewer_schedules, explore_schedules};
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::sync::mpsc;
use shuttle::thread;
use wheelwork::future::Timer;
use wheelwork::{Builder, DelayQueue, Due, Keyed, ManualClock, Repeat, Scheduler, Task};

const NOW: Duration = Duration::ZERO;
const TICK: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

fn build_scheduler(builder: Builder) -> (Scheduler, ManualClock) {
    let clock = ManualClock::new();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

fn create_scheduler(workers: usize) -> (Scheduler, ManualClock) {
    build_scheduler(Scheduler::builder().workers(workers))
}

#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

impl Count {
    fn task(&self) -> impl Fn() + Send + use<> {
        let count = Arc::clone(&self.0);
        move || _ = count.fetch_add(1, SeqCst)
    }

    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }
}

#[test]
fn every_insert_and_reschedule_notifies_the_ticker() {
    explore_schedules(|| {
        let (scheduler, _) = create_scheduler(1);
        let handle = scheduler.handle();
        let other = thread::spawn(move || handle.submit(NOW, || {}).unwrap().join().unwrap());
        scheduler.submit(NOW, || {}).unwrap().join().unwrap();
        let moved = scheduler.submit(HOUR, || {}).unwrap();
        assert!(scheduler.reschedule(moved.id(), NOW));
        moved.join().unwrap();
        other.join().unwrap();
    });
}

/// Runs `task_count` tasks, so that this thread's next timers reuse indices that the wheel has seen.
fn create_used_scheduler(workers: usize, task_count: usize) -> (Scheduler, ManualClock) {
    let (scheduler, clock) = create_scheduler(workers);
    (0..task_count).for_each(|_| _ = scheduler.schedule(TICK, || {}).unwrap());
    clock.advance(TICK);
    (scheduler, clock)
}

#[test]
fn inserts_into_reused_indices_run_in_order() {
    explore_schedules(|| {
        let (scheduler, clock) = create_used_scheduler(1, 3);
        let order = Arc::new(Mutex::new(Vec::new()));
        for (number, delay) in [NOW, TICK, TICK, TICK, TICK].into_iter().enumerate() {
            let order = Arc::clone(&order);
            scheduler.schedule(delay, move || order.lock().unwrap().push(number)).unwrap();
        }
        clock.advance(TICK);
        assert!(order.lock().unwrap().iter().copied().eq(0..5));
    });
}

#[test]
fn an_insert_during_an_expiry_step_that_finds_nothing_is_not_lost() {
    explore_schedules(|| {
        let ((scheduler, clock), ran) = (create_used_scheduler(1, 2), Count::default());
        scheduler.cancel(scheduler.schedule(TICK, || {}).unwrap());
        let own = clock.clone();
        let advancer = thread::spawn(move || own.advance(TICK));
        // Gives the ticker time to begin its step.
        (0..thread_rng().gen_range(0..100)).for_each(|_| thread::yield_now());
        scheduler.schedule(TICK * 9, ran.task()).unwrap();
        advancer.join().unwrap();
        clock.advance(TICK * 9);
        assert_eq!(ran.get(), 1);
    });
}

#[test]
fn shutdown_returns_logged_and_linked_tasks_in_insertion_order() {
    explore_schedules(|| {
        let (scheduler, _) = create_scheduler(1);
        scheduler.schedule(NOW, || {}).unwrap();
        let ids = [(); 16].map(|()| scheduler.schedule(HOUR, || {}).ok());
        assert!(scheduler.shutdown().iter().map(Task::id).eq(ids));
    });
}

#[test]
fn an_insert_survives_shrinking_and_is_returned_by_shutdown() {
    explore_schedules(|| {
        let (scheduler, _) = create_used_scheduler(1, 3);
        let handle = scheduler.handle();
        let closer = thread::spawn(move || {
            scheduler.shrink_to_fit();
            scheduler.shutdown()
        });
        let accepted = [(); 3].map(|()| handle.schedule(HOUR, || {}).ok());
        let left = closer.join().unwrap();
        assert!(left.iter().map(Task::id).eq(accepted.into_iter().filter(Option::is_some)));
        assert_eq!(handle.check_invariants(), 0);
    });
}

#[test]
fn a_due_task_that_is_accepted_during_shutdown_is_run() {
    explore_schedules(|| {
        let ((scheduler, _), ran) = (create_used_scheduler(1, 1), Count::default());
        let handle = scheduler.handle();
        let closer = thread::spawn(move || scheduler.shutdown());
        let accepted = handle.schedule(NOW, ran.task()).is_ok();
        assert!(closer.join().unwrap().is_empty());
        assert_eq!(usize::from(accepted), ran.get());
    });
}

#[test]
fn cancel_or_the_worker_wins_but_not_both() {
    explore_schedules(|| {
        let ((scheduler, _), ran) = (create_scheduler(2), Count::default());
        let ids = [(); 3].map(|()| scheduler.schedule(NOW, ran.task()).unwrap());
        let handle = scheduler.handle();
        let other = thread::spawn(move || handle.cancel(ids[1]));
        let cancelled = ids.iter().filter(|&&id| scheduler.cancel(id)).count()
            + usize::from(other.join().unwrap());
        scheduler.wait_idle(NOW);
        assert_eq!(ran.get() + cancelled, 3);
    });
}

#[test]
fn reschedule_or_the_worker_wins_and_a_rescheduled_task_stays_linked() {
    explore_schedules(|| {
        let ((scheduler, clock), ran) = (create_scheduler(2), Count::default());
        let ids = [(); 3].map(|()| scheduler.schedule(NOW, ran.task()).unwrap());
        scheduler.reschedule(ids[1], NOW);
        let moved = ids.iter().filter(|&&id| scheduler.reschedule(id, TICK)).count();
        clock.advance(NOW);
        assert_eq!((ran.get(), scheduler.check_invariants()), (3 - moved, moved));
        clock.advance(TICK);
        assert_eq!((ran.get(), scheduler.check_invariants()), (3, 0));
    });
}

#[test]
fn a_batch_that_spans_pages_completes_and_rearms_in_each() {
    explore_schedules(|| {
        let ((scheduler, clock), ran) = (create_scheduler(2), Count::default());
        let arm = |_| {
            let (handle, once, again) = (scheduler.handle(), ran.task(), ran.clone());
            thread::spawn(move || {
                handle.schedule(TICK, once).unwrap();
                handle.repeat(Repeat::every(TICK), move |_| again.task()()).unwrap()
            })
        };
        let repeats = [0, 1].map(arm).map(|thread| thread.join().unwrap());
        clock.advance(TICK);
        assert_eq!((ran.get(), scheduler.check_invariants()), (4, 2));
        assert!(scheduler.cancel(repeats[0]));
        clock.advance(TICK);
        assert_eq!((ran.get(), scheduler.check_invariants()), (5, 1));
    });
}

#[test]
fn a_batch_is_passed_on_before_its_first_task_blocks() {
    explore_schedules(|| {
        let (scheduler, clock) = create_scheduler(2);
        let (release, released) = mpsc::channel();
        scheduler.schedule(TICK, move || released.recv().unwrap()).unwrap();
        scheduler.schedule(TICK, || {}).unwrap();
        scheduler.schedule(TICK, move || release.send(()).unwrap()).unwrap();
        clock.advance(TICK);
        assert_eq!((scheduler.stats().ran, scheduler.check_invariants()), (3, 0));
    });
}

#[test]
fn a_rearmed_retry_does_not_wait_behind_a_blocked_task() {
    explore_schedules(|| {
        let (scheduler, clock) = create_scheduler(2);
        let retry =
            scheduler.retry(TICK, [NOW], |run| run.is_last().then_some(()).ok_or(())).unwrap();
        let waiter = scheduler.submit(TICK, || retry.join().unwrap()).unwrap();
        clock.advance(TICK);
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
}

fn run_out_of_batches(concurrent_call: fn(&Scheduler)) {
    let (scheduler, _) = create_scheduler(1);
    let (release, released) = mpsc::channel();
    scheduler.schedule(NOW, move || released.recv().unwrap()).unwrap();
    let order = Arc::new(Mutex::new(Vec::new()));
    for number in 0..20 {
        let order = Arc::clone(&order);
        scheduler.schedule(NOW, move || order.lock().unwrap().push(number)).unwrap();
        // Gives the ticker the chance to spend a batch on each task.
        (0..80).for_each(|_| thread::yield_now());
    }
    release.send(()).unwrap();
    concurrent_call(&scheduler);
    scheduler.wait_idle(NOW);
    assert!(order.lock().unwrap().iter().copied().eq(0..20));
}

#[test]
fn a_ticker_that_ran_out_of_batches_is_woken_and_keeps_the_order() {
    explore_schedules(|| run_out_of_batches(|_| {}));
    explore_schedules(|| run_out_of_batches(|scheduler| scheduler.shrink_to_fit()));
}

#[test]
fn a_repeat_can_be_moved_or_cancelled_at_any_point_of_its_run() {
    explore_schedules(|| {
        let ((scheduler, clock), ran) = (create_scheduler(2), Count::default());
        let ids = [(); 3].map(|()| {
            let count = ran.task();
            scheduler.repeat(Repeat::every(HOUR).starting(TICK), move |_| count()).unwrap()
        });
        let handle = scheduler.handle();
        let caller = thread::spawn(move || {
            (0..30).for_each(|_| thread::yield_now());
            assert!(handle.cancel(ids[0]) && handle.reschedule(ids[1], 10 * TICK));
        });
        clock.advance(TICK);
        caller.join().unwrap();
        clock.advance(NOW);
        let before = ran.get();
        assert_eq!((scheduler.pending(), scheduler.check_invariants()), (2, 2));
        clock.advance(10 * TICK);
        assert_eq!(ran.get(), before + 1);
        clock.advance(HOUR);
        assert_eq!(ran.get(), before + 3);
    });
}

#[test]
fn shrinking_does_not_hide_repeats_from_the_manual_clock() {
    explore_schedules(|| {
        let (scheduler, clock) = create_scheduler(2);
        (0..3).for_each(|_| _ = scheduler.repeat(Repeat::every(TICK), |_| {}).unwrap());
        let handle = scheduler.handle();
        let shrinker = thread::spawn(move || (0..6).for_each(|_| handle.shrink_to_fit()));
        clock.advance(3 * TICK);
        assert_eq!(scheduler.stats().ran, 9);
        shrinker.join().unwrap();
    });
}

#[test]
fn the_limit_holds_and_no_blocked_producer_is_forgotten() {
    explore_schedules(|| {
        let ((scheduler, _), ran) =
            (build_scheduler(Scheduler::builder().workers(1).max_pending(1)), Count::default());
        let permit_holder = scheduler.schedule(HOUR, || {}).unwrap();
        let producers = [(); 2].map(|()| {
            let (handle, task) = (scheduler.blocking(Duration::MAX), ran.task());
            thread::spawn(move || {
                assert!(handle.schedule(NOW, task).is_ok() && handle.pending() <= 1)
            })
        });
        assert_eq!(ran.get(), 0);
        assert!(scheduler.cancel(permit_holder));
        producers.into_iter().for_each(|producer| producer.join().unwrap());
        scheduler.wait_idle(NOW);
        assert_eq!((ran.get(), scheduler.pending()), (2, 0));
    });
}

#[test]
fn only_one_of_two_gets_the_last_permit() {
    explore_schedules(|| {
        let (scheduler, _) = build_scheduler(Scheduler::builder().workers(1).max_pending(1));
        let handle = scheduler.handle();
        let other = thread::spawn(move || handle.schedule(HOUR, || {}).is_ok());
        assert_ne!(scheduler.schedule(HOUR, || {}).is_ok(), other.join().unwrap());
    });
}

type Values = Arc<Mutex<Vec<u8>>>;

fn create_keyed(
    scheduler: &Scheduler,
    on_due: fn(Due<(), u8>) -> Option<u8>,
) -> (Keyed<(), u8, BuildHasherDefault<DefaultHasher>>, Values) {
    let values = Values::default();
    let seen = Arc::clone(&values);
    let on_due = move |due| {
        let value = on_due(due);
        seen.lock().unwrap().extend(value);
    };
    (scheduler.keyed_with_hasher(BuildHasherDefault::new(), on_due), values)
}

#[test]
fn a_replaced_value_is_returned_or_comes_due_and_its_successor_is_not_early() {
    explore_schedules(|| {
        let (scheduler, clock) = create_scheduler(1);
        let (keyed, due) = create_keyed(&scheduler, |due| Some(*due.value()));
        keyed.insert((), NOW, 1).unwrap();
        (0..20).for_each(|_| thread::yield_now());
        let replaced = keyed.insert((), TICK, 2).unwrap();
        clock.advance(NOW);
        due.lock().unwrap().extend(replaced);
        assert_eq!((due.lock().unwrap().clone(), scheduler.pending()), (vec![1], 1));
        clock.advance(TICK);
        assert_eq!((due.lock().unwrap().clone(), scheduler.pending()), (vec![1, 2], 0));
    });
}

#[test]
fn a_cancelled_key_does_not_come_back_through_again() {
    explore_schedules(|| {
        let (scheduler, clock) = create_scheduler(1);
        let (keyed, _) = create_keyed(&scheduler, |due| due.again(HOUR).then_some(0));
        keyed.insert((), NOW, 1).unwrap();
        (0..20).for_each(|_| thread::yield_now());
        keyed.cancel(&());
        clock.advance(NOW);
        assert!(!keyed.contains_key(&()));
        assert_eq!((scheduler.pending(), scheduler.check_invariants()), (0, 0));
    });
}

fn each_task_has_one_outcome(shutdown: fn(&Scheduler) -> Vec<Task>) {
    let ((scheduler, _), ran) =
        (build_scheduler(Scheduler::builder().workers(2).max_pending(4)), Count::default());
    let repeats =
        [(); 2].map(|()| scheduler.repeat(Repeat::every(HOUR).starting(NOW), |_| {}).ok());
    let (handle, tasks) =
        (scheduler.blocking(Duration::MAX), [NOW, HOUR, HOUR].map(|delay| (delay, ran.task())));
    let producer = thread::spawn(move || {
        for (delay, task) in tasks {
            let _ = handle.schedule(delay, task).map_err(|refusal| refusal.into_inner().run());
        }
    });
    (0..20).for_each(|_| thread::yield_now());
    let left = shutdown(&scheduler);
    assert_eq!(left.iter().filter(|task| repeats.contains(&task.id())).count(), 2);
    left.into_iter().for_each(Task::run);
    producer.join().unwrap();
    assert_eq!(ran.get(), 3);
}

#[test]
fn shutdown_gives_each_task_one_outcome() {
    explore_schedules(|| each_task_has_one_outcome(Scheduler::shutdown));
}

#[test]
fn shutdown_now_gives_each_task_one_outcome() {
    explore_schedules(|| each_task_has_one_outcome(Scheduler::shutdown_now));
}

#[test]
fn shutdown_releases_a_task_that_waits_for_a_retry_while_every_worker_is_busy() {
    explore_schedules(|| {
        let (scheduler, _) = create_scheduler(2);
        let (release, released) = mpsc::channel();
        scheduler.schedule(NOW, move || released.recv().unwrap()).unwrap();
        let attempts = Count::default();
        let attempt = attempts.task();
        let retry =
            scheduler.retry(NOW, [HOUR], move |_| (attempt(), Err::<(), ()>(())).1).unwrap();
        // Two workers promise no order, and a retry that has not begun would need a third.
        let wait =
            move || (attempts.get() == 0 || retry.join().is_err()) && release.send(()).is_ok();
        let waiter = scheduler.submit(NOW, wait).unwrap();
        (0..20).for_each(|_| thread::yield_now());
        assert_eq!(scheduler.shutdown().len(), 1);
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn a_group_is_done_only_when_the_tasks_that_it_gained_are() {
    explore_schedules(|| {
        let (scheduler, _) = create_scheduler(2);
        let group = scheduler.group();
        let own = group.clone();
        group.schedule(NOW, move || _ = own.schedule(NOW, || {})).unwrap();
        assert_eq!(group.wait().ran, 2);
    });
}

#[test]
fn every_consumer_of_a_delay_queue_is_woken() {
    explore_schedules(|| {
        let clock = ManualClock::new();
        let queue = DelayQueue::builder().clock(clock.clone()).build().unwrap();
        let consumers = [true, false].map(|blocking| {
            let queue = queue.clone();
            thread::spawn(
                move || if blocking { queue.recv() } else { block_on(queue.recv_async()) },
            )
        });
        queue.insert(NOW, 1).unwrap();
        (0..40).for_each(|_| thread::yield_now());
        queue.insert(NOW, 2).unwrap();
        assert_eq!(
            consumers.map(|consumer| consumer.join().unwrap().unwrap()).iter().sum::<u8>(),
            3
        );
    });
}

#[test]
fn a_sleep_is_woken_however_its_polls_and_reset_meet_its_expiry() {
    explore_schedules(|| {
        let clock = ManualClock::new();
        let timer = Timer::builder().clock(clock.clone()).build().unwrap();
        let (mut sleep, deadline) = (timer.sleep(TICK), clock.now() + 2 * TICK);
        let sleeper = thread::spawn(move || {
            let _ = std::pin::pin!(&mut sleep)
                .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
            sleep.reset(deadline);
            block_on(sleep);
            assert!(timer.now() >= deadline);
        });
        clock.advance(2 * TICK);
        sleeper.join().unwrap();
    });
}

/// Lets the other threads run for a random number of steps below `max_count`.
fn yield_randomly(max_count: usize) {
    (0..thread_rng().gen_range(0..max_count)).for_each(|_| thread::yield_now());
}

/// Spawns a thread that shares the main thread's ring of shards. A thread's ring is its id
/// modulo the ring count, which divides 64.
fn spawn_on_own_ring<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> thread::JoinHandle<T> {
    let get_id = |thread: &thread::Thread| usize::from(thread.id());
    let own_id = get_id(&thread::current());
    loop {
        let filler = thread::spawn(|| {});
        let next_id = get_id(filler.thread()) + 1;
        filler.join().unwrap();
        if (next_id - own_id).is_multiple_of(64) {
            return thread::spawn(body);
        }
    }
}

/// Two threads insert three tasks each. Here a ring moves to its next shard after every two.
fn insert_into_one_ring(delay: Duration) {
    let ((scheduler, clock), order) = (create_scheduler(1), Arc::new(Mutex::new(Vec::new())));
    let insert_three = |thread_index: usize| {
        let (handle, order) = (scheduler.handle(), Arc::clone(&order));
        move || {
            [0, 1, 2].map(|number| {
                let order = Arc::clone(&order);
                let task = move || order.lock().unwrap().push((thread_index, number));
                handle.schedule(delay, task).unwrap()
            })
        }
    };
    let other = spawn_on_own_ring(insert_three(1));
    let ids: HashSet<_> = insert_three(0)().into_iter().chain(other.join().unwrap()).collect();
    clock.advance(TICK);
    assert_eq!((ids.len(), scheduler.check_invariants()), (6, 0));
    let mut order = order.lock().unwrap();
    order.sort_by_key(|&(thread_index, _)| thread_index);
    assert_eq!(*order, [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)]);
}

#[test]
fn two_threads_that_share_a_ring_lose_no_task_and_keep_their_order() {
    explore_fewer_schedules(3, || insert_into_one_ring(TICK));
    explore_fewer_schedules(3, || insert_into_one_ring(NOW));
}

#[test]
fn a_due_task_in_the_next_shard_overtakes_none_that_a_step_has_passed() {
    explore_schedules(|| {
        let ((scheduler, _), order) = (create_scheduler(1), Arc::new(Mutex::new(Vec::new())));
        let tasks = [0, 1, 2, 3, 4].map(|number| {
            let order = Arc::clone(&order);
            yield_randomly(60);
            scheduler.submit(NOW, move || order.lock().unwrap().push(number)).unwrap()
        });
        tasks.into_iter().for_each(|task| task.join().unwrap());
        assert_eq!(*order.lock().unwrap(), [0, 1, 2, 3, 4]);
    });
}

#[test]
fn a_stale_expiry_starts_neither_a_rescheduled_task_nor_the_next_task_at_its_index() {
    explore_schedules(|| {
        let ((scheduler, clock), ran) = (create_scheduler(1), Count::default());
        let ids = [(); 2].map(|()| scheduler.schedule(NOW, ran.task()).unwrap());
        yield_randomly(60);
        let is_rescheduled = scheduler.reschedule(ids[0], TICK);
        let is_cancelled = scheduler.cancel(ids[1]);
        scheduler.schedule(TICK, ran.task()).unwrap();
        clock.advance(NOW);
        assert_eq!(scheduler.deadline(ids[0]), is_rescheduled.then(|| clock.now() + TICK));
        assert_eq!(ran.get(), usize::from(!is_rescheduled) + usize::from(!is_cancelled));
        clock.advance(TICK);
        assert_eq!((ran.get() + usize::from(is_cancelled), scheduler.check_invariants()), (3, 0));
    });
}

fn rearm_during_shutdown(shutdown: fn(&Scheduler) -> Vec<Task>) {
    let (scheduler, _) = create_scheduler(2);
    let repeat = scheduler.repeat(Repeat::every(HOUR).starting(NOW), |_| {}).unwrap();
    let retry = scheduler.retry(NOW, [HOUR], |_| Err::<(), ()>(())).unwrap();
    yield_randomly(120);
    let returned = shutdown(&scheduler);
    let ids: HashSet<_> = returned.iter().filter_map(Task::id).collect();
    assert_eq!((returned.len(), ids), (2, [repeat, retry.id()].into()));
    assert!(retry.join().unwrap_err().is_cancelled());
    assert_eq!((scheduler.stats().cancelled, scheduler.check_invariants()), (0, 0));
}

#[test]
fn a_task_that_rearms_during_shutdown_is_returned_once() {
    explore_schedules(|| rearm_during_shutdown(Scheduler::shutdown));
    explore_schedules(|| rearm_during_shutdown(Scheduler::shutdown_now));
}

/// Only `join` waits here, as `advance` would notify the ticker and hide a lost wake-up.
#[test]
fn an_insert_between_the_tickers_step_and_its_sleep_wakes_it() {
    explore_schedules(|| {
        let (scheduler, _) = create_scheduler(1);
        for hours in [3, 2, 1] {
            // An earlier deadline starts a step, after which the ticker sleeps again.
            scheduler.schedule(hours * HOUR, || {}).unwrap();
            yield_randomly(30);
            scheduler.submit(NOW, || {}).unwrap().join().unwrap();
        }
        assert_eq!(scheduler.check_invariants(), 3);
    });
}
