//! Groups, and waiting until idle.

use std::time::{Duration, Instant};

use wheelwork::{Group, Scheduler, Summary};

use crate::support::*;

#[test]
fn a_summary_counts_each_kind_of_end_but_no_refusal() {
    let (scheduler, clock) = manual_with(Scheduler::builder().max_pending(4));
    let group = scheduler.group();
    assert_eq!(group.wait(), Summary::default());
    group.schedule(secs(1), || {}).unwrap();
    group.schedule(secs(1), || {}).unwrap();
    group.schedule(secs(2), panic_silently).unwrap();
    let cancelled = group.schedule(HOUR, || {}).unwrap();
    assert!(group.schedule(NOW, || {}).is_err() && scheduler.cancel(cancelled));

    clock.advance(secs(1));
    assert!(!group.is_done() && group.wait_timeout(ms(1)).is_none());
    clock.advance(secs(1));
    assert!(group.is_done());
    assert_eq!(
        group.wait_timeout(Duration::MAX),
        Some(Summary { ran: 2, panicked: 1, cancelled: 1 })
    );
}

#[test]
fn cancel_all_finds_every_waiting_task_of_a_long_lived_group_and_no_other() {
    let (scheduler, clock) = manual();
    let group = scheduler.group();
    scheduler.schedule(HOUR, || {}).unwrap();
    for _ in 0..50 {
        group.schedule(HOUR, || {}).unwrap();
        (0..100).for_each(|_| _ = group.schedule(NOW, || {}).unwrap());
        clock.advance(NOW);
    }
    assert_eq!((group.cancel_all(), scheduler.pending()), (50, 1));
    assert_eq!(group.wait(), Summary { ran: 5000, panicked: 0, cancelled: 50 });
}

#[test]
fn wait_includes_the_tasks_that_tasks_add() {
    fn spread(group: Group, depth: u32) {
        for _ in 0..2 * depth.min(1) {
            let own = group.clone();
            group.schedule(us(u64::from(depth % 2) * 100), move || spread(own, depth - 1)).unwrap();
        }
    }
    let scheduler = Scheduler::new().unwrap();
    let group = scheduler.group();
    spread(group.clone(), 10);
    assert_eq!(group.wait_timeout(TIMEOUT).unwrap().ran, 2046);
}

#[test]
fn a_pending_or_running_task_is_not_idle() {
    let (scheduler, _) = manual();
    let latch = Latch::blocking(&scheduler, 1);
    let idle_while_running = scheduler.wait_idle_timeout(NOW, ms(5));
    drop(latch);
    assert!(!idle_while_running && scheduler.wait_idle_timeout(NOW, TIMEOUT));

    let id = scheduler.schedule(HOUR, || {}).unwrap();
    assert!(!scheduler.wait_idle_timeout(NOW, ms(5)));
    let handle = scheduler.handle();
    let waiter = std::thread::spawn(move || handle.wait_idle(NOW));
    // Lets it begin to wait. The test holds either way.
    std::thread::sleep(ms(10));
    scheduler.cancel(id);
    run_with_timeout(|| waiter.join().unwrap());
    assert!(!scheduler.wait_idle_timeout(Duration::MAX, ms(5)));
}

#[test]
fn activity_restarts_the_idle_period() {
    let (scheduler, _) = manual();
    let (handle, idle_period) = (scheduler.handle(), ms(200));
    let waiter = std::thread::spawn(move || (handle.wait_idle(idle_period), Instant::now()).1);
    let before_start = Instant::now();
    std::thread::sleep(ms(50));
    let disturbed_at = Instant::now();
    scheduler.schedule(NOW, || {}).unwrap();
    // On a stalled machine the first idle period may have ended undisturbed.
    let expected = if before_start.elapsed() < idle_period / 2 {
        disturbed_at
    } else {
        before_start - idle_period / 2
    };
    assert!(run_with_timeout(|| waiter.join().unwrap()) >= expected + idle_period);
}
