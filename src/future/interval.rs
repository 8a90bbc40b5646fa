//! Ticks at a fixed rate.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_core::Stream;

use super::sleep::{Sleep, sleep};
use super::timer::Timer;
use crate::clock::{Missed, RunStart, When};

/// Ticks at once, and then every `period`, without drift.
///
/// Unlike tokio's, it [skips](Missed::Skip) missed ticks by default, and a period
/// of zero counts as one tick of the timer.
///
/// ```
/// # use std::time::Duration;
/// # futures::executor::block_on(async {
/// let mut interval = wheelwork::future::interval(Duration::from_millis(5));
/// let first = interval.tick().await;
/// assert!(interval.tick().await >= first + Duration::from_millis(5));
/// # });
/// ```
pub fn interval(period: Duration) -> Interval {
    interval_at(Duration::ZERO, period)
}

/// [`interval`], with its first tick at `start`. From a `SystemTime`, every tick follows
/// the wall clock.
pub fn interval_at(start: impl Into<When>, period: Duration) -> Interval {
    Interval::new(sleep(start), period)
}

impl Timer {
    /// [`interval`], on this timer.
    pub fn interval(&self, period: Duration) -> Interval {
        self.interval_at(Duration::ZERO, period)
    }

    /// [`interval_at`], on this timer.
    pub fn interval_at(&self, start: impl Into<When>, period: Duration) -> Interval {
        Interval::new(self.sleep(start), period)
    }
}

/// Made by [`interval`]. It is also an endless [`Stream`] of its ticks.
#[derive(Debug)]
#[must_use = "an interval does nothing unless it is awaited"]
pub struct Interval {
    next: Sleep,
    period: Duration,
    missed: Missed,
}

impl Interval {
    fn new(next: Sleep, period: Duration) -> Self {
        Self { next, period, missed: Missed::default() }
    }

    /// Waits for the next tick, and returns the time that it was planned for.
    /// Dropping this future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|context| self.poll_tick(context)).await
    }

    /// [`tick`](Self::tick), for a hand-written future.
    pub fn poll_tick(&mut self, context: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.next).poll(context));
        let timeline = self.next.get_timeline();
        let start = RunStart::measure(self.next.get_planned_time(), timeline);
        self.next.reset(start.plan_next(timeline.period(self.period), self.missed, timeline));
        Poll::Ready(start.planned_instant)
    }

    /// Puts the next tick one period from now.
    pub fn reset(&mut self) {
        self.reset_after(self.next.get_timeline().period(self.period));
    }

    /// Makes the next tick due now.
    pub fn reset_immediately(&mut self) {
        self.reset_after(Duration::ZERO);
    }

    /// Puts the next tick `delay` from now.
    pub fn reset_after(&mut self, delay: Duration) {
        self.reset_at(delay);
    }

    /// Puts the next tick at `when`.
    pub fn reset_at(&mut self, when: impl Into<When>) {
        self.next.reset(when);
    }

    /// When the next tick is due.
    pub fn deadline(&self) -> Instant {
        self.next.deadline()
    }

    /// The period.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What it does after it has fallen behind.
    pub fn missed_tick_behavior(&self) -> Missed {
        self.missed
    }

    /// Sets what it does after it has fallen behind.
    pub fn set_missed_tick_behavior(&mut self, policy: Missed) {
        self.missed = policy;
    }
}

impl Stream for Interval {
    type Item = Instant;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Instant>> {
        self.poll_tick(context).map(Some)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}
