//! The errors that building and scheduling share.

use std::error::Error;
use std::{fmt, io};

use parking_lot::Mutex;

use crate::task::Task;

/// The most workers that a scheduler has.
pub(crate) const MAX_WORKERS: usize = 4096;

/// Why a builder made nothing. No thread is left behind.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The tick was zero.
    #[error("tick must be at least 1ns, got 0ns")]
    ZeroTick,
    /// The number of workers was zero.
    #[error("workers must be in 1..={MAX_WORKERS}, got 0")]
    ZeroWorkers,
    /// There were more workers than a pool can have.
    #[error("workers must be in 1..={most}, got {requested}")]
    TooManyWorkers {
        /// How many it can have.
        most: usize,
        /// How many were asked for.
        requested: usize,
    },
    /// `max_pending` was zero.
    #[error("max_pending must be at least 1, got 0")]
    ZeroLimit,
    /// The name contains a NUL byte, which a thread's name cannot.
    #[error("name must not contain a NUL byte, got {0:?}")]
    InvalidName(String),
    /// The system would not start a thread.
    #[error("could not start a thread")]
    Spawn(#[source] io::Error),
}

/// Why a timer was refused: a [`Rejected`] without its payload.
#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum ScheduleError {
    /// `max_pending` is reached, or [`MAX_TIMERS`](crate::Wheel::MAX_TIMERS) is.
    #[error("the limit on pending timers is reached")]
    Full,
    /// The scheduler is shut down, or the queue is closed.
    #[error("new timers are not accepted after shutdown or close")]
    ShutDown,
}

/// A [`ScheduleError`], with the limit that was reached.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("timer refused: max_pending is {0}, and that many timers are pending")]
    MaxPending(usize),
    #[error("timer refused: the capacity is {0} timers, and that many are pending")]
    Capacity(usize),
    #[error("timer refused: already shut down")]
    ShutDown,
}

impl Refusal {
    fn get_reason(self) -> &'static ScheduleError {
        match self {
            Self::MaxPending(_) | Self::Capacity(_) => &ScheduleError::Full,
            Self::ShutDown => &ScheduleError::ShutDown,
        }
    }
}

/// A refusal, which gives back what was refused.
///
/// ```
/// # use std::time::Duration;
/// let scheduler = wheelwork::Scheduler::builder().max_pending(1).build()?;
/// scheduler.schedule(Duration::from_secs(60), || {})?;
///
/// let refusal = scheduler.schedule(Duration::ZERO, || println!("by the caller")).unwrap_err();
/// assert!(refusal.is_full());
/// refusal.into_inner().run();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Rejected<T = Task> {
    refusal: Refusal,
    /// Never locked: it makes the error `Sync` whatever it carries.
    refused: Mutex<T>,
}

impl<T> Rejected<T> {
    pub(crate) fn new(refusal: Refusal, refused: T) -> Self {
        Self { refusal, refused: Mutex::new(refused) }
    }

    /// Whether there was no room.
    pub fn is_full(&self) -> bool {
        *self.refusal.get_reason() == ScheduleError::Full
    }

    /// Whether it came after shutdown.
    pub fn is_shut_down(&self) -> bool {
        *self.refusal.get_reason() == ScheduleError::ShutDown
    }

    /// What was refused.
    pub fn into_inner(self) -> T {
        self.refused.into_inner()
    }

    pub(crate) fn into_parts(self) -> (Refusal, T) {
        (self.refusal, self.into_inner())
    }
}

impl<T> From<Rejected<T>> for ScheduleError {
    fn from(rejected: Rejected<T>) -> Self {
        *rejected.refusal.get_reason()
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rejected").field(self.refusal.get_reason()).finish()
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.refusal, f)
    }
}

impl<T> Error for Rejected<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.refusal.get_reason())
    }
}
