//! The arithmetic of planned times, which repeats, retries and intervals share.
//!
//! A planned time is exact and stays on the clock that it was given in. Only the deadline
//! that is derived from it is rounded to a tick.

use std::time::{Duration, Instant, SystemTime};

use super::timeline::{Deadline, Resolved, Timeline};
use super::units::Nanos;
use super::when::When;

/// How long the system may take to wake a thread before a run counts as late.
const WAKEUP_ALLOWANCE: Duration = Duration::from_millis(5);

/// What a fixed-rate timer does after it has fallen behind, or starts in the past.
///
/// One late run always happens at once. With a period of 1 s, a run planned for
/// 2 s that starts at 10.5 s is followed by:
///
/// | policy | runs planned for |
/// |---|---|
/// | `Skip` | 11 s, 12 s, … |
/// | `Delay` | 11.5 s, 12.5 s, … |
/// | `Burst` | 3 s, 4 s, … 10 s, all at once, then 11 s, … |
///
/// Waiting for a tick is not late. Counted from its tick, a run is late after 5 ms or one
/// period, whichever is shorter, but never within that tick.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Missed {
    /// Rejoin the original grid.
    #[default]
    Skip,
    /// Count from the start of the late run.
    Delay,
    /// Make up every missed run.
    Burst,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PlannedTime {
    Monotonic(Instant),
    Wall(SystemTime),
    Never,
}

impl PlannedTime {
    pub(crate) fn new(resolved: Resolved, timeline: &Timeline) -> Self {
        match resolved.when {
            When::After(_) if resolved.moment == Nanos::NEVER => Self::Never,
            When::After(_) => Self::Monotonic(timeline.instant_of(resolved.moment)),
            When::At(instant) => Self::Monotonic(instant),
            When::Wall(time) => Self::Wall(time),
        }
    }

    #[inline]
    fn add_saturating(self, step: Duration) -> Self {
        let later = match self {
            Self::Monotonic(instant) => instant.checked_add(step).map(Self::Monotonic),
            Self::Wall(time) => time.checked_add(step).map(Self::Wall),
            Self::Never => None,
        };
        later.unwrap_or(Self::Never)
    }
}

impl From<PlannedTime> for When {
    fn from(planned: PlannedTime) -> Self {
        match planned {
            PlannedTime::Monotonic(instant) => instant.into(),
            PlannedTime::Wall(time) => time.into(),
            PlannedTime::Never => Duration::MAX.into(),
        }
    }
}

/// A planned time that has come, compared with the clock at the start of its run.
pub(crate) struct RunStart {
    planned: PlannedTime,
    /// `planned` on the monotonic clock.
    pub(crate) planned_instant: Instant,
    behind: Duration,
    now: Instant,
}

impl RunStart {
    #[inline]
    pub(crate) fn measure(planned: PlannedTime, timeline: &Timeline) -> Self {
        let now = timeline.instant();
        let (planned_instant, behind) = match planned {
            PlannedTime::Monotonic(instant) => (instant, now.saturating_duration_since(instant)),
            PlannedTime::Wall(time) => {
                let behind = timeline.system_time().duration_since(time).unwrap_or_default();
                (now.checked_sub(behind).unwrap_or(now), behind)
            }
            PlannedTime::Never => (now, Duration::ZERO),
        };
        Self { planned, planned_instant, behind, now }
    }

    /// The deadline of a later run, without reading the system's clock again. A manual clock is
    /// read, as the order of an overdue run must not depend on how far the ticker has come.
    #[inline]
    pub(crate) fn get_deadline(&self, next: PlannedTime, timeline: &Timeline) -> Deadline {
        match next {
            PlannedTime::Monotonic(instant) if !timeline.is_manual() => timeline
                .deadline_at(timeline.since_origin(instant), timeline.since_origin(self.now)),
            _ => timeline.deadline(next.into()),
        }
    }

    /// The next planned time at a fixed rate. `period` must not be zero.
    #[inline]
    pub(crate) fn plan_next(
        &self,
        period: Duration,
        missed: Missed,
        timeline: &Timeline,
    ) -> PlannedTime {
        let allowance = period.min(WAKEUP_ALLOWANCE).max(timeline.tick_length().into());
        // The rounding is less than a tick, so a run that is far behind need not compute it.
        let is_late = || {
            self.behind / 2 >= allowance
                || self.behind.saturating_sub(timeline.get_rounding(self.planned_instant))
                    >= allowance
        };
        let skipped = match missed {
            Missed::Skip if self.behind >= period && is_late() => {
                self.behind - Duration::from_nanos_u128(self.behind.as_nanos() % period.as_nanos())
            }
            Missed::Delay if is_late() => self.behind,
            _ => Duration::ZERO,
        };
        self.planned.add_saturating(skipped.saturating_add(period))
    }
}
