//! Tasks that are tried until they succeed. Between attempts they are timers, and
//! hold no worker.

use std::time::Duration;

use super::join::{JoinHandle, Promise};
use super::run::{Delays, Run};
use crate::clock::{Nanos, PlannedTime, Resolved, RunStart, Timeline, When};
use crate::error::Rejected;
use crate::scheduler::{Handle, Kind, NextRun, Outcome, RunContext, Work};
use crate::sync::Mutex;
use crate::task::Plain;

impl Handle {
    /// Runs `task` at `when` and, while it returns `Err`, again after each of `delays`.
    ///
    /// The handle yields the first `Ok`, or the `Err` of the last attempt. A delay
    /// is read when an attempt has failed, and counts from then. A panic ends the retry. If it is
    /// cancelled during an attempt that turns out final, that result still arrives.
    ///
    /// # Errors
    ///
    /// Gives the task back if the scheduler is full or shut down.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// let delays = [1, 2, 4].map(Duration::from_millis);
    /// let call = scheduler.retry(Duration::ZERO, delays, |run| match run.number() {
    ///     1 | 2 => Err("busy"),
    ///     attempt => Ok(attempt),
    /// })?;
    /// assert_eq!(call.join()?, Ok(3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn retry<T: Send + 'static, E: Send + 'static>(
        &self,
        when: impl Into<When>,
        delays: impl IntoIterator<Item = Duration, IntoIter: Send + 'static>,
        task: impl FnMut(&mut Run) -> Result<T, E> + Send + 'static,
    ) -> Result<JoinHandle<Result<T, E>>, Rejected> {
        let (timeline, delays) =
            (self.get_timeline(), RemainingDelays::Initial(delays.into_iter()));
        let start = timeline.resolve(when.into());
        let attempts = Mutex::new(Some(Attempts {
            task,
            delays: Some(delays),
            attempt_count: 0,
            rescheduled: None,
        }));
        if let When::After(_) = start.when {
            let planned = Nanos::new(start, timeline);
            JoinHandle::start(self, start.deadline, attempts, |promise| Retrying(promise, planned))
        } else {
            let planned = <Box<PlannedTime> as PlannedWord>::new(start, timeline);
            JoinHandle::start(self, start.deadline, attempts, |promise| Retrying(promise, planned))
        }
    }
}

/// A planned time in one word, which fits in the job. In the shared allocation it would make
/// that too large for the allocator to free without a lock, which triples a retry's cost.
trait PlannedWord: Send + 'static {
    fn new(time: Resolved, timeline: &Timeline) -> Self;
    fn get(&self, timeline: &Timeline) -> PlannedTime;
}

/// Only for a `Duration`.
impl PlannedWord for Nanos {
    fn new(time: Resolved, _: &Timeline) -> Self {
        time.moment
    }

    fn get(&self, timeline: &Timeline) -> PlannedTime {
        PlannedTime::Monotonic(timeline.instant_of(*self))
    }
}

impl PlannedWord for Box<PlannedTime> {
    fn new(time: Resolved, timeline: &Timeline) -> Self {
        Box::new(PlannedTime::new(time, timeline))
    }

    fn get(&self, _: &Timeline) -> PlannedTime {
        **self
    }
}

struct Attempts<F, D> {
    task: F,
    /// `None` while a [`Run`] has them.
    delays: Option<RemainingDelays<D>>,
    attempt_count: u64,
    rescheduled: Option<Box<PlannedTime>>,
}

/// The worker boxes them: a box that the caller allocates and a worker frees costs more.
enum RemainingDelays<D> {
    Initial(D),
    Boxed(Delays),
}

impl<D: Iterator<Item = Duration> + Send + 'static> RemainingDelays<D> {
    fn into_boxed(self) -> Delays {
        match self {
            Self::Initial(delays) => {
                (Box::new(delays) as Box<dyn Iterator<Item = _> + Send>).peekable()
            }
            Self::Boxed(delays) => delays,
        }
    }
}

/// The lock is never contended, and never held while the task runs.
struct Retrying<F, D, R, P>(Promise<R, Mutex<Option<Attempts<F, D>>>>, P);

impl<F, D, R, P> Retrying<F, D, R, P> {
    fn swap_attempts(&self, attempts: Option<Attempts<F, D>>) -> Option<Attempts<F, D>> {
        std::mem::replace(&mut self.0.get_task_state()?.lock(), attempts)
    }

    fn take_attempts(&self) -> Attempts<F, D> {
        self.swap_attempts(None).expect("the attempts are stored again after each run")
    }
}

/// The task is dropped before a joiner hears of a cancel.
impl<F, D, R, P> Drop for Retrying<F, D, R, P> {
    fn drop(&mut self) {
        self.swap_attempts(None);
    }
}

impl<F, D, T, E, P: PlannedWord> Work for Retrying<F, D, Result<T, E>, P>
where
    F: FnMut(&mut Run) -> Result<T, E> + Send + 'static,
    D: Iterator<Item = Duration> + Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    const KIND: Kind = Kind::Recurring;

    fn run(mut self, context: &mut RunContext<'_>) -> NextRun<Self> {
        let timeline = context.get_timeline();
        let mut attempts = self.take_attempts();
        let start = RunStart::measure(
            attempts.rescheduled.take().map_or_else(|| self.1.get(timeline), |planned| *planned),
            timeline,
        );
        attempts.attempt_count += 1;
        let delays = attempts.delays.take().map(RemainingDelays::into_boxed);
        let mut run = Run::new(attempts.attempt_count, start.planned_instant, delays);
        let mut pause = None;
        let attempt = || {
            let result = (attempts.task)(&mut run);
            if result.is_err()
                && let Some(mut delays) = run.take_delays()
            {
                pause = delays.next();
                attempts.delays = Some(RemainingDelays::Boxed(delays));
            }
            result
        };
        let get_outcome =
            |result: &Result<T, E>| if result.is_ok() { Outcome::Done } else { Outcome::Failed };
        let result = context.run_task(attempt, get_outcome);

        if let Some(pause) = pause {
            context.catch_panic(|| drop(result));
            let next = timeline.resolve(pause.into());
            self.1 = P::new(next, timeline);
            self.swap_attempts(Some(attempts));
            return Some((self, next.deadline));
        }
        context.complete_job();
        context.catch_panic(|| drop(run));
        context.catch_panic(|| drop(attempts));
        self.0.set_result(result, context);
        None
    }

    fn set_planned_time(&mut self, planned: PlannedTime) {
        self.swap_attempts(Some(Attempts {
            rescheduled: Some(Box::new(planned)),
            ..self.take_attempts()
        }));
    }

    fn into_plain(mut self, _: bool) -> Plain {
        let Attempts { mut task, attempt_count, .. } = self.take_attempts();
        self.0.cancel();
        Plain::new(move || drop(task(&mut Run::detached(attempt_count + 1))))
    }
}
