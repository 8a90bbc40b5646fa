//! Wheels under separate locks, for payloads that live in the wheels.
//!
//! The shard with the lowest due tick is expired first, and not beyond the next lowest, so timers
//! expire in tick order.
//!
//! A shard's published ticks are never after its real ones, and are written only under its
//! lock. Only an expiry pass raises them: if cancels did, churn would notify all the time.

use std::hint::select_unpredictable;
use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use super::barrier::InsertBarrier;
use super::shard::{Expired, Position, STEP, Shard, Store};
use crate::clock::{NEVER, Tick, Timeline};
use crate::sync::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::{AtomicBool, AtomicU64, Mutex, MutexGuard};

struct Cell<S> {
    due_tick: AtomicU64,
    /// A lower bound of the serial number of the next timer at `due_tick`.
    serial: AtomicU64,
    maintenance_tick: AtomicU64,
    /// Set before the shard is first locked, which orders that with a closing owner's scan.
    is_used: AtomicBool,
    /// Allocated on first use, so that a small owner stays small.
    shard: OnceLock<Box<CachePadded<Mutex<S>>>>,
}

impl<S: Store> Cell<S> {
    #[inline]
    fn publish(&self, shard: &Shard<S::Payload>, is_merged: bool) {
        let next = is_merged.then(|| shard.wheel.peek_due().next()).flatten();
        self.serial.store(next.map_or(0, |(id, _)| id.serial.get()), Release);
        let publish = |published: &AtomicU64, tick| {
            if published.load(Relaxed) != tick {
                published.store(tick, SeqCst);
            }
        };
        publish(&self.due_tick, shard.get_due_tick());
        publish(&self.maintenance_tick, shard.get_maintenance_tick());
    }
}

/// The order of the timers of one tick.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    /// Shard by shard, from this index on.
    StartAt(usize),
    /// Each group of so many shards, a power of two or all, is merged by serial number. In a shard,
    /// no timer may be linked ahead of an older one that has never been moved.
    Merge(usize),
}

pub(crate) struct Shards<S> {
    /// A power of two of them.
    cells: Box<[Cell<S>]>,
    barrier: InsertBarrier,
    pub(crate) timeline: Timeline,
}

impl<S: Store> Shards<S> {
    pub(crate) fn new(timeline: Timeline, shard_count: usize) -> Self {
        let create_cell = |_| Cell {
            due_tick: AtomicU64::new(NEVER),
            serial: AtomicU64::new(0),
            maintenance_tick: AtomicU64::new(NEVER),
            is_used: AtomicBool::new(false),
            shard: OnceLock::new(),
        };
        let cells = (0..shard_count).map(create_cell).collect();
        Self { cells, barrier: InsertBarrier::default(), timeline }
    }

    /// A foreign id finds some shard, whose wheel then rejects it.
    #[inline]
    fn get_cell(&self, index: usize) -> &Cell<S> {
        &self.cells[index & (self.cells.len() - 1)]
    }

    #[inline]
    fn get_mutex(&self, index: usize) -> &Mutex<S> {
        self.get_cell(index).shard.get().map_or_else(|| self.create_shard(index), |shard| shard)
    }

    #[cold]
    fn create_shard(&self, index: usize) -> &Mutex<S> {
        let (cell, index) = (self.get_cell(index), index % self.cells.len());
        cell.is_used.store(true, SeqCst);
        let create = || S::from_shard(Shard::new(index, self.timeline.clone()));
        cell.shard.get_or_init(|| Box::new(Mutex::new(create()).into()))
    }

    /// For changes that bring no work forward. Others go through [`update`](Self::update).
    #[inline]
    pub(crate) fn lock(&self, index: usize) -> MutexGuard<'_, S> {
        self.barrier.wait_while_raised();
        self.get_mutex(index).lock()
    }

    /// [`lock`](Self::lock), for a thread that expiry waits for.
    #[inline]
    pub(crate) fn lock_with_priority(&self, index: usize) -> MutexGuard<'_, S> {
        let mutex = self.get_mutex(index);
        self.barrier.try_lock_with_priority(mutex).unwrap_or_else(|| mutex.lock())
    }

    /// Changes a shard, and calls [`publish_earlier`](Self::publish_earlier).
    #[inline(always)]
    pub(crate) fn update<R>(
        &self,
        index: usize,
        change: impl FnOnce(&mut S) -> R,
        notify: impl FnOnce(),
    ) -> R {
        let mut store = self.lock(index);
        let result = change(&mut store);
        self.publish_earlier(index, &mut store, notify);
        result
    }

    /// If a change has brought work forward, calls `notify`: under the lock, as the next caller
    /// relies on it.
    #[inline(always)]
    pub(crate) fn publish_earlier(&self, index: usize, store: &mut S, notify: impl FnOnce()) {
        let cell = self.get_cell(index);
        let shard = store.get_shard();
        if shard.get_due_tick() < cell.due_tick.load(Relaxed)
            || shard.get_maintenance_tick() < cell.maintenance_tick.load(Relaxed)
        {
            std::hint::cold_path();
            // A tick that is a little early spares a notification when the next insert is earlier still.
            let subtract_margin = |tick: Tick| match tick {
                NEVER => NEVER,
                tick => tick - tick.saturating_sub(shard.wheel.now()) / 512,
            };
            cell.serial.store(0, Release);
            cell.due_tick.fetch_min(subtract_margin(shard.get_due_tick()), SeqCst);
            cell.maintenance_tick.fetch_min(subtract_margin(shard.get_maintenance_tick()), SeqCst);
            notify();
        }
    }

    /// The indices of the shards that have been used.
    pub(crate) fn get_used_shards(&self) -> impl Iterator<Item = usize> {
        (0..self.cells.len()).filter(|&index| self.cells[index].is_used.load(SeqCst))
    }

    pub(crate) fn len(&self) -> usize {
        self.get_used_shards().map(|index| self.lock(index).len()).sum()
    }

    pub(crate) fn shrink_to_fit(&self) {
        self.get_used_shards().for_each(|index| self.lock(index).shrink_to_fit());
    }

    /// The caller notifies afterwards, so that expiry sees a step in every shard at once.
    pub(crate) fn compare_clocks(&self) {
        self.update_all(|shard| shard.wall_deadlines.compare_clocks());
    }

    /// Links the wall-clock deadlines by the clocks as they are now, for an owner that is closing.
    pub(crate) fn freeze_wall_deadlines(&self) {
        self.update_all(|shard| shard.wall_deadlines.freeze(&mut shard.wheel));
    }

    fn update_all(&self, change: impl Fn(&mut Shard<S::Payload>)) {
        for index in self.get_used_shards() {
            self.update(index, |store| change(store.get_shard()), || {});
        }
    }

    /// No timer is due before this tick.
    pub(crate) fn get_due_tick(&self) -> Tick {
        self.cells.iter().map(|cell| cell.due_tick.load(SeqCst)).fold(NEVER, Tick::min)
    }

    /// No timer of that shard is due before this tick.
    #[inline]
    pub(crate) fn get_shard_due_tick(&self, index: usize) -> Tick {
        self.get_cell(index).due_tick.load(Relaxed)
    }

    pub(crate) fn get_maintenance_tick(&self) -> Tick {
        self.cells.iter().map(|cell| cell.maintenance_tick.load(SeqCst)).fold(NEVER, Tick::min)
    }

    /// Does a step of maintenance in each shard that needs one, and counts the due timers if
    /// `should_count`.
    pub(crate) fn maintain(&self, now: Tick, should_count: bool) -> usize {
        let mut due_count = 0;
        for (index, cell) in self.cells.iter().enumerate() {
            let tick = if should_count { &cell.due_tick } else { &cell.maintenance_tick };
            if tick.load(SeqCst).min(cell.maintenance_tick.load(SeqCst)) <= now {
                let mut store = self.lock_with_priority(index);
                store.maintain(now);
                let shard = store.get_shard();
                let mut pass = shard.begin_pass(now);
                if shard.seek_due(&mut pass).is_some() && should_count {
                    due_count += shard.wheel.count_due_by(now).max(1);
                }
                cell.publish(shard, false);
            }
        }
        due_count
    }

    /// An estimate of how many timers are due by `now`, and the tick of the oldest or `NEVER`.
    pub(crate) fn count_due(&self, now: Tick) -> (usize, Tick) {
        let is_due = |&index: &usize| self.cells[index].due_tick.load(SeqCst) <= now;
        (0..self.cells.len()).filter(is_due).fold((0, NEVER), |(count, oldest), index| {
            let mut store = self.lock(index);
            let wheel = &store.get_shard().wheel;
            (
                count + wheel.count_due_by(now),
                oldest.min(wheel.oldest_due_tick(now).unwrap_or(NEVER)),
            )
        })
    }

    /// Unlinks the timers that are due by `now` and passes them to `sink`, in order and under their
    /// lock, for one step or until `sink` returns `false`. Returns whether there was any work.
    #[inline]
    pub(crate) fn expire(
        &self,
        now: Tick,
        order: Order,
        mut sink: impl FnMut(&mut S, Expired) -> bool,
    ) -> bool {
        let (first, group_len) = match order {
            Order::StartAt(first) => (first, 1),
            Order::Merge(group_len) => (0, group_len.min(self.cells.len())),
        };
        let cell_count = self.cells.len();
        let all = (0..cell_count).map(|offset| first.wrapping_add(offset) & (cell_count - 1));
        let (mut work, mut next) = (0, None);
        while work < STEP
            && let Some((_, index, last_tick)) =
                next.or_else(|| self.find_next(all.clone(), now, group_len))
        {
            // What has been expired must not wait behind another shard's long lock.
            let mutex = self.get_mutex(index);
            let store = self.barrier.try_lock_with_priority(mutex);
            let Some(mut store) = store.or_else(|| (work == 0).then(|| mutex.lock())) else {
                break;
            };
            // Under the lock, it sees every earlier insert of the threads that inserted here.
            next = self.find_next((1..group_len).map(|bits| index ^ bits), last_tick, usize::MAX);
            let limit = next.map_or((last_tick, u64::MAX), |(position, ..)| position);
            let mut pass = store.get_shard().begin_pass(now);
            while let Some(expired) = store.get_shard().expire_next(&mut pass, limit) {
                if !sink(&mut store, expired) {
                    work = STEP;
                    break;
                }
            }
            // Finding the next group reads every cell.
            work += (STEP - pass.budget).max(next.map_or(1 + cell_count / 16, |_| 1));
            self.cells[index].publish(store.get_shard(), group_len > 1);
        }
        work > 0
    }

    /// The shard among `indices` that goes first, if any is due by `last_tick`. Returns its position,
    /// its index, and the last tick that its group may expire.
    #[inline(always)]
    fn find_next(
        &self,
        indices: impl Iterator<Item = usize>,
        mut last_tick: Tick,
        group_len: usize,
    ) -> Option<(Position, usize, Tick)> {
        let mut lowest = ((NEVER, u64::MAX), 0);
        for index in indices {
            let tick = self.cells[index].due_tick.load(SeqCst);
            if tick <= last_tick {
                if index ^ lowest.1 >= group_len {
                    last_tick = last_tick.min(tick.max(lowest.0.0));
                }
                let position = (tick, self.cells[index].serial.load(Acquire));
                lowest = select_unpredictable(position < lowest.0, (position, index), lowest);
            }
        }
        (lowest.0.0 < NEVER).then_some((lowest.0, lowest.1, last_tick))
    }
}
