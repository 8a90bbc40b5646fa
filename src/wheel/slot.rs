//! The wheel's arithmetic: which slot holds a deadline, and when a slot must
//! hand its timers down.
//!
//! A slot of level `n` spans `256^n` ticks: at 1 ms a tick, 1 ms, 256 ms, 66 s,
//! 4.7 hours and so on. A level covers the current slot of the level above *and
//! the next one*. That next slot therefore takes no inserts, and has almost its
//! own width in time to be emptied little by little.

const LEVEL_BITS: u32 = 8;

pub(super) const LEVELS: usize = (u64::BITS / LEVEL_BITS) as usize;

/// Slots in a level: two revolutions.
pub(super) const SLOTS: usize = 2 << LEVEL_BITS;

/// The gentlest cascade, in blocks per tick. It is low, as every shard of an owner cascades in the
/// same ticks.
const MIN_PACE: u64 = 2;

/// Kept as the bits of a tick that lie within one of its slots.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(super) struct Level(u16);

impl Level {
    pub(super) const LOWEST: Self = Self(0);
    pub(super) const SECOND: Self = Self(LEVEL_BITS as u16);

    /// The level whose slots are told apart by that bit of a tick.
    #[inline]
    pub(super) fn of_bit(bit: u32) -> Self {
        Self((bit - bit % LEVEL_BITS) as u16)
    }

    #[inline]
    pub(super) fn shift(self) -> u32 {
        self.0.into()
    }

    #[inline]
    fn width(self) -> u64 {
        1 << self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct Slot {
    pub(super) level: Level,
    /// How many slots of its level lie between it and tick 0.
    number: u64,
}

impl Slot {
    /// The slot of `level` that spans `tick`.
    #[inline]
    pub(super) fn spanning(tick: u64, level: Level) -> Self {
        Self { level, number: tick >> level.shift() }
    }

    /// The slot of `level` for `deadline`, if that is in reach of `now`. It is not before `now`.
    #[inline(always)]
    pub(super) fn in_level(deadline: u64, now: u64, level: Level) -> Option<Self> {
        let (slot, current) = (Self::spanning(deadline, level), Self::spanning(now, level));
        ((slot.number >> LEVEL_BITS) - (current.number >> LEVEL_BITS) <= 1).then_some(slot)
    }

    /// The finest slot in reach of `now` for `deadline`. Overdue counts as now.
    #[inline]
    pub(super) fn for_deadline(deadline: u64, now: u64) -> Self {
        let mut levels = (0..LEVELS as u32).map(|number| Level::of_bit(number * LEVEL_BITS));
        let slot = levels.find_map(|level| Self::in_level(deadline.max(now), now, level));
        slot.expect("the highest level reaches every tick")
    }

    #[inline]
    pub(super) fn start(self) -> u64 {
        self.number << self.level.shift()
    }

    /// Where the slot is, with the levels' rings laid end to end.
    #[inline]
    pub(super) fn position(self) -> usize {
        self.level.shift() as usize * (SLOTS / LEVEL_BITS as usize) + self.number as usize % SLOTS
    }

    #[inline]
    pub(super) fn later_by(self, slots: usize) -> Self {
        Self { number: self.number.wrapping_add(slots as u64), ..self }
    }

    /// The tick from which a slot above level 0 takes no inserts.
    #[inline]
    pub(super) fn closed_at(self) -> u64 {
        (self.number - 1) << self.level.shift()
    }

    /// The tick by which the slot is empty. In level 0 that is its own. Higher up, it is the last
    /// one before the first slot below it stops taking inserts. So its timers cannot get past a
    /// later insert that is still to be put in front of them.
    #[inline]
    pub(super) fn empty_by(self) -> u64 {
        self.start() - (self.level.width() >> LEVEL_BITS) - u64::from(self.level > Level::LOWEST)
    }

    #[inline]
    fn ticks_to_empty(self) -> u64 {
        self.empty_by() - self.closed_at()
    }

    /// The tick at which a slot above level 0 owes its next block, given how many
    /// it has and the most that it ever had: as late as an even pace allows.
    #[inline]
    pub(super) fn cascade_at(self, blocks: u32, peak_blocks: u32) -> u64 {
        if u64::from(blocks) <= MIN_PACE {
            return self.empty_by();
        }
        let pace = u64::from(peak_blocks).div_ceil(self.ticks_to_empty()).max(MIN_PACE);
        self.empty_by() - u64::from(blocks - 1) / pace
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_reaches_to_the_end_of_the_next_slot_above() {
        let level = |deadline, now| Slot::for_deadline(deadline, now).level.shift() / LEVEL_BITS;
        assert_eq!([level(511, 0), level(512, 0)], [0, 1]);
        assert_eq!([level(511, 255), level(512, 255)], [0, 1]);
        assert_eq!([level(767, 256), level(768, 256)], [0, 1]);
        assert_eq!([level(131_071, 0), level(131_072, 0)], [1, 2]);
        assert_eq!(level(u64::MAX - 1, 0), 7);
    }

    #[test]
    fn a_cascade_starts_after_its_slot_closes_and_ends_in_time() {
        let slot = Slot::for_deadline(1024, 0);
        assert_eq!((slot.closed_at(), slot.empty_by()), (768, 1022));
        assert_eq!(Slot::for_deadline(131_072, 0).empty_by(), 131_072 - 257);
        assert_eq!(slot.cascade_at(2, 2), 1022);
        assert_eq!(slot.cascade_at(100, 100), 973);
        assert_eq!(slot.cascade_at(254_000, 254_000), 769);
        assert_eq!(slot.cascade_at(1001, 254_000), 1021);
    }
}
