//! Closing the engine, and returning the tasks that will not run.

use super::engine::Engine;
use super::job::{Job, Kind};
use super::stats::Event;
use crate::clock::Tick;
use crate::sync::Ordering::SeqCst;
use crate::task::{Plain, Task};
use crate::wheel::TimerId;

/// Which of the tasks that are due, but have not started, still run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DueToRun {
    All,
    /// For a caller that cannot wait for what is left of a recurring task after its run.
    OneShots,
    None,
}

impl Engine {
    /// Refuses new tasks, passes those that will not run to `sink`, and lets the threads end
    /// once the rest have run.
    fn close(&self, due_to_run: DueToRun, mut sink: impl FnMut(Tick, TimerId, Job)) {
        // Each returned task's destructor may call `shutdown`, which must not scan every shard.
        if self.is_finished.load(SeqCst) {
            return;
        }
        self.limit.close();
        let now = self.table.get_timeline().current_tick();
        self.table.close(if due_to_run == DueToRun::None { 0 } else { now.saturating_add(1) });
        let now = self.table.get_timeline().current_tick();
        let should_take = |tick, kind| match due_to_run {
            DueToRun::All => tick > now,
            DueToRun::OneShots => tick > now || kind == Kind::Recurring,
            DueToRun::None => true,
        };
        let mut internal_jobs = Vec::new();
        self.table.extract(should_take, |tick, id, job| match job.kind {
            Kind::Internal => internal_jobs.push(job),
            Kind::Once | Kind::Recurring => sink(tick, id, job),
        });
        self.table.ticker.stop();
        // Last, as one may own values whose destructors wait for a task.
        internal_jobs.into_iter().for_each(|job| self.counters.catch_panic(|| drop(job)));
    }

    /// Whoever waits for a returned task is released at once, since that may be a running task
    /// which shutdown in turn waits for.
    pub(super) fn close_into(&self, due_to_run: DueToRun, tasks: &mut Vec<Task>) {
        if !self.is_finished.load(SeqCst) {
            tasks.reserve_exact(self.table.shards.len());
        }
        self.close(due_to_run, |tick, id, job| {
            tasks.extend(self.return_task(tick, id, job, Event::Ended))
        });
    }

    /// Every task is cancelled before any is dropped, as a destructor may wait for another task.
    /// The chunks grow more slowly than the pages are released.
    pub(super) fn close_and_cancel(&self) {
        let mut chunks: Vec<Vec<Plain>> = Vec::new();
        self.close(DueToRun::All, |tick, id, job| {
            let body = self.return_task(tick, id, job, Event::Cancelled).map(|task| task.body);
            match chunks.last_mut() {
                Some(chunk) if chunk.len() < 1024 => chunk.extend(body),
                _ => chunks.push(body.into_iter().collect()),
            }
        });
        chunks.into_iter().flatten().for_each(|body| self.counters.catch_panic(|| drop(body)));
    }

    fn return_task(&self, tick: Tick, id: TimerId, job: Job, event: Event) -> Option<Task> {
        self.release_permit(event);
        let mut body = None;
        self.counters.catch_panic(|| body = Some(job.into_plain(false)));
        let deadline = self.table.get_timeline().instant_of_tick(tick);
        Some(Task { body: body?, id: Some(id), deadline })
    }

    /// Keeps a job that could not be linked again, as the engine has closed. If no call of
    /// `shutdown` is waiting to return it, it counts as cancelled.
    pub(super) fn keep_unfinished(&self, tick: Tick, id: TimerId, job: Job) {
        let is_awaited = self.shutdown_call_count.load(SeqCst) > 0;
        let event = if is_awaited { Event::Ended } else { Event::Cancelled };
        let mut task = self.return_task(tick, id, job, event);
        if let Some(tasks) = &mut *self.unfinished_tasks.lock() {
            tasks.extend(task.take());
        }
        self.counters.catch_panic(|| drop(task));
    }
}
