//! The units that time is kept in.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

/// A wheel's time: whole ticks since its timeline began.
pub(crate) type Tick = u64;

pub(crate) const NEVER: Tick = Tick::MAX;

/// Monotonic nanoseconds: a span, or a moment counted from some origin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Nanos(pub(crate) u64);

impl Nanos {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn finite(self) -> Option<Duration> {
        (self != Self::NEVER).then(|| self.into())
    }
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(span: Duration) -> Self {
        Self(span.as_secs().saturating_mul(1_000_000_000)) + Self(span.subsec_nanos().into())
    }
}

impl From<Nanos> for Duration {
    #[inline]
    fn from(nanos: Nanos) -> Self {
        Self::from_nanos(nanos.0)
    }
}

impl Add for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

/// Wall-clock nanoseconds since 1970. They run out in 2554.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct WallTime(pub(crate) u64);

impl WallTime {
    pub(crate) const EPOCH: Self = Self(0);
    pub(crate) const NEVER: Self = Self(u64::MAX);
}

impl From<SystemTime> for WallTime {
    #[inline]
    fn from(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
        Self(Nanos::from(since_epoch.unwrap_or_default()).0)
    }
}

/// How far the wall clock is ahead of a timeline. Steps and suspends change it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Skew(i128);

impl Skew {
    pub(crate) fn between(wall: WallTime, moment: Nanos) -> Self {
        Self(i128::from(wall.0) - i128::from(moment.0))
    }

    /// The moment at which the wall clock will show `wall`.
    #[inline]
    pub(crate) fn moment_of(self, wall: WallTime) -> Nanos {
        Nanos(saturate(i128::from(wall.0) - self.0))
    }

    pub(crate) fn wall_at(self, moment: Nanos) -> WallTime {
        WallTime(saturate(i128::from(moment.0) + self.0))
    }

    pub(crate) fn distance(self, other: Self) -> Nanos {
        Nanos(saturate((self.0 - other.0).abs()))
    }
}

#[inline]
fn saturate(nanos: i128) -> u64 {
    nanos.clamp(0, u64::MAX.into()) as u64
}
