//! Millions of timers on a hierarchical timing wheel, with O(1) insert and cancel.
//!
//! A [`Scheduler`] runs closures at their deadlines, on a fixed pool of threads:
//!
//! ```
//! use std::time::Duration;
//! use wheelwork::Scheduler;
//!
//! let scheduler = Scheduler::new()?;
//!
//! // Most timeouts never fire: the reply comes first.
//! let timeout = scheduler.schedule(Duration::from_secs(5), || eprintln!("no reply"))?;
//! assert!(scheduler.cancel(timeout));
//!
//! let answer = scheduler.submit(Duration::from_millis(10), || 6 * 7)?;
//! assert_eq!(answer.join()?, 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Wherever a deadline is expected, pass a `Duration`, an `Instant` or, to follow the
//! wall clock, a `SystemTime`.
//!
//! | to | use |
//! |---|---|
//! | run, cancel or move a task | [`Handle::schedule`], [`Handle::cancel`], [`Handle::reschedule`] |
//! | get its result | [`Handle::submit`] |
//! | repeat or retry it | [`Handle::repeat`], [`Handle::retry`] |
//! | keep one timer per order or connection | [`Keyed`], [`KeyedQueue`] |
//! | wait for many tasks | [`Group`], [`Handle::wait_idle`] |
//! | take values when they are due | [`DelayQueue`] |
//! | `.await` a delay or a timeout | [`future`] |
//! | drive timers from your own loop | [`InstantWheel`], [`Wheel`] |
//! | test without sleeping | [`ManualClock`] |
//!
//! # Features
//!
//! All are off by default, and cost nothing then.
//!
//! - `tracing`: a task runs in a span that follows from the caller's, and panics are events.
//! - `metrics`: a scheduler's [`Stats`] go to the recorder that is installed when it is built.
//! - `hyper`: [`future::Timer`] implements `hyper::rt::Timer`.
//! - `tower`: `future::TimeoutLayer` replaces tower's, also in axum and tonic.
//! - `tokio`: a `tokio::time::Instant` is a [`When`], and `Builder::runtime` lets tasks call
//!   `tokio::spawn`.
//! - `test-util`, for dev-dependencies: the free functions of [`future`] follow a paused tokio clock.
//!
#![doc = include_str!("../docs/promises.md")]
#![forbid(unsafe_code)]

mod clock;
mod error;
pub mod future;
mod instant_wheel;
mod keyed;
mod pool;
mod queue;
mod scheduler;
mod sync;
mod task;
mod tasks;
mod ticker;
mod wakeup;
mod wheel;

pub use clock::{ManualClock, Missed, When};
pub use error::{BuildError, Rejected, ScheduleError};
pub use instant_wheel::InstantWheel;
pub use keyed::{Due, Keyed, KeyedQueue, KeyedQueueBuilder, KeyedQueueStream};
pub use queue::{
    Closed, DelayQueue, DelayQueueBuilder, DelayQueueStream, RecvTimeoutError, TryRecvError,
};
pub use scheduler::{Builder, Handle, Lateness, Listener, Outcome, Scheduler, Stats, TaskInfo};
pub use sync::Panic;
pub use task::Task;
pub use tasks::{Group, JoinError, JoinHandle, Repeat, Run, Summary, TimerGuard};
pub use wheel::{Progress, TimerId, Wheel, WheelIntoIter, WheelIter, WheelIterMut};

/// Has `cargo test` run the code in the README.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Has `cargo test --all-features` run the code in the guide.
#[cfg(all(doctest, feature = "hyper", feature = "test-util", feature = "tower"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;
