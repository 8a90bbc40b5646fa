//! Stores that other releases wrote, and a released worker that runs beside this one.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use wheelwork_durable::{Filter, Recurrence, State, Timers};

use crate::database::{Database, HOUR, KIND, NOW, is_on_postgres};
use crate::manual_worker::{ManualWorker, build_worker};
use crate::overlap::assert_nothing_starts;

/// A fixture was written by its schema version, and must never be written again.
fn load_fixture(version: u32) -> Database {
    let database = Database::new();
    let path = format!("{}/tests/fixtures/version-{version}", env!("CARGO_MANIFEST_DIR"));
    if is_on_postgres() {
        database.sql().execute(&fs::read_to_string(format!("{path}.sql")).unwrap());
    } else {
        fs::copy(format!("{path}.db"), &database.location).unwrap();
    }
    database
}

fn list_states(timers: &Timers) -> Vec<(String, State, u32)> {
    timers
        .list(Filter::all())
        .map(Result::unwrap)
        .map(|it| (it.key, it.state, it.attempts))
        .collect()
}

#[test]
fn store_of_each_schema_version_opens_whole() {
    for version in [1, 2] {
        let database = load_fixture(version);
        assert_eq!(Timers::connect_existing(&database.location).is_ok(), version == 2);
        let timers = database.open();
        let parked = timers.parked().map(Result::unwrap).map(|timer| (timer.key, timer.reason));
        assert_eq!(parked.collect::<Vec<_>>(), [("parked".into(), "out of stock".into())]);
        if version >= 2 {
            let series = timers.get("report", "daily").unwrap().unwrap();
            assert_eq!(series.recurrence.unwrap(), "cron Europe/Berlin 0 3 * * *");
            assert!(timers.cancel("report", "daily").unwrap());
        }

        // Whatever this machine's clock says of the day that they were written.
        database.expire_leases("true");
        let manual = ManualWorker::start(build_worker(&timers));
        let mut runs = [manual.next(), manual.next()];
        runs.sort_by_key(|run| run.attempt);
        for (run, (key, attempt)) in runs.into_iter().zip([("due", 1), ("interrupted", 2)]) {
            assert_eq!((&*run.key, &*run.payload, run.attempt), (key, key, attempt));
            assert_eq!(run.due, UNIX_EPOCH + Duration::from_secs(1_700_000_000));
        }
        manual.finish();
        let expected = [("never".into(), State::Waiting, 0), ("parked".into(), State::Parked, 1)];
        assert_eq!(list_states(&timers), expected);
        assert!(timers.cancel(KIND, "never").unwrap());
    }
}

/// Leaves the row of `key` as release 0.1.0 does when it replaces a recurring timer and claims it:
/// due, with its `recurrence`, and with a lease of two hours in `lease_end`.
fn create_version_1_lease(database: &Database, timers: &Timers, key: &str) {
    timers.schedule_recurring(KIND, key, Recurrence::every(HOUR * 2), "").unwrap();
    let epoch = if is_on_postgres() { "'epoch'" } else { "0" };
    database.sql().execute(&format!(
        "UPDATE timers SET lease_end = due_at, token = -1, due_at = {epoch}, visible_at = {epoch}
         WHERE key = '{key}'"
    ));
}

#[test]
fn version_1_lease_on_a_recurring_row_prevents_a_claim() {
    let database = Database::new();
    let timers = database.open();
    create_version_1_lease(&database, &timers, "a");
    assert_nothing_starts(&timers, &ManualWorker::start(build_worker(&timers).threads(1)));
    assert_eq!(timers.get(KIND, "a").unwrap().unwrap().state, State::Running);
}

#[test]
fn version_1_lease_on_a_recurring_row_is_detached_by_each_write() {
    let database = Database::new();
    let timers = database.open();
    let keys = ["cancelled", "replaced", "rescheduled"];
    keys.iter().for_each(|key| create_version_1_lease(&database, &timers, key));
    assert!(timers.cancel(KIND, "cancelled").unwrap());
    timers.schedule(KIND, "replaced", NOW, "").unwrap();
    assert!(timers.reschedule(KIND, "rescheduled", NOW).unwrap());
    assert_eq!(database.sql().texts("SELECT key FROM detached_leases ORDER BY key"), keys);
}

mod released {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;
    use crate::child::Child;
    use crate::database::wait_until;

    #[test]
    #[ignore = "needs the program that .ci/durable builds"]
    fn worker_loses_no_timer_while_this_release_migrates_its_store() {
        let database = Database::new();
        let mut command =
            Command::new(std::env::var("WHEELWORK_RELEASED").expect(".ci/durable sets this"));
        command.env("STORE", &database.location).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut released = Child(command.spawn().unwrap());
        let mut keys =
            BufReader::new(released.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(keys.by_ref().take(3).count(), 3);
        database.wait_for(1, "token IS NOT NULL");

        let timers = database.open();
        let expected = [
            ("leased".into(), State::Running, 1),
            ("parked".into(), State::Parked, 1),
            ("retried".into(), State::Waiting, 1),
            ("waiting".into(), State::Waiting, 0),
        ];
        assert_eq!(list_states(&timers), expected);

        // The old worker goes on with timers that run once, and leaves a series alone.
        let every_millisecond = Recurrence::every(Duration::from_millis(1));
        timers.schedule_recurring(KIND, "series", every_millisecond, "").unwrap();
        timers.schedule(KIND, "leased", NOW, "replaced").unwrap();
        timers
            .schedule_all(KIND, (0..200).map(|n| (n.to_string(), Duration::from_millis(n), "")))
            .unwrap();
        assert!(keys.by_ref().take(201).all(|key| key != "series"));
        wait_until("the old worker has stored its outcomes", || list_states(&timers).len() == 4);
        drop(released);
        assert_eq!(ManualWorker::start(build_worker(&timers)).next().key, "series");
    }
}
