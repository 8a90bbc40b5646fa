//! Retries, failures and parking.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use wheelwork_durable::{Outcome, Parked, Timer, Timers};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT};
use crate::manual_worker::{ManualWorker, build_worker};

/// Waits until a timer is parked, and checks that it is the only one.
pub fn wait_for_parked_timer(database: &Database, timers: &Timers) -> Parked {
    database.wait_for(1, "visible_at IS NULL");
    let [parked] = timers.parked().map(Result::unwrap).collect::<Vec<_>>().try_into().unwrap();
    parked
}

#[test]
fn retry_waits_for_its_delay_and_the_last_one_parks() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers).max_attempts(3).poll_interval(HOUR));
    timers.schedule(KIND, "a", NOW, "body").unwrap();
    let (mut not_before, delay) = (Instant::now(), Duration::from_millis(60));
    for attempt in 1..=3 {
        let run = manual.next();
        assert!(attempt == 1 || Instant::now() >= not_before);
        assert_eq!(run.attempt, attempt);
        not_before = Instant::now() + delay;
        run.complete(Outcome::Retry(delay));
    }
    let parked = wait_for_parked_timer(&database, &timers);
    assert_eq!(
        (&*parked.kind, &*parked.key, &*parked.payload, parked.attempts),
        (KIND, "a", "\"body\"", 3)
    );
    assert_eq!(parked.reason, "no attempts left: the handler asked for a retry");
}

#[test]
fn revived_timer_runs_with_all_its_attempts() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers).poll_interval(HOUR));
    timers.schedule(KIND, "waiting", HOUR, "").unwrap();
    timers.schedule(KIND, "a", NOW, "body").unwrap();
    manual.next().complete(Outcome::Park("no such order".into()));
    assert_eq!(wait_for_parked_timer(&database, &timers).reason, "no such order");

    assert!(!timers.revive(KIND, "waiting").unwrap());
    assert!(timers.revive(KIND, "a").unwrap());
    let run = manual.next();
    assert_eq!((&*run.payload, run.attempt), ("body", 1));
}

#[test]
fn payload_that_no_longer_fits_is_parked_and_does_not_block_its_key() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers).max_attempts(3));
    timers.schedule(KIND, "a", NOW, &[1, 2]).unwrap();
    let parked = wait_for_parked_timer(&database, &timers);
    assert_eq!((&*parked.payload, parked.attempts), ("[1,2]", 3));
    assert!(parked.reason.contains("does not fit the handler's type"), "{}", parked.reason);

    assert!(timers.try_schedule(KIND, "a", NOW, "fits").unwrap());
    let run = manual.next();
    assert_eq!((&*run.payload, run.attempt), ("fits", 1));
}

#[test]
fn panicking_handler_backs_off_and_is_parked_with_its_message() {
    let database = Database::new();
    let timers = database.open();
    let (ran, runs) = mpsc::channel();
    let handler = move |timer: Timer<()>| {
        ran.send(Instant::now()).unwrap();
        panic!("attempt {} broke", timer.attempt)
    };
    let backoff = Duration::from_millis(50);
    let _worker = build_worker(&timers)
        .threads(1)
        .max_attempts(3)
        .backoff(backoff)
        .on(KIND, handler)
        .start()
        .unwrap();
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    let [first, second, third] = [(); 3].map(|()| runs.recv_timeout(TEST_TIMEOUT).unwrap());
    assert!(second - first >= backoff && third - second >= backoff * 2);
    assert_eq!(
        wait_for_parked_timer(&database, &timers).reason,
        "no attempts left: the handler panicked: attempt 3 broke"
    );
}

#[test]
fn reason_for_parking_keeps_to_its_limit_when_attempts_run_out() {
    let database = Database::new();
    let timers = database.open();
    let handler = |_: Timer<()>| panic!("{}", "é".repeat(2000));
    let _worker = build_worker(&timers).max_attempts(2).on(KIND, handler).start().unwrap();
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    assert_eq!(wait_for_parked_timer(&database, &timers).reason.chars().count(), 1000);
}

#[test]
fn parked_timers_are_listed_in_order_across_pages_and_kinds() {
    let database = Database::new();
    let timers = database.open();
    let keys: Vec<String> = (0..250).map(|n| format!("{n:03}")).collect();
    let park = |_: Timer<()>| Outcome::Park(String::new());
    let _worker = build_worker(&timers).on("b", park).on("a", park).start().unwrap();
    for kind in ["b", "a", "waiting"] {
        timers.schedule_all(kind, keys.iter().rev().map(|key| (key, NOW, ()))).unwrap();
    }
    database.wait_for(500, "visible_at IS NULL");
    let listed: Vec<_> =
        timers.parked().map(Result::unwrap).map(|timer| timer.kind + &timer.key).collect();
    let expected =
        ["a", "b"].iter().flat_map(|kind| keys.iter().map(move |key| format!("{kind}{key}")));
    assert_eq!(listed, expected.collect::<Vec<_>>());
}

#[test]
fn handler_can_schedule_its_own_key_again() {
    let database = Database::new();
    let timers = database.open();
    let handle = timers.clone();
    let handler = move |timer: Timer<u32>| {
        let when = if timer.payload < 5 { NOW } else { HOUR };
        handle.schedule(KIND, &timer.key, when, &(timer.payload + 1)).unwrap();
        Outcome::Done
    };
    let worker = build_worker(&timers).on(KIND, handler).start().unwrap();
    timers.schedule(KIND, "a", NOW, &0).unwrap();
    database.wait_for(1, "payload = '6'");
    worker.shutdown().unwrap();
    assert_eq!(database.count("payload = '6'"), 1);
}

#[test]
fn timer_outlasts_any_number_of_retries_and_panics_by_default() {
    let database = Database::new();
    let timers = database.open();
    let (succeeded, successes) = mpsc::channel();
    let handler = move |timer: Timer<()>| match timer.attempt {
        ..30 => Outcome::Retry(NOW),
        30..45 => panic!("the service is down"),
        attempt => {
            succeeded.send(attempt).unwrap();
            Outcome::Done
        }
    };
    let _worker = timers.worker().backoff(NOW).on(KIND, handler).start().unwrap();
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    database.wait_for(0, "visible_at IS NOT NULL");
    assert_eq!(successes.try_recv(), Ok(45));
}
