//! A wheel whose time is an `Instant`. Deadlines round up to a tick and the present rounds down,
//! so no timer expires early.

use std::fmt;
use std::num::NonZeroU128;
use std::time::{Duration, Instant};

use crate::error::BuildError;
use crate::wheel::{Progress, TimerId, Wheel, WheelIntoIter, WheelIter, WheelIterMut};

/// A [`Wheel`] that takes [`Instant`]s, for event loops such as those on `mio`.
///
/// It has no thread or lock, and never reads the clock: you pass the time. A timer expires at
/// the first tick boundary at or after its deadline, so it is never early, and less than one
/// tick late. Timers expire in tick order, and within a tick in the order of insertion.
///
/// ```
/// use std::time::{Duration, Instant};
/// use wheelwork::InstantWheel;
///
/// let mut wheel = InstantWheel::new(Instant::now(), Duration::from_millis(1));
/// let deadline = Instant::now() + Duration::from_micros(2500);
/// wheel.insert(deadline, "retransmit");
///
/// while let Some(wake) = wheel.next_wake() {
///     std::thread::sleep(wake.saturating_duration_since(Instant::now()));
///     while let Some((_, event)) = wheel.pop_expired(Instant::now()) {
///         assert!(event == "retransmit" && Instant::now() >= deadline);
///     }
/// }
/// assert!(wheel.is_empty());
/// ```
pub struct InstantWheel<T> {
    wheel: Wheel<T>,
    start: Instant,
    tick_nanos: NonZeroU128,
}

impl<T> InstantWheel<T> {
    /// The most timers that a wheel holds at once: 2<sup>31</sup>.
    pub const MAX_TIMERS: usize = Wheel::<T>::MAX_TIMERS;

    /// An empty wheel whose ticks count from `start`. It allocates nothing until the first insert.
    ///
    /// # Panics
    ///
    /// If `tick` is zero.
    #[track_caller]
    pub fn new(start: Instant, tick: Duration) -> Self {
        Self::with_capacity(start, tick, 0)
    }

    /// [`new`](Self::new), with memory reserved for `timers`.
    ///
    /// # Panics
    ///
    /// If `tick` is zero, or `timers` exceeds [`MAX_TIMERS`](Self::MAX_TIMERS).
    #[track_caller]
    pub fn with_capacity(start: Instant, tick: Duration, timers: usize) -> Self {
        let Some(tick_nanos) = NonZeroU128::new(tick.as_nanos()) else {
            panic!("{}", BuildError::ZeroTick);
        };
        Self { wheel: Wheel::with_capacity(timers), start, tick_nanos }
    }

    /// Adds a timer that expires at `deadline`, rounded up to a tick.
    ///
    /// A deadline before the wheel's start counts as the start. One that is `u64::MAX` ticks or
    /// more after it (584 years, with a tick of 1 ns) never expires.
    ///
    /// # Panics
    ///
    /// If the wheel holds [`MAX_TIMERS`](Self::MAX_TIMERS) already.
    #[inline]
    pub fn insert(&mut self, deadline: Instant, value: T) -> TimerId {
        self.wheel.insert(self.round_up(deadline), value)
    }

    /// [`insert`](Self::insert), without the panic.
    ///
    /// # Errors
    ///
    /// Returns the value if the wheel holds [`MAX_TIMERS`](Self::MAX_TIMERS).
    #[inline]
    pub fn try_insert(&mut self, deadline: Instant, value: T) -> Result<TimerId, T> {
        self.wheel.try_insert(self.round_up(deadline), value)
    }

    /// Removes a timer and returns its value, or `None` if it has ended.
    #[inline]
    pub fn cancel(&mut self, id: TimerId) -> Option<T> {
        self.wheel.cancel(id)
    }

    /// Gives a timer a new deadline, and any position in its tick. Returns `false` if it has ended.
    #[inline]
    pub fn reschedule(&mut self, id: TimerId, deadline: Instant) -> bool {
        self.wheel.reschedule(id, self.round_up(deadline))
    }

    /// Moves time to `now`, passing each value that is due to `expired`. See [`Wheel::advance`].
    #[inline]
    pub fn advance(&mut self, now: Instant, expired: impl FnMut(T)) {
        let _ = self.advance_limited(now, usize::MAX, expired);
    }

    /// [`advance`](Self::advance), but pauses once it has expired or moved about `budget` timers.
    /// See [`Wheel::advance_limited`].
    #[inline]
    pub fn advance_limited(
        &mut self,
        now: Instant,
        budget: usize,
        expired: impl FnMut(T),
    ) -> Progress {
        let Some(tick) = self.round_down(now) else { return Progress::Done };
        self.wheel.advance_limited(tick, budget, expired)
    }

    /// Removes the next timer that is due by `now`. See [`Wheel::pop_expired`].
    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<(TimerId, T)> {
        self.wheel.pop_expired(self.round_down(now)?)
    }

    /// The time to advance to next, or `None` if nothing will ever expire.
    ///
    /// It is never after the earliest rounded deadline, but can be before it: see
    /// [`Wheel::next_wake`].
    pub fn next_wake(&self) -> Option<Instant> {
        self.to_instant(self.wheel.next_wake()?)
    }

    /// The time that the wheel has been advanced to, rounded down to a tick.
    pub fn now(&self) -> Instant {
        self.to_instant(self.wheel.now()).expect("now is at most an Instant that was passed in")
    }

    /// The duration of a tick.
    pub fn tick(&self) -> Duration {
        Duration::from_nanos_u128(self.tick_nanos.get())
    }

    /// A timer's deadline, rounded up to a tick, or `None` if it has ended.
    ///
    /// If that tick is beyond the range of `Instant` or of the wheel, this is the last one in range.
    pub fn deadline(&self, id: TimerId) -> Option<Instant> {
        let tick = self.wheel.deadline(id)?;
        self.to_instant(tick).or_else(|| self.to_instant(tick - 1))
    }

    /// How many timers the wheel holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether the wheel holds no timer.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }

    /// Whether the timer is in this wheel.
    #[inline]
    pub fn contains(&self, id: TimerId) -> bool {
        self.wheel.contains(id)
    }

    /// A timer's value, or `None` if it has ended.
    #[inline]
    pub fn get(&self, id: TimerId) -> Option<&T> {
        self.wheel.get(id)
    }

    /// A timer's value, or `None` if it has ended.
    #[inline]
    pub fn get_mut(&mut self, id: TimerId) -> Option<&mut T> {
        self.wheel.get_mut(id)
    }

    /// Every timer, in no particular order.
    pub fn iter(&self) -> WheelIter<'_, T> {
        self.wheel.iter()
    }

    /// Every timer with a mutable value, in no particular order.
    pub fn iter_mut(&mut self) -> WheelIterMut<'_, T> {
        self.wheel.iter_mut()
    }

    /// Cancels the timers for which `keep` returns `false`. See [`Wheel::retain`].
    pub fn retain(&mut self, keep: impl FnMut(TimerId, &mut T) -> bool) {
        self.wheel.retain(keep);
    }

    /// Cancels every timer. The wheel keeps its memory and its [`now`](Self::now).
    pub fn clear(&mut self) {
        self.wheel.clear();
    }

    /// Empties the wheel at once and yields its values, in no particular order.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        self.wheel.drain()
    }

    /// Releases unused memory. See [`Wheel::shrink_to_fit`].
    pub fn shrink_to_fit(&mut self) {
        self.wheel.shrink_to_fit();
    }

    #[inline]
    fn round_up(&self, deadline: Instant) -> u64 {
        let nanos = deadline.saturating_duration_since(self.start).as_nanos();
        self.count_ticks(nanos + (self.tick_nanos.get() - 1))
    }

    /// `None` before the start, when not even tick 0 is due.
    #[inline]
    fn round_down(&self, now: Instant) -> Option<u64> {
        Some(self.count_ticks(now.checked_duration_since(self.start)?.as_nanos()))
    }

    #[inline]
    fn count_ticks(&self, nanos: u128) -> u64 {
        (nanos / self.tick_nanos).try_into().unwrap_or(u64::MAX)
    }

    fn to_instant(&self, tick: u64) -> Option<Instant> {
        let nanos = self.tick_nanos.get().checked_mul(tick.into())?;
        let offset =
            (nanos <= Duration::MAX.as_nanos()).then(|| Duration::from_nanos_u128(nanos))?;
        self.start.checked_add(offset)
    }
}

impl<'a, T> IntoIterator for &'a InstantWheel<T> {
    type Item = (TimerId, &'a T);
    type IntoIter = WheelIter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut InstantWheel<T> {
    type Item = (TimerId, &'a mut T);
    type IntoIter = WheelIterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T> IntoIterator for InstantWheel<T> {
    type Item = (TimerId, T);
    type IntoIter = WheelIntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.wheel.into_iter()
    }
}

/// Inserts each `(deadline, value)`.
impl<T> Extend<(Instant, T)> for InstantWheel<T> {
    fn extend<I: IntoIterator<Item = (Instant, T)>>(&mut self, timers: I) {
        for (deadline, value) in timers {
            self.insert(deadline, value);
        }
    }
}

impl<T> fmt::Debug for InstantWheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InstantWheel")
            .field("now", &self.now())
            .field("tick", &self.tick())
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
