//! One clock, one origin and one tick length.

use std::hint::black_box;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::manual::ManualClock;
#[cfg(feature = "test-util")]
use super::tokio_clock::read_tokio_clock;
use super::units::{NEVER, Nanos, Skew, Tick, WallTime};
use super::when::When;
use crate::sync::Mutex;

const DEFAULT_TICK: NonZeroU64 = NonZeroU64::new(1_000_000).unwrap();

/// Changes of skew below this are the noise of reading two clocks.
const SKEW_NOISE: Nanos = Nanos(20_000);

/// A [`When`], resolved at the time of the call.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Deadline {
    /// Already due, and this was the tick.
    Passed(Tick),
    Tick(Tick),
    Wall(WallTime),
}

impl Deadline {
    #[inline]
    pub(crate) fn get_monotonic_tick(self) -> Option<Tick> {
        match self {
            Self::Passed(tick) | Self::Tick(tick) => Some(tick),
            Self::Wall(_) => None,
        }
    }
}

/// A [`When`] with its deadline.
#[derive(Clone, Copy)]
pub(crate) struct Resolved {
    pub(crate) when: When,
    /// The deadline before rounding. It is zero for a wall-clock time, and before the origin.
    pub(crate) moment: Nanos,
    pub(crate) deadline: Deadline,
}

/// A deadline, or what becomes one when the clock is read.
pub(crate) trait IntoDeadline {
    fn into_deadline(self, timeline: &Timeline) -> Deadline;
}

impl IntoDeadline for When {
    #[inline]
    fn into_deadline(self, timeline: &Timeline) -> Deadline {
        timeline.deadline(self)
    }
}

impl IntoDeadline for Deadline {
    #[inline]
    fn into_deadline(self, _: &Timeline) -> Deadline {
        self
    }
}

#[derive(Clone)]
pub(crate) struct Timeline {
    manual: Option<ManualClock>,
    #[cfg(feature = "test-util")]
    is_on_tokio_clock: bool,
    origin: Instant,
    tick: NonZeroU64,
    stable_skew: Arc<Mutex<Skew>>,
}

impl Timeline {
    /// Begins now. Returns `None` for a zero tick.
    pub(crate) fn new(manual: Option<ManualClock>, tick: Duration) -> Option<Self> {
        Some(Self {
            origin: manual.as_ref().map_or_else(Instant::now, ManualClock::now),
            manual,
            #[cfg(feature = "test-util")]
            is_on_tokio_clock: false,
            tick: NonZeroU64::new(Nanos::from(tick).0)?,
            stable_skew: Arc::default(),
        })
    }

    /// Begins now by the current runtime's clock, with tokio's tick of 1 ms.
    #[cfg(feature = "test-util")]
    pub(crate) fn on_tokio_clock() -> Self {
        Self {
            manual: None,
            is_on_tokio_clock: true,
            origin: read_tokio_clock(),
            tick: DEFAULT_TICK,
            stable_skew: Arc::default(),
        }
    }

    #[inline]
    pub(crate) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    pub(crate) fn get_manual_clock(&self) -> Option<&ManualClock> {
        self.manual.as_ref()
    }

    /// Tells a manual clock that it waits for this thread, which so must not wait for it.
    pub(crate) fn adopt_thread(&self) {
        self.manual.iter().for_each(ManualClock::adopt_thread);
    }

    #[inline]
    pub(crate) fn instant(&self) -> Instant {
        #[cfg(feature = "test-util")]
        if self.is_on_tokio_clock {
            return read_tokio_clock();
        }
        self.manual.as_ref().map_or_else(Instant::now, ManualClock::now)
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.since_origin(self.instant())
    }

    #[inline]
    pub(crate) fn current_tick(&self) -> Tick {
        self.tick_before(self.now())
    }

    #[inline]
    pub(crate) fn system_time(&self) -> SystemTime {
        self.manual.as_ref().map_or_else(SystemTime::now, ManualClock::wall)
    }

    #[inline]
    pub(crate) fn wall(&self) -> WallTime {
        self.system_time().into()
    }

    /// Errs low, so that wall deadlines err late. The best of three readings
    /// survives being preempted between the two clocks.
    fn skew(&self) -> Skew {
        let read = || Skew::between(self.wall(), self.now());
        read().max(read()).max(read())
    }

    /// The skew without its noise, so that equal wall-clock deadlines share a tick in every shard.
    pub(crate) fn get_stable_skew(&self) -> Skew {
        let (skew, mut stable) = (self.skew(), self.stable_skew.lock());
        if skew.distance(*stable) > SKEW_NOISE || self.is_manual() {
            *stable = skew;
        }
        *stable
    }

    pub(crate) fn tick_length(&self) -> Nanos {
        Nanos(self.tick.get())
    }

    #[inline]
    pub(crate) fn since_origin(&self, instant: Instant) -> Nanos {
        instant.saturating_duration_since(self.origin).into()
    }

    /// The last tick that is not after `moment`.
    #[inline]
    fn tick_before(&self, moment: Nanos) -> Tick {
        // Dividing by a constant is a multiplication. `black_box` keeps the two cases apart.
        if self.tick == DEFAULT_TICK {
            moment.0 / DEFAULT_TICK
        } else {
            black_box(moment.0) / self.tick
        }
    }

    /// The first tick that is not before `moment`.
    #[inline]
    pub(crate) fn tick_after(&self, moment: Nanos) -> Tick {
        match moment {
            Nanos::NEVER => NEVER,
            Nanos::ZERO => 0,
            Nanos(nanos) => self.tick_before(Nanos(nanos - 1)) + 1,
        }
    }

    #[inline]
    pub(crate) fn start_of(&self, tick: Tick) -> Nanos {
        Nanos(tick.saturating_mul(self.tick.get()))
    }

    pub(crate) fn instant_of(&self, moment: Nanos) -> Instant {
        self.origin + Duration::from(moment)
    }

    /// When `tick` begins, unless that is never.
    pub(crate) fn instant_of_tick(&self, tick: Tick) -> Option<Instant> {
        Some(self.origin + self.start_of(tick).finite()?)
    }

    /// The moment that `when` names, if the clocks go on as they are.
    #[inline(always)]
    pub(crate) fn moment(&self, when: When, now: Nanos) -> Nanos {
        match when {
            When::After(delay) => now + delay.into(),
            When::At(instant) => self.since_origin(instant),
            When::Wall(time) => match time.into() {
                WallTime::NEVER => Nanos::NEVER,
                wall => self.skew().moment_of(wall),
            },
        }
    }

    #[inline]
    pub(super) fn deadline_at(&self, moment: Nanos, now: Nanos) -> Deadline {
        if moment <= now {
            Deadline::Passed(self.tick_before(now))
        } else {
            Deadline::Tick(self.tick_after(moment))
        }
    }

    /// Reads one clock, once.
    #[inline(always)]
    pub(crate) fn resolve(&self, when: When) -> Resolved {
        if let When::Wall(time) = when {
            let deadline = self.wall_deadline(time.into());
            return Resolved { when, moment: Nanos::ZERO, deadline };
        }
        let now = self.now();
        let moment = self.moment(when, now);
        Resolved { when, moment, deadline: self.deadline_at(moment, now) }
    }

    /// [`resolve`](Self::resolve), with no reading for an `Instant` that lies after `future_tick`.
    #[inline]
    pub(crate) fn resolve_after(&self, when: When, future_tick: Option<Tick>) -> Resolved {
        if let (When::At(instant), Some(future_tick)) = (when, future_tick)
            && let moment = self.since_origin(instant)
            && let tick = self.tick_after(moment)
            && tick > future_tick
        {
            return Resolved { when, moment, deadline: Deadline::Tick(tick) };
        }
        self.resolve(when)
    }

    #[inline]
    pub(crate) fn deadline(&self, when: When) -> Deadline {
        self.resolve(when).deadline
    }

    fn wall_deadline(&self, wall: WallTime) -> Deadline {
        if wall == WallTime::NEVER {
            Deadline::Tick(NEVER)
        } else if wall <= self.wall() {
            Deadline::Passed(self.current_tick())
        } else {
            Deadline::Wall(wall)
        }
    }

    /// Where a deadline would be linked, if the clocks go on as they are.
    #[inline]
    pub(crate) fn tick_of(&self, deadline: Deadline) -> Tick {
        match deadline {
            Deadline::Passed(tick) | Deadline::Tick(tick) => tick,
            Deadline::Wall(wall) => self.tick_after(self.skew().moment_of(wall)),
        }
    }

    /// How long ago `tick` began.
    pub(crate) fn get_lateness(&self, tick: Tick) -> Duration {
        (self.now() - self.start_of(tick)).into()
    }

    /// The time from `instant` to the tick that it rounds up to.
    pub(crate) fn get_rounding(&self, instant: Instant) -> Duration {
        let moment = self.since_origin(instant);
        (self.start_of(self.tick_after(moment)) - moment).into()
    }

    /// A period of zero would spin, so it counts as one tick.
    pub(crate) fn period(&self, period: Duration) -> Duration {
        if period.is_zero() { self.tick_length().into() } else { period }
    }
}
