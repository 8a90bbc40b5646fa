//! The ways to open a store.

#[cfg(feature = "sqlite")]
use std::path::Path;
use std::sync::Arc;

use super::client::Timers;
use super::service::{Opened, Service};
use crate::clock::Clock;
use crate::error::Error;
use crate::reply::block_on;
use crate::store::OpenMode;
#[cfg(feature = "postgres")]
use crate::store::postgres::{self, Postgres, Tls};
#[cfg(feature = "sqlite")]
use crate::store::sqlite::Sqlite;

impl Timers {
    /// Opens PostgreSQL for a `postgres://` URL, and a SQLite file for a path. It creates or
    /// migrates the schema as needed.
    ///
    /// With the `rustls` feature, TLS follows the URL's `sslmode`, `sslrootcert`, `sslcert` and
    /// `sslkey`, which mean what they do to libpq.
    ///
    /// # Errors
    ///
    /// If the location is not valid or cannot be reached, or holds something else or a newer schema.
    ///
    /// ```no_run
    /// let timers = wheelwork_durable::Timers::connect("postgres://shop@db/shop?sslmode=verify-full")?;
    /// # Ok::<(), wheelwork_durable::Error>(())
    /// ```
    pub fn connect(location: &str) -> Result<Self, Error> {
        block_on(Self::connect_async(location))
    }

    /// [`connect`](Self::connect) as a future.
    pub fn connect_async(
        location: &str,
    ) -> impl Future<Output = Result<Self, Error>> + Send + use<> {
        let location = location.to_owned();
        Self::start(Clock::System, move || open_location(&location, OpenMode::Migrate))
    }

    /// [`connect`](Self::connect) for a tool that must not create or migrate a store.
    ///
    /// # Errors
    ///
    /// Also if there is no store, or its schema is older.
    pub fn connect_existing(location: &str) -> Result<Self, Error> {
        block_on(Self::connect_existing_async(location))
    }

    /// [`connect_existing`](Self::connect_existing) as a future.
    pub fn connect_existing_async(
        location: &str,
    ) -> impl Future<Output = Result<Self, Error>> + Send + use<> {
        let location = location.to_owned();
        Self::start(Clock::System, move || open_location(&location, OpenMode::Existing))
    }

    async fn start(
        clock: Clock,
        open: impl FnOnce() -> Result<Opened, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        Ok(Self { service: Arc::new(Service::start(clock, open).await?) })
    }
}

#[cfg(feature = "sqlite")]
impl Timers {
    /// Opens a SQLite file, and creates it if it is missing. The file holds nothing but timers.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, is something else, or has a newer schema.
    pub fn open_sqlite(path: impl AsRef<Path>) -> Result<Self, Error> {
        block_on(Self::open_sqlite_async(path))
    }

    /// [`open_sqlite`](Self::open_sqlite) as a future.
    pub fn open_sqlite_async<P: AsRef<Path>>(
        path: P,
    ) -> impl Future<Output = Result<Self, Error>> + Send + use<P> {
        let path = path.as_ref().to_owned();
        Self::start(Clock::System, move || open_file(&path, OpenMode::Migrate))
    }

    /// A store for tests, which lives in memory and takes its time from `clock`.
    ///
    /// [`ManualClock::advance`](crate::ManualClock::advance) returns when every handler that came
    /// due has run and its outcome is stored, so a handler must not call it or wait for it. Async
    /// handlers run on a runtime of the worker's own, since `advance` blocks its caller's.
    ///
    /// # Errors
    ///
    /// If a thread does not start.
    ///
    /// ```
    /// use std::time::Duration;
    /// use wheelwork_durable::{ManualClock, Outcome, Timer, Timers};
    ///
    /// let clock = ManualClock::new();
    /// let timers = Timers::open_in_memory(clock.clone())?;
    /// let _worker = timers.worker().on("order-timeout", |_: Timer<u64>| Outcome::Done).start()?;
    /// timers.schedule("order-timeout", "order-17", Duration::from_secs(1800), &17)?;
    ///
    /// clock.advance(Duration::from_secs(1799));
    /// assert!(timers.get("order-timeout", "order-17")?.is_some());
    /// clock.advance(Duration::from_secs(1));
    /// assert!(timers.get("order-timeout", "order-17")?.is_none());
    /// # Ok::<(), wheelwork_durable::Error>(())
    /// ```
    pub fn open_in_memory(clock: wheelwork::ManualClock) -> Result<Self, Error> {
        block_on(Self::open_in_memory_async(clock))
    }

    /// [`open_in_memory`](Self::open_in_memory) as a future.
    pub async fn open_in_memory_async(clock: wheelwork::ManualClock) -> Result<Self, Error> {
        let clock = Clock::Manual(clock);
        Self::start(clock.clone(), || {
            Ok(Opened { store: Box::new(Sqlite::open_in_memory(clock)?), is_file: false })
        })
        .await
    }
}

#[cfg(feature = "postgres")]
impl Timers {
    /// Connects to PostgreSQL with a TLS connector of your own, or with [`NoTls`](crate::NoTls). It
    /// creates or migrates the schema `wheelwork` as needed.
    ///
    /// `url` is a `postgres://` URL or a `key=value` string.
    ///
    /// # Errors
    ///
    /// If the server cannot be reached, or the schema is something else or newer.
    ///
    /// ```no_run
    /// use wheelwork_durable::{NoTls, Timers};
    ///
    /// let timers = Timers::open_postgres("postgres://shop@localhost/shop", NoTls)?;
    /// # Ok::<(), wheelwork_durable::Error>(())
    /// ```
    pub fn open_postgres(url: &str, tls: impl Tls) -> Result<Self, Error> {
        block_on(Self::open_postgres_async(url, tls))
    }

    /// [`open_postgres`](Self::open_postgres) as a future.
    pub fn open_postgres_async<T: Tls>(
        url: &str,
        tls: T,
    ) -> impl Future<Output = Result<Self, Error>> + Send + use<T> {
        let connector = postgres::config::parse_with_tls(url, tls, OpenMode::Migrate);
        Self::start(Clock::System, || {
            Ok(Opened { store: Box::new(Postgres::open(connector?)?), is_file: false })
        })
    }
}

#[cfg(feature = "sqlite")]
fn open_file(path: &Path, mode: OpenMode) -> Result<Opened, Error> {
    Ok(Opened { store: Box::new(Sqlite::open(path, mode)?), is_file: true })
}

/// No message quotes `location`, which may hold a password.
fn open_location(location: &str, mode: OpenMode) -> Result<Opened, Error> {
    let refuse = |cause: &str| Err(Error::Invalid(cause.into()));
    if location.starts_with("postgres://") || location.starts_with("postgresql://") {
        return cfg_select! {
            feature = "postgres" => {{
                let connector = cfg_select! {
                    feature = "rustls" => postgres::tls::parse_with_rustls(location, mode),
                    _ => postgres::config::parse_with_tls(location, crate::NoTls, mode),
                };
                Ok(Opened { store: Box::new(Postgres::open(connector?)?), is_file: false })
            }}
            _ => refuse("a postgres:// URL needs the feature `postgres` or `rustls`"),
        };
    }
    // Taken for a path, a mistyped URL would give each instance a store of its own.
    let has_scheme =
        ["postgres:", "postgresql:", "sqlite:"].iter().any(|it| location.starts_with(it));
    if has_scheme || ["://", "host=", "dbname=", "password="].iter().any(|it| location.contains(it))
    {
        return refuse(
            "the location must be a postgres:// URL, or the plain path of a SQLite file",
        );
    }
    cfg_select! {
        feature = "sqlite" => open_file(location.as_ref(), mode),
        _ => refuse("the location is not a postgres:// URL, and a path needs the feature `sqlite`"),
    }
}
