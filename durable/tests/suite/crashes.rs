//! Processes that die at the worst moments, and a disk that fills.

use std::collections::HashSet;
use std::sync::{Mutex, mpsc};
use std::time::UNIX_EPOCH;

use wheelwork_durable::{Outcome, Timer};

use crate::child::{Child, MAX_ATTEMPTS, read_journal};
use crate::database::{
    Database, HOUR, KIND, NOW, TEST_TIMEOUT, control_server, is_on_postgres, wait_until,
};
use crate::manual_worker::{ManualWorker, build_worker};
use crate::outcomes::wait_for_parked_timer;

#[test]
fn kill_after_a_write_keeps_every_acknowledged_change() {
    let database = Database::new();
    let child = Child::spawn(&database, "writer");
    wait_until("some writes are done", || read_journal(&database).len() >= 30);
    drop(child);
    let stored: HashSet<String> =
        database.sql().texts("SELECT key FROM timers").into_iter().collect();
    for entry in read_journal(&database) {
        assert!(stored.contains(&format!("kept-{}", entry.key)));
        assert!(!stored.contains(&format!("cancelled-{}", entry.key)));
    }
}

#[test]
fn kill_in_mid_run_runs_the_timer_again_when_its_lease_ends() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", NOW, "stall").unwrap();
    let child = Child::spawn(&database, "worker");
    wait_until("the handler stalls", || read_journal(&database).len() == 1);
    drop(child);

    let manual = ManualWorker::start(build_worker(&timers));
    timers.schedule(KIND, "meanwhile", NOW, "").unwrap();
    assert_eq!(manual.next().key, "meanwhile", "the dead process's lease still holds");
    database.expire_leases("key = 'a'");
    let run = manual.next();
    assert_eq!((&*run.key, run.attempt), ("a", 2));
}

#[test]
fn payload_that_kills_the_process_is_parked_and_those_claimed_with_it_are_not() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "poison", UNIX_EPOCH + HOUR, "abort").unwrap();
    timers.schedule_all(KIND, (0..200).map(|n| (format!("after-{n}"), NOW, "work"))).unwrap();

    for crash in 0..MAX_ATTEMPTS {
        // Quick timers go first, so that the worker is claiming ahead when it meets the poison.
        timers
            .schedule_all(KIND, (0..20).map(|n| (format!("before-{crash}-{n}"), UNIX_EPOCH, "")))
            .unwrap();
        let mut child = Child::spawn(&database, "worker");
        wait_until("the process dies", || child.has_ended());
        database.expire_leases("true");
    }
    let _survivor = Child::spawn(&database, "worker");
    database.wait_for(0, "visible_at IS NOT NULL");
    let parked = wait_for_parked_timer(&database, &timers);
    assert_eq!((&*parked.key, parked.attempts), ("poison", MAX_ATTEMPTS));
    assert_eq!(parked.reason, "no attempts left: the last one was cut short");
    let runs = read_journal(&database);
    assert_eq!(runs.iter().filter(|entry| entry.key == "poison").count(), MAX_ATTEMPTS as usize);
    assert_eq!(
        runs.iter().map(|entry| &entry.key).collect::<HashSet<_>>().len(),
        1 + 200 + 20 * MAX_ATTEMPTS as usize
    );
}

#[test]
fn repeatedly_interrupted_timers_run_one_at_a_time_and_only_that_one_is_counted() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, (0..4).map(|n| (n.to_string(), NOW, ""))).unwrap();
    database.sql().execute("UPDATE timers SET token = -1, attempts = 2, unfinished_claims = 2");
    let manual = ManualWorker::start(build_worker(&timers).threads(4));
    for waiting in (0..4).rev() {
        let run = manual.next();
        assert_eq!(
            (run.attempt, database.count("attempts = 3"), database.count("attempts = 2")),
            (3, 1, waiting)
        );
        timers.schedule(KIND, "fresh", NOW, "").unwrap();
        assert_eq!(manual.next().key, "fresh");
    }
}

#[test]
fn crash_in_quarantine_would_cost_no_other_timer_an_attempt() {
    let database = Database::new();
    let timers = database.open();
    // More than one claim takes, so that claims go on while the first ones run.
    timers.schedule_all(KIND, (0..60).map(|n| (n.to_string(), NOW, ()))).unwrap();
    database.sql().execute("UPDATE timers SET token = -1, attempts = 2, unfinished_claims = 2");
    let (sql, (ran, runs)) = (Mutex::new(database.sql()), mpsc::channel());
    let handler = move |timer: Timer<()>| {
        // What the next process would find if this handler killed its own.
        ran.send((timer.attempt, sql.lock().unwrap().count("attempts > 2"))).unwrap();
        Outcome::Done
    };
    let _worker = build_worker(&timers).on(KIND, handler).start().unwrap();
    let seen: Vec<_> = (0..60).map(|_| runs.recv_timeout(TEST_TIMEOUT).unwrap()).collect();
    assert_eq!(seen, [(3, 1); 60]);
}

#[test]
fn full_disk_refuses_writes_and_loses_nothing() {
    // A limit on the size of files stands in for the disk: just above one segment of PostgreSQL's
    // log.
    const LIMIT_KB: &str = "17000";
    let database = Database::exclusive();
    let restart = |arguments| {
        if is_on_postgres() {
            control_server(&["crash"]);
            control_server(arguments);
        }
    };
    restart(&["start", LIMIT_KB]);
    let limit = format!("trap '' XFSZ; ulimit -f {LIMIT_KB}");
    let filled = Child::spawn_after(&limit, &database, "filler").0.wait().unwrap();
    restart(&["start"]);
    assert!(filled.success());

    let accepted: HashSet<String> =
        read_journal(&database).into_iter().map(|entry| entry.key).collect();
    assert!(accepted.len() > 100);
    assert_eq!(
        HashSet::from_iter(
            database.sql().texts("SELECT key FROM timers WHERE length(payload) = 60002")
        ),
        accepted
    );
    let _worker =
        build_worker(&database.open()).on(KIND, |_: Timer<String>| Outcome::Done).start().unwrap();
    database.wait_for(0, "true");
}

#[test]
fn quarantined_timers_that_cannot_start_soon_hold_up_nothing_and_are_left_for_others() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, (0..2100).map(|n| (n.to_string(), NOW, ""))).unwrap();
    database.sql().execute("UPDATE timers SET token = -1, attempts = 2, unfinished_claims = 2");
    let manual = ManualWorker::start(build_worker(&timers).threads(4));
    let _running = manual.next();
    timers.schedule(KIND, "fresh", NOW, "").unwrap();
    let mut sql = database.sql();
    wait_until("the fresh timer is claimed", || {
        assert!(sql.count("lease_end IS NOT NULL AND key <> 'fresh'") <= 4);
        sql.count("lease_end IS NOT NULL AND key = 'fresh'") == 1
    });
    assert_eq!(manual.next().key, "fresh");
    database.wait_for(2099, "lease_end IS NULL AND unfinished_claims = 2 AND attempts = 2");

    let other = ManualWorker::start(build_worker(&database.open()));
    assert_eq!(other.next().attempt, 3);
}

#[test]
fn timer_is_parked_after_ten_crashes_in_a_row_by_default() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, [("nine", NOW, ""), ("ten", NOW, "")]).unwrap();
    database.sql().execute(
        "UPDATE timers SET token = -1, attempts = 50,
             unfinished_claims = CASE key WHEN 'nine' THEN 9 ELSE 10 END",
    );
    let manual = ManualWorker::start(build_worker(&timers));
    assert_eq!(manual.next().key, "nine");
    let parked = wait_for_parked_timer(&database, &timers);
    assert_eq!((&*parked.key, parked.attempts), ("ten", 50));
}
