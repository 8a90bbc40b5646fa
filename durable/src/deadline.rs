//! When a stored timer is due.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use wheelwork::When;

use crate::clock::{StoreReading, round_up};

/// A thousand years: "never", in a range that both databases can add to the present.
pub(crate) const MAX_DELAY: Duration = Duration::from_secs(1000 * 365 * 86_400);
/// From 1970 to the start of the year 9999.
const MAX_SINCE_EPOCH: Duration = Duration::from_secs(253_370_764_800);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Deadline {
    /// Converted to the store's clock only when it is sent, however long the call has waited.
    Local(Instant),
    /// When the store's clock shows this time.
    Store(SystemTime),
}

impl Deadline {
    pub fn new(when: When, now: Instant) -> Self {
        match when {
            When::After(delay) => Self::Local(now + delay.min(MAX_DELAY)),
            When::At(instant) => Self::Local(instant.min(now + MAX_DELAY)),
            When::Wall(time) => Self::Store(round_up(time.min(UNIX_EPOCH + MAX_SINCE_EPOCH))),
        }
    }

    pub fn resolve(self, reading: StoreReading) -> SystemTime {
        match self {
            Self::Local(instant) => round_up(reading.to_store_time(instant)),
            Self::Store(time) => time,
        }
    }

    /// The arguments of `wheelwork.resolve_deadline` in a statement that is sent after `now`:
    /// whether the deadline counts from 1970 rather than from the statement, and its microseconds.
    #[cfg(feature = "postgres")]
    pub fn to_sql_arguments(self, now: Instant) -> (bool, i64) {
        match self {
            Self::Store(time) => (true, crate::clock::to_micros(time)),
            Self::Local(instant) => match instant.checked_duration_since(now) {
                Some(ahead) => (false, ahead.as_nanos().div_ceil(1000) as i64),
                None => (false, -((now - instant).as_micros() as i64)),
            },
        }
    }
}
