//! Waiting for one deadline. A sleep is in the wheel only from the poll at which it has to wait.
//!
//! Polling again and postponing a little take no lock. A sleep remembers its link's tick and
//! waker, and while the ticker has not reached that tick, the waker is sure to be woken. If the
//! sleep's deadline is later, that wake-up is early, and the poll that follows links it again.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Instant;

#[cfg(feature = "test-util")]
use super::paused::PausedSleep;
use super::timer::{Timer, TimerRef};
use crate::clock::{Deadline, Nanos, PackedTime, PlannedTime, Resolved, Timeline, When};
use crate::sync::Cooperation;
use crate::wakeup::Link;

/// Completes at `when`: a `Duration` from this call, an `Instant` or a `SystemTime`.
///
/// ```
/// # use std::time::{Duration, Instant};
/// # futures::executor::block_on(async {
/// let start = Instant::now();
/// wheelwork::future::sleep(Duration::from_millis(5)).await;
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// # });
/// ```
#[inline]
pub fn sleep(when: impl Into<When>) -> Sleep {
    #[cfg(feature = "test-util")]
    if let Some(paused) = PausedSleep::try_new() {
        return Sleep::on_paused_clock(paused, when.into());
    }
    Sleep::new(TimerRef::default(), when.into())
}

/// [`sleep`], under tokio's name for a deadline.
#[inline]
pub fn sleep_until(deadline: impl Into<When>) -> Sleep {
    sleep(deadline)
}

impl Timer {
    /// [`sleep`], on this timer.
    #[inline]
    pub fn sleep(&self, when: impl Into<When>) -> Sleep {
        Sleep::new(self.to_timer_ref(), when.into())
    }
}

/// The future of [`sleep`]. It is `Unpin`, and dropping it cancels it in O(1).
#[must_use = "futures do nothing unless they are awaited"]
pub struct Sleep {
    timer: TimerRef,
    time: PackedTime,
    /// Whether `time` is known to have come.
    has_elapsed: bool,
    link: Option<Link>,
    cooperation: Cooperation,
    /// Replaces `timer` and `link`.
    #[cfg(feature = "test-util")]
    paused: Option<Box<PausedSleep>>,
}

#[inline(always)]
fn pack_time(resolved: Resolved, timeline: &Timeline) -> (PackedTime, bool) {
    (PackedTime::new(resolved, timeline), matches!(resolved.deadline, Deadline::Passed(_)))
}

impl Sleep {
    #[inline]
    pub(super) fn new(timer: TimerRef, when: When) -> Self {
        let timeline = timer.wakeups().get_timeline();
        let (time, has_elapsed) = pack_time(timeline.resolve(when), timeline);
        Self {
            timer,
            time,
            has_elapsed,
            link: None,
            cooperation: Cooperation::default(),
            #[cfg(feature = "test-util")]
            paused: None,
        }
    }

    #[cfg(feature = "test-util")]
    fn on_paused_clock(mut paused: Box<PausedSleep>, when: When) -> Self {
        let (time, has_elapsed) = pack_time(paused.reset(when), paused.get_timeline());
        Self {
            timer: TimerRef::default(),
            time,
            has_elapsed,
            link: None,
            cooperation: Cooperation::default(),
            paused: Some(paused),
        }
    }

    #[cfg(feature = "hyper")]
    pub(super) fn is_on_timer(&self, timer: &Timer) -> bool {
        std::ptr::eq(self.timer.wakeups(), timer.wakeups())
    }

    /// When it completes. For a wall-clock time, that is by the clocks as they are now.
    pub fn deadline(&self) -> Instant {
        let timeline = self.get_timeline();
        match self.get_planned_time() {
            PlannedTime::Monotonic(instant) => instant,
            planned => timeline.instant_of(timeline.moment(planned.into(), Nanos::ZERO)),
        }
    }

    /// Whether its time has come.
    pub fn is_elapsed(&self) -> bool {
        #[cfg(feature = "test-util")]
        if let Some(paused) = &self.paused {
            return paused.is_elapsed();
        }
        match self.time.get_deadline(self.get_timeline()) {
            _ if self.has_elapsed => true,
            Deadline::Passed(_) => true,
            Deadline::Tick(tick) => tick <= self.get_timeline().current_tick(),
            Deadline::Wall(wall) => wall <= self.get_timeline().wall(),
        }
    }

    /// Gives it a new deadline, also after it has completed. A task that is
    /// waiting for it need not poll it again.
    ///
    /// Postponing by up to an eighth of the delay takes no lock. The task may then be woken once
    /// at the old deadline.
    #[inline]
    pub fn reset(&mut self, when: impl Into<When>) {
        #[cfg(feature = "test-util")]
        if let Some(paused) = &mut self.paused {
            (self.time, self.has_elapsed) =
                pack_time(paused.reset(when.into()), paused.get_timeline());
            return;
        }
        let wakeups = self.timer.wakeups();
        let future_tick = self.link.as_ref().and_then(|link| wakeups.get_future_tick(link));
        let resolved @ Resolved { deadline, .. } =
            wakeups.get_timeline().resolve_after(when.into(), future_tick);
        (self.time, self.has_elapsed) = pack_time(resolved, wakeups.get_timeline());
        self.link.take_if(|link| {
            !wakeups.can_serve(link, deadline) && !wakeups.reschedule(link, deadline)
        });
    }

    pub(super) fn get_planned_time(&self) -> PlannedTime {
        self.time.to_planned_time(self.get_timeline())
    }

    #[inline]
    pub(super) fn get_timeline(&self) -> &Timeline {
        #[cfg(feature = "test-util")]
        if let Some(paused) = &self.paused {
            return paused.get_timeline();
        }
        self.timer.wakeups().get_timeline()
    }

    /// Polls without yielding.
    #[inline]
    pub(super) fn poll_elapsed(&mut self, waker: &Waker) -> Poll<()> {
        #[cfg(feature = "test-util")]
        if let Some(paused) = &mut self.paused {
            let poll = paused.poll_elapsed(waker);
            if poll.is_pending() {
                self.cooperation.record_wait(waker);
            }
            return poll;
        }
        let wakeups = self.timer.wakeups();
        let is_pending = !self.has_elapsed
            && (self.link.as_mut().is_some_and(|link| wakeups.update_waker(link, waker))
                || self.link_if_ahead(waker));
        if is_pending {
            self.cooperation.record_wait(waker);
            return Poll::Pending;
        }
        self.has_elapsed = true;
        self.unlink();
        Poll::Ready(())
    }

    /// Returns `false` if its time has come.
    #[inline]
    fn link_if_ahead(&mut self, waker: &Waker) -> bool {
        let wakeups = self.timer.wakeups();
        let deadline = self.time.get_deadline(wakeups.get_timeline());
        let tick = deadline.get_monotonic_tick();
        if tick.is_some_and(|tick| tick <= wakeups.get_expired_tick()) {
            return false;
        }
        // A second clock reading would double the cost of a sleep.
        let is_ahead =
            tick.is_some_and(|tick| wakeups.will_run_by(tick)) && !self.get_timeline().is_manual();
        if !is_ahead && self.is_elapsed() {
            return false;
        }
        self.link = Some(wakeups.register(deadline, waker));
        true
    }

    #[inline]
    fn unlink(&mut self) {
        if let Some(link) = self.link.take() {
            self.timer.wakeups().release(link);
        }
    }

    /// For a sleep that has elapsed.
    #[inline]
    pub(super) fn poll_proceed(&mut self, context: &Context<'_>) -> Poll<()> {
        let uses_time = !self.get_timeline().is_manual();
        #[cfg(feature = "test-util")]
        let uses_time = uses_time && self.paused.is_none();
        self.cooperation.poll_proceed(context, uses_time)
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        ready!(self.poll_elapsed(context.waker()));
        self.poll_proceed(context)
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.unlink();
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline()).finish_non_exhaustive()
    }
}
