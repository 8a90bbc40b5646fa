//! What a repeat or retry knows about the current run.

use std::fmt;
use std::iter::Peekable;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(super) type Delays = Peekable<Box<dyn Iterator<Item = Duration> + Send>>;

/// One run of a [repeat](crate::Handle::repeat) or a [retry](crate::Handle::retry).
pub struct Run {
    number: u64,
    planned: Instant,
    is_stopped: bool,
    /// A retry's remaining delays. The lock only makes `Run` `Sync`.
    delays: Option<Mutex<Delays>>,
}

impl Run {
    pub(super) fn new(number: u64, planned: Instant, delays: Option<Delays>) -> Self {
        Self { number, planned, is_stopped: false, delays: delays.map(Mutex::new) }
    }

    /// A run that the task's owner makes outside the scheduler.
    pub(super) fn detached(number: u64) -> Self {
        Self { is_stopped: true, ..Self::new(number, Instant::now(), None) }
    }

    /// The remaining delays, unless the run was stopped.
    pub(super) fn take_delays(&mut self) -> Option<Delays> {
        let delays = self.delays.take_if(|_| !self.is_stopped)?;
        Some(delays.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Which run this is, counted from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// When this run was meant to start.
    pub fn planned(&self) -> Instant {
        self.planned
    }

    /// Whether no run will follow: a retry is out of delays, or it was stopped.
    ///
    /// To answer, a retry reads its next delay now instead of after the attempt.
    pub fn is_last(&self) -> bool {
        let is_exhausted = |delays: &Mutex<Delays>| {
            delays.lock().unwrap_or_else(PoisonError::into_inner).peek().is_none()
        };
        self.is_stopped || self.delays.as_ref().is_some_and(is_exhausted)
    }

    /// Makes this run the last. A retry then yields this run's result.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("number", &self.number)
            .field("planned", &self.planned)
            .field("is_stopped", &self.is_stopped)
            .finish_non_exhaustive()
    }
}
