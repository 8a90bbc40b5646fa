//! Counting what happens to timers, without making threads share a cache line.
//!
//! Every count only grows. So if the ends, read first, equal the starts, read afterwards, then
//! nothing was pending in between.

use std::time::Duration;

use crossbeam_utils::CachePadded;

#[cfg(feature = "metrics")]
use super::metrics::Metrics;
use super::stats::{Event, Lateness};
use crate::sync::Ordering::{Relaxed, Release, SeqCst};
use crate::sync::{AtomicU64, Mutex, count_panics};
use crate::ticker::{SHARD_COUNT, get_local_shard};

type Counts = [AtomicU64; Event::Ended as usize + 1];

type WorkerCounts = (Counts, Mutex<Lateness>);

pub(crate) struct Counters {
    shards: Box<[CachePadded<Counts>]>,
    /// Each is written by one worker alone.
    workers: Box<[CachePadded<WorkerCounts>]>,
    #[cfg(feature = "metrics")]
    pub(super) metrics: Metrics,
}

impl Counters {
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(super) fn new(name: &str, worker_count: usize) -> Self {
        Self {
            shards: (0..*SHARD_COUNT).map(|_| CachePadded::default()).collect(),
            workers: (0..worker_count).map(|_| CachePadded::default()).collect(),
            #[cfg(feature = "metrics")]
            metrics: Metrics::register(name),
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event, count: u64) {
        self.count_under_lock(event, count);
        self.publish(event, count);
    }

    /// It must be followed by [`publish`](Self::publish) outside the lock.
    #[inline]
    pub(crate) fn count_under_lock(&self, event: Event, count: u64) {
        self.shards[get_local_shard()][event as usize].fetch_add(count, SeqCst);
    }

    #[inline]
    pub(super) fn count_on_worker(&self, worker: usize, event: Event) {
        let counter = &self.workers[worker].0[event as usize];
        counter.store(counter.load(Relaxed) + 1, Release);
        self.publish(event, 1);
    }

    /// Tells the metrics recorder, which is user code.
    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn publish(&self, event: Event, count: u64) {
        #[cfg(feature = "metrics")]
        self.metrics.count(event, count);
    }

    /// Runs user code that is no task, such as a destructor, and counts its panics.
    #[inline]
    pub(crate) fn catch_panic(&self, user_code: impl FnOnce()) {
        if let count @ 1.. = count_panics(user_code) {
            self.count(Event::Panicked, count);
        }
    }

    pub(super) fn record_lateness(&self, worker: usize, lateness: Duration, run_count: u64) {
        self.workers[worker].1.lock().record(lateness, run_count);
        #[cfg(feature = "metrics")]
        self.metrics.record_lateness(lateness, run_count);
    }

    pub(super) fn get_total(&self, event: Event) -> u64 {
        let shards = self.shards.iter().map(|counts| &**counts);
        let all = shards.chain(self.workers.iter().map(|worker| &worker.0));
        all.map(|counts| counts[event as usize].load(SeqCst)).sum()
    }

    pub(super) fn get_ended_total(&self) -> u64 {
        self.get_total(Event::Cancelled) + self.get_total(Event::Ended)
    }

    pub(super) fn get_lateness(&self) -> Lateness {
        let mut total = Lateness::default();
        self.workers.iter().for_each(|worker| total.merge(&worker.1.lock()));
        total
    }
}
