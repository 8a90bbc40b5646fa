//! A workload's input and output.

use std::ops::Range;
use std::time::Duration;

pub const OURS: &str = "wheelwork";
pub const K: usize = 1000;
pub const M: usize = 1_000_000;

/// A name that ends with the unit, and a value of which less is better. NaN means not measured.
pub type Figure = (&'static str, f64);

/// The size of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Scale {
    pub timers: usize,
    /// At most `timers`.
    pub threads: usize,
    /// Shortens waits and omits repetitions.
    pub smoke: bool,
}

impl Scale {
    /// `millis`, or a fiftieth of it in a smoke run.
    pub fn scale_millis(self, millis: u64) -> Duration {
        Duration::from_millis(if self.smoke { millis / 50 } else { millis })
    }

    /// The timer indices of one thread.
    pub fn get_partition(self, thread: usize) -> Range<usize> {
        self.timers * thread / self.threads..self.timers * (thread + 1) / self.threads
    }

    /// The number of passes over all timers that makes at least `operation_count` operations.
    pub fn count_passes(self, operation_count: usize) -> usize {
        if self.smoke { 1 } else { operation_count.div_ceil(self.timers) }
    }

    /// Discards a memory figure of a run that repeats on a used heap or fills too few pages.
    pub fn filter_memory(self, bytes: f64) -> f64 {
        if self.timers >= 500 * K { bytes } else { f64::NAN }
    }
}
