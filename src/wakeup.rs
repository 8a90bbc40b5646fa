//! A ticker thread whose timers are wakers. Async timers and queues are built on it.
//!
//! A busy shard does not remove a link that is released, but keeps it for a moment. A task that
//! ends one timeout and begins the next takes it back, which touches neither the wheel nor the
//! waker. The others are fetched in batches, whose cache misses overlap, and then given to new
//! timers or removed.

use std::cell::Cell;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;
use std::{mem, ptr};

use crate::clock::{Deadline, Driven, NEVER, Tick, Timeline, WallObserver};
use crate::error::BuildError;
use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicBool, AtomicU64, prefetch_address, suppress_panic, thread_local};
use crate::ticker::{
    Driver, Order, SHARD_COUNT, Settings, Shard, Shards, Store, Ticker, get_local_shard,
};
use crate::wheel::TimerId;

/// A shard is busy after so many releases within `MAX_RELEASE_DELAY`. Until then it removes each
/// link at once, which spares the ticker a wake-up.
const BUSY_RELEASE_COUNT: u32 = if cfg!(wheelwork_shuttle) { 0 } else { 64 };

const MAX_RELEASED_LINKS: usize = if cfg!(wheelwork_shuttle) { 1 } else { 32 };

/// How long a released link can keep its waker.
const MAX_RELEASE_DELAY: Duration = Duration::from_millis(20);

/// A link serves a later deadline if it is early by at most this part of the delay. So a task is
/// woken early only by a timer that has all but expired.
const SLACK_DIVISOR: u64 = if cfg!(wheelwork_shuttle) { 1 } else { 8 };

/// How many wakers ahead the ticker prefetches, and how many bytes of each one's task.
const PREFETCH_DISTANCE: usize = 8;
const PREFETCH_BYTES: usize = 768;

thread_local! {
    /// The waker data of the link that this thread released last. It only spares a lock.
    static LAST_RELEASED: Cell<usize> = const { Cell::new(0) };
}

/// A waker's timer.
pub(crate) struct Link {
    id: TimerId,
    /// Zero for a wall-clock deadline, whose tick can change.
    tick: Tick,
    waker: WakerIdentity,
}

impl Link {
    #[inline]
    fn will_wake(&self, waker: &Waker) -> bool {
        self.waker == WakerIdentity::of(waker)
    }
}

/// What [`Waker::will_wake`] compares. The wheel's clone keeps these addresses in use.
#[derive(PartialEq, Eq)]
struct WakerIdentity {
    data: usize,
    vtable: usize,
}

impl WakerIdentity {
    #[inline]
    fn of(waker: &Waker) -> Self {
        Self { data: waker.data().addr(), vtable: ptr::from_ref(waker.vtable()).addr() }
    }
}

/// A waker's data is usually the start of its task, which has left the cache during its sleep.
/// The wake-up reads the header, and the executor then finds the rest in the shared cache.
fn prefetch_task(waker: &Waker) {
    for offset in (0..PREFETCH_BYTES).step_by(64) {
        prefetch_address(waker.data().addr().wrapping_add(offset));
    }
}

struct WakerShard {
    shard: Shard<Waker>,
    released: Vec<Link>,
    /// The previous batch of released links, which is in the cache.
    reusable: Vec<Link>,
    release_count: u32,
}

impl WakerShard {
    /// Makes the released links reusable, and removes those that were. The caller drops `wakers`
    /// outside the lock.
    fn rotate_batches(&mut self, wakers: &mut Vec<Waker>) {
        wakers.extend(self.reusable.drain(..).filter_map(|link| self.shard.remove(link.id)));
        self.shard.wheel.prefetch(self.released.iter().map(|link| link.id.index()));
        mem::swap(&mut self.released, &mut self.reusable);
    }

    #[inline]
    fn remove_released(&mut self, wakers: &mut Vec<Waker>) {
        while !(self.released.is_empty() && self.reusable.is_empty()) {
            self.rotate_batches(wakers);
        }
    }

    /// Also returns the waker that it has replaced, if it has reused an entry.
    #[inline]
    fn insert(&mut self, deadline: Deadline, waker: Waker) -> (TimerId, Option<Waker>) {
        if let Some(Link { id, .. }) = self.reusable.pop()
            && self.shard.reschedule(id, deadline)
            && let Some(registered) = self.shard.wheel.get_mut(id)
        {
            return (id, Some(mem::replace(registered, waker)));
        }
        let inserted = self.shard.insert(None, deadline, waker);
        (inserted.expect("one thread's wheel holds at most 2^31 timers"), None)
    }
}

impl Store for WakerShard {
    type Payload = Waker;

    fn from_shard(shard: Shard<Waker>) -> Self {
        Self { shard, released: Vec::new(), reusable: Vec::new(), release_count: 0 }
    }

    #[inline]
    fn get_shard(&mut self) -> &mut Shard<Waker> {
        &mut self.shard
    }
}

/// Dropping it ends the thread.
pub(crate) struct WakeupTimers(Arc<Shared>);

struct Shared {
    shards: Shards<WakerShard>,
    ticker: Arc<Ticker>,
    /// Written before the timers up to this tick are woken. No later timer has been, unless it
    /// has a wall-clock deadline.
    expired_tick: AtomicU64,
    /// The ticker knows that it must remove released links.
    has_released: AtomicBool,
    panic_count: AtomicU64,
}

impl WakeupTimers {
    pub(crate) fn spawn(settings: &Settings) -> Result<Self, BuildError> {
        let timeline = settings.create_timeline()?;
        let shared = Arc::new(Shared {
            ticker: Ticker::new(timeline.clone()),
            shards: Shards::new(timeline, *SHARD_COUNT),
            expired_tick: AtomicU64::new(0),
            has_released: AtomicBool::new(false),
            panic_count: AtomicU64::new(0),
        });
        let driver = WakerDriver {
            shared: Arc::clone(&shared),
            wakers: Vec::new(),
            step_count: 0,
            removal_tick: NEVER,
        };
        shared.ticker.spawn(settings, driver)?;
        if let Some(clock) = &settings.clock {
            clock.attach_wall_observer(Arc::downgrade(&shared) as Weak<dyn WallObserver>);
        }
        Ok(Self(shared))
    }

    #[inline]
    pub(crate) fn get_timeline(&self) -> &Timeline {
        &self.0.shards.timeline
    }

    /// Tests on a manual clock count wake-ups and wakers, but the model checker has no other clock.
    #[inline]
    fn is_lazy(&self) -> bool {
        !self.get_timeline().is_manual() || cfg!(wheelwork_shuttle)
    }

    /// Every timer up to this tick is due, and has been woken or is about to be.
    #[inline]
    pub(crate) fn get_expired_tick(&self) -> Tick {
        self.0.expired_tick.load(SeqCst)
    }

    /// The link's tick, if it can stand in for a clock reading as a time that is still ahead.
    #[inline]
    pub(crate) fn get_future_tick(&self, link: &Link) -> Option<Tick> {
        (link.tick > self.get_expired_tick() && self.is_lazy()).then_some(link.tick)
    }

    /// Whether the ticker has yet to reach a tick that is no later than `tick`. If so, `tick` is
    /// still ahead, or the ticker is about to run.
    #[inline]
    pub(crate) fn will_run_by(&self, tick: Tick) -> bool {
        self.0.shards.get_shard_due_tick(get_local_shard()) <= tick
    }

    /// Whether `link` will wake its waker at `deadline` or shortly before.
    #[inline]
    pub(crate) fn can_serve(&self, link: &Link, deadline: Deadline) -> bool {
        let (Deadline::Tick(tick), expired_tick) = (deadline, self.get_expired_tick()) else {
            return false;
        };
        (expired_tick + 1..=tick).contains(&link.tick)
            && tick - link.tick <= (tick - expired_tick) / SLACK_DIVISOR
            && self.is_lazy()
    }

    /// Makes sure that `waker` is woken at `deadline`, or shortly before.
    #[inline]
    pub(crate) fn register(&self, deadline: Deadline, waker: &Waker) -> Link {
        if LAST_RELEASED.with(Cell::get) == waker.data().addr() {
            let released = &mut self.0.shards.lock(get_local_shard()).released;
            if let Some(link) =
                released.pop_if(|link| link.will_wake(waker) && self.can_serve(link, deadline))
            {
                return link;
            }
        }
        self.insert(deadline, waker.clone())
    }

    #[inline]
    pub(crate) fn insert(&self, deadline: Deadline, waker: Waker) -> Link {
        let (Shared { shards, ticker, .. }, identity) = (&*self.0, WakerIdentity::of(&waker));
        let (id, replaced) = shards.update(
            get_local_shard(),
            |store| store.insert(deadline, waker),
            || ticker.notify(),
        );
        self.0.catch_panic(|| drop(replaced));
        Link { id, tick: deadline.get_monotonic_tick().unwrap_or(0), waker: identity }
    }

    /// Returns `false` if the link has expired.
    pub(crate) fn reschedule(&self, link: &mut Link, deadline: Deadline) -> bool {
        link.tick = deadline.get_monotonic_tick().unwrap_or(0);
        let reschedule = |store: &mut WakerShard| store.shard.reschedule(link.id, deadline);
        self.0.shards.update(link.id.shard(), reschedule, || self.0.ticker.notify())
    }

    /// Makes the link wake `waker`. Returns `false` if it has expired.
    #[inline]
    pub(crate) fn update_waker(&self, link: &mut Link, waker: &Waker) -> bool {
        (link.tick > self.get_expired_tick() && link.will_wake(waker))
            || (!self.is_reached(link) && self.replace_waker(link, waker))
    }

    #[inline(never)]
    fn replace_waker(&self, link: &mut Link, waker: &Waker) -> bool {
        // Wakers are user code: they are cloned and dropped outside the lock.
        let mut spare = (!link.will_wake(waker)).then(|| waker.clone());
        let mut store = self.0.shards.lock(link.id.shard());
        let Some(registered) = store.shard.wheel.get_mut(link.id) else { return false };
        spare.iter_mut().for_each(|spare| mem::swap(registered, spare));
        link.waker = WakerIdentity::of(registered);
        true
    }

    /// A link that the ticker has reached is the ticker's to remove.
    #[inline]
    fn is_reached(&self, link: &Link) -> bool {
        (1..=self.get_expired_tick()).contains(&link.tick)
    }

    pub(crate) fn remove(&self, link: &Link) {
        let waker = self.0.shards.lock(link.id.shard()).shard.remove(link.id);
        drop(waker);
    }

    /// [`remove`](Self::remove), within `MAX_RELEASE_DELAY`.
    #[inline]
    pub(crate) fn release(&self, link: Link) {
        if !self.is_lazy() {
            return self.remove(&link);
        }
        if self.is_reached(&link) {
            return;
        }
        let mut wakers = Vec::new();
        let mut store = self.0.shards.lock(link.id.shard());
        store.release_count = store.release_count.saturating_add(1);
        if store.release_count <= BUSY_RELEASE_COUNT {
            let waker = store.shard.remove(link.id);
            return drop((store, waker));
        }
        if store.released.len() == MAX_RELEASED_LINKS {
            store.rotate_batches(&mut wakers);
        }
        LAST_RELEASED.with(|last| last.set(link.waker.data));
        store.released.push(link);
        drop(store);
        if !self.0.has_released.load(SeqCst) {
            self.0.has_released.store(true, SeqCst);
            self.0.ticker.notify();
        }
        if !wakers.is_empty() {
            self.0.drop_wakers(wakers);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.0.remove_released();
        self.0.shards.len()
    }

    pub(crate) fn shrink_to_fit(&self) {
        self.0.remove_released();
        self.0.shards.shrink_to_fit();
    }

    pub(crate) fn get_panic_count(&self) -> u64 {
        self.0.panic_count.load(SeqCst)
    }
}

impl Drop for WakeupTimers {
    fn drop(&mut self) {
        self.0.ticker.stop();
    }
}

impl Shared {
    fn remove_released(&self) {
        let mut wakers = Vec::new();
        for index in self.shards.get_used_shards() {
            let mut store = self.shards.lock_with_priority(index);
            store.release_count = 0;
            store.remove_released(&mut wakers);
        }
        self.drop_wakers(wakers);
    }

    fn wake_all(&self, wakers: &mut Vec<Waker>) {
        let mut wakers = wakers.drain(..);
        wakers.as_slice().iter().take(PREFETCH_DISTANCE).for_each(prefetch_task);
        while let Some(waker) = wakers.next() {
            wakers.as_slice().get(PREFETCH_DISTANCE - 1).into_iter().for_each(prefetch_task);
            self.catch_panic(|| waker.wake());
        }
    }

    fn drop_wakers(&self, wakers: Vec<Waker>) {
        wakers.into_iter().for_each(|waker| self.catch_panic(|| drop(waker)));
    }

    #[inline]
    fn catch_panic(&self, user_code: impl FnOnce()) {
        if suppress_panic(user_code) {
            self.panic_count.fetch_add(1, SeqCst);
        }
    }
}

impl WallObserver for Shared {
    fn compare_clocks(&self) {
        self.shards.compare_clocks();
        self.ticker.notify();
    }
}

struct WakerDriver {
    shared: Arc<Shared>,
    /// Empty between steps, and kept for its memory.
    wakers: Vec<Waker>,
    step_count: usize,
    /// When to remove the released links.
    removal_tick: Tick,
}

impl Driver for WakerDriver {
    /// Waking another thread can cost the ticker its core, so it wakes only after a whole step.
    fn run_step(&mut self, now: Tick) -> Tick {
        let shared @ Shared { shards, has_released, .. } = &*self.shared;
        if self.removal_tick <= now {
            self.removal_tick = NEVER;
            has_released.store(false, SeqCst);
            shared.remove_released();
        }
        if self.removal_tick == NEVER && has_released.load(SeqCst) {
            self.removal_tick =
                now.saturating_add(shards.timeline.tick_after(MAX_RELEASE_DELAY.into()));
        }

        shared.expired_tick.store(now, SeqCst);
        self.step_count = self.step_count.wrapping_add(1);
        let mut released = Vec::new();
        let has_worked = shards.expire(now, Order::StartAt(self.step_count), |store, expired| {
            store.remove_released(&mut released);
            self.wakers.extend(store.shard.remove(expired.id));
            true
        });
        shared.wake_all(&mut self.wakers);
        shared.drop_wakers(released);
        if has_worked { 0 } else { shards.get_due_tick().min(self.removal_tick) }
    }
}
