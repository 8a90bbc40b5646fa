//! Runs blocking handlers. A thread cannot be stopped, so one that times out is replaced, and ends
//! when its handler returns.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::job::{ClaimId, Executor, IS_IN_HANDLER, Job, Setup};
use super::queue::JobQueue;
use crate::clock::LocalTime;
use crate::error::Error;
use crate::handler::{BlockingHandler, Failure};
use crate::panic::{catch_panic, log};

/// Beyond this, a thread that times out is not replaced.
const MAX_EXTRA_THREADS: usize = 256;

struct Shared {
    setup: Setup<BlockingHandler>,
    queue: Mutex<JobQueue>,
    has_jobs: Condvar,
}

#[derive(Clone, Copy, Default)]
enum Activity {
    #[default]
    Idle,
    Running(ClaimId, Instant),
    TimedOut,
    Replaced,
}

pub(crate) struct ThreadExecutor {
    shared: Arc<Shared>,
    /// One for each thread that has not been replaced.
    activities: Vec<Arc<Mutex<Activity>>>,
}

impl ThreadExecutor {
    pub fn start(setup: Setup<BlockingHandler>) -> Result<Self, Error> {
        let shared = Arc::new(Shared { setup, queue: Mutex::default(), has_jobs: Condvar::new() });
        let mut executor = Self { shared, activities: Vec::new() };
        for index in 0..executor.shared.setup.concurrency {
            executor.activities.push(spawn_thread(&executor.shared, index)?);
        }
        Ok(executor)
    }
}

fn spawn_thread(shared: &Arc<Shared>, index: usize) -> Result<Arc<Mutex<Activity>>, Error> {
    let activity = Arc::<Mutex<Activity>>::default();
    let captures = (shared.clone(), activity.clone());
    thread::Builder::new()
        .name(format!("durable-{index}"))
        .spawn(move || captures.0.run_jobs(&captures.1))
        .map_err(Error::thread)?;
    shared.queue.lock().runner_count += 1;
    Ok(activity)
}

impl Shared {
    fn run_jobs(&self, activity: &Mutex<Activity>) {
        IS_IN_HANDLER.set(true);
        while let Some(job) = self.wait_for_job() {
            let (claim, start) = (job.claim, self.setup.clock.get_time());
            *activity.lock() = Activity::Running(claim, start.instant);
            let result = catch_panic(|| {
                let handler = self.setup.handlers[&job.kind].upgrade();
                handler.filter(|_| !job.is_expired(start)).map(|handler| handler(job.timer))
            });
            let is_replaced = matches!(std::mem::take(&mut *activity.lock()), Activity::Replaced);
            if is_replaced {
                self.queue.lock().runner_count -= 1;
            }
            let result = result.unwrap_or_else(|message| Some(Err(Failure::from_panic(message))));
            self.setup.send_report(claim, start.instant, result);
            if is_replaced {
                return;
            }
        }
    }

    fn wait_for_job(&self) -> Option<Job> {
        let mut queue = self.queue.lock();
        self.has_jobs.wait_while(&mut queue, |queue| queue.jobs.is_empty() && !queue.is_closed);
        queue.jobs.pop_front()
    }
}

impl Executor for ThreadExecutor {
    fn submit(&mut self, jobs: Vec<Job>) {
        let wakeup_count = jobs.len().min(self.activities.len());
        self.shared.queue.lock().jobs.extend(jobs);
        (0..wakeup_count).for_each(|_| _ = self.shared.has_jobs.notify_one());
    }

    fn withdraw(&self, now: Option<LocalTime>) -> Vec<ClaimId> {
        self.shared.queue.lock().withdraw(now)
    }

    fn get_next_expiry(&self) -> Option<Instant> {
        self.shared.queue.lock().get_next_expiry()
    }

    fn get_capacity(&self) -> usize {
        self.shared.queue.lock().runner_count
    }

    fn find_timed_out(&mut self, now: Instant) -> Vec<ClaimId> {
        let Setup { handler_timeout, concurrency, .. } = self.shared.setup;
        let mut timed_out = Vec::new();
        for index in 0..self.activities.len() {
            let activity = self.activities[index].clone();
            let mut activity = activity.lock();
            match *activity {
                Activity::Running(claim, start) if now - start >= handler_timeout => {
                    timed_out.push(claim);
                    *activity = Activity::TimedOut;
                }
                Activity::TimedOut => {}
                _ => continue,
            }
            if self.get_capacity() < concurrency + MAX_EXTRA_THREADS {
                match spawn_thread(&self.shared, index) {
                    Ok(new) => (self.activities[index], *activity) = (new, Activity::Replaced),
                    Err(error) => log!(warn, %error, "a hung handler's thread was not replaced"),
                }
            }
        }
        timed_out
    }
}

impl Drop for ThreadExecutor {
    fn drop(&mut self) {
        self.shared.queue.lock().is_closed = true;
        self.shared.has_jobs.notify_all();
    }
}
