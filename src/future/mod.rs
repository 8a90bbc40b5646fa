//! Async timers that work on any runtime, in the shapes of `tokio::time`.
//!
//! The free functions share one ticker thread with a 1 ms tick, which starts on
//! first use. It wakes futures itself, so no pool can delay them. For another tick
//! or a [`ManualClock`](crate::ManualClock), make a [`Timer`].
//!
//! ```
//! use std::time::Duration;
//! use wheelwork::future::{sleep, timeout};
//!
//! # futures::executor::block_on(async {
//! let slow_reply = sleep(Duration::from_secs(60));
//! assert!(timeout(Duration::from_millis(5), slow_reply).await.is_err());
//! # });
//! ```
//!
//! # Panics
//!
//! The free functions panic if the shared thread cannot be started.

#[cfg(feature = "hyper")]
mod hyper_timer;
mod interval;
#[cfg(feature = "test-util")]
mod paused;
mod sleep;
mod timeout;
mod timer;
#[cfg(feature = "tower")]
mod tower_timeout;

#[doc(no_inline)]
pub use std::time::{Duration, Instant};

pub use interval::{Interval, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};
pub use timer::{Timer, TimerBuilder};
#[cfg(feature = "test-util")]
#[doc(no_inline)]
pub use tokio::time::{advance, pause, resume};
#[cfg(feature = "tower")]
pub use tower_timeout::{ResponseFuture, TimeoutLayer, TimeoutService};

#[doc(no_inline)]
pub use crate::Missed as MissedTickBehavior;

/// The error of a timeout, under tokio's path.
pub mod error {
    pub use super::timeout::Elapsed;
}
