//! The figures that a scheduler reports.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::clock::Nanos;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Scheduled,
    Cancelled,
    Refused,
    Ran,
    Panicked,
    /// Released its permit without a cancel: started, completed or returned by shutdown.
    Ended,
}

/// A scheduler's figures, from [`Handle::stats`](crate::Handle::stats).
///
/// They are read one after another, so they add up only while nothing happens.
#[derive(Clone, Default, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Timers accepted. A repeat or retry counts once.
    pub scheduled: u64,
    /// Runs that returned. Each run of a repeat or retry counts.
    pub ran: u64,
    /// Timers cancelled, also by dropping the scheduler.
    pub cancelled: u64,
    /// Timers refused.
    pub refused: u64,
    /// Panics caught: in tasks, destructors, wakers and the listener.
    pub panicked: u64,
    /// What [`Handle::pending`](crate::Handle::pending) says.
    pub pending: usize,
    /// Tasks that are due and wait for a worker. It is an estimate above some 100,000.
    pub backlog: usize,
    /// How long the oldest task of the backlog has been due. Unlike `lateness`, it grows while
    /// every worker is blocked.
    pub backlog_age: Duration,
    /// How late tasks have started.
    pub lateness: Lateness,
}

/// A histogram of how long after the start of their tick tasks began.
///
/// To spare a clock reading for each task, it is sampled: of the tasks that
/// expire together, the first, the last and every 32nd stand for those between.
#[derive(Clone)]
pub struct Lateness {
    nanos: Histogram<u64>,
    max_nanos: u64,
}

impl Lateness {
    /// The greatest lateness seen.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.max_nanos)
    }

    /// The lateness that `percent` of the runs did not exceed, such as 50.0 or 99.9. It errs
    /// high by up to a sixteenth, and is zero before the first run.
    pub fn percentile(&self, percent: f64) -> Duration {
        let nanos = match self.nanos.value_at_percentile(percent) {
            MAX_RECORDED.. => self.max_nanos,
            nanos => nanos.min(self.max_nanos),
        };
        Duration::from_nanos(nanos)
    }

    pub(super) fn record(&mut self, lateness: Duration, run_count: u64) {
        let Nanos(nanos) = lateness.into();
        self.nanos.record_n(nanos.min(MAX_RECORDED), run_count).expect("the histogram resizes");
        self.max_nanos = self.max_nanos.max(nanos);
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.nanos += &other.nanos;
        self.max_nanos = self.max_nanos.max(other.max_nanos);
    }
}

/// In nanoseconds: 146 years, within what a histogram can hold.
const MAX_RECORDED: u64 = 1 << 62;

impl Default for Lateness {
    fn default() -> Self {
        Self { nanos: Histogram::new(1).expect("one significant digit is valid"), max_nanos: 0 }
    }
}

impl fmt::Debug for Lateness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lateness")
            .field("p50", &self.percentile(50.0))
            .field("p99", &self.percentile(99.0))
            .field("max", &self.max())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_errs_high_by_at_most_a_sixteenth() {
        for nanos in [0, 1, 3, 31, 32, 33, 1000, 1_000_000, u64::MAX / 8] {
            let mut lateness = Lateness::default();
            lateness.record(Duration::from_nanos(nanos), 99);
            lateness.record(Duration::MAX, 1);
            let p99 = lateness.percentile(99.0).as_nanos() as u64;
            assert!((nanos..=nanos + nanos / 16).contains(&p99), "{nanos} gave {p99}");
            assert_eq!(lateness.percentile(99.5), lateness.max());
        }
    }
}
