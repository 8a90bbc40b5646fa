//! Timers that survive a restart, and that any one of several machines can run.
//!
//! A timer runs **at least once and never early**. After a crash it can run again, so handlers
//! must be idempotent. When [`schedule`](Timers::schedule) or [`cancel`](Timers::cancel) returns
//! `Ok`, the change is on disk.
//!
//! ```
//! # #[cfg(feature = "sqlite")] {
//! use std::time::Duration;
//! use wheelwork_durable::{Outcome, Timer, Timers};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("timers.db");
//! let timers = Timers::open_sqlite(path)?;
//! timers.schedule("order-timeout", "order-1", Duration::from_secs(1800), &499)?;
//! timers.schedule("order-timeout", "order-2", Duration::from_millis(10), &1250)?;
//! assert!(timers.cancel("order-timeout", "order-1")?); // paid in time
//!
//! let (expired, expiries) = std::sync::mpsc::channel();
//! let worker = timers
//!     .worker()
//!     .on("order-timeout", move |timer: Timer<u32>| {
//!         match expired.send((timer.key, timer.payload)) {
//!             Ok(()) => Outcome::Done,
//!             Err(_) => Outcome::Retry(Duration::from_secs(5)),
//!         }
//!     })
//!     .start()?;
//!
//! assert_eq!(expiries.recv()?, ("order-2".to_owned(), 1250));
//! worker.shutdown()?;
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | feature | gives |
//! |---|---|
//! | `sqlite` (default) | `Timers::open_sqlite` for one machine, and `Timers::open_in_memory` for tests |
//! | `postgres` | `Timers::open_postgres` for many machines, and the module `tokio_postgres` |
//! | `rustls` | TLS in [`Timers::connect`], as the URL's `sslmode` asks |
//! | `sqlx` | the module `sqlx`: timers that commit with your own rows |
//! | `tokio` | `WorkerBuilder::on_async` |
//! | `cron` | `Recurrence::cron` |
//! | `metrics` | lateness, outcomes and the age of the oldest due timer, by kind |
//! | `cli` | the command `wheelwork-durable` |
//!
//! Outages, failed attempts and parked timers are reported as [`tracing`] events.

#[cfg(not(any(feature = "sqlite", feature = "postgres")))]
compile_error!("wheelwork-durable needs a store: enable the feature `sqlite` or `postgres`");

mod clock;
mod deadline;
mod error;
mod executor;
mod handler;
mod info;
mod limits;
mod notifier;
mod panic;
mod payload;
mod recurrence;
mod reply;
#[cfg(feature = "sqlx")]
pub mod sqlx;
mod store;
mod timers;
#[cfg(feature = "postgres")]
pub mod tokio_postgres;
#[cfg(feature = "postgres")]
mod transaction;
mod worker;
mod write;

#[cfg(feature = "postgres")]
pub use ::tokio_postgres::NoTls;
pub use error::Error;
pub use handler::{IntoOutcome, Outcome, Timer};
pub use info::{Filter, KindStats, Parked, State, TimerInfo};
pub use limits::{MAX_KEY_BYTES, MAX_KIND_BYTES, MAX_PAYLOAD_BYTES};
pub use recurrence::Recurrence;
#[cfg(feature = "postgres")]
pub use store::postgres::Tls;
pub use timers::{Timers, Worker, WorkerBuilder};
pub use wheelwork::{ManualClock, When};

/// Has `cargo test --all-features` compile the code in the manual.
#[cfg(all(doctest, feature = "cron", feature = "sqlx", feature = "tokio"))]
#[doc = include_str!("../../docs/durable.md")]
struct Manual;
