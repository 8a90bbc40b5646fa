//! A delayed task with a result.

use super::join::{JoinHandle, Promise};
use crate::clock::When;
use crate::error::Rejected;
use crate::scheduler::{Handle, NextRun, Outcome, RunContext, Work};
use crate::task::Plain;

impl Handle {
    /// [`schedule`](Self::schedule), with a handle for the task's result.
    ///
    /// # Errors
    ///
    /// Gives the task back if the scheduler is full or shut down.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// let answer = scheduler.submit(Duration::from_millis(5), || 6 * 7)?;
    /// assert_eq!(answer.join()?, 42);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn submit<T: Send + 'static>(
        &self,
        when: impl Into<When>,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Result<JoinHandle<T>, Rejected> {
        JoinHandle::start(self, when.into(), (), |promise| Submitted { task, promise })
    }
}

/// The task comes first, so that it is dropped before a joiner hears of a cancel.
struct Submitted<F, T> {
    task: F,
    promise: Promise<T>,
}

impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Work for Submitted<F, T> {
    fn run(mut self, context: &mut RunContext<'_>) -> NextRun<Self> {
        self.promise.set_result(context.run_task(self.task, |_| Outcome::Done), context);
        None
    }

    fn into_plain(mut self, _: bool) -> Plain {
        self.promise.cancel();
        let task = self.task;
        Plain::new(move || drop(task()))
    }
}
