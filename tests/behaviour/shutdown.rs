//! The forms of shutdown, and what becomes of every task.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use wheelwork::{Repeat, Run, Scheduler, Summary, Task, TimerId};

use crate::support::*;

/// Shuts down while the one worker is blocked, and releases it once that has begun.
fn shut_down_while_blocked(
    scheduler: &Scheduler,
    latch: Latch,
    shutdown: fn(&Scheduler) -> Vec<Task>,
) -> Vec<Task> {
    let last = scheduler.submit(Duration::MAX, || {}).unwrap();
    let last_id = last.id();
    thread::scope(|scope| {
        let left = scope.spawn(|| shutdown(scheduler));
        assert!(last.join_timeout(TIMEOUT).unwrap().unwrap_err().is_cancelled());
        assert!(!left.is_finished(), "it must wait for the running task");
        drop(latch);
        left.join().unwrap().into_iter().filter(|task| task.id() != Some(last_id)).collect()
    })
}

#[test]
fn shutdown_runs_what_is_due_and_returns_the_rest_earliest_first() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    (0..20_000).for_each(|_| _ = scheduler.schedule(NOW, log.task("due")).unwrap());
    let never = scheduler.schedule(Duration::MAX, log.task("never")).unwrap();
    let wall = scheduler.schedule(clock.wall() + HOUR, log.task("wall")).unwrap();
    let soon = scheduler.schedule(ms(1), log.task("soon")).unwrap();

    let left = shut_down_while_blocked(&scheduler, latch, Scheduler::shutdown);
    assert_eq!(log.take(), ["due"; 20_000]);
    let described: Vec<_> = left.iter().map(|task| (task.id().unwrap(), task.deadline())).collect();
    assert_eq!(
        described,
        [(soon, Some(clock.now() + ms(1))), (wall, Some(clock.now() + HOUR)), (never, None)]
    );
    left.into_iter().for_each(Task::run);
    assert_eq!(log.take(), ["soon", "wall", "never"]);

    assert!(scheduler.shutdown().is_empty() && scheduler.shutdown_now().is_empty());
    assert!(!scheduler.cancel(soon) && scheduler.wait_idle_timeout(NOW, TIMEOUT));
    run_with_timeout(move || clock.advance(HOUR));
}

#[test]
fn shutdown_now_also_returns_what_is_due() {
    let ((scheduler, _), log) = (manual(), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    (0..20_000).for_each(|number| _ = scheduler.schedule(NOW, log.task(number)).unwrap());
    let left = shut_down_while_blocked(&scheduler, latch, Scheduler::shutdown_now);
    assert!(log.take().is_empty());
    left.into_iter().for_each(Task::run);
    assert!(log.take().into_iter().eq(0..20_000));
}

#[test]
fn shutdown_timeout_gives_up_on_a_stuck_task_and_so_does_drop() {
    let (scheduler, _) = manual();
    let _latch = Latch::blocking(&scheduler, 1);
    let ids = [NOW, HOUR].map(|delay| scheduler.schedule(delay, || {}).ok());
    let left = run_with_timeout(move || scheduler.shutdown_timeout(ms(10)));
    assert_eq!(left.iter().map(Task::id).collect::<Vec<_>>(), ids);
}

#[test]
fn shutdown_timeout_that_does_not_elapse_is_shutdown() {
    let ((scheduler, _), log) = (manual(), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    scheduler.schedule(NOW, log.task("due")).unwrap();
    assert!(
        shut_down_while_blocked(&scheduler, latch, |scheduler| scheduler
            .shutdown_timeout(Duration::MAX))
        .is_empty()
    );
    assert_eq!(log.take(), ["due"]);
}

#[test]
fn dropping_the_scheduler_runs_what_is_due_and_cancels_the_rest() {
    let ((scheduler, _), log) = (manual(), Log::new());
    scheduler.schedule(NOW, log.task("due")).unwrap();
    let future = scheduler.submit(HOUR, log.task("future")).unwrap();
    drop(scheduler);
    assert_eq!(log.take(), ["due"]);
    assert!(future.is_finished() && future.join().unwrap_err().is_cancelled());
}

#[test]
fn each_task_scheduled_during_shutdown_is_refused_run_or_returned_once() {
    for shutdown in [Scheduler::shutdown, Scheduler::shutdown_now].repeat(5) {
        let (scheduler, log) = (Scheduler::builder().workers(2).build().unwrap(), Log::new());
        let produce = |thread: u64| {
            let refused_at = (0..).find(|&number| {
                let scheduled =
                    scheduler.schedule(us(number % 3 * 700), log.task((thread, number)));
                scheduled.map_err(|refusal| refusal.into_inner().run()).is_err()
            });
            (0..=refused_at.unwrap()).map(move |number| (thread, number))
        };
        let offered: Vec<_> = thread::scope(|scope| {
            let producers: Vec<_> =
                (0..8).map(|thread| scope.spawn(move || produce(thread))).collect();
            wait_until(|| scheduler.stats().ran > 100);
            shutdown(&scheduler).into_iter().for_each(Task::run);
            producers.into_iter().flat_map(|producer| producer.join().unwrap()).collect()
        });
        let mut ran = log.take();
        ran.sort_unstable();
        assert!(ran == offered, "{} of {} ran", ran.len(), offered.len());
    }
}

#[test]
fn a_repeater_that_is_behind_ends_with_its_current_run_and_is_returned() {
    let (scheduler, latch, runs) = (Scheduler::new().unwrap(), Latch::new(), Log::new());
    let (block, log) = (latch.task(), runs.clone());
    let distant = scheduler.schedule(secs(30), || {}).ok();
    let repeater = scheduler
        .repeat(Repeat::every(ms(10)), move |run| (log.push(run.number()), block()).1)
        .ok();
    latch.wait_for(1);
    thread::sleep(ms(50));

    let left = shut_down_while_blocked(&scheduler, latch, Scheduler::shutdown);
    assert_eq!(runs.take(), [1]);
    assert_eq!(left.iter().map(Task::id).collect::<Vec<_>>(), [repeater, distant]);
    left.into_iter().for_each(Task::run);
    assert_eq!(runs.take(), [2]);
}

#[test]
fn a_running_task_that_waits_for_future_tasks_is_released() {
    let ((scheduler, _), latch) = (manual(), Latch::new());
    let group = scheduler.group();
    group.schedule(HOUR, || {}).unwrap();
    let submitted = scheduler.labelled("wrapped").submit(HOUR, || {}).unwrap();
    let retried = scheduler.retry(HOUR, [], |_| Ok::<(), ()>(())).unwrap();
    let started = latch.task();
    let waiter = scheduler.submit(NOW, move || {
        started();
        (submitted.join().is_err(), retried.join().is_err(), group.wait())
    });
    latch.wait_for(1);
    drop(latch);

    let retained = run_with_timeout(move || scheduler.shutdown());
    assert_eq!(
        waiter.unwrap().join().unwrap(),
        (true, true, Summary { cancelled: 1, ..Summary::default() })
    );
    assert_eq!(retained.len(), 3);
}

#[test]
fn nothing_is_rescheduled_once_shutdown_has_begun() {
    let (scheduler, log) = (Arc::new(manual().0), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    let [kept, cancelled] =
        ["kept", "cancelled"].map(|name| scheduler.schedule(NOW, log.task(name)).unwrap());
    let closing = Arc::clone(&scheduler);
    let left = thread::spawn(move || closing.shutdown());
    wait_until(|| !scheduler.reschedule(kept, NOW));
    assert!(!scheduler.reschedule(kept, HOUR) && scheduler.cancel(cancelled));
    drop(latch);
    assert!(left.join().unwrap().is_empty());
    assert_eq!(log.take(), ["kept"]);
}

#[test]
fn a_retry_that_outlasts_shutdown_timeout_ends_as_cancelled() {
    let ((scheduler, _), latch) = (manual(), Latch::new());
    let block = latch.task();
    let call = scheduler.retry(NOW, [NOW], move |_| (block(), Err::<(), ()>(())).1).unwrap();
    latch.wait_for(1);
    assert!(scheduler.shutdown_timeout(NOW).is_empty());
    drop(latch);
    assert!(call.join_timeout(TIMEOUT).unwrap().unwrap_err().is_cancelled());
    assert_eq!(scheduler.stats().cancelled, 1);
}

fn collect_ids(tasks: &[Task]) -> Vec<TimerId> {
    tasks.iter().map(|task| task.id().unwrap()).collect()
}

#[test]
fn shutdown_from_a_task_returns_due_repeats_and_retries_and_runs_due_one_shot_tasks() {
    let (scheduler, log) = (Arc::new(manual().0), Log::new());
    let (latch, shared) = (Latch::blocking(&scheduler, 1), Arc::clone(&scheduler));
    let caller = scheduler.submit(NOW, move || shared.shutdown()).unwrap();
    let (repeat_log, retry_log) = (log.clone(), log.clone());
    let schedule = Repeat::every(HOUR).starting(NOW);
    let repeat = scheduler.repeat(schedule, move |_| repeat_log.push("repeat")).unwrap();
    let attempt = move |_: &mut Run| (retry_log.push("retry"), Err::<(), ()>(())).1;
    let retry = scheduler.retry(NOW, [HOUR], attempt).unwrap();
    scheduler.schedule(NOW, log.task("one-shot")).unwrap();
    drop(latch);

    let returned = caller.join_timeout(TIMEOUT).unwrap().unwrap();
    assert_eq!(collect_ids(&returned), [repeat, retry.id()]);
    assert!(retry.join_timeout(TIMEOUT).unwrap().unwrap_err().is_cancelled());
    assert!(scheduler.shutdown().is_empty());
    assert_eq!(log.take(), ["one-shot"]);
    returned.into_iter().for_each(Task::run);
    assert_eq!(log.take(), ["repeat", "retry"]);
}

#[test]
fn a_later_shutdown_returns_the_repeat_and_retry_that_were_running_during_the_first() {
    let from_task: fn(&Arc<Scheduler>) -> Vec<Task> = |scheduler| {
        let shared = Arc::clone(scheduler);
        let caller = scheduler.submit(NOW, move || shared.shutdown()).unwrap();
        caller.join_timeout(TIMEOUT).unwrap().unwrap()
    };
    for first_shutdown in [from_task, |scheduler| scheduler.shutdown_timeout(NOW)] {
        let scheduler = Arc::new(manual_with(Scheduler::builder().workers(3)).0);
        let latch = Latch::new();
        let (block_repeat, block_retry) = (latch.task(), latch.task());
        let schedule = Repeat::every(secs(1)).starting(NOW);
        let repeat = scheduler.repeat(schedule, move |_| block_repeat()).unwrap();
        let retry =
            scheduler.retry(NOW, [HOUR], move |_| (block_retry(), Err::<(), ()>(())).1).unwrap();
        latch.wait_for(2);
        assert!(first_shutdown(&scheduler).is_empty());
        drop(latch);

        assert!(scheduler.wait_idle_timeout(NOW, TIMEOUT));
        assert_eq!(collect_ids(&scheduler.shutdown()), [repeat, retry.id()]);
        assert!(scheduler.shutdown().is_empty());
    }
}

#[test]
fn tasks_that_dropping_the_scheduler_cancels_are_counted() {
    let (scheduler, clock) = manual();
    let (handle, group) = (scheduler.handle(), scheduler.group());
    for kind in ClockKind::ALL {
        let deadline = kind.create_deadline(&clock, HOUR);
        scheduler.schedule(deadline, || {}).unwrap();
        scheduler.repeat(Repeat::every(HOUR).starting(deadline), |_| {}).unwrap();
        group.schedule(deadline, || {}).unwrap();
    }
    drop(scheduler);
    assert_eq!((handle.stats().cancelled, group.wait().cancelled), (6, 2));
}

#[test]
fn a_key_table_that_shutdown_drops_can_wait_for_a_returned_task() {
    run_with_timeout(|| {
        let (scheduler, _) = manual();
        let keyed = scheduler.keyed(drop);
        assert!(keyed.insert(1, HOUR, OnDrop::new(|| {})).is_ok());
        let (task, log) = (scheduler.submit(2 * HOUR, || {}).unwrap(), Log::new());
        let results = log.clone();
        let join = OnDrop::new(move || results.push(task.join().is_err()));
        assert!(keyed.insert(2, 2 * HOUR, join).is_ok());
        drop(keyed);
        assert_eq!((scheduler.shutdown().len(), log.take()), (1, vec![true]));
    });
}

#[test]
fn shutdown_returns_a_queued_task_whose_wall_clock_deadline_has_receded() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let (handle, own_clock, start, latch) =
        (scheduler.handle(), clock.clone(), clock.wall(), Latch::new());
    let block = latch.task();
    // Both tasks are in one batch, and the first ends once shutdown has begun.
    let step_back = move || {
        own_clock.set_wall(start - HOUR);
        block();
        wait_until(|| handle.schedule(HOUR, || {}).map(|id| handle.cancel(id)).is_err());
    };
    scheduler.schedule(start + ms(1), step_back).unwrap();
    let id = scheduler.schedule(start + ms(1), log.task("early")).unwrap();
    let advance = std::thread::spawn(move || clock.advance(ms(1)));
    latch.wait_for(1);
    drop(latch);
    assert!(scheduler.shutdown().iter().any(|task| task.id() == Some(id)));
    advance.join().unwrap();
    assert!(log.take().is_empty());
}
