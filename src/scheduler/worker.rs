//! The workers' side of the hand-off: taking an expired task from its shard, and running it.

use std::cell::Cell;
use std::ptr;

use super::engine::Engine;
use super::job::Kind;
use super::run_context::{RunContext, WorkerContext};
use super::stats::Event;
use super::table::Record;
use crate::clock::{Deadline, Driven, WallTime};
use crate::sync::thread_local;
use crate::ticker::Expired;

/// So many tasks are fetched into the cache together, and share a sample of lateness.
const PREFETCH_LEN: usize = 32;

thread_local! {
    /// The address of the engine that this thread works for, if any.
    static OWN_ENGINE: Cell<usize> = const { Cell::new(0) };
}

impl Engine {
    pub(super) fn run_worker(&self, index: usize) {
        self.adopt_thread();
        // A recurring timer ends after its last run, unless it was cancelled meanwhile.
        let complete_job = |id| {
            if self.table.remove(id, &mut None) {
                self.release_permit(Event::Ended);
            }
        };
        let worker = WorkerContext {
            index,
            counters: &self.counters,
            listener: self.listener.as_deref(),
            timeline: self.table.get_timeline(),
            complete_job: &complete_job,
            unsampled_runs: Cell::new(0),
        };
        let notify_idle = || {
            #[cfg(feature = "metrics")]
            self.counters.metrics.set_backlog(0);
            self.table.ticker.notify_idle();
            self.notify_if_idle();
        };
        self.pool.run_worker(
            |batch, batch_index| self.run_expired(&worker, batch, batch_index),
            || self.table.ticker.notify(),
            notify_idle,
        );
    }

    /// From now on, this thread waits neither for the engine nor for its clock.
    pub(super) fn adopt_thread(&self) {
        OWN_ENGINE.with(|engine| engine.set(ptr::from_ref(self).addr()));
        self.table.get_timeline().adopt_thread();
    }

    pub(crate) fn is_own_worker(&self) -> bool {
        OWN_ENGINE.with(Cell::get) == ptr::from_ref(self).addr()
    }

    #[inline]
    fn run_expired(&self, worker: &WorkerContext<'_>, batch: &[Expired], batch_index: usize) {
        let expired @ &Expired { id, tick, wall } = &batch[batch_index];
        let is_chunk_start = batch_index.is_multiple_of(PREFETCH_LEN);
        let is_last = batch_index + 1 == batch.len();
        if is_chunk_start && !is_last {
            self.table.prefetch(&batch[batch_index..batch.len().min(batch_index + PREFETCH_LEN)]);
        }
        // The wall clock may have stepped back while the task waited for a worker.
        if wall != WallTime::EPOCH && wall > worker.timeline.wall() {
            if let Some(job) = self.table.postpone_expired(expired) {
                self.keep_unfinished(worker.timeline.tick_of(Deadline::Wall(wall)), id, job);
            }
            return;
        }
        let mut taken = None;
        self.table.take_job(expired, &mut taken);
        let kind = taken.as_ref().and_then(Record::get_pending_kind);
        let is_counted = matches!(kind, Some(Kind::Once | Kind::Recurring));
        worker.unsampled_runs.update(|count| count + usize::from(is_counted));
        let has_record = kind == Some(Kind::Recurring);
        let mut context = RunContext { worker, id, tick, context: Default::default(), has_record };
        if (is_chunk_start || is_last) && worker.unsampled_runs.get() > 0 {
            context.record_lateness(tick, worker.unsampled_runs.take());
        }
        if kind == Some(Kind::Once) {
            self.limit.release();
            self.counters.count_on_worker(worker.index, Event::Ended);
        }
        let mut next = None;
        self.counters.catch_panic(|| {
            if let Some(Record::Pending(job)) = taken {
                job.run(&mut context, &mut next)
            }
        });
        match next.map(|(job, deadline)| self.table.rearm(id, deadline, job)) {
            None => context.complete_job(),
            Some(Ok(())) => {}
            Some(Err((job, None))) => context.catch_panic(|| drop(job)),
            Some(Err((job, Some(tick)))) => self.keep_unfinished(tick, id, job),
        }
        context.discard_context();
    }
}
