//! Moving time: cascades and expiry, in steps that can stop anywhere.
//!
//! `now` passes a tick only once that tick's level-0 slot is empty, as is every
//! higher slot that had to be. A cascade takes the newest timers first and puts
//! each at the front of its new slot, so they stay ahead of later inserts.

use super::blocks::BLOCK_LEN;
use super::id::TimerId;
use super::location::{BlockId, ChainId, End, Location};
use super::page::Index;
use super::slot::{Level, Slot};
use super::timing_wheel::{Entry, MAX_SMALL_LEN, Wheel, expect_entry, prefetch_entries};

/// How far [`Wheel::advance_limited`] got.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[must_use]
pub enum Progress {
    /// Everything due has expired.
    Done,
    /// The budget ran out: call again.
    Paused,
}

/// Why [`Wheel::seek`] stopped.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Seek {
    /// Timers are due at the wheel's `now`.
    Due,
    OutOfBudget,
    Arrived,
}

impl<T> Wheel<T> {
    /// Moves time to `now`, passing each value that is due to `expired`, in order.
    ///
    /// Empty time is skipped, however long. Advancing backwards does nothing. If
    /// `expired` panics, the timers that it has not been given stay in the wheel.
    #[inline]
    pub fn advance(&mut self, now: u64, expired: impl FnMut(T)) {
        let _ = self.advance_limited(now, usize::MAX, expired);
    }

    /// [`advance`](Self::advance), but pauses once it has expired or moved about
    /// `budget` timers: at least one, and at most 63 more than `budget`.
    ///
    /// Between calls you may insert, cancel and reschedule.
    ///
    /// ```
    /// use wheelwork::{Progress, Wheel};
    ///
    /// let mut wheel = Wheel::new();
    /// let ids: Vec<_> = (0..1000).map(|n| wheel.insert(7, n)).collect();
    ///
    /// let mut expired = 0;
    /// while wheel.advance_limited(7, 100, |_| expired += 1) == Progress::Paused {
    ///     wheel.cancel(ids[999]);
    /// }
    /// assert_eq!(expired, 999);
    /// ```
    #[inline]
    pub fn advance_limited(&mut self, now: u64, budget: usize, expired: impl FnMut(T)) -> Progress {
        if self.skip_idle_time(now) {
            return Progress::Done;
        }
        self.work_towards(now, budget.max(1), expired)
    }

    /// Removes the next timer that is due by `now`, in the order of [`advance`](Self::advance).
    /// Between calls you may insert, cancel and reschedule.
    ///
    /// Time moves to that timer's tick, or to `now` if none is due. A `now` before
    /// [`now()`](Self::now) returns `None`. A timer that you insert with a deadline at or before
    /// `now` is due in the same loop, so a loop that always does so never ends.
    ///
    /// ```
    /// let mut wheel = wheelwork::Wheel::new();
    /// wheel.insert(10, "heartbeat");
    ///
    /// let mut ticks = Vec::new();
    /// while let Some((_, event)) = wheel.pop_expired(35) {
    ///     ticks.push(wheel.now());
    ///     wheel.insert(wheel.now() + 10, event);
    /// }
    /// assert_eq!((ticks, wheel.now()), (vec![10, 20, 30], 35));
    /// ```
    #[inline]
    pub fn pop_expired(&mut self, now: u64) -> Option<(TimerId, T)> {
        if self.skip_idle_time(now) {
            return None;
        }
        self.levels.flush_unlinks();
        let mut budget = usize::MAX;
        if self.seek(now, &mut budget) != Seek::Due {
            return None;
        }
        self.remove_due()
    }

    /// Returns whether there is no work until `now`, and if so moves time there.
    #[inline]
    fn skip_idle_time(&mut self, now: u64) -> bool {
        if now < self.now {
            return true;
        }
        let is_idle = now < self.levels.idle_until;
        if is_idle {
            self.now = now;
        }
        is_idle
    }

    #[inline(always)]
    fn remove_due(&mut self) -> Option<(TimerId, T)> {
        let (index, shard) = (self.pop_due()?, self.shard);
        let take = |entry: Entry<T>| (TimerId::new(entry.serial, index, shard), entry.value);
        Some(expect_entry(self.entries.remove_if(index, |_| true, take)))
    }

    #[inline(never)]
    fn work_towards(
        &mut self,
        now: u64,
        mut budget: usize,
        mut expired: impl FnMut(T),
    ) -> Progress {
        self.levels.flush_unlinks();
        loop {
            match self.seek(now, &mut budget) {
                Seek::Arrived => return Progress::Done,
                Seek::Due if budget > 0 => {}
                Seek::Due | Seek::OutOfBudget => return Progress::Paused,
            }
            while budget > 0 {
                let Some((_, value)) = self.remove_due() else { break };
                budget -= 1;
                expired(value);
            }
        }
    }

    /// The tick to advance to next, or `None` if nothing will ever expire.
    ///
    /// It is never after the earliest deadline, nor before [`now`](Self::now). It
    /// can be a tick at which timers only move down a level or, with more than 2,048
    /// timers, one whose timers were cancelled.
    pub fn next_wake(&self) -> Option<u64> {
        let slots = self.levels.occupancy.firsts(Level::LOWEST, self.now);
        slots.map(|slot| self.levels.work_at(slot).max(self.now)).min()
    }

    /// A cheap lower bound of [`next_wake`](Self::next_wake). It is exact after a
    /// `seek` that arrived, and inserts lower it.
    #[inline]
    pub(crate) fn idle_until(&self) -> u64 {
        self.levels.idle_until.max(self.now)
    }

    #[inline]
    pub(crate) fn has_due(&self) -> bool {
        !self.levels.is_empty(self.get_due_id())
    }

    #[inline]
    fn get_due_id(&self) -> ChainId {
        Slot::spanning(self.now, Level::LOWEST).into()
    }

    /// Moves time towards `target`, which is not before `now`, and stops at the
    /// first tick that has timers due.
    #[inline(always)]
    pub(crate) fn seek(&mut self, target: u64, budget: &mut usize) -> Seek {
        loop {
            let current = Slot::spanning(self.now, Level::LOWEST);
            let expiry = self.levels.occupancy.first_from(current).map(Slot::start);
            let stop = expiry.map_or(target, |tick| tick.min(target));
            if expiry != Some(self.now)
                && self.levels.no_cascade_until <= stop
                && let Some(slot) = self.slot_to_cascade(stop, expiry != Some(stop))
            {
                if *budget == 0 {
                    return Seek::OutOfBudget;
                }
                *budget = budget.saturating_sub(self.cascade_back(slot, stop));
                continue;
            }
            self.now = stop;
            if expiry == Some(stop) {
                return Seek::Due;
            }
            self.levels.idle_until = self.levels.no_cascade_until.min(expiry.unwrap_or(u64::MAX));
            return Seek::Arrived;
        }
    }

    /// Finds a slot that needs work before time can rest at `stop`, and moves
    /// `now` to that work. Until the wheel has `caught_up` with its expiries,
    /// that is only a slot that cannot wait.
    #[inline(never)]
    fn slot_to_cascade(&mut self, stop: u64, caught_up: bool) -> Option<Slot> {
        let mut urgent = None::<(u64, Slot)>;
        let mut paced = None::<(u64, Slot)>;
        for slot in self.levels.occupancy.firsts(Level::SECOND, self.now) {
            for (earliest, tick) in
                [(&mut urgent, slot.empty_by()), (&mut paced, self.levels.work_at(slot))]
            {
                if earliest.is_none_or(|(earliest, _)| tick < earliest) {
                    *earliest = Some((tick, slot));
                }
            }
        }
        self.levels.no_cascade_until = paced.map_or(u64::MAX, |(tick, _)| tick);

        let (tick, slot) = match (urgent?, paced?) {
            ((tick, slot), _) if tick < stop => (tick, slot),
            (_, (tick, slot)) if caught_up && tick <= stop => (stop, slot),
            _ => return None,
        };
        self.now = tick;
        Some(slot)
    }

    /// Relinks at most a block's worth of the slot's newest timers, and returns how many.
    #[inline(never)]
    fn cascade_back(&mut self, slot: Slot, stop: u64) -> usize {
        let mut buffer = [Index::default(); BLOCK_LEN];
        let indices = self.levels.unlink_back(slot, &mut buffer);
        if self.len() > MAX_SMALL_LEN {
            prefetch_entries(&mut self.entries, indices.iter().copied());
        }
        if slot.level > Level::SECOND && slot.start() <= stop && self.levels.is_empty(slot.into()) {
            self.now = self.find_latest_relink(slot.level, indices).clamp(self.now, stop);
        }
        for &index in indices {
            let entry = expect_entry(self.entries.get_mut(index));
            entry.location = self.levels.link(index, entry.deadline, self.now, End::Front);
        }
        indices.len()
    }

    /// How far time can go before the last timers of a slot in `level` are relinked. The further,
    /// the more levels they skip; but none may skip a slot that holds later inserts.
    fn find_latest_relink(&self, level: Level, indices: &[Index]) -> u64 {
        let deadlines = indices.iter().map(|&index| expect_entry(self.entries.get(index)).deadline);
        let firsts = self.levels.occupancy.firsts(Level::SECOND, self.now);
        let limits =
            firsts.map(
                |first| if first.level < level { first.closed_at() - 1 } else { first.empty_by() },
            );
        deadlines.chain(limits).fold(u64::MAX, u64::min)
    }

    /// The deferred timers if there are any, or else the due ones.
    #[inline(always)]
    fn get_oldest_id(&self) -> ChainId {
        if self.levels.is_empty(ChainId::DEFERRED) { self.get_due_id() } else { ChainId::DEFERRED }
    }

    /// Unlinks the next due timer, deferred ones first, unless its serial number is above
    /// `max_serial`. It stays in the wheel, where its id works until it is removed. Returns its id
    /// and deadline.
    #[inline(always)]
    pub(crate) fn unlink_due(&mut self, max_serial: u64) -> Option<(TimerId, u64)> {
        let (location, index) = self.get_first(self.get_oldest_id())?;
        let entry = expect_entry(self.entries.get_mut(index));
        (entry.serial.get() <= max_serial).then(|| {
            self.levels.unlink(location);
            entry.location = Location::UNLINKED;
            (TimerId::new(entry.serial, index, self.shard), entry.deadline)
        })
    }

    /// The timers that [`unlink_due`](Self::unlink_due) takes next, as far as one block goes.
    #[inline]
    pub(crate) fn peek_due(&self) -> impl Iterator<Item = (TimerId, &T)> {
        self.levels.peek_front(self.get_oldest_id()).map(|index| {
            let entry = expect_entry(self.entries.get(index));
            (TimerId::new(entry.serial, index, self.shard), &entry.value)
        })
    }

    /// Does a bounded part of the cascades that are owed by `now`, for an owner that cannot
    /// take due timers yet. Those in the way move to the deferred chain, in order, unless
    /// `get_deadline` gives a later deadline.
    pub(crate) fn cascade_until(
        &mut self,
        now: u64,
        mut budget: usize,
        get_deadline: impl Fn(Index, &T) -> Option<u64>,
    ) {
        while self.cascade_tick() <= now && self.seek(now, &mut budget) == Seek::Due && budget > 0 {
            while budget > 0
                && let Some(index) = self.pop_due()
            {
                budget -= 1;
                let entry = expect_entry(self.entries.get_mut(index));
                entry.deadline = get_deadline(index, &entry.value).unwrap_or(entry.deadline);
                entry.location = if entry.deadline > self.now {
                    self.levels.link(index, entry.deadline, self.now, End::Back)
                } else {
                    self.levels.defer(index)
                };
            }
        }
    }

    /// No cascade is owed before this tick.
    #[inline]
    pub(crate) fn cascade_tick(&self) -> u64 {
        self.levels.no_cascade_until
    }

    /// The deadline of the first deferred timer.
    #[inline(always)]
    pub(crate) fn deferred_tick(&self) -> Option<u64> {
        if self.levels.is_empty(ChainId::DEFERRED) { None } else { self.get_deferred_deadline() }
    }

    #[cold]
    fn get_deferred_deadline(&self) -> Option<u64> {
        let (_, index) = self.levels.front(ChainId::DEFERRED)?;
        Some(expect_entry(self.entries.get(index)).deadline)
    }

    #[inline(always)]
    fn pop_due(&mut self) -> Option<Index> {
        let (location, index) = self.get_first(self.get_due_id())?;
        self.levels.unlink(location);
        Some(index)
    }

    #[inline(always)]
    fn get_first(&mut self, id: ChainId) -> Option<(Location, Index)> {
        let (location, index) = self.levels.front(id)?;
        if self.len() > MAX_SMALL_LEN && location.block != self.last_prefetched {
            self.last_prefetched = location.block;
            if self.levels.blocks.has_several(location.block) {
                self.prefetch_block(location.block);
            }
        }
        Some((location, index))
    }

    #[inline(never)]
    fn prefetch_block(&mut self, block: BlockId) {
        let indices = self.levels.blocks.members(block).map(|(_, index)| index);
        prefetch_entries(&mut self.entries, indices);
    }

    /// The earliest tick by `now` at which a timer is known to be due.
    pub(crate) fn oldest_due_tick(&self, now: u64) -> Option<u64> {
        let slots = self.levels.occupancy.firsts(Level::LOWEST, self.now);
        self.deferred_tick().or(slots.map(Slot::start).min()).filter(|&tick| tick <= now)
    }

    /// How many timers are deferred, or linked in slots that start by `tick`. To take bounded
    /// time, a large count is an estimate.
    pub(crate) fn count_due_by(&self, tick: u64) -> usize {
        self.levels.estimate_count_by(tick, self.now)
    }
}
