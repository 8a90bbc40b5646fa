//! A fresh database for each test, and a way to look into it that bypasses the library.

use std::process::Command;
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;
use wheelwork_durable::{Error, NoTls, Timers};

/// Only a failing test waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(120);
pub const NOW: Duration = Duration::ZERO;
pub const HOUR: Duration = Duration::from_secs(3600);
pub const KIND: &str = "job";

/// Tests that stop the server have it to themselves.
static SERVER: RwLock<()> = RwLock::new(());

pub fn is_on_postgres() -> bool {
    env::var_os("WHEELWORK_TEST_URL").is_some()
}

/// `full` in an optimised build.
pub fn scale_count(full: usize) -> usize {
    if cfg!(debug_assertions) { full / 20 } else { full }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TEST_TIMEOUT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn open(location: &str) -> Result<Timers, Error> {
    if is_on_postgres() {
        Timers::open_postgres(location, NoTls)
    } else {
        Timers::open_sqlite(location)
    }
}

/// Runs one of the server commands of `postgres.sh`, and returns what it printed.
pub fn control_server(arguments: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres.sh");
    let output = Command::new(script).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub struct Database {
    /// A path or a URL.
    pub location: String,
    pub directory: TempDir,
    /// The database's name, on PostgreSQL.
    pub name: Option<String>,
    _server_guard: Box<dyn std::any::Any>,
}

impl Database {
    pub fn new() -> Self {
        Self::create(Box::new(SERVER.read().unwrap_or_else(PoisonError::into_inner)))
    }

    /// For a test that stops the server.
    pub fn exclusive() -> Self {
        if !is_on_postgres() {
            return Self::new();
        }
        Self::create(Box::new(SERVER.write().unwrap_or_else(PoisonError::into_inner)))
    }

    fn create(server_guard: Box<dyn std::any::Any>) -> Self {
        let directory = TempDir::with_prefix("timers_").unwrap();
        let name = is_on_postgres()
            .then(|| directory.path().file_name().unwrap().to_str().unwrap().to_lowercase());
        let location = match &name {
            Some(name) => {
                connect("postgres").batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
                build_url("WHEELWORK_TEST_URL", name)
            }
            None => directory.path().join("timers.db").to_str().unwrap().to_owned(),
        };
        Self { location, directory, name, _server_guard: server_guard }
    }

    pub fn open(&self) -> Timers {
        let mut opened = open(&self.location);
        // PgBouncer turns clients away for a moment after the server was down.
        wait_until("the database opens", || {
            let unreachable = is_on_postgres() && matches!(opened, Err(Error::Unreachable(_)));
            if unreachable {
                opened = open(&self.location);
            }
            !unreachable
        });
        opened.unwrap()
    }

    /// A connection of the test's own, in which the table is plain `timers`.
    pub fn sql(&self) -> Sql {
        match &self.name {
            Some(name) => {
                let mut client = connect(name);
                client.batch_execute("SET search_path = wheelwork, public").unwrap();
                Sql::Postgres(Box::new(client))
            }
            None => {
                let connection = rusqlite::Connection::open(&self.location).unwrap();
                connection.busy_timeout(TEST_TIMEOUT).unwrap();
                Sql::Sqlite(connection)
            }
        }
    }

    pub fn count(&self, condition: &str) -> usize {
        self.sql().count(condition)
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize, condition: &str) {
        let mut sql = self.sql();
        wait_until(&format!("{count} timers have {condition}"), || sql.count(condition) == count);
    }

    /// Ends leases as if their holder had stalled for that long.
    pub fn expire_leases(&self, condition: &str) {
        self.sql().execute(&format!(
            "UPDATE timers SET lease_end = due_at WHERE token IS NOT NULL AND {condition}"
        ));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Some(name) = self.name.as_ref().filter(|_| !thread::panicking()) {
            connect("postgres")
                .batch_execute(&format!("DROP DATABASE {name} WITH (FORCE)"))
                .unwrap();
        }
    }
}

pub fn build_url(variable: &str, database: &str) -> String {
    let url = env::var(variable).expect("tests/postgres.sh sets this");
    format!("{}/{database}", url.rsplit_once('/').unwrap().0)
}

fn connect(database: &str) -> postgres::Client {
    postgres::Client::connect(&build_url("WHEELWORK_POSTGRES", database), NoTls).unwrap()
}

pub enum Sql {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Client>),
}

impl Sql {
    pub fn execute(&mut self, sql: &str) {
        match self {
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
            Self::Postgres(client) => client.batch_execute(sql).unwrap(),
        }
    }

    /// The values of a query's one text column.
    pub fn texts(&mut self, sql: &str) -> Vec<String> {
        match self {
            Self::Sqlite(connection) => {
                let mut select = connection.prepare(sql).unwrap();
                select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(client) => {
                client.query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect()
            }
        }
    }

    pub fn count(&mut self, condition: &str) -> usize {
        self.texts(&format!("SELECT CAST(count(*) AS text) FROM timers WHERE {condition}"))[0]
            .parse()
            .unwrap()
    }

    pub fn lease_end(&mut self, key: &str) -> String {
        self.texts(&format!("SELECT CAST(lease_end AS text) FROM timers WHERE key = '{key}'"))
            .remove(0)
    }

    /// Waits for a renewal that was sent after this call: the first may have been under way.
    pub fn wait_for_renewal(&mut self, key: &str) {
        for _ in 0..2 {
            let before = self.lease_end(key);
            wait_until("the lease is renewed", || self.lease_end(key) != before);
        }
    }
}
