//! An exact time in 16 bytes. A sleep is part of its task, and every cache line of that counts.

use std::time::{Duration, SystemTime};

use super::plan::PlannedTime;
use super::timeline::{Deadline, Resolved, Timeline};
use super::units::{NEVER, Nanos, WallTime};
use super::when::When;

/// A distance from a timeline's origin or from 1970. It saturates at 584 years.
#[derive(Clone, Copy)]
pub(crate) enum PackedTime {
    AfterOrigin(Nanos),
    BeforeOrigin(Nanos),
    AfterEpoch(Nanos),
    BeforeEpoch(Nanos),
}

impl PackedTime {
    #[inline(always)]
    pub(crate) fn new(Resolved { when, moment, .. }: Resolved, timeline: &Timeline) -> Self {
        match when {
            When::At(instant) if moment == Nanos::ZERO => {
                Self::BeforeOrigin((timeline.instant_of(moment) - instant).into())
            }
            When::After(_) | When::At(_) => Self::AfterOrigin(moment),
            When::Wall(time) => match time.duration_since(SystemTime::UNIX_EPOCH) {
                Ok(distance) => Self::AfterEpoch(distance.into()),
                Err(error) => Self::BeforeEpoch(error.duration().into()),
            },
        }
    }

    /// Reads no clock, so a time that has passed may still get a tick or a wall-clock deadline.
    #[inline]
    pub(crate) fn get_deadline(self, timeline: &Timeline) -> Deadline {
        match self {
            Self::AfterOrigin(moment) => Deadline::Tick(timeline.tick_after(moment)),
            Self::AfterEpoch(Nanos::NEVER) => Deadline::Tick(NEVER),
            Self::AfterEpoch(Nanos(nanos)) => Deadline::Wall(WallTime(nanos)),
            Self::BeforeOrigin(_) | Self::BeforeEpoch(_) => Deadline::Passed(0),
        }
    }

    pub(crate) fn to_planned_time(self, timeline: &Timeline) -> PlannedTime {
        let (origin, epoch) = (timeline.instant_of(Nanos::ZERO), SystemTime::UNIX_EPOCH);
        match self {
            Self::AfterOrigin(Nanos::NEVER) | Self::AfterEpoch(Nanos::NEVER) => PlannedTime::Never,
            Self::AfterOrigin(distance) => PlannedTime::Monotonic(origin + distance.into()),
            Self::BeforeOrigin(distance) => {
                PlannedTime::Monotonic(origin - Duration::from(distance))
            }
            Self::AfterEpoch(distance) => PlannedTime::Wall(epoch + distance.into()),
            Self::BeforeEpoch(distance) => PlannedTime::Wall(epoch - Duration::from(distance)),
        }
    }
}
