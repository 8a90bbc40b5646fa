//! Waiting on a paused tokio clock. The deadline is registered in tokio's own timer, because
//! auto-advance stops only at the deadlines there.

use std::cell::Cell;
use std::panic;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Instant, SystemTime};

use tokio::runtime;

use crate::clock::{Resolved, Timeline, When, find_paused_runtime};

thread_local! {
    /// The last paused runtime that was found to have no timer.
    static RUNTIME_WITHOUT_TIMER: Cell<Option<runtime::Id>> = const { Cell::new(None) };
}

pub(super) struct PausedSleep {
    timeline: Timeline,
    sleep: Pin<Box<tokio::time::Sleep>>,
}

impl PausedSleep {
    /// Returns `None` unless the current runtime is paused and has a timer.
    pub(super) fn try_new() -> Option<Box<Self>> {
        let runtime_id = Some(find_paused_runtime()?.id());
        if RUNTIME_WITHOUT_TIMER.get() == runtime_id {
            return None;
        }
        // tokio reports a disabled timer only by a panic, so that result is cached.
        let create_sleep = || tokio::time::sleep_until(tokio::time::Instant::now());
        let Ok(sleep) = panic::catch_unwind(create_sleep) else {
            RUNTIME_WITHOUT_TIMER.set(runtime_id);
            return None;
        };
        Some(Box::new(Self { timeline: Timeline::on_tokio_clock(), sleep: Box::pin(sleep) }))
    }

    pub(super) fn get_timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub(super) fn reset(&mut self, when: When) -> Resolved {
        // tokio has no wall clock, so a `SystemTime` counts as its distance from the present.
        let when = match when {
            When::Wall(time) => match time.duration_since(SystemTime::now()) {
                Ok(delay) => When::After(delay),
                Err(past) => {
                    let now = self.timeline.instant();
                    When::At(now.checked_sub(past.duration()).unwrap_or(now))
                }
            },
            monotonic => monotonic,
        };
        let time = self.timeline.resolve(when);
        self.sleep.as_mut().reset(self.timeline.instant_of(time.moment).into());
        time
    }

    pub(super) fn is_elapsed(&self) -> bool {
        Instant::from(self.sleep.deadline()) <= self.timeline.instant()
    }

    pub(super) fn poll_elapsed(&mut self, waker: &Waker) -> Poll<()> {
        // The clock is checked first, because tokio's sleep is pending once its budget is spent.
        if self.is_elapsed() {
            return Poll::Ready(());
        }
        self.sleep.as_mut().poll(&mut Context::from_waker(waker))
    }
}
