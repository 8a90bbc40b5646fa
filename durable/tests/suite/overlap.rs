//! A kind and key has one run at a time, and a cancelled timer does not start.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use wheelwork_durable::{Outcome, Timer, Timers};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT};
use crate::manual_worker::{ManualWorker, SHORT_LEASE, StuckWorker, build_worker};

/// Shows that the worker has passed over every timer that was due before now.
#[track_caller]
pub fn assert_nothing_starts(timers: &Timers, manual: &ManualWorker) {
    timers.schedule(KIND, "marker", Duration::from_millis(100), "").unwrap();
    assert_eq!(manual.next().key, "marker");
}

#[test]
fn handler_that_times_out_does_not_run_beside_itself_and_its_outcome_counts() {
    let database = Database::new();
    let timers = database.open();
    let builder = build_worker(&timers).threads(1).handler_timeout(Duration::from_millis(200));
    let manual = ManualWorker::start(builder);
    timers.schedule(KIND, "slow", NOW, "").unwrap();
    let run = manual.next();
    database.wait_for(1, "last_error IS NOT NULL");

    assert_nothing_starts(&timers, &manual);
    run.complete(Outcome::Done);
    manual.finish();
    assert_eq!(database.count("true"), 0);
}

#[test]
fn waiting_for_a_thread_does_not_count_against_the_timeout() {
    let database = Database::new();
    let timers = database.open();
    let quick = (0..100).map(|n| (format!("quick-{n}"), NOW, 0));
    timers.schedule_all(KIND, quick.chain((0..10).map(|n| (n.to_string(), NOW, 100)))).unwrap();
    let (ran, runs) = mpsc::channel();
    let handler = move |timer: Timer<u64>| {
        thread::sleep(Duration::from_millis(timer.payload));
        ran.send(timer.attempt).unwrap();
        Outcome::Retry(HOUR)
    };
    let builder = build_worker(&timers).threads(1).handler_timeout(Duration::from_millis(700));
    let worker = builder.on(KIND, handler).start().unwrap();
    assert!((0..110).all(|_| runs.recv_timeout(TEST_TIMEOUT) == Ok(1)));
    worker.shutdown().unwrap();
    assert_eq!(database.count("attempts = 1 AND last_error IS NULL"), 110);
}

#[test]
fn new_timer_of_a_running_key_starts_when_that_run_has_ended() {
    let replace = |timers: &Timers| timers.schedule(KIND, "a", NOW, "new").unwrap();
    let cancel_and_schedule = |timers: &Timers| {
        assert!(timers.cancel(KIND, "a").unwrap());
        assert!(timers.try_schedule(KIND, "a", NOW, "new").unwrap());
    };
    for change in [replace, cancel_and_schedule] {
        let database = Database::new();
        let timers = database.open();
        timers.schedule(KIND, "a", NOW, "old").unwrap();
        let old = ManualWorker::start(build_worker(&timers).threads(1).lease(SHORT_LEASE));
        let old_run = old.next();
        let other = ManualWorker::start(build_worker(&database.open()));
        change(&timers);
        assert_nothing_starts(&timers, &other);
        // The lease outlives the row that it was on.
        thread::sleep(SHORT_LEASE);
        change(&timers);
        assert_nothing_starts(&timers, &other);

        let stopping = thread::spawn(|| old.worker.shutdown_timeout(TEST_TIMEOUT));
        thread::sleep(Duration::from_millis(100));
        old_run.complete(Outcome::Done);
        stopping.join().unwrap().unwrap();
        let new_run = other.next();
        assert_eq!((&*new_run.payload, new_run.attempt), ("new", 1));
    }
}

#[test]
fn timers_that_were_claimed_ahead_do_not_start_after_another_process_cancels_them() {
    let database = Database::new();
    let (timers, elsewhere) = (database.open(), database.open());
    let stuck = StuckWorker::start(&timers);
    for key in 0..StuckWorker::WAITING {
        assert!(elsewhere.cancel(KIND, &key.to_string()).unwrap());
    }
    thread::sleep(Duration::from_millis(50));
    drop(stuck.release);
    timers.schedule(KIND, "marker", NOW, &false).unwrap();
    let mut started = stuck.started.iter().skip_while(|key| key != "blocker");
    assert_eq!(started.nth(1).unwrap(), "marker");
}
