//! One wheel with its wall-clock deadlines.

use std::cmp::Ordering;
use std::num::NonZeroU64;

use super::wall::WallDeadlines;
use crate::clock::{Deadline, Tick, Timeline, WallTime};
use crate::error::{Refusal, Rejected};
use crate::wheel::{Index, Seek, TimerId, Wheel};

/// The most timers expired or moved in one pass: some 20 µs.
pub(crate) const STEP: usize = 1024;

/// A tick, and a serial number that orders the timers within it.
pub(super) type Position = (Tick, u64);

pub(crate) struct Shard<P> {
    /// Timers are inserted, moved and removed through the shard, which updates `wall_deadlines`.
    pub(crate) wheel: Wheel<P>,
    pub(super) wall_deadlines: WallDeadlines,
}

/// One bounded pass over a shard's due timers.
pub(super) struct ExpiryPass {
    now: Tick,
    pub(super) budget: usize,
    wall_now: Option<WallTime>,
}

/// A timer that has come due.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Expired {
    pub(crate) id: TimerId,
    pub(crate) tick: Tick,
    /// Its wall-clock deadline, or the epoch.
    pub(crate) wall: WallTime,
}

impl<P> Shard<P> {
    pub(super) fn new(index: usize, timeline: Timeline) -> Self {
        Self { wheel: Wheel::for_shard(index as u32), wall_deadlines: WallDeadlines::new(timeline) }
    }

    /// For a wall-clock deadline, by the clocks as they are now.
    pub(crate) fn get_deadline(&self, id: TimerId) -> Option<Tick> {
        let get_tick = |wall| self.wall_deadlines.timeline.tick_of(Deadline::Wall(wall));
        let linked_tick = self.wheel.deadline(id)?;
        Some(self.wall_deadlines.get(id.index()).map_or(linked_tick, get_tick))
    }

    /// Only an owner that numbers the timers itself gives a `serial`.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        serial: Option<NonZeroU64>,
        deadline: Deadline,
        payload: P,
    ) -> Result<TimerId, Rejected<P>> {
        let tick = self.wall_deadlines.get_link_tick(deadline, self.wheel.now());
        let refuse = |payload| Rejected::new(Refusal::Capacity(Wheel::<P>::MAX_TIMERS), payload);
        let id = self.wheel.try_insert_as(serial, tick, payload).map_err(refuse)?;
        self.wall_deadlines.record(id.index(), deadline);
        Ok(id)
    }

    /// Puts a timer last in its new slot, also one that has expired but is still in the wheel.
    #[inline]
    pub(crate) fn relink(&mut self, id: TimerId, deadline: Deadline) -> bool {
        let is_moved =
            self.wheel.relink(id, self.wall_deadlines.get_link_tick(deadline, self.wheel.now()));
        if is_moved {
            self.wall_deadlines.take(id.index());
            self.wall_deadlines.record(id.index(), deadline);
        }
        is_moved
    }

    /// [`relink`](Self::relink), but a postponed timer may overtake others of its new tick.
    #[inline]
    pub(crate) fn reschedule(&mut self, id: TimerId, deadline: Deadline) -> bool {
        let was_monotonic = self.wall_deadlines.get(id.index()).is_none();
        match deadline.get_monotonic_tick().filter(|_| was_monotonic) {
            Some(tick) => self.wheel.reschedule(id, tick),
            None => self.relink(id, deadline),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: TimerId) -> Option<P> {
        self.remove_with(id, |payload| payload)
    }

    /// [`remove`](Self::remove) that lets `take` move a large payload in one copy.
    #[inline(always)]
    pub(crate) fn remove_with<R>(&mut self, id: TimerId, take: impl FnOnce(P) -> R) -> Option<R> {
        let result = self.wheel.remove_with(id, take)?;
        self.wall_deadlines.take(id.index());
        self.wheel.count_removal(id);
        Some(result)
    }

    /// Empties the shard, in no particular order.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = P> + use<P> {
        self.wall_deadlines.clear();
        self.wheel.drain()
    }

    /// No expiry pass has anything to do before this tick.
    #[inline]
    pub(super) fn get_due_tick(&self) -> Tick {
        let linked =
            self.wheel.idle_until().min(self.wall_deadlines.get_wake_tick().max(self.wheel.now()));
        self.wheel.deferred_tick().unwrap_or(linked)
    }

    /// [`maintain`](Self::maintain) has nothing to do before this tick.
    #[inline]
    pub(super) fn get_maintenance_tick(&self) -> Tick {
        self.wheel.cascade_tick().min(self.wall_deadlines.get_wake_tick())
    }

    /// A bounded step of the work that would pile up while nobody takes the due timers.
    /// `get_deadline` gives a timer's real deadline, if its owner postpones lazily.
    pub(crate) fn maintain(&mut self, now: Tick, get_deadline: impl Fn(Index, &P) -> Option<Tick>) {
        let pass = self.begin_pass(now);
        self.wheel.cascade_until(pass.now, pass.budget, get_deadline);
    }

    #[inline]
    pub(super) fn begin_pass(&mut self, now: Tick) -> ExpiryPass {
        let mut pass = ExpiryPass { now: now.max(self.wheel.now()), budget: STEP, wall_now: None };
        if self.wall_deadlines.get_wake_tick() <= pass.now {
            self.wall_deadlines.maintain(&mut self.wheel, pass.now, STEP);
            pass.budget /= 2;
        }
        pass
    }

    /// The tick at which timers are due in this pass, though perhaps not by the wall clock.
    #[inline(always)]
    pub(super) fn seek_due(&mut self, pass: &mut ExpiryPass) -> Option<Tick> {
        let wheel = &mut self.wheel;
        wheel.deferred_tick().or_else(|| {
            let is_due = wheel.has_due() || wheel.seek(pass.now, &mut pass.budget) == Seek::Due;
            is_due.then(|| wheel.now())
        })
    }

    /// Expires one timer that is not after `limit`. It stays in the wheel until it is removed.
    #[inline(always)]
    pub(super) fn expire_next(
        &mut self,
        pass: &mut ExpiryPass,
        limit: Position,
    ) -> Option<Expired> {
        let get_max_serial = |tick: Tick| match tick.cmp(&limit.0) {
            Ordering::Less => u64::MAX,
            Ordering::Equal => limit.1,
            Ordering::Greater => 0,
        };
        while pass.budget > 0 {
            // Most timers share their tick with the previous one, and need no seek.
            let (id, tick) = match self.wheel.unlink_due(get_max_serial(self.wheel.now())) {
                Some(unlinked) => unlinked,
                None => {
                    let tick = self.seek_due(pass).filter(|_| pass.budget > 0)?;
                    self.wheel.unlink_due(get_max_serial(tick))?
                }
            };
            pass.budget -= 1;
            let Some(wall) = self.wall_deadlines.take(id.index()) else {
                return Some(Expired { id, tick, wall: WallTime::EPOCH });
            };
            if wall <= *pass.wall_now.get_or_insert_with(|| self.wall_deadlines.timeline.wall()) {
                return Some(Expired { id, tick, wall });
            }
            // The wall clock has stepped back.
            let (deadline, next_tick) = (Deadline::Wall(wall), pass.now.saturating_add(1));
            self.wall_deadlines.record(id.index(), deadline);
            self.wall_deadlines.compare_clocks();
            self.wheel.relink(id, self.wall_deadlines.get_link_tick(deadline, next_tick));
        }
        None
    }
}

/// What lies under one lock: a shard, and perhaps a structure of its owner's beside it.
pub(crate) trait Store {
    type Payload;

    fn from_shard(shard: Shard<Self::Payload>) -> Self;

    fn get_shard(&mut self) -> &mut Shard<Self::Payload>;

    fn len(&mut self) -> usize {
        self.get_shard().wheel.len()
    }

    /// [`Shard::maintain`], which must not defer a timer that has been postponed.
    fn maintain(&mut self, now: Tick) {
        self.get_shard().maintain(now, |_, _| None);
    }

    fn shrink_to_fit(&mut self) {
        self.get_shard().wheel.shrink_to_fit();
        self.get_shard().wall_deadlines.shrink_to_fit();
    }
}

impl<P> Store for Shard<P> {
    type Payload = P;

    fn from_shard(shard: Self) -> Self {
        shard
    }

    fn get_shard(&mut self) -> &mut Self {
        self
    }
}
