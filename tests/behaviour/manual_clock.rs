//! The manual clock is deterministic.

use std::thread;

use wheelwork::{Handle, Scheduler};

use crate::support::*;

#[test]
fn advance_stops_at_each_deadline_and_waits_for_its_tasks() {
    let ((scheduler, clock), log) = (manual_with(Scheduler::builder().workers(4)), Log::new());
    let (start, wall) = (clock.now(), clock.wall());
    for minutes in [30, 10, 20] {
        let (clock, log) = (clock.clone(), log.clone());
        let slow_task = move || {
            thread::sleep(ms(5));
            log.push(clock.now() - start);
        };
        scheduler.schedule(secs(minutes * 60), slow_task).unwrap();
    }
    clock.advance(secs(1800));
    assert_eq!(log.take(), [600, 1200, 1800].map(secs));
    assert_eq!((scheduler.now(), clock.wall()), (start + secs(1800), wall + secs(1800)));
}

#[test]
fn advance_follows_tasks_from_one_scheduler_to_another() {
    fn schedule_alternately(near: Handle, far: Handle, run_index: u64, log: Log<u64>) {
        log.push(run_index);
        // Three runs in each second.
        let delay = if run_index % 3 == 2 { secs(1) } else { NOW };
        let _ = far
            .clone()
            .schedule(delay, move || schedule_alternately(far, near, run_index + 1, log));
    }
    let ((left, clock), log) = (manual(), Log::new());
    let right = Scheduler::builder().clock(clock.clone()).build().unwrap();
    schedule_alternately(left.handle(), right.handle(), 0, log.clone());
    clock.advance(secs(20));
    assert!(log.take().into_iter().eq(0..63));
}

#[test]
fn ticks_count_from_when_a_scheduler_is_built() {
    let (clock, log) = (wheelwork::ManualClock::new(), Log::new());
    clock.advance(us(300));
    let scheduler = Scheduler::builder().clock(clock.clone()).build().unwrap();
    scheduler.schedule(ms(1), log.task(())).unwrap();
    clock.advance(ms(1));
    assert_eq!(log.take().len(), 1);
}

#[test]
fn advances_from_several_threads_add_up() {
    let (scheduler, clock) = manual();
    let start = clock.now();
    scheduler.repeat(wheelwork::Repeat::every(secs(1)), |_| {}).unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..25).for_each(|_| clock.advance(secs(1))));
        }
    });
    assert_eq!((clock.now() - start, scheduler.stats().ran), (secs(100), 100));
}

#[test]
fn advance_skips_no_run_while_another_thread_shrinks_the_scheduler() {
    let (scheduler, clock) = manual_with(Scheduler::builder().workers(2));
    (0..50).for_each(|_| _ = scheduler.repeat(wheelwork::Repeat::every(ms(1)), |_| {}).unwrap());
    thread::scope(|scope| {
        let advancing = scope.spawn(|| clock.advance(ms(300)));
        while !advancing.is_finished() {
            scheduler.shrink_to_fit();
            thread::yield_now();
        }
    });
    assert_eq!((scheduler.stats().ran, scheduler.check_invariants()), (50 * 300, 50));
}
