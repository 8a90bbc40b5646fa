//! Stopping a worker that holds claims.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use wheelwork_durable::{Error, Outcome, Timer, Worker};

use crate::database::{Database, KIND, NOW, TEST_TIMEOUT, is_on_postgres};
use crate::manual_worker::{ManualWorker, StuckWorker, build_worker};

#[test]
fn shutdown_gives_back_unstarted_claims_and_stores_the_running_answer() {
    let database = Database::new();
    let StuckWorker { release, worker, .. } = StuckWorker::start(&database.open());
    let stopping = thread::spawn(|| worker.shutdown_timeout(TEST_TIMEOUT));
    database.wait_for(1, "token IS NOT NULL");
    assert!(!stopping.is_finished());
    drop(release);
    stopping.join().unwrap().unwrap();
    assert_eq!(
        database
            .count("key = 'blocker' OR token IS NOT NULL OR attempts > 0 OR lease_end IS NOT NULL"),
        0
    );
}

#[test]
fn shutdown_that_runs_out_of_time_leaves_only_the_running_timer_leased() {
    let database = Database::new();
    let timers = database.open();
    let stuck = StuckWorker::start(&timers);
    assert_eq!(
        stuck.worker.shutdown_timeout(Duration::from_millis(500)),
        Err(Error::StillRunning(1))
    );
    assert_eq!(database.sql().texts("SELECT key FROM timers WHERE token IS NOT NULL"), ["blocker"]);
    assert_eq!(database.count("attempts = 0 AND lease_end IS NULL"), StuckWorker::WAITING);
}

#[test]
fn dropping_a_worker_stores_its_answers() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", NOW, "").unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    drop(timers);
    manual.next().complete(Outcome::Done);
    drop(manual);
    assert_eq!(database.count("true"), 0);
}

#[test]
fn handler_can_shut_down_its_own_worker() {
    let database = Database::new();
    let slot: Arc<Mutex<Option<Worker>>> = Arc::default();
    let shared = slot.clone();
    let handler = move |_: Timer<()>| {
        shared.lock().unwrap().take().unwrap().shutdown().unwrap();
        Outcome::Done
    };
    *slot.lock().unwrap() = Some(build_worker(&database.open()).on(KIND, handler).start().unwrap());
    database.open().schedule(KIND, "a", NOW, &()).unwrap();
    database.wait_for(0, "true");
}

#[test]
fn shutdown_returns_while_another_connection_locks_the_store() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", NOW, "").unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    let run = manual.next();
    let mut holder = database.sql();
    holder.execute(if is_on_postgres() { "BEGIN; LOCK timers" } else { "BEGIN IMMEDIATE" });
    run.complete(Outcome::Done);

    let (stopped, results) = mpsc::channel();
    thread::spawn(move || {
        let result = manual.worker.shutdown_timeout(Duration::from_millis(300));
        drop(timers);
        stopped.send(result)
    });
    // Less than the store's own timeouts.
    assert!(results.recv_timeout(Duration::from_secs(4)).unwrap().is_err());
    holder.execute("COMMIT");
}
