//! The local clock, and how its readings relate to the store's.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use wheelwork::ManualClock;

#[derive(Clone)]
pub(crate) enum Clock {
    System,
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code, reason = "for the in-memory store"))]
    Manual(ManualClock),
}

impl Clock {
    pub fn is_manual(&self) -> bool {
        matches!(self, Self::Manual(_))
    }

    pub fn get_instant(&self) -> Instant {
        match self {
            Self::System => Instant::now(),
            Self::Manual(clock) => clock.now(),
        }
    }

    pub fn get_time(&self) -> LocalTime {
        match self {
            Self::System => LocalTime { instant: Instant::now(), wall: SystemTime::now() },
            // Rounded as deadlines are, so that advancing to a deadline makes it due.
            Self::Manual(clock) => LocalTime { instant: clock.now(), wall: round_up(clock.wall()) },
        }
    }
}

/// A reading of both local clocks. The monotonic one stops during a suspend, and the wall clock can
/// step back, so neither alone bounds the age of a lease.
#[derive(Clone, Copy)]
pub(crate) struct LocalTime {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl LocalTime {
    /// By whichever clock has advanced more.
    pub fn duration_since(self, earlier: Self) -> Duration {
        let by_wall = self.wall.duration_since(earlier.wall).unwrap_or_default();
        by_wall.max(self.instant.saturating_duration_since(earlier.instant))
    }
}

impl std::ops::Add<Duration> for LocalTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self { instant: self.instant + span, wall: self.wall + span }
    }
}

/// The store's clock and ours at about the same moment.
#[derive(Clone, Copy)]
pub(crate) struct StoreReading {
    pub store: SystemTime,
    /// Taken before the store was asked, so a time converted to the store's clock is never early.
    pub local: Instant,
}

impl StoreReading {
    /// A time in the past becomes the moment of this reading. `None` means never.
    pub fn to_instant(self, time: SystemTime) -> Option<Instant> {
        self.local.checked_add(time.duration_since(self.store).unwrap_or_default())
    }

    pub fn to_store_time(self, instant: Instant) -> SystemTime {
        match instant.checked_duration_since(self.local) {
            Some(ahead) => self.store + ahead,
            None => self.store - (self.local - instant),
        }
    }
}

/// Stores keep microseconds since 1970, and rounding down would be early.
pub(crate) fn round_up(time: SystemTime) -> SystemTime {
    let nanos = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    UNIX_EPOCH + Duration::from_micros(nanos.div_ceil(1000) as u64)
}

pub(crate) fn to_micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64
}
