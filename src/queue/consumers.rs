//! How consumers take a queue's values, and how they are woken.
//!
//! A value stays in its wheel until a consumer takes it out itself, so it can be cancelled to
//! the last moment and no consumer can hoard any.
//!
//! One due value wakes one consumer. A consumer that takes a value wakes the next if more are
//! due. A wake-up that is not used is replaced: at once if the future is dropped or its waker
//! panics, and after a delay if the future is never polled.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::{Duration, Instant};

use super::error::Closed;
use super::store::QueueStore;
use super::wakeup_timer::{WakeupTimer, get_shared_timers};
use crate::clock::{NEVER, Tick, WallObserver};
use crate::error::BuildError;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{
    AtomicBool, AtomicU64, AtomicUsize, Cooperation, Limit, Mutex, WaitDeadline, suppress_panic,
};
use crate::ticker::{SHARD_COUNT, Settings, Shards};

/// How long woken consumers have to poll before twice as many others are woken.
const RETRY_DELAY: Duration = Duration::from_millis(10);

pub(crate) struct Queue<S> {
    pub(crate) shards: Shards<S>,
    pub(crate) limit: Limit,
    waiters: Mutex<Waiters>,
    /// A copy of `waiters.wakers.len()`.
    waiter_count: AtomicUsize,
    is_closed: AtomicBool,
    /// A tick that has begun. It spares reading the clock while values are due.
    known_tick: AtomicU64,
    panic_count: AtomicU64,
}

/// Blocked threads go first, as they always use a wake-up. Among equals, the oldest does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaiterKey {
    is_future: bool,
    sequence: u64,
}

struct Waiters {
    /// A waker is removed when it is woken.
    wakers: BTreeMap<WaiterKey, Waker>,
    next_key: u64,
    timer: WakeupTimer,
    /// Wake-ups that have not been used yet. They count as lost from `retry_at` on.
    woken_count: usize,
    retry_at: Instant,
}

impl Waiters {
    /// `None` means that the waiter has been woken.
    fn remove(&mut self, key: WaiterKey) -> Option<Waker> {
        let waker = self.wakers.remove(&key);
        self.woken_count = self.woken_count.saturating_sub(usize::from(waker.is_none()));
        waker
    }
}

impl<S: QueueStore + Send + 'static> Queue<S> {
    pub(crate) fn new(
        settings: &Settings,
        max_pending: Option<usize>,
    ) -> Result<Arc<Self>, BuildError> {
        let (timeline, limit) = (settings.create_timeline()?, Limit::new(max_pending)?);
        let timers = get_shared_timers(settings.clock.as_ref())?;
        let queue = Arc::new_cyclic(|queue| {
            let timer = WakeupTimer::new(timers, Arc::new(TimerWaker(queue.clone())).into());
            let waiters = Waiters {
                wakers: BTreeMap::new(),
                next_key: 0,
                timer,
                woken_count: 0,
                retry_at: timeline.instant(),
            };
            Self {
                shards: Shards::new(timeline, *SHARD_COUNT),
                limit,
                waiters: Mutex::new(waiters),
                waiter_count: AtomicUsize::new(0),
                is_closed: AtomicBool::new(false),
                known_tick: AtomicU64::new(0),
                panic_count: AtomicU64::new(0),
            }
        });
        if let Some(clock) = &settings.clock {
            clock.attach_wall_observer(Arc::<Self>::downgrade(&queue));
        }
        Ok(queue)
    }
}

impl<S: QueueStore> Queue<S> {
    /// `None` means that nothing is due yet.
    #[inline]
    pub(crate) fn try_take(&self) -> Option<Result<S::Item, Closed>> {
        let value = self.take_due_by(self.known_tick.load(Relaxed)).or_else(|| {
            let now = self.shards.timeline.current_tick();
            self.known_tick.store(now, Relaxed);
            self.take_due_by(now)
        });
        if value.is_some() {
            self.limit.release();
        }
        value.map(Ok).or_else(|| self.is_closed.load(SeqCst).then_some(Err(Closed)))
    }

    fn may_be_ready(&self) -> bool {
        let due_tick = self.shards.get_due_tick();
        due_tick <= self.known_tick.load(Relaxed)
            || due_tick <= self.shards.timeline.current_tick()
            || self.is_closed.load(SeqCst)
    }

    #[inline]
    fn take_due_by(&self, now: Tick) -> Option<S::Item> {
        let mut taken = None;
        while taken.is_none()
            && self.shards.expire(now, S::ORDER, |store, expired| {
                taken = store.take_expired(expired);
                taken.is_none()
            })
        {}
        taken
    }

    /// [`try_take`](Self::try_take), for a consumer that has not been waiting.
    #[inline]
    pub(crate) fn try_recv(&self) -> Option<Result<S::Item, Closed>> {
        let taken = self.try_take();
        if taken.is_some() && self.waiter_count.load(SeqCst) > 0 {
            self.arm_timer();
        }
        taken
    }

    /// Blocks this thread. `None` means that `timeout` has passed.
    #[inline]
    pub(crate) fn recv_timeout(&self, timeout: Duration) -> Option<Result<S::Item, Closed>> {
        self.try_recv().or_else(|| self.park_until_due(WaitDeadline::after(timeout)))
    }

    fn park_until_due(&self, deadline: WaitDeadline) -> Option<Result<S::Item, Closed>> {
        let mut waiter = Waiter { is_thread: true, ..Waiter::default() };
        let poll = |waker: &Waker| match waiter.poll_recv(self, &mut Context::from_waker(waker)) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        };
        let result = deadline.park_until(poll);
        waiter.cancel(self);
        result
    }

    /// Must follow any change that brings the shards' work forward.
    pub(crate) fn arm_timer(&self) {
        self.arm_timer_locked(&mut self.waiters.lock());
    }

    fn arm_timer_locked(&self, waiters: &mut Waiters) {
        let due_tick = if waiters.wakers.is_empty() { NEVER } else { self.shards.get_due_tick() };
        let tick = due_tick.min(self.shards.get_maintenance_tick());
        if let Some(instant) = self.shards.timeline.instant_of_tick(tick) {
            waiters.timer.arm_by(instant);
        }
    }

    /// Runs on the shared thread.
    fn handle_timer(&self) {
        let timeline = &self.shards.timeline;
        self.waiters.lock().timer.disarm();
        let due_count =
            self.shards.maintain(timeline.current_tick(), self.waiter_count.load(SeqCst) > 0);
        let mut waiters = self.waiters.lock();
        if due_count == 0 {
            return self.arm_timer_locked(&mut waiters);
        }
        let now = timeline.instant();
        let lost_count =
            if now >= waiters.retry_at { mem::take(&mut waiters.woken_count) } else { 0 };
        let count = due_count.saturating_sub(waiters.woken_count).max(2 * lost_count);
        if count > 0 {
            waiters.retry_at = now + RETRY_DELAY;
        }
        let maintenance_at = timeline.instant_of_tick(self.shards.get_maintenance_tick());
        let retry_at = waiters.retry_at;
        waiters.timer.arm_by(maintenance_at.map_or(retry_at, |instant| instant.min(retry_at)));
        drop(waiters);
        self.wake_consumers(count);
    }

    fn wake_consumers(&self, mut count: usize) {
        while count > 0 {
            let mut waiters = self.waiters.lock();
            let Some((_, waker)) = waiters.wakers.pop_first() else { return };
            waiters.woken_count += 1;
            self.waiter_count.store(waiters.wakers.len(), SeqCst);
            drop(waiters);
            count -= usize::from(!self.catch_panic(|| waker.wake()));
        }
    }

    /// Runs user code, and returns whether it panicked.
    pub(crate) fn catch_panic(&self, user_code: impl FnOnce()) -> bool {
        let has_panicked = suppress_panic(user_code);
        if has_panicked {
            self.panic_count.fetch_add(1, SeqCst);
        }
        has_panicked
    }

    /// Refuses new values, and wakes every consumer. The caller takes what is left.
    pub(crate) fn close(&self) {
        self.limit.close();
        self.shards.freeze_wall_deadlines();
        self.is_closed.store(true, SeqCst);
        self.wake_consumers(usize::MAX);
    }

    pub(crate) fn get_panic_count(&self) -> u64 {
        self.panic_count.load(SeqCst)
    }

    /// Empties a closed queue, earliest first. `convert` is called under a lock.
    pub(crate) fn drain_in_order<T>(&self, convert: impl Fn(S::Item) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.shards.len());
        let mut take = |store: &mut S, expired| {
            values.extend(store.take_expired(expired).map(&convert));
            true
        };
        while self.shards.expire(NEVER - 1, S::ORDER, &mut take) {}
        self.drain(|value| values.push(convert(value)));
        values
    }

    /// Empties the queue in no particular order, calling `sink` under no lock.
    pub(crate) fn drain(&self, mut sink: impl FnMut(S::Item)) {
        for index in self.shards.get_used_shards() {
            S::drain(self.shards.lock(index), |value| {
                self.limit.release();
                sink(value);
            });
        }
    }
}

impl<S: QueueStore + Send> WallObserver for Queue<S> {
    fn compare_clocks(&self) {
        self.shards.compare_clocks();
        self.arm_timer();
    }
}

struct TimerWaker<S>(Weak<Queue<S>>);

impl<S: QueueStore> Wake for TimerWaker<S> {
    fn wake(self: Arc<Self>) {
        if let Some(queue) = self.0.upgrade() {
            queue.handle_timer();
        }
    }
}

/// One consumer's registration. Its owner must [`cancel`](Self::cancel) it when it is dropped.
#[derive(Default)]
pub(crate) struct Waiter {
    key: Option<WaiterKey>,
    is_thread: bool,
    cooperation: Cooperation,
}

impl Waiter {
    pub(crate) fn poll_recv<S: QueueStore>(
        &mut self,
        queue: &Queue<S>,
        context: &mut Context<'_>,
    ) -> Poll<Result<S::Item, Closed>> {
        if self.key.is_none() && queue.may_be_ready() {
            ready!(self.cooperation.poll_proceed(context, !queue.shards.timeline.is_manual()));
            if let Some(result) = queue.try_recv() {
                return Poll::Ready(result);
            }
        }
        let taken = self.key.and_then(|_| queue.try_take());
        // Wakers are user code: they are cloned before the lock, and dropped after it.
        let mut waker = taken.is_none().then(|| context.waker().clone());
        let mut waiters = queue.waiters.lock();
        let old_waker = self.key.take().and_then(|key| waiters.remove(key));
        let is_closed = queue.is_closed.load(SeqCst);
        if let Some(waker) = waker.take_if(|_| !is_closed) {
            waiters.next_key += 1;
            let key = *self
                .key
                .insert(WaiterKey { is_future: !self.is_thread, sequence: waiters.next_key });
            waiters.wakers.insert(key, waker);
        }
        queue.waiter_count.store(waiters.wakers.len(), SeqCst);
        queue.arm_timer_locked(&mut waiters);
        drop(waiters);
        queue.catch_panic(|| drop(old_waker));
        taken.or(is_closed.then_some(Err(Closed))).map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn cancel<S: QueueStore>(&mut self, queue: &Queue<S>) {
        let Some(key) = self.key.take() else { return };
        let mut waiters = queue.waiters.lock();
        let waker = waiters.remove(key);
        queue.waiter_count.store(waiters.wakers.len(), SeqCst);
        drop(waiters);
        if waker.is_none() {
            // Two replace an unused wake-up, as the next consumer may have been abandoned too.
            queue.wake_consumers(2);
        }
    }
}
