//! The `metrics` feature: the counters, mirrored to the installed recorder.
//!
//! Gauges change only by increments, so that schedulers with the same name add up.

use std::mem;
use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::stats::Event;
use crate::clock::{NEVER, Nanos, Tick, Timeline};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex, suppress_panic};

/// Counting the backlog checks every queued task, so it is not done for every batch.
const BACKLOG_PERIOD: Nanos = Nanos(100_000_000);

pub(super) struct Metrics {
    /// In the order of [`Event`], whose last variant has none.
    counters: [Counter; Event::Ended as usize],
    pending: Gauge,
    backlog: Gauge,
    lateness: Histogram,
    published_backlog: Mutex<usize>,
    next_sample_tick: AtomicU64,
}

impl Metrics {
    pub(super) fn register(name: &str) -> Self {
        let labels = [("scheduler", name.to_owned())];
        let register = |event| counter!(format!("wheelwork_{event}_total"), &labels);
        let events = ["scheduled", "cancelled", "refused", "ran", "panicked"];
        Self {
            counters: events.map(register),
            pending: gauge!("wheelwork_pending", &labels),
            backlog: gauge!("wheelwork_backlog", &labels),
            lateness: histogram!("wheelwork_lateness_seconds", &labels),
            published_backlog: Mutex::new(0),
            next_sample_tick: AtomicU64::new(0),
        }
    }

    pub(super) fn count(&self, event: Event, count: u64) {
        suppress_panic(|| {
            self.counters.get(event as usize).inspect(|counter| counter.increment(count));
            match event {
                Event::Scheduled => self.pending.increment(count as f64),
                Event::Cancelled | Event::Ended => self.pending.decrement(count as f64),
                Event::Refused | Event::Ran | Event::Panicked => {}
            }
        });
    }

    pub(super) fn record_lateness(&self, lateness: Duration, run_count: u64) {
        suppress_panic(|| self.lateness.record_many(lateness, run_count as usize));
    }

    /// Returns the tick at which the ticker must call it again.
    pub(super) fn sample_backlog(
        &self,
        timeline: &Timeline,
        is_pool_idle: bool,
        count: impl FnOnce() -> usize,
    ) -> Tick {
        if is_pool_idle {
            self.set_backlog(0);
            return NEVER;
        }
        if timeline.current_tick() >= self.next_sample_tick.load(Relaxed) {
            self.next_sample_tick
                .store(timeline.tick_after(timeline.now() + BACKLOG_PERIOD), Relaxed);
            self.set_backlog(count());
        }
        self.next_sample_tick.load(Relaxed)
    }

    pub(super) fn set_backlog(&self, backlog: usize) {
        let change =
            backlog as f64 - mem::replace(&mut *self.published_backlog.lock(), backlog) as f64;
        if change != 0.0 {
            suppress_panic(|| self.backlog.increment(change));
        }
    }
}
