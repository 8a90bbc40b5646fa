//! Collecting a task's result. A [`Promise`] always resolves its [`JoinHandle`]:
//! with the result, or as cancelled when it is dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, mem};

use crate::clock::IntoDeadline;
use crate::error::Rejected;
use crate::scheduler::{Handle, RunContext, Work};
use crate::sync::{Cooperation, Mutex, Panic, WaitDeadline, defer_panic};
use crate::wheel::TimerId;

/// Why a task gave no result.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// It was cancelled, or handed back by shutdown.
    #[error("the task was cancelled")]
    Cancelled,
    /// It panicked.
    #[error("the task panicked: {0}")]
    Panicked(#[source] Box<Panic>),
}

impl JoinError {
    /// Whether the task was cancelled, or handed back by shutdown.
    pub fn is_cancelled(&self) -> bool {
        matches!(self, Self::Cancelled)
    }

    /// Whether the task panicked.
    pub fn is_panic(&self) -> bool {
        matches!(self, Self::Panicked(_))
    }
}

/// It is flat, so that a result of one word fits beside the waker's niche.
enum Stage<T> {
    Awaited(Waker),
    Returned(T),
    Panicked(Box<Panic>),
    Cancelled,
    Collected,
}

impl<T> Stage<T> {
    fn collect(&mut self) -> Option<Result<T, JoinError>> {
        if let Self::Awaited(_) = self {
            return None;
        }
        match mem::replace(self, Self::Collected) {
            Self::Returned(value) => Some(Ok(value)),
            Self::Panicked(panic) => Some(Err(JoinError::Panicked(panic))),
            Self::Cancelled => Some(Err(JoinError::Cancelled)),
            _ => panic!("a JoinHandle was used after it had yielded its result"),
        }
    }
}

/// One thread allocates it and another frees it. Up to 120 bytes, glibc does that without a lock.
struct Shared<T, C: ?Sized> {
    stage: Mutex<Stage<T>>,
    /// The task's own state, which rides along to save an allocation.
    task_state: C,
}

/// The task's side of a [`JoinHandle`].
pub(super) struct Promise<T, C = ()>(Option<Arc<Shared<T, C>>>);

impl<T, C> Promise<T, C> {
    pub(super) fn get_task_state(&self) -> Option<&C> {
        self.0.as_ref().map(|shared| &shared.task_state)
    }

    pub(super) fn set_result(&mut self, result: Result<T, Box<Panic>>, context: &RunContext<'_>) {
        // Apart, as a waker's panic and one from the result's destructor would abort.
        let (waker, shared) = self.resolve(result.map_or_else(Stage::Panicked, Stage::Returned));
        context.catch_panic(|| waker.into_iter().for_each(Waker::wake));
        drop(shared);
    }

    /// Releases the joiner. No panic escapes, as this may run during unwinding.
    pub(super) fn cancel(&mut self) {
        let (waker, _shared) = self.resolve(Stage::Cancelled);
        defer_panic(|| waker.into_iter().for_each(Waker::wake));
    }

    /// Returns the user code that is left to run.
    fn resolve(&mut self, stage: Stage<T>) -> (Option<Waker>, Option<Arc<Shared<T, C>>>) {
        let Some(shared) = self.0.take() else { return (None, None) };
        let before = mem::replace(&mut *shared.stage.lock(), stage);
        let waker = if let Stage::Awaited(waker) = before { Some(waker) } else { None };
        (waker, Some(shared))
    }
}

impl<T, C> Drop for Promise<T, C> {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// A task's result to come. Block on it with [`join`](Self::join), or `.await` it.
///
/// Made by [`Handle::submit`] and [`Handle::retry`]. Dropping it cancels nothing.
pub struct JoinHandle<T> {
    shared: Arc<Shared<T, dyn Send + Sync>>,
    handle: Handle,
    id: TimerId,
    cooperation: Cooperation,
}

impl<T> JoinHandle<T> {
    #[inline]
    pub(super) fn start<C: Send + Sync + 'static, W: Work>(
        handle: &Handle,
        when: impl IntoDeadline,
        task_state: C,
        work: impl FnOnce(Promise<T, C>) -> W,
    ) -> Result<Self, Rejected> {
        let stage = Mutex::new(Stage::Awaited(Waker::noop().clone()));
        let shared = Arc::new(Shared { stage, task_state });
        let id = handle.start(when, work(Promise(Some(Arc::clone(&shared)))))?;
        Ok(Self { shared, handle: handle.clone(), id, cooperation: Cooperation::default() })
    }

    /// The task's id, for [`Handle::reschedule`] or [`Handle::guard`].
    pub fn id(&self) -> TimerId {
        self.id
    }

    /// Cancels the task, as [`Handle::cancel`] does.
    pub fn cancel(&self) -> bool {
        self.handle.cancel(self.id)
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        !matches!(*self.shared.stage.lock(), Stage::Awaited(_))
    }

    /// Blocks until the task has ended.
    ///
    /// # Errors
    ///
    /// If it was cancelled, handed back by shutdown, or panicked.
    pub fn join(self) -> Result<T, JoinError> {
        self.wait(WaitDeadline::NEVER).expect("an endless wait ends with the result")
    }

    /// [`join`](Self::join) that waits at most `timeout`, in real time.
    ///
    /// # Errors
    ///
    /// Gives the handle back if the task has not ended by then.
    pub fn join_timeout(self, timeout: Duration) -> Result<Result<T, JoinError>, Self> {
        self.wait(WaitDeadline::after(timeout)).ok_or(self)
    }

    fn wait(&self, deadline: WaitDeadline) -> Option<Result<T, JoinError>> {
        let result = self.shared.stage.lock().collect();
        result.or_else(|| deadline.park_until(|waker| self.collect_or_register(waker)))
    }

    fn collect_or_register(&self, waker: &Waker) -> Option<Result<T, JoinError>> {
        // Made before the lock and so dropped after it, as wakers are user code.
        let mut waker = waker.clone();
        let mut stage = self.shared.stage.lock();
        if let Stage::Awaited(registered) = &mut *stage {
            mem::swap(registered, &mut waker);
        }
        stage.collect()
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_finished() {
            let uses_time = !self.handle.get_timeline().is_manual();
            ready!(self.cooperation.poll_proceed(context, uses_time));
        } else {
            self.cooperation.record_wait(context.waker());
        }
        self.collect_or_register(context.waker()).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id)
            .field("is_finished", &self.is_finished())
            .finish_non_exhaustive()
    }
}
