//! `max_pending`: an exact count of permits, and waiting for one.

use std::mem;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::primitives::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use super::signal::{Signal, WaitDeadline};
use crate::error::{BuildError, Refusal};

pub(crate) struct Limit {
    /// Without a maximum, nothing is counted.
    max: Option<usize>,
    acquired: CachePadded<AtomicUsize>,
    closed: AtomicBool,
    released: Signal,
}

/// Room for one timer. Dropping it releases it.
pub(crate) struct Permit<'a>(&'a Limit);

impl Permit<'_> {
    /// Passes the permit to an accepted timer. Whoever ends that calls [`Limit::release`].
    #[inline]
    pub(crate) fn transfer(self) {
        mem::forget(self);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.release();
    }
}

impl Limit {
    pub(crate) fn new(max: Option<usize>) -> Result<Self, BuildError> {
        if max == Some(0) {
            return Err(BuildError::ZeroLimit);
        }
        Ok(Self {
            max,
            acquired: CachePadded::default(),
            closed: AtomicBool::new(false),
            released: Signal::default(),
        })
    }

    /// If no permit is free, waits for as long as `get_timeout` says.
    #[inline]
    pub(crate) fn acquire_permit(
        &self,
        get_timeout: impl FnOnce() -> Duration,
    ) -> Result<Permit<'_>, Refusal> {
        let Some(max) = self.max else { return Ok(Permit(self)) };
        self.try_acquire(max)
            .or_else(|| self.wait_for_permit(max, get_timeout()))
            .unwrap_or(Err(Refusal::MaxPending(max)))
            .map(|()| Permit(self))
    }

    #[cold]
    fn wait_for_permit(&self, max: usize, timeout: Duration) -> Option<Result<(), Refusal>> {
        if timeout.is_zero() {
            return None;
        }
        self.released.wait(WaitDeadline::after(timeout), || self.try_acquire(max))
    }

    #[inline]
    fn try_acquire(&self, max: usize) -> Option<Result<(), Refusal>> {
        if self.is_closed() {
            return Some(Err(Refusal::ShutDown));
        }
        let increment = |acquired| (acquired < max).then_some(acquired + 1);
        self.acquired.try_update(SeqCst, SeqCst, increment).ok().map(|_| Ok(()))
    }

    #[inline]
    pub(crate) fn release(&self) {
        if self.max.is_some() {
            self.acquired.fetch_sub(1, SeqCst);
            self.released.notify_one();
        }
    }

    /// How many permits are in use, if there is a maximum.
    pub(crate) fn get_acquired_count(&self) -> Option<usize> {
        self.max.map(|_| self.acquired.load(SeqCst))
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    /// Refuses every caller that waits, now or later.
    pub(crate) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.released.notify_all();
    }
}
