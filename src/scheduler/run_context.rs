//! What a job can do on a worker: run user code with the listener and the counters around it.

use std::cell::Cell;
use std::mem;

use super::context::Context;
use super::counters::Counters;
use super::listener::{Listener, Outcome, TaskInfo};
use super::stats::Event;
use crate::clock::{Tick, Timeline};
use crate::sync::{Panic, catch_panic};
use crate::wheel::TimerId;

pub(super) struct WorkerContext<'a> {
    pub(super) index: usize,
    pub(super) counters: &'a Counters,
    pub(super) listener: Option<&'a dyn Listener>,
    pub(super) timeline: &'a Timeline,
    pub(super) complete_job: &'a dyn Fn(TimerId),
    /// The runs that the next sample of lateness stands for.
    pub(super) unsampled_runs: Cell<usize>,
}

/// One job's time on a worker.
pub(crate) struct RunContext<'a> {
    pub(super) worker: &'a WorkerContext<'a>,
    pub(crate) id: TimerId,
    /// The tick that the job was linked for.
    pub(super) tick: Tick,
    pub(super) context: Context,
    /// A recurring job has not completed.
    pub(super) has_record: bool,
}

impl<'a> RunContext<'a> {
    pub(crate) fn get_timeline(&self) -> &'a Timeline {
        self.worker.timeline
    }

    /// Runs the user's task between the listener's calls, and counts the run.
    #[inline]
    pub(crate) fn run_task<T>(
        &self,
        task: impl FnOnce() -> T,
        get_outcome: impl FnOnce(&T) -> Outcome,
    ) -> Result<T, Box<Panic>> {
        let observed =
            self.worker.listener.map(|listener| (listener, self.notify_before(listener)));
        let result =
            self.context.run_in_span(|| catch_panic(task).inspect_err(|panic| panic.report()));
        let event = if result.is_ok() { Event::Ran } else { Event::Panicked };
        self.worker.counters.count_on_worker(self.worker.index, event);
        if let Some((listener, info)) = observed {
            let outcome = result.as_ref().map_or(Outcome::Panicked, get_outcome);
            self.catch_panic(|| listener.after(&info, outcome));
        }
        result
    }

    /// [`run_task`](Self::run_task), for a task whose panic nobody collects.
    #[inline]
    pub(crate) fn run_detached_task(&self, task: impl FnOnce()) -> Outcome {
        let result = self.run_task(task, |()| Outcome::Done).map_err(|panic| panic.discard());
        result.map_or(Outcome::Panicked, |()| Outcome::Done)
    }

    fn notify_before(&self, listener: &dyn Listener) -> TaskInfo<'_> {
        let lateness = self.get_timeline().get_lateness(self.tick);
        let info = TaskInfo { id: self.id, label: self.context.get_label(), lateness };
        self.catch_panic(|| listener.before(&info));
        info
    }

    /// For an internal job that runs several of the user's tasks.
    #[inline]
    pub(crate) fn switch_task(&mut self, id: TimerId, tick: Tick, context: Context) {
        self.discard_context();
        (self.id, self.tick, self.context) = (id, tick, context);
    }

    /// Samples how late a task that was due at `tick` starts now, on behalf of `run_count` runs.
    pub(crate) fn record_lateness(&self, tick: Tick, run_count: usize) {
        let lateness = self.get_timeline().get_lateness(tick);
        self.worker.counters.record_lateness(self.worker.index, lateness, run_count as u64);
    }

    /// Runs user code that is no task, such as a destructor, and counts its panic.
    pub(crate) fn catch_panic(&self, user_code: impl FnOnce()) {
        self.worker.counters.catch_panic(user_code);
    }

    /// Ends a recurring job's id and releases its permit, if that has not been done.
    #[inline]
    pub(crate) fn complete_job(&mut self) {
        if mem::take(&mut self.has_record) {
            (self.worker.complete_job)(self.id);
        }
    }

    /// Closing the task's span calls the subscriber, which is user code.
    #[inline]
    pub(super) fn discard_context(&mut self) {
        if !self.context.is_empty() {
            self.worker.counters.catch_panic(|| drop(mem::take(&mut self.context)));
        }
    }
}
