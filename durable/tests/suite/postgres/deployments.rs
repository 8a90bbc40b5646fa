//! Databases as users have them: with replication, standbys and restricted roles.

use std::sync::Barrier;
use std::thread;

use wheelwork_durable::{Error, NoTls, Outcome, Timers};

use crate::database::{Database, HOUR, KIND, NOW, build_url, control_server, wait_until};
use crate::manual_worker::{ManualWorker, build_worker};

/// Replaces a running timer and runs the new one, which writes to every table.
fn use_every_table(timers: &Timers) {
    let manual = ManualWorker::start(build_worker(timers));
    timers.schedule(KIND, "every table", NOW, "old").unwrap();
    let run = manual.next();
    timers.schedule(KIND, "every table", NOW, "new").unwrap();
    run.complete(Outcome::Done);
    assert_eq!(manual.next().payload, "new");
    manual.finish();
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn database_that_publishes_all_tables_works() {
    let database = Database::new();
    database.sql().execute("CREATE PUBLICATION everything FOR ALL TABLES");
    use_every_table(&database.open());
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn primary_is_found_behind_a_standby() {
    let database = Database::exclusive();
    let primary = database.open();
    let port = control_server(&["start-standby"]);
    let url = database.location.replace('@', &format!("@127.0.0.1:{},", port.trim()));
    let result = Timers::open_postgres(&url, NoTls).and_then(|it| it.schedule(KIND, "a", HOUR, ""));
    control_server(&["stop-standby"]);
    assert_eq!((result, primary.cancel(KIND, "a")), (Ok(()), Ok(true)));
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn commits_that_hang_on_a_synchronous_standby_leave_one_backend() {
    let database = Database::exclusive();
    let (timers, mut sql) = (database.open(), database.sql());
    let mut set_standby = |name: &str| {
        sql.execute(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
        sql.execute("SELECT pg_reload_conf(), pg_sleep(0.5)");
    };
    set_standby("absent");
    let results = ["a", "b"].map(|key| timers.schedule(KIND, key, HOUR, ""));
    let hung =
        database.sql().texts("SELECT state FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    set_standby("");
    assert!(results.iter().all(|it| matches!(it, Err(Error::Unreachable(_)))), "{results:?}");
    assert_eq!(hung.len(), 1);
    wait_until("writes work again", || timers.schedule(KIND, "b", HOUR, "").is_ok());
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn wrong_or_missing_password_is_an_authentication_error() {
    let database = Database::new();
    let password = format!(":{}@", database.location.split([':', '@']).nth(2).unwrap());
    for replacement in [":wrong@", "@"] {
        let error =
            Timers::open_postgres(&database.location.replace(&password, replacement), NoTls);
        let message = error.unwrap_err().to_string();
        assert!(message.starts_with("authentication with the timer database failed"), "{message}");
    }
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn concurrent_opens_succeed_whatever_the_lock_timeout() {
    // So many connections leave none for other tests.
    let database = Database::exclusive();
    let name = database.name.as_ref().unwrap();
    database.sql().execute(&format!("ALTER DATABASE {name} SET lock_timeout = '1ms'"));
    let (location, barrier) = (&database.location, &Barrier::new(24));
    thread::scope(|scope| {
        for _ in 0..24 {
            scope.spawn(move || {
                barrier.wait();
                Timers::open_postgres(location, NoTls).unwrap();
            });
        }
    });
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn role_keeps_its_access_when_the_owner_migrates_the_schema() {
    let database = Database::new();
    let (role, mut sql) = (database.name.as_ref().unwrap(), database.sql());
    sql.execute(include_str!("../../fixtures/version-1.sql"));
    sql.execute(&format!(
        "DELETE FROM timers;
         CREATE ROLE {role} LOGIN PASSWORD 'secret';
         GRANT USAGE ON SCHEMA wheelwork TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA wheelwork TO {role};
         GRANT USAGE ON SEQUENCE wheelwork.tokens TO {role}"
    ));
    let url = format!("{}?user={role}&password=secret", build_url("WHEELWORK_POSTGRES", role));
    let refusal = Timers::open_postgres(&url, NoTls).unwrap_err().to_string();
    assert!(refusal.contains("migrated from version 1 to 2, by a role that owns it"), "{refusal}");
    database.open();
    use_every_table(&Timers::open_postgres(&url, NoTls).unwrap());
}
