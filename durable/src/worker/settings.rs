//! A worker's settings, and the values that follow from them.

use std::fmt::Debug;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::thread;
use std::time::Duration;

use crate::error::Error;

const DAY: Duration = Duration::from_secs(86_400);
const MAX_CONCURRENCY: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub threads: usize,
    pub concurrency: usize,
    pub lease: Duration,
    pub poll_interval: Duration,
    pub max_attempts: Option<u32>,
    pub backoff: Duration,
    pub handler_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            threads: thread::available_parallelism().map_or(1, NonZero::get),
            concurrency: 256,
            lease: Duration::from_secs(30),
            poll_interval: Duration::from_millis(250),
            max_attempts: None,
            backoff: Duration::from_secs(1),
            handler_timeout: Duration::from_secs(300),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Error> {
        check_range("threads", self.threads, 1..=1000)?;
        check_range("concurrency", self.concurrency, 1..=MAX_CONCURRENCY)?;
        check_range("lease", self.lease, Duration::from_millis(100)..=DAY)?;
        check_range("poll_interval", self.poll_interval, Duration::from_millis(1)..=DAY)?;
        // A crash can use up one.
        check_range("max_attempts", self.max_attempts.unwrap_or(2), 2..=1_000_000_000)?;
        if self.handler_timeout.is_zero() {
            return Err(Error::Invalid("handler_timeout must be above zero, got 0s".into()));
        }
        Ok(())
    }

    /// How often leases and running handlers are checked.
    pub fn get_upkeep_interval(&self) -> Duration {
        let interval = (self.lease / 12).min(self.handler_timeout / 4);
        interval.clamp(Duration::from_millis(1), Duration::from_millis(250))
    }
}

/// An executor's index in its worker's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExecutorIndex(pub usize);

pub(crate) struct KindSettings {
    pub name: String,
    pub executor: ExecutorIndex,
    pub is_async: bool,
    pub concurrency: Option<usize>,
}

impl KindSettings {
    pub fn check(&self) -> Result<(), Error> {
        let parameter = format!("kind_concurrency of {:?}", self.name);
        check_range(&parameter, self.concurrency.unwrap_or(1), 1..=MAX_CONCURRENCY)
    }
}

fn check_range<T: PartialOrd + Debug>(
    parameter: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{parameter} must be in {range:?}, got {value:?}")))
}
