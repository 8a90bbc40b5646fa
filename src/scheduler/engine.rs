//! The state that a scheduler's handles and threads share, and the counts that follow from it.

use std::sync::Weak;
use std::time::Duration;

use super::counters::Counters;
use super::listener::Listener;
use super::stats::{Event, Stats};
use super::table::TaskTable;
use crate::clock::{Driven, NEVER, Tick, WallObserver};
use crate::pool::Pool;
use crate::sync::{AtomicBool, AtomicUsize, Limit, Mutex, Ordering::SeqCst, Signal, upgrade_all};
use crate::task::Task;
use crate::ticker::Expired;

pub(crate) struct Engine {
    pub(crate) table: TaskTable,
    pub(crate) pool: Pool<Expired>,
    pub(crate) limit: Limit,
    pub(crate) counters: Counters,
    pub(super) listener: Option<Box<dyn Listener>>,
    /// Notified when it may have become idle, and when it has finished.
    pub(super) idle: Signal,
    /// Shut down, and the last task has returned.
    pub(super) is_finished: AtomicBool,
    /// Tasks that shutdown kept from being linked again, until a call of `shutdown` returns them.
    /// `None` once the `Scheduler` is dropped.
    pub(super) unfinished_tasks: Mutex<Option<Vec<Task>>>,
    /// How many calls of `shutdown` are in progress.
    pub(super) shutdown_call_count: AtomicUsize,
    pub(crate) backlog_sources: Mutex<Vec<Weak<dyn BacklogSource>>>,
}

/// Timers outside the table, for which internal jobs stand in.
pub(crate) trait BacklogSource: Send + Sync {
    /// How many of its timers are due by `now`, how many of its jobs, and the oldest timer's tick.
    fn count_backlog(&self, now: Tick) -> (usize, usize, Tick);
}

impl Engine {
    /// Ends a timer, for the reason `event`.
    #[inline]
    pub(crate) fn release_permit(&self, event: Event) {
        self.limit.release();
        self.counters.count(event, 1);
        self.notify_if_idle();
    }

    #[inline]
    pub(super) fn notify_if_idle(&self) {
        if self.idle.has_waiters() && self.get_idle_epoch().is_some() {
            self.idle.notify_all();
        }
    }

    /// If nothing is pending or running, a number that any new timer will change.
    pub(super) fn get_idle_epoch(&self) -> Option<u64> {
        let is_finished = self.is_finished.load(SeqCst);
        let ended = self.counters.get_ended_total();
        let is_idle = self.pool.is_idle();
        let scheduled = self.counters.get_total(Event::Scheduled);
        (is_finished || (is_idle && ended == scheduled)).then_some(scheduled)
    }

    pub(super) fn get_pending_count(&self) -> usize {
        // Keyed timers outlive the scheduler, but nothing awaits them any more.
        if self.is_finished.load(SeqCst) {
            return 0;
        }
        self.limit.get_acquired_count().unwrap_or_else(|| {
            let ended = self.counters.get_ended_total();
            (self.counters.get_total(Event::Scheduled) - ended) as usize
        })
    }

    /// How many tasks are due and have not started, and for how long the oldest has been.
    pub(super) fn get_backlog(&self) -> (usize, Duration) {
        let now = self.table.get_timeline().current_tick();
        let (mut count, mut oldest) = self.table.shards.count_due(now);
        let mut add = |tick: Tick| (count, oldest) = (count + 1, oldest.min(tick));
        self.pool.visit_unclaimed(|expired| self.table.visit_startable(expired, &mut add));
        for source in upgrade_all(&self.backlog_sources) {
            let (timer_count, job_count, tick) = source.count_backlog(now);
            (count, oldest) = ((count + timer_count).saturating_sub(job_count), oldest.min(tick));
            self.counters.catch_panic(|| drop(source));
        }
        (count, self.table.get_timeline().get_lateness(if count > 0 { oldest } else { NEVER }))
    }

    pub(super) fn get_stats(&self) -> Stats {
        let (backlog, backlog_age) = self.get_backlog();
        Stats {
            ran: self.counters.get_total(Event::Ran),
            cancelled: self.counters.get_total(Event::Cancelled),
            refused: self.counters.get_total(Event::Refused),
            panicked: self.counters.get_total(Event::Panicked),
            pending: self.get_pending_count(),
            backlog,
            backlog_age,
            lateness: self.counters.get_lateness(),
            scheduled: self.counters.get_total(Event::Scheduled),
        }
    }
}

impl WallObserver for Engine {
    fn compare_clocks(&self) {
        self.table.shards.compare_clocks();
        self.table.ticker.notify();
    }
}
