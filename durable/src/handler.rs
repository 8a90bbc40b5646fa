//! What a handler is given, and what it returns.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use crate::payload::decode_payload;

/// A timer that has come due.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timer<P> {
    /// The key that it was scheduled with.
    pub key: String,
    /// The payload that it was scheduled with.
    pub payload: P,
    /// The deadline that it was scheduled for, or this occurrence's, by the store's clock. Retries
    /// leave it as it is.
    pub due: SystemTime,
    /// Counts from 1. Retries and claims that a crash cut short both add to it.
    pub attempt: u32,
}

impl<P> Timer<P> {
    /// A first attempt that is due now, for a test that calls a handler directly.
    ///
    /// ```
    /// let timer = wheelwork_durable::Timer::new("order-17", 17);
    /// assert_eq!((timer.payload, timer.attempt), (17, 1));
    /// ```
    pub fn new(key: impl Into<String>, payload: P) -> Self {
        Self { key: key.into(), payload, due: SystemTime::now(), attempt: 1 }
    }
}

/// What becomes of a timer after its handler has run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Delete the timer, or move a recurring one to its next occurrence.
    Done,
    /// Run it again after this delay, or park it if this was its last attempt.
    Retry(Duration),
    /// Set it aside for this reason, until it is revived, replaced or cancelled.
    Park(String),
}

/// What a handler may return: an [`Outcome`], or a `Result` of an `Outcome` or of `()`.
///
/// An `Err` is a failed attempt. Its text is stored, and the timer runs again after the
/// [`backoff`](crate::WorkerBuilder::backoff).
pub trait IntoOutcome {
    /// The outcome, or the text of the error.
    fn into_outcome(self) -> Result<Outcome, String>;
}

impl IntoOutcome for Outcome {
    fn into_outcome(self) -> Result<Outcome, String> {
        Ok(self)
    }
}

impl<E: Display> IntoOutcome for Result<Outcome, E> {
    fn into_outcome(self) -> Result<Outcome, String> {
        // The alternate form of an `anyhow::Error` includes its causes.
        self.map_err(|error| format!("{error:#}"))
    }
}

impl<E: Display> IntoOutcome for Result<(), E> {
    fn into_outcome(self) -> Result<Outcome, String> {
        self.map(|()| Outcome::Done).into_outcome()
    }
}

/// For a handler that only panics.
impl IntoOutcome for ! {
    fn into_outcome(self) -> Result<Outcome, String> {
        self
    }
}

/// Why an attempt has no outcome.
#[derive(Debug, PartialEq)]
pub(crate) enum Failure {
    /// The handler returned an error, panicked or timed out.
    Handler(String),
    /// This worker cannot read the row. Another release of the program might.
    Unreadable(String),
}

impl Failure {
    pub fn from_panic(message: String) -> Self {
        Self::Handler(format!("the handler panicked: {message}"))
    }

    pub fn get_message(&self) -> &str {
        let (Self::Handler(message) | Self::Unreadable(message)) = self;
        message
    }
}

pub(crate) type RunResult = Result<Outcome, Failure>;
/// Takes the payload as JSON.
pub(crate) type BlockingHandler = dyn Fn(Timer<String>) -> RunResult + Send + Sync;
#[cfg(feature = "tokio")]
pub(crate) type AsyncHandler =
    dyn Fn(Timer<String>) -> futures_util::future::BoxFuture<'static, RunResult> + Send + Sync;

pub(crate) fn decode_timer<P: DeserializeOwned>(timer: Timer<String>) -> Result<Timer<P>, Failure> {
    let Timer { key, payload, due, attempt } = timer;
    Ok(Timer { key, payload: decode_payload(&payload).map_err(Failure::Unreadable)?, due, attempt })
}
