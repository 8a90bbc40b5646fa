//! How callers name a deadline.

use std::time::{Duration, Instant, SystemTime};

/// When a timer is due. Pass any of the three kinds wherever a `When` is expected.
///
/// What lies in the past is due at once. What lies more than 584 years ahead, as
/// [`Duration::MAX`] does, is never due.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum When {
    /// That long from now, whatever the wall clock does.
    After(Duration),
    /// At that instant, whatever the wall clock does.
    At(Instant),
    /// When the wall clock shows that time. It is never early by the wall clock,
    /// and a step or a suspend is noticed within a second.
    Wall(SystemTime),
}

impl From<Duration> for When {
    #[inline]
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<Instant> for When {
    #[inline]
    fn from(instant: Instant) -> Self {
        Self::At(instant)
    }
}

/// Needs the `tokio` feature.
#[cfg(feature = "tokio")]
impl From<tokio::time::Instant> for When {
    #[inline]
    fn from(instant: tokio::time::Instant) -> Self {
        Self::At(instant.into_std())
    }
}

impl From<SystemTime> for When {
    #[inline]
    fn from(time: SystemTime) -> Self {
        Self::Wall(time)
    }
}
