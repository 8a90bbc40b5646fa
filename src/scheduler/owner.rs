//! The `Scheduler`, which owns the threads and shuts them down.

use std::ops::Deref;
use std::time::Duration;
use std::{fmt, mem};

use super::handle::Handle;
use super::shutdown::DueToRun;
use crate::sync::{Mutex, Ordering::SeqCst, WaitDeadline, thread};
use crate::task::Task;

/// Runs tasks at their deadlines, on a fixed pool of threads.
///
/// It owns the threads and dereferences to a [`Handle`], which has the methods
/// that schedule. Dropping it is [`shutdown`](Self::shutdown), with the tasks
/// that are not due cancelled.
///
/// ```
/// use std::time::Duration;
/// use wheelwork::Scheduler;
///
/// let scheduler = Scheduler::new()?;
/// scheduler.schedule(Duration::ZERO, || println!("now"))?;
/// let tomorrow = scheduler.schedule(Duration::from_secs(86_400), || println!("tomorrow"))?;
///
/// let left = scheduler.shutdown();
/// assert_eq!(left.len(), 1);
/// assert_eq!(left[0].id(), Some(tomorrow));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Scheduler {
    pub(super) handle: Handle,
    /// Empty once they have been joined, or given up on.
    pub(super) threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Scheduler {
    /// A handle to keep, or to send to other threads and tasks.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Refuses new tasks, runs those that are due, joins the threads, and returns
    /// the other tasks, earliest first. It waits for no future deadline.
    ///
    /// Repeats and retries are returned with what is left of them. Keyed values
    /// stay for [`Keyed::drain`](crate::Keyed::drain). No task is returned twice.
    ///
    /// Called from a task, it cannot wait. It returns due repeats and retries instead of running
    /// them, and a later call returns those that were in mid-run.
    #[must_use = "these tasks will not run"]
    pub fn shutdown(&self) -> Vec<Task> {
        self.stop(DueToRun::All, WaitDeadline::NEVER)
    }

    /// [`shutdown`](Self::shutdown) that waits at most `timeout`, in real time.
    ///
    /// Then it also returns the due tasks that have not started. Running tasks are
    /// left to finish on their own, and nothing waits for them any more. A later call returns the
    /// repeats and retries among them whose runs have ended by then.
    #[must_use = "these tasks will not run"]
    pub fn shutdown_timeout(&self, timeout: Duration) -> Vec<Task> {
        self.stop(DueToRun::All, WaitDeadline::after(timeout))
    }

    /// [`shutdown`](Self::shutdown) that waits only for running tasks, and returns
    /// the due ones too.
    #[must_use = "these tasks will not run"]
    pub fn shutdown_now(&self) -> Vec<Task> {
        self.stop(DueToRun::None, WaitDeadline::NEVER)
    }

    fn stop(&self, mut due_to_run: DueToRun, deadline: WaitDeadline) -> Vec<Task> {
        let (engine, mut tasks) = (&*self.engine, Vec::new());
        if engine.is_own_worker() && due_to_run == DueToRun::All {
            due_to_run = DueToRun::OneShots;
        }
        engine.shutdown_call_count.fetch_add(1, SeqCst);
        engine.close_into(due_to_run, &mut tasks);
        if !self.wait_for_threads(deadline) {
            engine.close_into(DueToRun::None, &mut tasks);
        }
        engine.shutdown_call_count.fetch_sub(1, SeqCst);
        tasks.extend(engine.unfinished_tasks.lock().iter_mut().flat_map(mem::take));
        tasks.sort_unstable_by_key(|task| {
            (task.deadline.is_none(), task.deadline, task.id.map(|id| id.serial))
        });
        tasks
    }

    /// Returns `false` if `deadline` passed first. It does not wait on a worker, or after that.
    fn wait_for_threads(&self, deadline: WaitDeadline) -> bool {
        let engine = &*self.engine;
        if engine.is_own_worker() || self.threads.lock().is_empty() {
            return true;
        }
        let is_finished =
            engine.idle.wait(deadline, || engine.is_finished.load(SeqCst).then_some(())).is_some();
        let threads = mem::take(&mut *self.threads.lock());
        if is_finished {
            // Users' panics are caught, and the hook has reported any other.
            threads.into_iter().for_each(|thread| _ = thread.join());
        }
        is_finished
    }
}

impl Deref for Scheduler {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        let engine = &*self.engine;
        let tasks = engine.unfinished_tasks.lock().take().unwrap_or_default();
        tasks.into_iter().for_each(|task| engine.counters.catch_panic(|| drop(task)));
        engine.close_and_cancel();
        self.wait_for_threads(WaitDeadline::NEVER);
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scheduler").field(&self.handle).finish()
    }
}
