//! A server that stops, falls silent, loses replies or turns us away.

use std::fs::{self, File};
use std::thread;
use std::time::Duration;

use wheelwork_durable::{Error, NoTls, Outcome, Timers};

use super::late_writes::open_through_proxy;
use super::proxy::Fault;
use crate::database::{Database, HOUR, KIND, NOW, build_url, control_server, wait_until};
use crate::manual_worker::{ManualWorker, SHORT_LEASE, build_worker};
use crate::overlap::assert_nothing_starts;

#[test]
#[ignore = "needs tests/postgres.sh"]
fn outage_is_reported_without_the_password_and_heals_by_itself() {
    let database = Database::exclusive();
    let log = database.directory.path().join("log");
    tracing_subscriber::fmt().with_writer(File::create(&log).unwrap()).init();
    let logged = || fs::read_to_string(&log).unwrap();
    let timers = database.open();
    timers.schedule_all(KIND, [("running", NOW, ""), ("waiting", HOUR, "")]).unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    let run = manual.next();

    control_server(&["crash"]);
    run.complete(Outcome::Done);
    let refused = timers.schedule(KIND, "refused", NOW, "");
    wait_until("the outage is logged", || logged().contains("cannot reach the timer database"));
    control_server(&["start"]);
    assert!(matches!(refused, Err(Error::Unreachable(_))), "{refused:?}");

    wait_until("the store is back", || timers.schedule(KIND, "after", NOW, "").is_ok());
    assert_eq!(manual.next().key, "after");
    manual.finish();
    assert_eq!(database.sql().texts("SELECT key FROM timers"), ["waiting"]);
    let password = database.location.split([':', '@']).nth(2).unwrap();
    assert!(!format!("{refused:?} {timers:?} {}", logged()).contains(password));
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn first_call_after_an_unnoticed_restart_succeeds() {
    let database = Database::exclusive();
    let direct = build_url("WHEELWORK_POSTGRES", database.name.as_ref().unwrap());
    let timers = Timers::open_postgres(&direct, NoTls).unwrap();
    // Our commits reach the disk even where the server's default is not to wait for it.
    database.sql().execute(&format!(
        "ALTER DATABASE {} SET synchronous_commit = off",
        database.name.as_ref().unwrap()
    ));
    for n in 1..=2 {
        control_server(&["crash"]);
        control_server(&["start"]);
        timers.schedule(KIND, &n.to_string(), HOUR, "").unwrap();
    }
    control_server(&["crash"]);
    let refused = Timers::open_postgres(&direct, NoTls).unwrap_err().to_string();
    control_server(&["start"]);
    assert!(refused.contains("Connection refused"), "{refused}");
    assert_eq!(database.count("true"), 2);
    // Leaves PgBouncer ready for the next test.
    database.open();
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn refused_connection_names_the_cause_and_never_the_password() {
    let database = Database::new();
    let password = database.location.split([':', '@']).nth(2).unwrap();
    let wrong_password = database.location.replace(password, "hunter2");
    let ampersand_for_question_mark = format!("{}&password=hunter2", database.location);
    let with = |query| format!("{}?{query}", database.location);
    let cases = [
        (&*with("options=password=hunter2"), "`options` runs into the password"),
        (&*with("options=-cwork_mem=1MB?PASSWORD%20=hunter2"), "`options` runs into the password"),
        (&*with("application_name=a;password=hunter2"), "`application_name` runs into"),
        (&*with("dbname=postgres://shop:hunter2%40db/shop"), "`dbname` runs into the password"),
        // No client would connect with these two ports for one host.
        ("port=1,2 host= password=hunter2", "`host` runs into the password"),
        (&*wrong_password, "authentication failed"),
        (&*ampersand_for_question_mark, "`dbname` runs into the password"),
        ("user= password=hunter2", "`user` runs into the password"),
        ("password=my hunter2=x", "an unknown option"),
        ("password=hunter2 sslmode=always", "invalid value for option `sslmode`"),
    ];
    for (url, cause) in cases {
        let error = Timers::open_postgres(url, NoTls).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(cause) && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn write_whose_reply_is_lost_fails_and_can_be_made_again() {
    let database = Database::new();
    let (proxy, timers) = open_through_proxy(&database);
    proxy.inject("schedule_batch", Fault::LoseReply);
    assert!(matches!(timers.try_schedule(KIND, "a", HOUR, ""), Err(Error::Unreachable(_))));
    assert_eq!(timers.try_schedule(KIND, "a", HOUR, ""), Ok(false));
    assert_eq!(database.count("true"), 1);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn claim_whose_reply_is_lost_runs_when_its_lease_ends() {
    let database = Database::new();
    let (proxy, timers) = open_through_proxy(&database);
    timers.schedule(KIND, "a", NOW, "").unwrap();
    proxy.inject("nextval", Fault::LoseReply);
    let manual = ManualWorker::start(build_worker(&timers).lease(SHORT_LEASE));
    assert_eq!(manual.next().attempt, 2);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn answer_is_stored_once_whether_the_request_or_its_reply_is_lost() {
    let database = Database::new();
    let (proxy, timers) = open_through_proxy(&database);
    timers.schedule(KIND, "a", NOW, "").unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    for (attempt, fault) in [(1, Fault::LoseReply), (2, Fault::Silence)] {
        let run = manual.next();
        assert_eq!(run.attempt, attempt);
        proxy.inject("DELETE FROM", fault);
        run.complete(Outcome::Retry(NOW));
    }
    assert_eq!(manual.next().attempt, 3);
    assert!(proxy.has_injected());
    manual.finish();
    assert_eq!(database.count("true"), 0);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn run_keeps_its_key_through_an_outage_that_outlasts_its_lease() {
    const LEASE: Duration = Duration::from_secs(3);
    let database = Database::exclusive();
    let (proxy, timers) = open_through_proxy(&database);
    timers.schedule(KIND, "a", NOW, "").unwrap();
    let busy = ManualWorker::start(build_worker(&timers).threads(1).lease(LEASE));
    let _run = busy.next();
    let elsewhere = database.open();
    let other = ManualWorker::start(build_worker(&elsewhere).lease(LEASE * 3));
    control_server(&["crash"]);
    // The other worker is back first.
    proxy.inject("SKIP LOCKED", Fault::Delay(LEASE / 6));
    thread::sleep(LEASE);
    control_server(&["start"]);
    wait_until("the store is back", || elsewhere.cancel(KIND, "absent").is_ok());
    thread::sleep(LEASE);
    assert_nothing_starts(&elsewhere, &other);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn shutdown_returns_and_drops_async_handlers_while_the_server_is_silent() {
    let database = Database::new();
    let ((proxy, timers), runtime) =
        (open_through_proxy(&database), tokio::runtime::Runtime::new().unwrap());
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    let (started, starts) = std::sync::mpsc::channel();
    let handler = move |_: wheelwork_durable::Timer<()>| {
        let (guard, dropped) = std::sync::mpsc::channel::<()>();
        started.send(dropped).unwrap();
        async move {
            let _guard = guard;
            std::future::pending::<Outcome>().await
        }
    };
    let worker = runtime.block_on(async { build_worker(&timers).on_async(KIND, handler).start() });
    let dropped = starts.recv().unwrap();
    proxy.inject("BEGIN", Fault::Silence);
    wait_until("a poll is stuck", || proxy.has_injected());
    assert!(matches!(worker.unwrap().shutdown_timeout(NOW), Err(Error::Unreachable(_))));
    // Less than the store waits for the server.
    let result = dropped.recv_timeout(Duration::from_secs(5));
    assert_eq!(result, Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
}
