//! A package of tasks that can be awaited or cancelled as one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use crossbeam_utils::CachePadded;

use crate::clock::When;
use crate::error::Rejected;
use crate::scheduler::{Event, Handle, NextRun, Outcome, RunContext, Work};
use crate::sync::{AtomicUsize, Mutex, Ordering::SeqCst, Signal, WaitDeadline};
use crate::task::Plain;
use crate::wheel::TimerId;

/// The ids of ended tasks are pruned once in so many ends.
const PRUNE_INTERVAL: usize = 256;

impl Handle {
    /// An empty [`Group`], whose tasks are scheduled through this handle.
    pub fn group(&self) -> Group {
        Group(Arc::new(Shared {
            handle: self.clone(),
            scheduled_count: AtomicUsize::new(0),
            ids: Mutex::default(),
            ends: CachePadded::default(),
            done: CachePadded::default(),
        }))
    }
}

/// Tasks that you wait for, or cancel, together. Dropping it cancels nothing.
///
/// ```
/// # use std::time::Duration;
/// # let scheduler = wheelwork::Scheduler::new()?;
/// let batch = scheduler.group();
/// for item in 0..10 {
///     batch.schedule(Duration::from_millis(item), move || println!("item {item}"))?;
/// }
/// assert_eq!(batch.wait().ran, 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Group(Arc<Shared>);

/// What has become of all the tasks that a [`Group`] has had.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Summary {
    /// Ran and returned.
    pub ran: usize,
    /// Ran and panicked.
    pub panicked: usize,
    /// Were cancelled, or handed back by shutdown.
    pub cancelled: usize,
}

#[derive(Clone, Copy)]
enum End {
    Ran,
    Panicked,
    Cancelled,
    Refused,
}

struct Shared {
    handle: Handle,
    scheduled_count: AtomicUsize,
    /// Every task that has not ended, among some that have.
    ids: Mutex<VecDeque<TimerId>>,
    ends: CachePadded<[AtomicUsize; End::Refused as usize + 1]>,
    /// Workers read it, so it is kept apart from what producers write.
    done: CachePadded<Signal>,
}

impl Shared {
    /// Ends are read first, so that the count is never too low.
    fn get_progress(&self) -> (usize, Summary) {
        let [ran, panicked, cancelled, refused] =
            self.ends.each_ref().map(|count| count.load(SeqCst));
        let outstanding =
            self.scheduled_count.load(SeqCst) - (ran + panicked + cancelled + refused);
        (outstanding, Summary { ran, panicked, cancelled })
    }

    fn get_final_summary(&self) -> Option<Summary> {
        let (outstanding, summary) = self.get_progress();
        (outstanding == 0).then_some(summary)
    }

    /// Keeps the ids in proportion to the outstanding tasks. It checks ids faster than tasks end.
    #[cold]
    fn prune_ids(&self) {
        let ids = &mut *self.ids.lock();
        let outstanding = self.get_progress().0;
        if outstanding == 0 {
            ids.clear();
        }
        let surplus = ids.len().saturating_sub(2 * outstanding);
        let oldest: Vec<_> = ids.drain(..surplus.min(8 * PRUNE_INTERVAL)).collect();
        self.handle.engine.table.retain_live(&oldest, |id| ids.push_back(id));
        if ids.len() < ids.capacity() / 4 {
            ids.shrink_to(2 * ids.len().max(PRUNE_INTERVAL));
        }
    }
}

impl Group {
    /// [`Handle::schedule`], for a task of this group. Its tasks may add more.
    ///
    /// # Errors
    ///
    /// Gives the task back, uncounted, if the scheduler is full or shut down.
    pub fn schedule(
        &self,
        when: impl Into<When>,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<TimerId, Rejected> {
        let shared = &self.0;
        let when = when.into();
        shared.scheduled_count.fetch_add(1, SeqCst);
        let member = Member(Some(Arc::clone(shared)));
        let id = shared.handle.start(when, Grouped { task, member })?;
        shared.ids.lock().push_back(id);
        Ok(id)
    }

    /// Cancels every task that has not started, and returns how many. The group
    /// can be used again.
    pub fn cancel_all(&self) -> usize {
        let engine = &self.0.handle.engine;
        // Every task is removed before any destructor runs, so a call from one finds nothing to
        // do. The lock makes a call on another thread wait until none can start.
        let mut ids = self.0.ids.lock();
        let remove = |id| {
            let mut job = None;
            engine.table.remove(id, &mut job).then_some(job)
        };
        let jobs: Vec<_> = mem::take(&mut *ids).into_iter().filter_map(remove).collect();
        drop(ids);
        jobs.iter().for_each(|_| engine.release_permit(Event::Cancelled));
        jobs.into_iter().map(|job| engine.counters.catch_panic(|| drop(job))).count()
    }

    /// Whether no task is pending or running.
    pub fn is_done(&self) -> bool {
        self.0.get_final_summary().is_some()
    }

    /// Blocks until no task is pending or running. One of the group's own tasks
    /// would wait for itself.
    pub fn wait(&self) -> Summary {
        self.wait_timeout(Duration::MAX).expect("an endless wait ends with the summary")
    }

    /// [`wait`](Self::wait) that gives up after `timeout`, in real time.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Summary> {
        self.0.done.wait(WaitDeadline::after(timeout), || self.0.get_final_summary())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outstanding, summary) = self.0.get_progress();
        f.debug_struct("Group")
            .field("outstanding", &outstanding)
            .field("summary", &summary)
            .finish()
    }
}

/// Reports one task's end to its group: as cancelled, unless told otherwise.
struct Member(Option<Arc<Shared>>);

impl Member {
    fn end(&mut self, end: End) {
        let Some(shared) = self.0.take() else { return };
        if (shared.ends[end as usize].fetch_add(1, SeqCst) + 1).is_multiple_of(PRUNE_INTERVAL) {
            shared.prune_ids();
        }
        if shared.done.has_waiters() && shared.get_final_summary().is_some() {
            shared.done.notify_all();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.end(End::Cancelled);
    }
}

/// The task comes first, so that it is dropped before a waiter hears of a cancel.
struct Grouped<F> {
    task: F,
    member: Member,
}

impl<F: FnOnce() + Send + 'static> Work for Grouped<F> {
    fn run(mut self, context: &mut RunContext<'_>) -> NextRun<Self> {
        self.member.end(match context.run_detached_task(self.task) {
            Outcome::Panicked => End::Panicked,
            Outcome::Done | Outcome::Failed => End::Ran,
        });
        None
    }

    fn into_plain(mut self, is_refused: bool) -> Plain {
        self.member.end(if is_refused { End::Refused } else { End::Cancelled });
        Plain::new(self.task)
    }
}
