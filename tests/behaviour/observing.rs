//! The listener and the stats.

use std::time::Duration;

use wheelwork::{Listener, Outcome, Repeat, Scheduler, TaskInfo, TimerId};

use crate::support::*;

type ListenerEvent = (TimerId, Option<String>, Duration, Option<Outcome>);

struct Recorder(Log<ListenerEvent>);

impl Recorder {
    fn record(&self, task: &TaskInfo, outcome: Option<Outcome>) {
        self.0.push((task.id(), task.label().map(str::to_owned), task.lateness(), outcome));
    }
}

impl Listener for Recorder {
    fn before(&self, task: &TaskInfo) {
        self.record(task, None);
    }

    fn after(&self, task: &TaskInfo, outcome: Outcome) {
        self.record(task, Some(outcome));
    }
}

fn build_recorded_scheduler(log: &Log<ListenerEvent>) -> (Scheduler, wheelwork::ManualClock) {
    manual_with(Scheduler::builder().workers(1).listener(Recorder(log.clone())))
}

#[test]
fn a_listener_is_called_for_each_run_before_and_after_with_its_lateness() {
    let log = Log::new();
    let (scheduler, clock) = build_recorded_scheduler(&log);
    let own = clock.clone();
    let slow = scheduler.schedule(ms(1), move || own.advance(ms(7))).unwrap();
    let late = scheduler.labelled("late").schedule(ms(1), panic_silently).unwrap();
    scheduler.cancel(scheduler.schedule(ms(1), || {}).unwrap());
    clock.advance(ms(1));
    let label = Some("late".to_owned());
    let expected = [
        (slow, None, NOW, None),
        (slow, None, NOW, Some(Outcome::Done)),
        (late, label.clone(), ms(7), None),
        (late, label, ms(7), Some(Outcome::Panicked)),
    ];
    assert_eq!(log.take(), expected);
}

#[test]
fn a_label_stays_with_every_kind_of_task_through_every_run() {
    let log = Log::new();
    let (scheduler, clock) = build_recorded_scheduler(&log);
    let handle = scheduler.labelled("old").labelled("mine").blocking(NOW);
    handle.submit(ms(1), || {}).unwrap();
    handle.group().schedule(ms(2), || {}).unwrap();
    handle.retry(ms(3), [ms(1)], |run| run.is_last().then_some(()).ok_or(())).unwrap();
    handle.repeat(Repeat::every(ms(5)), |_| {}).unwrap();
    handle.keyed(|due| _ = due.again(ms(3))).insert((), ms(6), ()).unwrap();
    clock.advance(ms(10));

    let events = log.take();
    assert!(events.iter().all(|event| event.1.as_deref() == Some("mine")));
    let mut outcomes = [Outcome::Done; 8];
    outcomes[2] = Outcome::Failed;
    assert!(events.iter().filter_map(|event| event.3).eq(outcomes));
}

#[test]
fn stats_account_for_every_task() {
    let (scheduler, clock) = manual();
    let latch = Latch::blocking(&scheduler, 1);
    (0..20_000).for_each(|_| _ = scheduler.schedule(NOW, || {}).unwrap());
    scheduler.schedule(NOW, panic_silently).unwrap();
    scheduler.schedule(ms(1), || {}).unwrap();
    scheduler.cancel(scheduler.schedule(NOW, || {}).unwrap());
    wait_until(|| scheduler.stats().backlog == 20_001);
    assert_eq!(scheduler.pending(), 20_002);
    drop(latch);

    clock.advance(NOW);
    let stats = scheduler.stats();
    assert_eq!(
        (stats.scheduled, stats.ran, stats.panicked, stats.cancelled),
        (20_004, 20_001, 1, 1)
    );
    assert_eq!((stats.pending, stats.backlog, stats.refused), (1, 0, 0));
}

#[test]
fn lateness_shows_the_tasks_that_a_slow_one_delayed() {
    let (scheduler, clock) = manual();
    for number in 0..100 {
        let clock = clock.clone();
        scheduler
            .schedule(ms(1), move || clock.advance(if number == 70 { secs(1) } else { NOW }))
            .unwrap();
    }
    clock.advance(ms(1));
    let lateness = scheduler.stats().lateness;
    assert_eq!(
        [65.0, 66.0, 100.0].map(|percent| lateness.percentile(percent)),
        [NOW, secs(1), secs(1)]
    );
    assert_eq!(lateness.max(), secs(1));
}

#[test]
fn a_huge_backlog_is_estimated_well() {
    let (scheduler, _) = manual();
    let _latch = Latch::blocking(&scheduler, 1);
    (0..300_000).for_each(|_| _ = scheduler.schedule(NOW, || {}).unwrap());
    assert!(scheduler.stats().backlog.abs_diff(300_000) < 20_000);
}
