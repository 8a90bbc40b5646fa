//! Tick order, and insertion order within a tick.

use std::thread;

use crate::support::interfaces::{Timers, for_each_interface};
use crate::support::*;

for_each_interface!(one_tick_keeps_the_order_of_insertion, ticks_keep_their_order_across_threads);

fn one_tick_keeps_the_order_of_insertion<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let deadline = clock.now() + secs(200);
    for number in 0..20_000 {
        timers.add(deadline, log.task(number));
        if number % 1000 == 999 {
            // An idle wheel stands still, and would link them all on one level.
            timers.add(ms(9999), || {});
            timers.advance(&clock, ms(9999));
        }
    }
    timers.advance(&clock, secs(1));
    assert!(log.take().into_iter().eq(0..20_000));
}

/// A task makes time jump, so every thread's wheel is far behind at once.
fn ticks_keep_their_order_across_threads<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    thread::scope(|scope| {
        for seed in 0..6 {
            let (timers, log) = (&timers, &log);
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for tick in std::iter::repeat_with(|| random.u64(2..3000)).take(3000) {
                    timers.add(ms(tick), log.task(tick));
                }
            });
        }
    });
    let slow = clock.clone();
    timers.add(ms(1), move || slow.advance(secs(3)));
    timers.advance(&clock, ms(1));
    let ticks = log.take();
    assert_eq!(ticks.len(), 18_000);
    assert!(ticks.is_sorted());
}

#[test]
fn an_overdue_task_does_not_overtake_one_that_is_due() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let long_ago = clock.now();
    clock.advance(HOUR);
    let latch = Latch::blocking(&scheduler, 1);
    scheduler.schedule(NOW, log.task("due")).unwrap();
    scheduler.schedule(long_ago, log.task("overdue")).unwrap();
    drop(latch);
    assert_eq!(log.wait_for(2), ["due", "overdue"]);
}

#[test]
fn the_next_run_of_a_repeat_is_not_overtaken_while_a_slow_task_runs() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let (runs, own) = (log.clone(), clock.clone());
    scheduler.repeat(wheelwork::Repeat::every(ms(10)), move |_| runs.push("repeat")).unwrap();
    let slow = move || {
        own.advance(ms(25));
        // Lets the ticker send what is due. The test holds either way.
        thread::sleep(ms(10));
    };
    scheduler.schedule(ms(10), slow).unwrap();
    scheduler.schedule(ms(30), log.task("later")).unwrap();
    clock.advance(ms(10));
    assert_eq!(log.take(), ["repeat", "repeat", "later"]);
}

#[test]
fn tasks_that_reuse_the_entries_of_those_that_ran_keep_their_order_and_their_own_ids() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let spent: Vec<_> = (0..100).map(|_| scheduler.schedule(ms(1), || {}).unwrap()).collect();
    clock.advance(ms(1));
    let ids: Vec<_> = (0..200).map(|n| scheduler.schedule(secs(1), log.task(n)).unwrap()).collect();
    assert!(!spent.iter().any(|&id| scheduler.cancel(id) || scheduler.reschedule(id, HOUR)));
    assert!(scheduler.cancel(ids[0]) && scheduler.reschedule(ids[1], HOUR));
    clock.advance(secs(1));
    assert!(log.take().into_iter().eq(2..200));

    let later = (0..300).map(|_| scheduler.schedule(HOUR, || {}).ok());
    let expected: Vec<_> = [Some(ids[1])].into_iter().chain(later).collect();
    assert!(scheduler.shutdown().iter().map(|task| task.id()).eq(expected));
}

/// So many tasks from one thread are spread over all the shards of its ring, and more than once.
#[test]
fn a_large_number_of_tasks_keep_their_order_among_rescheduled_ones() {
    const TASK_COUNT: u64 = 300_000;
    let ((scheduler, clock), log) = (manual(), Log::new());
    let get_delay = |number: u64| secs(2) + ms(number % 3);
    let mut rng = fastrand::Rng::with_seed(1);
    for number in 0..TASK_COUNT {
        let kind = ClockKind::ALL[rng.usize(..ClockKind::ALL.len())];
        let deadline = kind.create_deadline(&clock, get_delay(number));
        scheduler.schedule(deadline, log.task(number)).unwrap();
        if number % 1000 == 0 {
            // It is postponed from a slot that cascades first, and must hold no older task back.
            let id = scheduler.schedule(secs(1), || {}).unwrap();
            assert!(scheduler.reschedule(id, get_delay(number)));
        }
    }
    clock.advance(secs(3));
    let numbers = log.take();
    assert_eq!(numbers.len() as u64, TASK_COUNT);
    assert!(numbers.is_sorted_by_key(|&number| (get_delay(number), number)));
}
