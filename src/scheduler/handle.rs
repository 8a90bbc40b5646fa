//! The calls that schedule, cancel and observe.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::{Context, Label, Origin};
use super::engine::Engine;
use super::job::{Closure, Job, Work};
use super::stats::{Event, Stats};
use crate::clock::{Deadline, IntoDeadline, Timeline, When};
use crate::error::{Refusal, Rejected};
use crate::sync::{Permit, WaitDeadline};
use crate::task::Task;
use crate::wheel::TimerId;

/// Schedules tasks on a [`Scheduler`](crate::Scheduler), from any thread.
///
/// It is cheap to clone. It does not keep the scheduler running, and dropping it
/// cancels nothing. Tasks, and their destructors, may call any of its methods.
#[derive(Clone)]
pub struct Handle {
    pub(crate) engine: Arc<Engine>,
    label: Option<Label>,
    max_wait: Duration,
}

impl Handle {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, label: None, max_wait: Duration::ZERO }
    }

    /// Runs `task` on a worker at `when`: a `Duration`, `Instant` or `SystemTime`.
    ///
    /// It never runs early, and one that is already due does not wait for a tick.
    /// A closure of up to two words needs no allocation.
    ///
    /// # Errors
    ///
    /// Gives the task back if the scheduler is full or shut down.
    ///
    /// ```
    /// # use std::{sync::mpsc, time::Duration};
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// let (sender, receiver) = mpsc::channel();
    /// scheduler.schedule(Duration::from_millis(5), move || sender.send("time's up").unwrap())?;
    /// assert_eq!(receiver.recv()?, "time's up");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn schedule(
        &self,
        when: impl Into<When>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<TimerId, Rejected> {
        self.start(when.into(), Closure(task))
    }

    /// Cancels a task that no worker has started, even one that is already due.
    ///
    /// `true` means that no run starts from now on, and that what the task
    /// captured has been dropped; for a repeat or retry in mid-run, that happens
    /// when the run ends. `false` means that it has started or ended, was already cancelled,
    /// or came back from shutdown.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// let id = scheduler.schedule(Duration::from_secs(30), || unreachable!())?;
    /// assert!(scheduler.cancel(id));
    /// assert!(!scheduler.cancel(id));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn cancel(&self, id: TimerId) -> bool {
        let mut job = None;
        let is_cancelled = self.engine.table.remove(id, &mut job);
        if is_cancelled {
            self.engine.release_permit(Event::Cancelled);
            self.engine.counters.catch_panic(|| job = None);
        }
        is_cancelled
    }

    /// Moves a task that no worker has started, and keeps its id. For a repeat or
    /// retry, also in mid-run, it moves the next run.
    ///
    /// Returns `false` if it has started or ended, and after shutdown.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// let idle = scheduler.schedule(Duration::from_secs(30), || println!("idle"))?;
    /// assert!(scheduler.reschedule(idle, Duration::from_secs(60)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn reschedule(&self, id: TimerId, when: impl Into<When>) -> bool {
        self.engine.table.reschedule(id, self.get_timeline().resolve(when.into()))
    }

    /// When the task, or its next run, is due: a tick, by the clocks as they are now.
    ///
    /// `None` if it has started or ended, or is never due. In mid-run, a repeat or retry has a
    /// deadline only if it has been rescheduled.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// let id = scheduler.schedule(Duration::from_secs(30), || println!("timed out"))?;
    /// let time_left = scheduler.deadline(id).unwrap() - scheduler.now();
    /// assert!(time_left <= Duration::from_millis(30_001));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn deadline(&self, id: TimerId) -> Option<Instant> {
        self.get_timeline().instant_of_tick(self.engine.table.get_deadline(id)?)
    }

    /// What `max_pending` counts: tasks that are accepted and have not started,
    /// repeats and retries until they end, and keyed timers.
    pub fn pending(&self) -> usize {
        self.engine.get_pending_count()
    }

    /// Counts since the scheduler was built. It checks each task that is queued for a worker.
    pub fn stats(&self) -> Stats {
        self.engine.get_stats()
    }

    /// The time by the scheduler's clock.
    pub fn now(&self) -> Instant {
        self.get_timeline().instant()
    }

    /// Gives back all unused memory, whichever timers are left. Ids stay valid.
    ///
    /// Most of a burst's memory is released without this call. It delays expiry for a time in
    /// proportion to the number of timers.
    pub fn shrink_to_fit(&self) {
        self.engine.table.shards.shrink_to_fit();
    }

    /// A handle that waits up to `max_wait` for room before it refuses as full,
    /// whatever is scheduled through it. Delays count from the call.
    ///
    /// On one of the scheduler's own workers it refuses at once, as waiting there
    /// could deadlock.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let scheduler = wheelwork::Scheduler::builder().max_pending(2).build()?;
    /// let producer = scheduler.blocking(Duration::MAX);
    /// for job in 0..100 {
    ///     producer.schedule(Duration::ZERO, move || println!("job {job}"))?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn blocking(&self, max_wait: Duration) -> Self {
        Self { max_wait, ..self.clone() }
    }

    /// A handle whose tasks bear `label`, for the [`Listener`](crate::Listener)
    /// and in traces.
    #[must_use]
    pub fn labelled(&self, label: impl Into<Arc<str>>) -> Self {
        let has_reader = cfg!(feature = "tracing") || self.engine.listener.is_some();
        Self { label: has_reader.then(|| Arc::new(label.into())), ..self.clone() }
    }

    /// Blocks until nothing has been pending or running for `idle_duration`, in real time.
    ///
    /// A task would wait for itself, so on a worker this returns at once.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// scheduler.schedule(Duration::from_millis(5), || {})?;
    /// scheduler.wait_idle(Duration::ZERO);
    /// assert_eq!(scheduler.stats().ran, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn wait_idle(&self, idle_duration: Duration) {
        let _ = self.wait_idle_timeout(idle_duration, Duration::MAX);
    }

    /// [`wait_idle`](Self::wait_idle) that gives up after `timeout`, or on a worker,
    /// and then returns `false`.
    #[must_use]
    pub fn wait_idle_timeout(&self, idle_duration: Duration, timeout: Duration) -> bool {
        let engine = &*self.engine;
        if engine.is_own_worker() {
            return false;
        }
        let wait_deadline = WaitDeadline::after(timeout);
        while let Some(epoch) = engine.idle.wait(wait_deadline, || engine.get_idle_epoch()) {
            let idle_deadline = WaitDeadline::after(idle_duration);
            let has_changed =
                || (engine.counters.get_total(Event::Scheduled) != epoch).then_some(());
            if engine.idle.wait(wait_deadline.min(idle_deadline), has_changed).is_none() {
                return idle_deadline.has_passed();
            }
        }
        false
    }

    /// Panics unless the wheel is consistent, and returns how many tasks it holds. For this
    /// crate's tests, while no task is due or running.
    #[doc(hidden)]
    pub fn check_invariants(&self) -> usize {
        self.engine.table.check_invariants()
    }

    #[inline]
    pub(crate) fn get_timeline(&self) -> &Timeline {
        self.engine.table.get_timeline()
    }

    /// The entry point for every kind of work that holds its own permit.
    #[inline]
    pub(crate) fn start(
        &self,
        due: impl IntoDeadline,
        work: impl Work,
    ) -> Result<TimerId, Rejected> {
        self.start_job(due, Job::new(work, self.create_context(self.capture_origin())))
    }

    /// The job's stores complete while the clock is read; copying it sooner would stall.
    #[inline(never)]
    fn start_job(&self, due: impl IntoDeadline, job: Job) -> Result<TimerId, Rejected> {
        let deadline = due.into_deadline(self.get_timeline());
        let permit = match self.acquire_permit() {
            Ok(permit) => permit,
            Err(refusal) => return Err(self.refuse(Rejected::new(refusal, job), deadline)),
        };
        let inserted = self.engine.table.insert(deadline, job, false, &self.engine.counters);
        let inserted = inserted.inspect(move |_| permit.transfer());
        let id = inserted.map_err(|rejected| self.refuse(rejected, deadline))?;
        self.engine.counters.publish(Event::Scheduled, 1);
        Ok(id)
    }

    #[inline]
    pub(crate) fn capture_origin(&self) -> Origin {
        Origin::capture(self.label.as_ref())
    }

    #[inline]
    pub(crate) fn create_context(&self, origin: Origin) -> Context {
        Context { label: self.label.clone(), origin }
    }

    /// Waits for one if this handle blocks.
    #[inline]
    pub(crate) fn acquire_permit(&self) -> Result<Permit<'_>, Refusal> {
        let get_timeout =
            || if self.engine.is_own_worker() { Duration::ZERO } else { self.max_wait };
        self.engine.limit.acquire_permit(get_timeout)
    }

    #[cold]
    fn refuse(&self, rejected: Rejected<Job>, deadline: Deadline) -> Rejected {
        let (refusal, job) = rejected.into_parts();
        self.engine.counters.count(Event::Refused, 1);
        let deadline = self.get_timeline().instant_of_tick(self.get_timeline().tick_of(deadline));
        Rejected::new(refusal, Task { body: job.into_plain(true), id: None, deadline })
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
