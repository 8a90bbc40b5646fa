//! The ticker's side of the hand-off: it gathers due tasks, and sends them to the pool in batches.

use std::sync::Arc;

use super::engine::Engine;
use super::table::RING_LEN;
use crate::clock::Tick;
use crate::sync::Ordering::SeqCst;
use crate::ticker::{Driver, Order, STEP};
use crate::wheel::SERIAL_LEASE;

/// Two leases, so that the batches of two workers lie in different shards.
const MAX_GATHERED_LEN: usize = 2 * SERIAL_LEASE as usize;

impl Engine {
    /// Gathers tasks for as long as the expiry steps are well filled. Returns the next step's tick.
    fn send_due_tasks(&self, now: Tick) -> Tick {
        let mut tasks = Vec::new();
        loop {
            let len_before = tasks.len();
            let has_worked = self.table.shards.expire(now, Order::Merge(RING_LEN), |_, expired| {
                tasks.push(expired);
                true
            });
            if tasks.is_empty() {
                return if has_worked { 0 } else { self.table.shards.get_due_tick() };
            }
            if !(len_before + STEP / 2..MAX_GATHERED_LEN).contains(&tasks.len()) {
                self.pool.send_batches(tasks);
                return 0;
            }
            tasks.reserve_exact(MAX_GATHERED_LEN + 2 * STEP - tasks.len());
        }
    }
}

impl Driver for Arc<Engine> {
    fn run_step(&mut self, now: Tick) -> Tick {
        let Engine { table, pool, .. } = &**self;
        let next_tick = if pool.has_capacity() {
            self.send_due_tasks(now)
        } else {
            table.shards.maintain(now, false);
            table.shards.get_maintenance_tick()
        };
        #[cfg(feature = "metrics")]
        if next_tick > now {
            // Counting may drop a key table, and with it the `Scheduler`.
            self.adopt_thread();
            let (metrics, count) = (&self.counters.metrics, || self.get_backlog().0);
            let sample_tick = metrics.sample_backlog(table.get_timeline(), pool.is_idle(), count);
            return next_tick.min(sample_tick);
        }
        next_tick
    }

    fn is_idle(&self) -> bool {
        self.pool.is_idle()
    }

    fn finish(&mut self) {
        self.pool.stop();
        self.table.shards.shrink_to_fit();
        self.is_finished.store(true, SeqCst);
        self.idle.notify_all();
    }
}
