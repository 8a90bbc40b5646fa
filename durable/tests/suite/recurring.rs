//! Recurring timers in a real store. Their schedules are tested on the manual clock.

use std::time::Duration;

use wheelwork_durable::{Outcome, Recurrence, State};

use crate::database::{Database, HOUR, KIND, NOW};
use crate::manual_worker::{ManualWorker, SHORT_LEASE, build_worker};
use crate::outcomes::wait_for_parked_timer;
use crate::overlap::assert_nothing_starts;

#[test]
fn registering_again_keeps_the_next_run_unless_the_recurrence_differs() {
    let database = Database::new();
    let timers = database.open();
    let register = |period, payload: &str| {
        timers.schedule_recurring(KIND, "a", Recurrence::every(period), payload).unwrap();
        timers.get(KIND, "a").unwrap().unwrap()
    };
    let (first, again) = (register(HOUR, "first"), register(HOUR, "second"));
    assert_eq!((again.due, &*again.payload), (first.due, "\"second\""));
    assert_eq!(again.recurrence.unwrap(), "every 3600.000000 s");
    assert!(register(HOUR * 2, "").due > first.due + HOUR);

    assert!(!timers.try_schedule(KIND, "a", HOUR, "").unwrap());
    timers.schedule(KIND, "a", NOW, "once").unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    assert_eq!(manual.next().payload, "once");
    manual.finish();
    assert_eq!(database.count("true"), 0);
}

#[test]
fn occurrences_do_not_overlap_and_stay_on_their_grid() {
    const PERIOD: Duration = Duration::from_millis(20);
    let database = Database::new();
    let timers = database.open();
    let register =
        |payload| timers.schedule_recurring(KIND, "a", Recurrence::every(PERIOD), payload);
    register("first").unwrap();
    let manual = ManualWorker::start(build_worker(&timers).lease(SHORT_LEASE));
    let first = manual.next();
    // Another instance starts in mid-run, and the run outlasts a lease.
    register("second").unwrap();
    std::thread::sleep(SHORT_LEASE);
    assert_nothing_starts(&timers, &manual);
    assert_eq!(timers.get(KIND, "a").unwrap().unwrap().state, State::Running);

    let first_due = first.due;
    first.complete(Outcome::Done);
    let second = manual.next();
    let gap = second.due.duration_since(first_due).unwrap();
    assert!(gap >= PERIOD && gap.as_micros().is_multiple_of(PERIOD.as_micros()), "{gap:?}");
    assert_eq!((&*second.payload, second.attempt), ("second", 1));
    assert!(timers.cancel(KIND, "a").unwrap());
    drop(second);
    manual.finish();
    assert_eq!(database.count("true"), 0);
}

#[test]
fn parked_series_resumes_when_it_is_registered_again() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers));
    let register = || timers.schedule_recurring(KIND, "a", Recurrence::every(HOUR), "").unwrap();
    register();
    assert!(timers.reschedule(KIND, "a", NOW).unwrap());
    manual.next().complete(Outcome::Park("stop".into()));
    wait_for_parked_timer(&database, &timers);
    register();
    let info = timers.get(KIND, "a").unwrap().unwrap();
    assert_eq!((info.state, info.last_error), (State::Waiting, None));
}

#[test]
fn recurrence_that_a_worker_cannot_read_is_parked_and_not_deleted() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_recurring(KIND, "a", Recurrence::every(Duration::from_millis(1)), "").unwrap();
    database.sql().execute("UPDATE timers SET recurrence = 'cron Mars/Olympus 0 3 * * *'");
    let manual = ManualWorker::start(build_worker(&timers).max_attempts(2));
    assert!(wait_for_parked_timer(&database, &timers).reason.contains("Mars/Olympus"));
    manual.finish();
}
