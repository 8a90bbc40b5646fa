//! Wall-clock deadlines follow the wall clock, and no others do.

use std::time::Duration;

use wheelwork::{Missed, Repeat, Scheduler};

use crate::support::interfaces::{Futures, Queue, Tasks, Timers, for_each_interface};
use crate::support::*;

for_each_interface!(
    a_step_back_postpones_only_wall_deadlines,
    a_step_forward_hastens_only_wall_deadlines,
    a_step_forward_keeps_the_order,
    a_step_there_and_back_changes_nothing,
    reschedule_changes_which_clock_a_timer_follows,
    a_cancelled_wall_deadline_does_not_haunt_its_slot,
);

fn a_step_back_postpones_only_wall_deadlines<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    timers.add(clock.wall() + secs(60), log.task("wall"));
    timers.add(secs(60), log.task("relative"));
    timers.advance(&clock, secs(30));
    clock.set_wall(clock.wall() - secs(10));
    timers.advance(&clock, secs(40) - ms(1));
    assert_eq!(log.take(), ["relative"]);
    timers.advance(&clock, ms(1));
    assert_eq!((log.take(), timers.pending()), (vec!["wall"], 0));
}

fn a_step_forward_hastens_only_wall_deadlines<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    (0..5000).for_each(|_| _ = timers.add(clock.wall() + secs(60), log.task("passed")));
    timers.add(clock.wall() + secs(130), log.task("nearer"));
    timers.add(secs(60), log.task("relative"));
    timers.shrink_to_fit();
    clock.set_wall(clock.wall() + secs(120));
    timers.run_due();
    assert_eq!(log.take(), ["passed"; 5000]);
    for (wait, name) in [(10, "nearer"), (50, "relative")] {
        timers.advance(&clock, secs(wait) - ms(1));
        assert!(log.take().is_empty());
        timers.advance(&clock, ms(1));
        assert_eq!(log.take(), [name]);
    }
}

fn a_step_forward_keeps_the_order<T: Timers>() {
    assert_order_after_step::<T>(secs(10));
}

/// They all share one tick, so promise 5 does not ask for it, and key tables do not keep it.
#[test]
fn timers_that_a_step_makes_overdue_keep_the_order_of_their_deadlines() {
    assert_order_after_step::<Tasks>(HOUR);
    assert_order_after_step::<Queue>(HOUR);
    assert_order_after_step::<Futures>(HOUR);
}

fn assert_order_after_step<T: Timers>(step: Duration) {
    let ((timers, clock), log) = (T::manual(), Log::new());
    // Their slots are reused last first.
    let earlier: Vec<_> = (0..3000).map(|_| timers.add(HOUR, || {})).collect();
    earlier.into_iter().for_each(|id| _ = timers.cancel(id));
    for number in 0..3000 {
        let second = 60 - number % 3;
        timers.add(clock.wall() + secs(second), log.task((second, number)));
    }
    clock.set_wall(clock.wall() + step);
    timers.advance(&clock, secs(60));
    assert!(log.wait_for(3000).is_sorted());
}

fn a_step_there_and_back_changes_nothing<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let wall = clock.wall();
    timers.add(wall + secs(60), log.task(()));
    [wall - HOUR, wall + secs(50), wall].into_iter().for_each(|time| clock.set_wall(time));
    timers.advance(&clock, secs(60) - ms(1));
    assert!(log.take().is_empty());
    timers.advance(&clock, ms(1));
    assert_eq!(log.take().len(), 1);
}

fn reschedule_changes_which_clock_a_timer_follows<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    assert!(
        timers.reschedule(timers.add(clock.wall() + secs(60), log.task("now relative")), secs(60))
    );
    assert!(timers.reschedule(timers.add(secs(60), log.task("now wall")), clock.wall() + secs(60)));
    clock.set_wall(clock.wall() + HOUR);
    timers.run_due();
    assert_eq!(log.take(), ["now wall"]);
    clock.set_wall(clock.wall() - 2 * HOUR);
    timers.advance(&clock, secs(60));
    assert_eq!(log.take(), ["now relative"]);
}

fn a_cancelled_wall_deadline_does_not_haunt_its_slot<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    assert!(timers.cancel(timers.add(clock.wall() + HOUR, || {})));
    timers.add(secs(1), log.task(()));
    timers.advance(&clock, secs(1));
    assert_eq!(log.take().len(), 1);
}

#[test]
fn shutdown_judges_wall_deadlines_by_the_wall_clock() {
    let (scheduler, clock) = manual();
    scheduler.schedule(clock.wall() + secs(60), || {}).unwrap();
    clock.set_wall(clock.wall() - HOUR);
    assert_eq!(scheduler.shutdown()[0].deadline(), Some(clock.now() + HOUR + secs(60)));
}

#[test]
fn a_repeat_may_start_by_the_wall_clock() {
    let (scheduler, clock) = manual();
    scheduler.repeat(Repeat::every(secs(10)).starting(clock.wall() + HOUR), |_| {}).unwrap();
    clock.set_wall(clock.wall() + HOUR);
    clock.advance(secs(25));
    assert_eq!(scheduler.stats().ran, 3);
}

#[test]
fn a_repeat_that_a_step_makes_overdue_keeps_its_grid_also_in_a_busy_scheduler() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    for delay in [secs(100), secs(100) + ms(1)] {
        scheduler.schedule(delay, || {}).unwrap();
    }
    clock.advance(secs(100));
    let how = Repeat::every(secs(1)).missed(Missed::Burst).starting(clock.wall() + secs(10));
    let runs = log.clone();
    scheduler.repeat(how, move |run| runs.push(run.number())).unwrap();
    clock.set_wall(clock.wall() + ms(12_500));
    assert_eq!(log.take(), [1, 2, 3]);
    clock.advance(ms(500));
    assert_eq!(log.take(), [4]);
}

#[test]
fn a_wall_deadline_can_be_cancelled_at_the_very_end_of_time() {
    let (scheduler, clock) = manual_with(Scheduler::builder().tick(Duration::from_nanos(1)));
    let wall = clock.wall();
    clock.advance(Duration::MAX);
    scheduler.schedule(NOW, || {}).unwrap();
    clock.advance(NOW);
    clock.set_wall(wall);
    assert!(scheduler.cancel(scheduler.schedule(wall + HOUR, || {}).unwrap()));
}

#[test]
fn a_step_back_recalls_a_task_that_waits_for_a_worker() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let (deadline, own_clock) = (clock.wall() + ms(1), clock.clone());
    scheduler.schedule(deadline, move || own_clock.set_wall(deadline - HOUR)).unwrap();
    scheduler.schedule(deadline, log.task(())).unwrap();
    clock.advance(HOUR);
    assert!(log.take().is_empty());
    clock.advance(ms(1));
    assert_eq!(log.take().len(), 1);
}
