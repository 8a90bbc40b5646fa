//! Opening a store and starting a worker: what is accepted, and what is refused.

use std::sync::Barrier;
use std::time::Duration;
use std::{fs, thread};

use wheelwork_durable::{Error, Outcome, Timer, WorkerBuilder};

use crate::database::{self, Database, HOUR, KIND, NOW, is_on_postgres};

#[test]
fn instances_that_start_together_create_the_schema_once() {
    let database = Database::new();
    let (location, together) = (&database.location, &Barrier::new(6));
    thread::scope(|scope| {
        for n in 0..6 {
            scope.spawn(move || {
                together.wait();
                database::open(location).unwrap().schedule(KIND, &n.to_string(), HOUR, "").unwrap();
            });
        }
    });
    assert_eq!(database.count("true"), 6);
}

#[test]
fn newer_schema_is_refused_and_left_alone() {
    let database = Database::new();
    database.open().schedule(KIND, "a", HOUR, "").unwrap();
    database.sql().execute(if is_on_postgres() {
        "UPDATE schema_version SET version = 99"
    } else {
        "PRAGMA user_version = 99"
    });
    for _ in 0..2 {
        assert_eq!(
            database::open(&database.location).unwrap_err(),
            Error::NewerSchema { found: 99, supported: 2 }
        );
    }
    assert_eq!(database.count("true"), 1);
}

#[test]
fn another_applications_tables_are_refused_and_left_alone() {
    let database = Database::new();
    if is_on_postgres() {
        database.sql().execute("CREATE SCHEMA wheelwork");
    }
    database.sql().execute("CREATE TABLE timers (minutes integer); INSERT INTO timers VALUES (3)");
    let file = fs::read(database.directory.path().join("timers.db")).ok();
    assert!(matches!(database::open(&database.location), Err(Error::NotATimerStore(_))));
    assert_eq!(database.count("minutes = 3"), 1);
    assert_eq!(fs::read(database.directory.path().join("timers.db")).ok(), file);
}

#[test]
fn unusable_worker_settings_are_refused() {
    let database = Database::new();
    let timers = database.open();
    let done = |_: Timer<()>| Outcome::Done;
    let valid = || timers.worker().on(KIND, done);
    let cases: [(WorkerBuilder, &str); 9] = [
        (timers.worker(), "needs a handler"),
        (valid().on(KIND, done), "two handlers"),
        (valid().on("", done), "kind is empty"),
        (valid().threads(0), "threads"),
        (valid().lease(NOW), "lease"),
        (valid().lease(Duration::MAX), "lease"),
        (valid().poll_interval(NOW), "poll_interval"),
        (valid().max_attempts(1), "max_attempts"),
        (valid().handler_timeout(NOW), "handler_timeout"),
    ];
    for (builder, cause) in cases {
        let message = builder.start().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let endless = valid().backoff(Duration::MAX).handler_timeout(Duration::MAX);
    endless.start().unwrap().shutdown_timeout(Duration::MAX).unwrap();
}
