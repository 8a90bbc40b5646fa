//! Waiting for a condition that lives outside any one lock.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use super::primitives::{AtomicUsize, Condvar, Mutex, MutexGuard, Ordering::SeqCst, thread};

/// Until when a caller will block, in real time whichever clock the timers use.
#[derive(Clone, Copy)]
pub(crate) struct WaitDeadline(pub(crate) Option<Instant>);

impl WaitDeadline {
    pub(crate) const NEVER: Self = Self(None);

    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self(self.0.into_iter().chain(other.0).min())
    }

    pub(crate) fn has_passed(self) -> bool {
        self.0.is_some_and(|end| Instant::now() >= end)
    }

    /// Waits on `changed` until `check` yields, or the deadline passes.
    pub(crate) fn wait<T, R>(
        self,
        changed: &Condvar,
        state: &mut MutexGuard<'_, T>,
        mut check: impl FnMut(&mut T) -> Option<R>,
    ) -> Option<R> {
        loop {
            let found = check(state);
            if found.is_some() || self.has_passed() {
                return found;
            }
            match self.0 {
                Some(end) => _ = changed.wait_until(state, end),
                None => changed.wait(state),
            }
        }
    }

    /// Parks this thread until `poll` yields, or the deadline passes. `poll` must register the
    /// waker that it is given.
    pub(crate) fn park_until<R>(self, mut poll: impl FnMut(&Waker) -> Option<R>) -> Option<R> {
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        loop {
            let found = poll(&waker);
            if found.is_some() || self.has_passed() {
                return found;
            }
            match self.0 {
                Some(end) => thread::park_timeout(end.saturating_duration_since(Instant::now())),
                None => thread::park(),
            }
        }
    }
}

struct ThreadWaker(thread::Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A condition variable that costs a notifier one load while nobody waits.
///
/// The condition must be changed, and checked, under a lock or with `SeqCst`.
#[derive(Default)]
pub(crate) struct Signal {
    waiters: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn wait<R>(
        &self,
        deadline: WaitDeadline,
        mut check: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        self.waiters.fetch_add(1, SeqCst);
        let found = deadline.wait(&self.changed, &mut self.lock.lock(), |()| check());
        self.waiters.fetch_sub(1, SeqCst);
        found
    }

    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.waiters.load(SeqCst) > 0
    }

    #[inline]
    pub(crate) fn notify_one(&self) {
        if self.has_waiters() {
            drop(self.lock.lock());
            self.changed.notify_one();
        }
    }

    pub(crate) fn notify_all(&self) {
        if self.has_waiters() {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }
}
