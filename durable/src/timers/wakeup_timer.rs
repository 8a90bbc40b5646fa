//! Makes a manual clock wait for the store's thread.
//!
//! `ManualClock::advance` returns when the tasks of its schedulers have run. So whatever can give
//! the thread work, a call or a deadline, schedules a task that blocks until the thread is idle.

use std::time::{Duration, Instant};

use wheelwork::{Handle, ManualClock, Scheduler, TimerId, When};

use crate::error::Error;
use crate::notifier::NotifyingSender;
use crate::reply::{Reply, create_reply};

/// Callers' side.
#[derive(Clone)]
pub(super) struct IdleBarrier {
    scheduler: Handle,
    idle_requests: NotifyingSender<Reply<()>>,
}

impl IdleBarrier {
    pub fn schedule(&self, when: impl Into<When>) -> Option<TimerId> {
        let idle_requests = self.idle_requests.clone();
        let wait_until_idle = move || {
            let (reply, idle) = create_reply();
            idle_requests.send(reply);
            _ = pollster::block_on(idle);
        };
        self.scheduler.schedule(when, wait_until_idle).ok()
    }
}

/// The store's thread's side.
pub(super) struct WakeupTimer {
    clock: ManualClock,
    scheduler: Scheduler,
    pub barrier: IdleBarrier,
    pending: Option<TimerId>,
}

impl WakeupTimer {
    pub fn new(
        clock: ManualClock,
        idle_requests: NotifyingSender<Reply<()>>,
    ) -> Result<Self, Error> {
        let builder = Scheduler::builder().name("durable-clock").workers(1).clock(clock.clone());
        let scheduler = builder.tick(Duration::from_nanos(1)).build().map_err(Error::thread)?;
        let barrier = IdleBarrier { scheduler: scheduler.handle(), idle_requests };
        Ok(Self { clock, scheduler, barrier, pending: None })
    }

    /// In place of any earlier setting. The wall clock decides what is due, so a step counts too.
    pub fn set(&mut self, time: Option<Instant>) {
        let wall = time.map(|time| self.clock.wall() + (time - self.clock.now()));
        // The new one first, or `advance` could find neither and pass the deadline.
        let new = wall.and_then(|wall| self.barrier.schedule(wall));
        std::mem::replace(&mut self.pending, new).map(|id| self.scheduler.cancel(id));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::notifier::Notifier;

    const HOUR: Duration = Duration::from_secs(3600);

    /// Sends the scheduler's count of pending tasks when it is dropped.
    struct DropProbe(Handle, mpsc::Sender<usize>);

    impl Drop for DropProbe {
        fn drop(&mut self) {
            _ = self.1.send(self.0.pending());
        }
    }

    #[test]
    fn new_wakeup_is_scheduled_before_the_previous_one_is_cancelled() {
        let (clock, (idle_requests, _)) = (ManualClock::new(), Notifier::new().0.create_channel());
        let mut timer = WakeupTimer::new(clock.clone(), idle_requests).unwrap();
        let (sender, pending_counts) = mpsc::channel();
        let probe = DropProbe(timer.scheduler.handle(), sender);
        timer.pending = Some(timer.scheduler.schedule(HOUR, move || drop(probe)).unwrap());

        // `cancel` drops the previous task on this thread, just after it has removed it.
        timer.set(Some(clock.now() + HOUR));
        assert_eq!(pending_counts.try_recv(), Ok(1));
    }
}
