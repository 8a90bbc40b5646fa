//! The rings of slots. A small wheel's slots are lists, and a large one's are chains of blocks.
//! The store that is not in use is empty.

use super::blocks::{BLOCK_LEN, Blocks};
use super::lists::Lists;
use super::location::{BlockId, ChainId, End, Location};
use super::occupancy::Occupancy;
use super::page::Index;
use super::slot::{Level, Slot};

const MAX_PENDING_UNLINKS: usize = 64;

pub(super) struct Levels {
    uses_lists: bool,
    lists: Lists,
    pub(super) blocks: Blocks,
    pub(super) occupancy: Occupancy,
    /// The first `pending_unlink_count` are of removed entries that their blocks still name. Call
    /// [`flush_unlinks`](Self::flush_unlinks) before reading a block's entries.
    pending_unlinks: [Location; MAX_PENDING_UNLINKS],
    pending_unlink_count: usize,
    /// No slot, of any level, has work before this tick.
    pub(super) idle_until: u64,
    /// No slot above level 0 has work before this tick.
    pub(super) no_cascade_until: u64,
}

impl Levels {
    pub(super) fn new(uses_lists: bool, capacity: usize) -> Self {
        Self {
            uses_lists,
            lists: Lists::with_capacity(if uses_lists { capacity } else { 0 }),
            blocks: Blocks::with_capacity(if uses_lists { 0 } else { capacity }),
            occupancy: Occupancy::EMPTY,
            pending_unlinks: [Location::UNLINKED; MAX_PENDING_UNLINKS],
            pending_unlink_count: 0,
            idle_until: u64::MAX,
            no_cascade_until: u64::MAX,
        }
    }

    #[inline]
    pub(super) fn uses_lists(&self) -> bool {
        self.uses_lists
    }

    /// Links an entry for `deadline`, unless that is never.
    #[inline(always)]
    pub(super) fn link(&mut self, index: Index, deadline: u64, now: u64, end: End) -> Location {
        if deadline == u64::MAX {
            return Location::UNLINKED;
        }
        let deadline = deadline.max(now);
        // The usual levels each get a copy of `push`, in which the shifts are constants.
        if let Some(slot) = Slot::in_level(deadline, now, Level::LOWEST) {
            self.push(index, slot, end)
        } else if let Some(slot) = Slot::in_level(deadline, now, Level::SECOND) {
            self.push(index, slot, end)
        } else {
            self.link_in_any_level(index, deadline, now, end)
        }
    }

    #[inline(never)]
    fn link_in_any_level(&mut self, index: Index, deadline: u64, now: u64, end: End) -> Location {
        self.push(index, Slot::for_deadline(deadline, now), end)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, index: Index, slot: Slot, end: End) -> Location {
        if self.uses_lists {
            if self.lists.push(slot.into(), end, index) {
                self.record_work(slot, slot.empty_by());
            }
            return Location::in_list(slot.into(), index, slot.level);
        }
        match self.blocks.push(slot.into(), end, index) {
            Some((block, offset)) => Location { block, offset, level: slot.level },
            None => self.push_in_new_block(index, slot, end),
        }
    }

    #[inline(never)]
    fn push_in_new_block(&mut self, index: Index, slot: Slot, end: End) -> Location {
        let (block, offset) = self.blocks.extend(slot.into(), end, index);
        self.record_work(slot, self.work_at(slot));
        Location { block, offset, level: slot.level }
    }

    #[inline(always)]
    fn record_work(&mut self, slot: Slot, tick: u64) {
        self.occupancy.set(slot.position());
        if slot.level > Level::LOWEST && tick < self.no_cascade_until {
            self.no_cascade_until = tick;
        }
        if tick < self.idle_until {
            self.idle_until = tick;
        }
    }

    /// Appends a due entry to the deferred ones.
    pub(super) fn defer(&mut self, index: Index) -> Location {
        let (id, level) = (ChainId::DEFERRED, Level::LOWEST);
        if self.uses_lists {
            self.lists.push(id, End::Back, index);
            return Location::in_list(id, index, level);
        }
        let pushed = self.blocks.push(id, End::Back, index);
        let (block, offset) = pushed.unwrap_or_else(|| self.blocks.extend(id, End::Back, index));
        Location { block, offset, level }
    }

    #[inline(always)]
    pub(super) fn unlink(&mut self, location: Location) {
        if !self.uses_lists {
            if self.blocks.clear(location.block, location.offset) {
                self.free_block(location.block);
            }
        } else if let Some((id, index)) = location.get_list_node()
            && self.lists.remove(id, index)
        {
            self.record_empty(id);
        }
    }

    #[inline(never)]
    fn free_block(&mut self, block: BlockId) {
        if let Some(id) = self.blocks.free(block) {
            self.record_empty(id);
        }
    }

    #[inline]
    fn record_empty(&mut self, id: ChainId) {
        if id != ChainId::DEFERRED {
            self.occupancy.clear(id.0.into());
        }
    }

    /// Unlinks the location that `remove` returns, if that can be deferred. It must be in
    /// a block: the next insert would reuse a list's node.
    ///
    /// An entry's location is a cache miss away. A store to wherever that turns out to
    /// be can hold up the next cancel's miss, which this store does not.
    #[inline(always)]
    pub(super) fn unlink_later<T>(
        &mut self,
        remove: impl FnOnce() -> Option<(Location, T)>,
    ) -> Option<T> {
        let pending = self.pending_unlinks.get_mut(self.pending_unlink_count)?;
        let (location, rest) = remove()?;
        *pending = location;
        self.pending_unlink_count += 1;
        Some(rest)
    }

    #[inline]
    pub(super) fn flush_unlinks(&mut self) {
        if self.pending_unlink_count > 0 {
            self.unlink_pending();
        }
    }

    #[inline(never)]
    fn unlink_pending(&mut self) {
        for at in 0..std::mem::take(&mut self.pending_unlink_count) {
            self.unlink(self.pending_unlinks[at]);
        }
    }

    /// Unlinks at most a block's worth of the last entries of a slot in use, and returns them
    /// back first.
    #[inline]
    pub(super) fn unlink_back<'a>(
        &mut self,
        slot: Slot,
        buffer: &'a mut [Index; BLOCK_LEN],
    ) -> &'a [Index] {
        let (id, mut count) = (slot.into(), 0);
        if self.uses_lists {
            while count < BLOCK_LEN
                && let Some(index) = self.lists.back(id)
            {
                self.unlink(Location::in_list(id, index, slot.level));
                buffer[count] = index;
                count += 1;
            }
        } else {
            let block = self.blocks.get_chain(id).back;
            count = self.blocks.count(block);
            let members = self.blocks.members(block);
            buffer[..count].iter_mut().rev().zip(members).for_each(|(to, (_, index))| *to = index);
            self.free_block(block);
        }
        &buffer[..count]
    }

    /// The first of the deferred entries, or of a slot in level 0.
    #[inline(always)]
    pub(super) fn front(&self, id: ChainId) -> Option<(Location, Index)> {
        let level = Level::LOWEST;
        if self.uses_lists {
            return self.lists.front(id).map(|index| (Location::in_list(id, index, level), index));
        }
        let block = self.blocks.get_chain(id).front.some()?;
        let (offset, index) = self.blocks.members(block).next()?;
        Some((Location { block, offset, level }, index))
    }

    /// The first entries, as far as one block goes.
    #[inline]
    pub(super) fn peek_front(&self, id: ChainId) -> impl Iterator<Item = Index> {
        let block = self.blocks.get_chain(id).front.some();
        let members = block.into_iter().flat_map(|block| self.blocks.members(block));
        members.map(|(_, index)| index).chain(self.lists.iter(id).take(BLOCK_LEN))
    }

    #[inline(always)]
    pub(super) fn is_empty(&self, id: ChainId) -> bool {
        match self.uses_lists {
            true => self.lists.front(id).is_none(),
            false => self.blocks.get_chain(id).front.some().is_none(),
        }
    }

    /// The tick at which a slot in use expires, or owes the level below a block.
    #[inline]
    pub(super) fn work_at(&self, slot: Slot) -> u64 {
        if self.uses_lists || slot.level == Level::LOWEST {
            return slot.empty_by();
        }
        let chain = self.blocks.get_chain(slot.into());
        slot.cascade_at(chain.blocks, chain.peak_blocks)
    }

    /// How many entries are deferred, or in slots that start by `tick`: exact for few.
    pub(super) fn estimate_count_by(&self, tick: u64, now: u64) -> usize {
        let get_ids = || {
            let slots = self.occupancy.all(now).filter(move |slot| slot.start() <= tick);
            slots.map(ChainId::from).chain([ChainId::DEFERRED])
        };
        match self.uses_lists {
            true => get_ids().flat_map(|id| self.lists.iter(id)).count(),
            false => self.blocks.estimate_count(get_ids),
        }
    }

    /// A slot's entries, in order.
    pub(super) fn entries(&self, slot: Slot) -> impl Iterator<Item = (Index, Location)> {
        self.chain_entries(slot.into(), slot.level)
    }

    pub(super) fn deferred_entries(&self) -> impl Iterator<Item = (Index, Location)> {
        self.chain_entries(ChainId::DEFERRED, Level::LOWEST)
    }

    fn chain_entries(&self, id: ChainId, level: Level) -> impl Iterator<Item = (Index, Location)> {
        let named = self.blocks.walk(id).flat_map(move |block| {
            let members = self.blocks.members(block);
            members.map(move |(offset, index)| (index, Location { block, offset, level }))
        });
        named
            .filter(|(_, location)| {
                !self.pending_unlinks[..self.pending_unlink_count].contains(location)
            })
            .chain(
                self.lists.iter(id).map(move |index| (index, Location::in_list(id, index, level))),
            )
    }

    pub(super) fn check_invariants(&self, now: u64) {
        let get_ids = || self.occupancy.all(now).map(ChainId::from).chain([ChainId::DEFERRED]);
        self.lists.check_invariants(get_ids());
        self.blocks.check_invariants(get_ids());
        for slot in self.occupancy.all(now) {
            assert!(!self.is_empty(slot.into()));
            assert!(self.idle_until <= self.work_at(slot));
            if slot.level > Level::LOWEST {
                assert!(self.no_cascade_until <= self.work_at(slot));
                assert!(now <= slot.empty_by());
            }
        }
    }
}
