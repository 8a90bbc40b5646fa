//! The SQL functions, and living beside the user's own transactions.

use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use wheelwork_durable::{Error, MAX_KEY_BYTES, MAX_KIND_BYTES, MAX_PAYLOAD_BYTES, Outcome, Timer};

use crate::database::{Database, HOUR, KIND, NOW, Sql, TEST_TIMEOUT, wait_until};
use crate::manual_worker::{ManualWorker, SHORT_LEASE, build_worker};
use crate::outcomes::wait_for_parked_timer;
use crate::overlap::assert_nothing_starts;

#[test]
#[ignore = "needs tests/postgres.sh"]
fn sql_functions_commit_and_roll_back_with_the_transaction() {
    let database = Database::new();
    let timers = database.open();
    let mut sql = database.sql();
    sql.execute(r#"BEGIN; SELECT wheelwork.schedule('job', 'undone', now(), '"x"'); ROLLBACK"#);
    sql.execute(r#"BEGIN; SELECT wheelwork.schedule('job', 'a', 'infinity', '"first"'); COMMIT"#);
    sql.execute("BEGIN; SELECT wheelwork.cancel('job', 'a'); ROLLBACK");
    assert_eq!(sql.texts("SELECT key FROM timers"), ["a"]);

    let mut call = |call: &str| sql.texts(&format!("SELECT wheelwork.{call}::text"))[0] == "true";
    let manual = ManualWorker::start(build_worker(&timers));
    assert!(!call(r#"schedule('job', 'a', now(), '"second"', replace => false)"#));
    assert!(call(r#"schedule('job', 'a', '-infinity', '"third"')"#));
    let run = manual.next();
    assert_eq!(run.payload, "third");
    run.complete(Outcome::Park(String::new()));
    wait_for_parked_timer(&database, &timers);
    assert!(call(r#"schedule('job', 'a', now(), '"fourth"', replace => false)"#));
    let run = manual.next();
    assert_eq!((&*run.payload, run.attempt), ("fourth", 1));

    assert!(call("schedule('job', 'a', 'infinity')"));
    drop(run);
    manual.finish();
    assert!(call("cancel('job', 'a')"), "the old run left the new timer alone");
    assert!(!call("cancel('job', 'a')"));
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn sql_function_has_the_same_limits() {
    let database = Database::new();
    database.open();
    let Sql::Postgres(mut client) = database.sql() else { unreachable!() };
    let mut schedule = |kind: usize, key: usize, payload: usize| {
        let call = format!(
            "SELECT schedule(repeat('k', {kind}), repeat('k', {key}), now(), to_jsonb(repeat('p', {payload} - 2)))"
        );
        client
            .batch_execute(&call)
            .err()
            .map(|error| error.as_db_error().unwrap().message().to_owned())
    };
    assert_eq!(schedule(MAX_KIND_BYTES, MAX_KEY_BYTES, MAX_PAYLOAD_BYTES), None);
    assert!(schedule(0, 1, 2).unwrap().contains("the kind is empty"));
    assert!(schedule(MAX_KIND_BYTES + 1, 1, 2).unwrap().contains("the kind is 129 bytes"));
    assert!(schedule(1, MAX_KEY_BYTES + 1, 2).unwrap().contains("the key is 513 bytes"));
    assert!(schedule(1, 1, MAX_PAYLOAD_BYTES + 1).unwrap().contains("the payload is 65537 bytes"));
    assert!(client.batch_execute("SELECT schedule('job', 'a', NULL)").is_err());
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn transaction_that_commits_late_with_an_early_deadline_still_runs() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers));
    let mut slow = database.sql();
    slow.execute(r#"BEGIN; SELECT wheelwork.schedule('job', 'slow', now(), '""')"#);
    timers.schedule(KIND, "overtakes", NOW, "").unwrap();
    assert_eq!(manual.next().key, "overtakes");
    slow.execute("COMMIT");
    assert_eq!(manual.next().key, "slow");
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn rows_that_a_transaction_holds_delay_no_other_timer() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, [("running", NOW, ""), ("written", HOUR, "")]).unwrap();
    let manual = ManualWorker::start(build_worker(&timers).threads(1));
    let run = manual.next();
    timers.schedule(KIND, "due", NOW, "").unwrap();
    let mut holder = database.sql();
    holder.execute("BEGIN; SELECT wheelwork.cancel('job', key) FROM timers");

    run.complete(Outcome::Done);
    thread::scope(|scope| {
        let blocked = scope.spawn(|| timers.schedule(KIND, "written", HOUR, "again"));
        for n in 0..30 {
            timers.schedule(KIND, &n.to_string(), NOW, "").unwrap();
            assert_eq!(manual.next().key, n.to_string());
        }
        assert!(!blocked.is_finished());
        holder.execute("ROLLBACK");
        blocked.join().unwrap().unwrap();
    });
    assert_eq!(manual.next().key, "due");
    manual.finish();
    assert_eq!(holder.texts("SELECT payload FROM timers"), ["\"again\""]);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn call_for_a_timer_that_stays_locked_gives_up() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", HOUR, "").unwrap();
    let mut holder = database.sql();
    holder.execute("BEGIN; SELECT FROM timers FOR UPDATE");
    assert_eq!(timers.cancel(KIND, "a"), Err(Error::Locked));
    holder.execute("COMMIT");
    assert_eq!(timers.cancel(KIND, "a"), Ok(true));
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn reschedule_does_not_detach_a_lease_that_is_released_while_it_waits_for_the_row() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", HOUR, "").unwrap();
    let mut holder = database.sql();
    // Without `lock_timeout`, the statement that waits is the one that commits, and not a retry.
    holder.execute(
        "UPDATE timers SET token = -1, lease_end = due_at;
         CREATE FUNCTION disable_lock_timeout() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN SET LOCAL lock_timeout = 0; RETURN NULL; END';
         CREATE TRIGGER disable_lock_timeout BEFORE UPDATE ON timers
             EXECUTE FUNCTION disable_lock_timeout()",
    );
    holder.execute("BEGIN; UPDATE timers SET token = NULL, lease_end = NULL");
    let rescheduling = thread::spawn(move || timers.reschedule(KIND, "a", NOW));
    let select_blocked = "SELECT pid::text FROM pg_locks
                          WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))";
    wait_until("reschedule waits for the row", || !holder.texts(select_blocked).is_empty());
    holder.execute("COMMIT");
    assert_eq!(rescheduling.join().unwrap(), Ok(true));
    assert_eq!(holder.texts("SELECT key FROM detached_leases"), [""; 0]);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn serializable_default_fails_no_write() {
    let database = Database::new();
    let name = database.name.as_ref().unwrap();
    database.sql().execute(&format!(
        "ALTER DATABASE {name} SET default_transaction_isolation = serializable"
    ));
    thread::scope(|scope| {
        for timers in [database.open(), database.open(), database.open()] {
            scope.spawn(move || {
                (0..100).for_each(|_| timers.schedule(KIND, "a", HOUR, "").unwrap())
            });
        }
    });
    assert_eq!(database.count("true"), 1);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn shutdown_gives_back_a_quarantined_timer_whose_turn_was_held_up() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "first", UNIX_EPOCH, &()).unwrap();
    timers.schedule(KIND, "second", NOW, &()).unwrap();
    let mut holder = database.sql();
    holder.execute("UPDATE timers SET token = -1, attempts = 2, unfinished_claims = 2");
    let ((ran, runs), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = Mutex::new(released);
    let handler = move |timer: Timer<()>| {
        ran.send(timer.key).unwrap();
        _ = released.lock().unwrap().recv();
        Outcome::Done
    };
    let worker = build_worker(&timers).on(KIND, handler).start().unwrap();
    assert_eq!(runs.recv_timeout(TEST_TIMEOUT).unwrap(), "first");
    holder.execute("BEGIN; SELECT FROM timers WHERE key = 'second' FOR UPDATE");
    drop(release);
    database.wait_for(1, "true");

    let stopping = thread::spawn(|| worker.shutdown_timeout(TEST_TIMEOUT));
    // Nothing outside the worker shows that it has begun to stop.
    thread::sleep(Duration::from_secs(1));
    holder.execute("COMMIT");
    stopping.join().unwrap().unwrap();
    assert_eq!(runs.try_recv().ok(), None);
    assert_eq!(database.count("attempts = 2 AND lease_end IS NULL"), 1);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn run_keeps_its_key_while_an_open_transaction_holds_its_row() {
    for ending in ["ROLLBACK", "COMMIT"] {
        let database = Database::new();
        let timers = database.open();
        timers.schedule(KIND, "a", NOW, "old").unwrap();
        let busy = ManualWorker::start(build_worker(&timers).threads(1).lease(SHORT_LEASE));
        let _run = busy.next();
        let other = ManualWorker::start(build_worker(&database.open()));
        let mut holder = database.sql();
        holder.execute(r#"BEGIN; SELECT wheelwork.schedule('job', 'a', now(), '"new"')"#);
        thread::sleep(SHORT_LEASE * 3 / 2);
        holder.execute(ending);
        assert_nothing_starts(&timers, &other);
    }
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn sql_function_keeps_the_text_of_a_payload_and_accepts_jsonb() {
    let database = Database::new();
    database.open();
    let Sql::Postgres(mut client) = database.sql() else { unreachable!() };
    let value = serde_json::json!({"zz": [1, 2], "a": null});
    let call = |payload| format!("SELECT wheelwork.schedule('job', $1, now(), {payload})");
    client.execute(&call(r#"'{"zz":1e2,"a":1}'"#), &[&"1"]).unwrap();
    client.execute(&call("$2"), &[&"2", &value]).unwrap();
    client.execute(&call("$2::jsonb, replace => false"), &[&"3", &value]).unwrap();
    client.execute(&call("NULL"), &[&"4"]).unwrap();
    client
        .batch_execute("SELECT wheelwork.schedule('job'::varchar, '5'::varchar, now(), '[1,2]')")
        .unwrap();
    client
        .batch_execute("SELECT wheelwork.schedule('job'::text, '6', now(), to_jsonb(6))")
        .unwrap();
    assert_eq!(
        database.sql().texts("SELECT payload FROM timers ORDER BY key"),
        [
            r#"{"zz":1e2,"a":1}"#,
            &value.to_string(),
            r#"{"a": null, "zz": [1, 2]}"#,
            "null",
            "[1,2]",
            "6"
        ]
    );
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn sql_function_refuses_a_payload_that_is_too_deep_to_read_back() {
    let database = Database::new();
    database.open();
    let Sql::Postgres(mut client) = database.sql() else { unreachable!() };
    let mut schedule = |depth: usize, sql_type: &str| {
        let payload = format!(r#"{}"\\\"[{{"{}"#, "[".repeat(depth), "]".repeat(depth));
        let call = format!("SELECT wheelwork.schedule('job', 'a', now(), $1::text::{sql_type})");
        client
            .execute(&call, &[&payload])
            .map_err(|it| it.as_db_error().unwrap().message().to_owned())
    };
    for sql_type in ["json", "jsonb"] {
        assert_eq!(schedule(127, sql_type), Ok(1));
        assert!(schedule(128, sql_type).unwrap_err().contains("more than 127 deep"));
    }
}
