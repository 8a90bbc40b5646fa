//! Runs async handlers on a tokio runtime. Each task takes jobs until none is waiting.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::task::JoinSet;

use super::job::{ClaimId, Executor, IS_IN_HANDLER, Job, Setup};
use super::queue::JobQueue;
use crate::clock::LocalTime;
use crate::error::Error;
use crate::handler::{AsyncHandler, Failure, RunResult};
use crate::panic::{catch_panic, log};

/// A runtime that polls no new task for this long gets no more timers until it does.
const MAX_STALL: Duration = Duration::from_secs(1);

thread_local! {
    static IS_ONLY_TASK_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Whether async handlers make no progress while this thread blocks.
pub(crate) fn is_only_task_thread() -> bool {
    IS_ONLY_TASK_THREAD.get()
}

struct Shared {
    setup: Setup<AsyncHandler>,
    queue: Mutex<JobQueue>,
    timeouts: wheelwork::future::Timer,
    has_one_thread: bool,
}

pub(crate) struct TaskExecutor {
    shared: Arc<Shared>,
    runtime: Handle,
    tasks: Arc<Mutex<JoinSet<()>>>,
    /// Dropping it ends the runtime that a manual clock gets.
    _own_runtime: Option<oneshot::Sender<()>>,
}

impl TaskExecutor {
    pub fn start(
        setup: Setup<AsyncHandler>,
        timeouts: wheelwork::future::Timer,
    ) -> Result<Self, Error> {
        // `ManualClock::advance` blocks, and its caller may be the only thread of a test's runtime.
        let (runtime, own_runtime) = if setup.clock.is_manual() {
            spawn_runtime().map(|(runtime, guard)| (runtime, Some(guard)))?
        } else {
            let missing = "a worker with async handlers must be started inside a tokio runtime";
            (Handle::try_current().map_err(|_| Error::Invalid(missing.into()))?, None)
        };
        let has_one_thread = runtime.metrics().num_workers() == 1;
        let shared = Arc::new(Shared { setup, queue: Mutex::default(), timeouts, has_one_thread });
        Ok(Self { shared, runtime, tasks: Arc::default(), _own_runtime: own_runtime })
    }

    /// Cancels the tasks from any thread, as dropping the executor does.
    pub fn create_abort(&self) -> impl Fn() + Send + Sync + use<> {
        let (shared, tasks) = (self.shared.clone(), Arc::downgrade(&self.tasks));
        move || {
            shared.queue.lock().is_closed = true;
            tasks.upgrade().inspect(|tasks| tasks.lock().abort_all());
        }
    }
}

fn spawn_runtime() -> Result<(Handle, oneshot::Sender<()>), Error> {
    let runtime =
        runtime::Builder::new_current_thread().enable_all().build().map_err(Error::thread)?;
    let (handle, (guard, dropped)) = (runtime.handle().clone(), oneshot::async_channel());
    let thread = thread::Builder::new().name("durable-tasks".into());
    thread.spawn(move || runtime.block_on(dropped)).map_err(Error::thread)?;
    Ok((handle, guard))
}

impl Executor for TaskExecutor {
    fn submit(&mut self, jobs: Vec<Job>) {
        let mut queue = self.shared.queue.lock();
        let spawn_count = jobs.len().min(self.shared.setup.concurrency - queue.runner_count);
        queue.jobs.extend(jobs);
        queue.runner_count += spawn_count;
        if spawn_count > 0 {
            queue.unpolled_since.get_or_insert_with(Instant::now);
        }
        drop(queue);
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        for _ in 0..spawn_count {
            let runner = Runner { shared: self.shared.clone(), state: RunnerState::BetweenJobs };
            tasks.spawn_on(runner.run_jobs(), &self.runtime);
        }
    }

    fn withdraw(&self, now: Option<LocalTime>) -> Vec<ClaimId> {
        self.shared.queue.lock().withdraw(now)
    }

    fn get_next_expiry(&self) -> Option<Instant> {
        self.shared.queue.lock().get_next_expiry()
    }

    fn get_capacity(&self) -> usize {
        let queue = self.shared.queue.lock();
        let is_stalled = queue.unpolled_since.is_some_and(|since| since.elapsed() > MAX_STALL);
        if queue.is_closed || (is_stalled && !self.shared.setup.clock.is_manual()) {
            0
        } else {
            self.shared.setup.concurrency
        }
    }
}

impl Drop for TaskExecutor {
    fn drop(&mut self) {
        self.shared.queue.lock().is_closed = true;
    }
}

enum RunnerState {
    BetweenJobs,
    Running(ClaimId, Instant),
    Finished,
}

struct Runner {
    shared: Arc<Shared>,
    state: RunnerState,
}

impl Runner {
    async fn run_jobs(mut self) {
        while let Some(job) = self.shared.take_job_or_leave() {
            let (claim, start) = (job.claim, self.shared.setup.clock.get_time());
            self.state = RunnerState::Running(claim, start.instant);
            let result = if job.is_expired(start) { None } else { self.shared.run_job(job).await };
            self.state = RunnerState::BetweenJobs;
            self.shared.setup.send_report(claim, start.instant, result);
            tokio::task::coop::consume_budget().await;
        }
        self.state = RunnerState::Finished;
    }
}

/// A runtime that shuts down drops its tasks, and every one that is spawned later.
impl Drop for Runner {
    fn drop(&mut self) {
        if matches!(self.state, RunnerState::Finished) {
            return;
        }
        if !std::mem::replace(&mut self.shared.queue.lock().is_closed, true) {
            log!(warn, "the runtime has shut down, so this worker runs no more async handlers");
        }
        if let RunnerState::Running(claim, start) = self.state {
            let failure = Failure::Handler("the handler's runtime shut down".into());
            self.shared.setup.send_report(claim, start, Some(Err(failure)));
        }
    }
}

impl Shared {
    /// One step, so that `submit` never counts on a task that is about to end.
    fn take_job_or_leave(&self) -> Option<Job> {
        let mut queue = self.queue.lock();
        queue.unpolled_since = None;
        let job = queue.jobs.pop_front();
        queue.runner_count -= usize::from(job.is_none());
        job
    }

    async fn run_job(&self, job: Job) -> Option<RunResult> {
        IS_ONLY_TASK_THREAD.set(self.has_one_thread);
        let timeout = self.setup.handler_timeout;
        let mut run = pin!(async {
            let handler = self.setup.handlers[&job.kind].upgrade()?;
            let result = self.timeouts.timeout(timeout, handler(job.timer)).await;
            Some(result.unwrap_or_else(|_| {
                Err(Failure::Handler(format!("the handler did not return within {timeout:?}")))
            }))
        });
        poll_fn(|context| {
            let was_in_handler = IS_IN_HANDLER.replace(true);
            let poll = catch_panic(|| run.as_mut().poll(context));
            IS_IN_HANDLER.set(was_in_handler);
            poll.unwrap_or_else(|message| Poll::Ready(Some(Err(Failure::from_panic(message)))))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use wheelwork::ManualClock;

    use super::*;
    use crate::clock::Clock;
    use crate::notifier::Notifier;

    #[test]
    fn stalled_runtime_keeps_its_capacity_only_on_a_manual_clock() {
        let runtime = runtime::Builder::new_current_thread().build().unwrap();
        let _context = runtime.enter();
        for (clock, expected) in [(Clock::System, 0), (Clock::Manual(ManualClock::new()), 4)] {
            let setup = Setup {
                handlers: BTreeMap::new(),
                concurrency: 4,
                handler_timeout: Duration::MAX,
                clock,
                reports: Notifier::new().0.create_channel().0,
            };
            let timeouts = wheelwork::future::Timer::builder().build().unwrap();
            let executor = TaskExecutor::start(setup, timeouts).unwrap();
            executor.shared.queue.lock().unpolled_since = Some(Instant::now() - MAX_STALL * 2);
            assert_eq!(executor.get_capacity(), expected);
        }
    }
}
