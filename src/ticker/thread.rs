//! The ticker thread: a bounded step of work, and then perhaps a sleep.
//!
//! No wake-up is lost: a caller that brings work forward publishes that first and notifies
//! afterwards, and the notifier keeps one notification. So the thread either sees the work in
//! its step, or finds the notification when it tries to sleep.

use std::mem;
use std::sync::Arc;

use super::settings::Settings;
use crate::clock::{Driven, Flushed, NEVER, Tick, Timeline};
use crate::error::BuildError;
use crate::sync::Ordering::SeqCst;
use crate::sync::{self, AtomicBool, Condvar, Mutex, Receiver, Sender, thread};

/// The work that a ticker thread does.
pub(crate) trait Driver: Send + 'static {
    /// Does a bounded part of what is due by `now`. Returns the tick before which there is no more
    /// to do without a notification: 0 if it has done any work.
    fn run_step(&mut self, now: Tick) -> Tick;

    /// Whether all that it has expired has been dealt with. If not, it calls
    /// [`Ticker::notify_idle`] once that is so.
    fn is_idle(&self) -> bool {
        true
    }

    /// The thread is about to end.
    fn finish(&mut self) {}
}

pub(crate) struct Ticker {
    timeline: Timeline,
    notifier: (Sender<()>, Receiver<()>),
    is_stopping: AtomicBool,
    flush: Mutex<Flush>,
    flush_answered: Condvar,
}

/// A manual clock's request to learn that nothing is left to do. It makes one at a time.
#[derive(Default)]
struct Flush {
    is_requested: bool,
    has_thread_ended: bool,
    answer: Flushed,
}

impl Ticker {
    pub(crate) fn new(timeline: Timeline) -> Arc<Self> {
        Arc::new(Self {
            timeline,
            notifier: sync::bounded(1),
            is_stopping: AtomicBool::new(false),
            flush: Mutex::default(),
            flush_answered: Condvar::default(),
        })
    }

    pub(crate) fn spawn(
        self: &Arc<Self>,
        settings: &Settings,
        driver: impl Driver,
    ) -> Result<thread::JoinHandle<()>, BuildError> {
        let ticker = Arc::clone(self);
        let thread = settings.create_thread("tick").spawn(move || ticker.run(driver));
        let thread = thread.map_err(BuildError::Spawn)?;
        if let Some(clock) = self.timeline.get_manual_clock() {
            clock.attach_driven(Arc::<Self>::downgrade(self));
        }
        Ok(thread)
    }

    fn run(&self, mut driver: impl Driver) {
        self.timeline.adopt_thread();
        let is_manual = self.timeline.is_manual();
        let mut has_worked = false;
        loop {
            // All are read before the step, whose result only a busy driver could outdate.
            let is_flushing = is_manual && self.flush.lock().is_requested;
            let is_stopping = self.is_stopping.load(SeqCst);
            let is_idle = driver.is_idle();

            let now = self.timeline.current_tick();
            let tick = driver.run_step(now);
            if tick <= now && tick < NEVER {
                has_worked = true;
                continue;
            }
            let has_thread_ended = is_stopping && is_idle;
            let next_wake = self.timeline.instant_of_tick(tick).filter(|_| !has_thread_ended);
            if has_thread_ended {
                driver.finish();
            }
            if has_thread_ended || (is_flushing && is_idle) {
                let answer = Flushed { has_worked: mem::take(&mut has_worked), next_wake };
                *self.flush.lock() = Flush { is_requested: false, has_thread_ended, answer };
                self.flush_answered.notify_all();
            }
            if has_thread_ended {
                return;
            }
            sync::receive(&self.notifier.1, next_wake.filter(|_| !is_manual));
        }
    }

    pub(crate) fn notify_idle(&self) {
        if self.timeline.is_manual() || self.is_stopping.load(SeqCst) {
            self.notify();
        }
    }

    /// Ends the thread once nothing is due and the driver is idle.
    pub(crate) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.notify();
    }
}

impl Driven for Ticker {
    fn flush(&self) -> Flushed {
        let mut flush = self.flush.lock();
        flush.is_requested = !flush.has_thread_ended;
        self.notify();
        while flush.is_requested {
            self.flush_answered.wait(&mut flush);
        }
        mem::take(&mut flush.answer)
    }

    fn notify(&self) {
        // A full notifier already holds a notification.
        let _ = self.notifier.0.try_send(());
    }
}
