//! The service's timers, and the worker that runs them.

use std::time::{Duration, SystemTime};

use wheelwork_durable::{Error, Recurrence, Timer, Timers, Worker};

/// The kind of an order's expiry. Its key and its payload are the order's id.
pub const EXPIRY_KIND: &str = "order-expiry";
/// How long a customer has to pay.
pub const PAYMENT_TIMEOUT: Duration = Duration::from_mins(30);

/// What the handlers need of the database, so that a test can run them without a server.
///
/// A timer can run again after a crash, so both methods must be idempotent.
pub trait Database: Clone + Send + Sync + 'static {
    /// Expires the order unless it is paid.
    fn expire_order(self, id: i64) -> impl Future<Output = anyhow::Result<()>> + Send;
    /// Writes the report of the occurrence at `due`.
    fn write_report(self, due: SystemTime) -> impl Future<Output = anyhow::Result<()>> + Send;
}

/// Every instance calls this. Each expiry and each report runs on one of them, and is retried with
/// backoff if it returns an error.
pub async fn start_worker(timers: &Timers, database: impl Database) -> Result<Worker, Error> {
    let nightly = Recurrence::cron("0 3 * * *", "Europe/Berlin")?;
    timers.schedule_recurring_async("report", "nightly", nightly, &()).await?;

    let reports = database.clone();
    timers
        .worker()
        .on_async(EXPIRY_KIND, move |timer: Timer<i64>| {
            database.clone().expire_order(timer.payload)
        })
        .on_async("report", move |timer: Timer<()>| reports.clone().write_report(timer.due))
        // Half of the pool's connections, so that a backlog leaves some for requests.
        .concurrency(5)
        .start()
}
