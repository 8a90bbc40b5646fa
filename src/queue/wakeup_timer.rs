//! One movable timer for each queue, on a thread that all queues of one clock share.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::clock::ManualClock;
use crate::error::BuildError;
use crate::ticker::Settings;
use crate::wakeup::{Link, WakeupTimers};

pub(super) struct WakeupTimer {
    timers: Arc<WakeupTimers>,
    waker: Waker,
    armed: Option<(Link, Instant)>,
}

impl WakeupTimer {
    /// `waker` must be the crate's own, as it is cloned and dropped under locks.
    pub(super) fn new(timers: Arc<WakeupTimers>, waker: Waker) -> Self {
        Self { timers, waker, armed: None }
    }

    /// Makes it fire by `instant`. It may fire earlier, at a time that was asked for before.
    pub(super) fn arm_by(&mut self, instant: Instant) {
        if self.armed.as_ref().is_some_and(|&(_, armed)| armed <= instant) {
            return;
        }
        self.disarm();
        let deadline = self.timers.get_timeline().deadline(instant.into());
        self.armed = Some((self.timers.insert(deadline, self.waker.clone()), instant));
    }

    pub(super) fn disarm(&mut self) {
        if let Some((link, _)) = self.armed.take() {
            self.timers.remove(&link);
        }
    }
}

impl Drop for WakeupTimer {
    fn drop(&mut self) {
        self.disarm();
    }
}

/// The thread for `clock`. It starts with the first queue and ends with the last.
pub(super) fn get_shared_timers(
    clock: Option<&ManualClock>,
) -> Result<Arc<WakeupTimers>, BuildError> {
    static BY_CLOCK: Mutex<Vec<(Option<usize>, Weak<WakeupTimers>)>> = Mutex::new(Vec::new());
    let identity = clock.map(ManualClock::get_identity);
    let mut all = BY_CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|(_, timers)| timers.strong_count() > 0);
    if let Some(timers) =
        all.iter().filter(|entry| entry.0 == identity).find_map(|entry| entry.1.upgrade())
    {
        return Ok(timers);
    }
    // Each queue has ticks of its own, to which this must add no rounding.
    let tick = Duration::from_nanos(1);
    let settings = Settings { name: "wheelwork-queue".to_owned(), tick, clock: clock.cloned() };
    let timers = Arc::new(WakeupTimers::spawn(&settings)?);
    all.push((identity, Arc::downgrade(&timers)));
    Ok(timers)
}
