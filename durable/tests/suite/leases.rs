//! One valid lease at a time, and what a run may still do once it has lost its lease.

use std::collections::HashSet;
use std::sync::mpsc;

use wheelwork_durable::{Outcome, State, Timer, Timers};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT, wait_until};
use crate::manual_worker::{ManualWorker, SHORT_LEASE, StuckWorker, build_worker};

fn list_outcomes() -> [Outcome; 3] {
    [Outcome::Done, Outcome::Retry(NOW), Outcome::Park("too late".into())]
}

#[test]
fn racing_instances_run_each_timer_once() {
    let database = Database::new();
    let (ran, runs) = mpsc::channel();
    let start = |ran: mpsc::Sender<_>| {
        let handler = move |timer: Timer<u32>| {
            ran.send(timer.payload).unwrap();
            Outcome::Done
        };
        build_worker(&database.open()).on(KIND, handler).start().unwrap()
    };
    let workers = [ran.clone(), ran.clone(), ran].map(start);
    database.open().schedule_all(KIND, (0..5000).map(|n| (n.to_string(), NOW, n))).unwrap();
    database.wait_for(0, "true");
    drop(workers);
    let runs: Vec<u32> = runs.try_iter().collect();
    assert_eq!((runs.len(), HashSet::<u32>::from_iter(runs).len()), (5000, 5000));
}

#[test]
fn leases_are_renewed_while_every_thread_is_busy() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "slow", NOW, "").unwrap();
    let busy = ManualWorker::start(build_worker(&timers).threads(1).lease(SHORT_LEASE));
    let run = busy.next();
    let mut sql = database.sql();
    // Four renewals outlast the first lease.
    sql.wait_for_renewal("slow");
    sql.wait_for_renewal("slow");
    assert_eq!(sql.count("attempts = 1 AND token IS NOT NULL"), 1);
    drop(run);
    busy.finish();
    assert_eq!(sql.count("true"), 0);
}

#[test]
fn late_answer_after_a_takeover_changes_nothing() {
    for outcome in list_outcomes() {
        let database = Database::new();
        let timers = database.open();
        timers.schedule(KIND, "a", NOW, "").unwrap();
        let stalled = ManualWorker::start(build_worker(&timers).threads(1));
        let old_run = stalled.next();
        database.expire_leases("true");
        let successor = ManualWorker::start(build_worker(&database.open()));
        let new_run = successor.next();
        assert_eq!(new_run.attempt, 2);

        old_run.complete(outcome);
        stalled.finish();
        assert_eq!(database.count("attempts = 2 AND token IS NOT NULL AND lease_end > due_at"), 1);
        drop(new_run);
        successor.finish();
        assert_eq!(database.count("true"), 0);
    }
}

#[test]
fn late_renewal_after_a_takeover_changes_nothing() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, [("lost", NOW, ""), ("kept", NOW, "")]).unwrap();
    let stalled = ManualWorker::start(build_worker(&timers).lease(SHORT_LEASE));
    let _old_runs = [stalled.next(), stalled.next()];
    let successor = ManualWorker::start(build_worker(&database.open()).threads(1));
    let mut sql = database.sql();
    // The old holder may renew before its successor claims.
    wait_until("the lease is taken over", || {
        database.expire_leases("key = 'lost' AND attempts = 1");
        sql.count("attempts = 2") == 1
    });
    let _new_run = successor.next();

    let lease_end = sql.lease_end("lost");
    sql.wait_for_renewal("kept");
    assert_eq!(sql.lease_end("lost"), lease_end);
}

#[test]
fn old_run_does_not_touch_a_timer_that_was_replaced_or_made_again() {
    let replace = |timers: &Timers, when| timers.schedule(KIND, "a", when, "new").unwrap();
    let make_again = |timers: &Timers, when| {
        assert!(timers.cancel(KIND, "a").unwrap());
        assert!(timers.try_schedule(KIND, "a", when, "new").unwrap());
    };
    let database = Database::new();
    let timers = database.open();
    for change in [replace, make_again] {
        for outcome in list_outcomes() {
            timers.schedule(KIND, "a", NOW, "old").unwrap();
            let old = ManualWorker::start(build_worker(&timers).threads(1));
            let old_run = old.next();
            change(&timers, HOUR);

            let before = timers.get(KIND, "a").unwrap().unwrap();
            old_run.complete(outcome);
            old.finish();
            let after = timers.get(KIND, "a").unwrap().unwrap();
            assert_eq!((after.state, after.attempts, after.due), (State::Waiting, 0, before.due));
            assert_eq!((&*after.payload, after.last_error), ("\"new\"", None));
        }
    }
}

#[test]
fn old_run_does_not_bring_back_a_cancelled_timer() {
    let database = Database::new();
    let timers = database.open();
    for outcome in list_outcomes() {
        timers.schedule(KIND, "a", NOW, "").unwrap();
        let manual = ManualWorker::start(build_worker(&timers));
        let run = manual.next();
        assert!(timers.cancel(KIND, "a").unwrap());
        run.complete(outcome);
        manual.finish();
        assert_eq!(database.count("true"), 0);
    }
}

#[test]
fn busy_instance_claims_nothing_that_it_cannot_start() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, (0..50).map(|n| (n.to_string(), NOW, ""))).unwrap();
    let manual = ManualWorker::start(build_worker(&timers).lease(SHORT_LEASE));
    let runs = [manual.next(), manual.next()];
    database.sql().wait_for_renewal(&runs[0].key);
    assert_eq!(database.count("attempts > 0"), 2);
}

#[test]
fn timers_stuck_behind_a_slow_handler_go_to_another_instance_uncounted() {
    let database = Database::new();
    let timers = database.open();
    let _stuck = StuckWorker::start(&timers);
    let (ran, runs) = mpsc::channel();
    let handler = move |timer: Timer<bool>| {
        ran.send(timer.attempt).unwrap();
        Outcome::Retry(HOUR)
    };
    let _other = build_worker(&database.open()).on(KIND, handler).start().unwrap();
    for _ in 0..StuckWorker::WAITING {
        assert_eq!(runs.recv_timeout(TEST_TIMEOUT), Ok(1));
    }
}
