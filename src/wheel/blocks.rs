//! The slots of a large wheel: chains of blocks of entry indices, with O(1) removal.
//!
//! Following links from entry to entry waits for one cache miss after another.
//! A block names 64 entries at once, so their misses overlap. No block in a
//! chain is empty.

use std::hint::cold_path;
use std::iter;

use slab::Slab;

use super::location::{BlockId, ChainId, End};
use super::page::{Index, set_bits};
use super::slot::SLOTS;

pub(super) const BLOCK_LEN: usize = u64::BITS as usize;

#[derive(Clone, Copy)]
pub(super) struct Chain {
    pub(super) front: BlockId,
    pub(super) back: BlockId,
    pub(super) blocks: u32,
    /// The most blocks that it has had since it was last empty.
    pub(super) peak_blocks: u32,
    /// A guess at the last offset in use in `back`. While it is right, an append knows where to
    /// store before the block's bitmap has been loaded.
    last_offset: u8,
}

impl Chain {
    const EMPTY: Self = Self::with_ends(BlockId::NONE, 0);

    const fn with_ends(block: BlockId, blocks: u32) -> Self {
        Self { front: block, back: block, blocks, peak_blocks: blocks, last_offset: 0 }
    }

    /// Claims the offset after the last one that is set in `live`, the bitmap of `back`.
    #[inline(always)]
    fn claim_next_offset(&mut self, live: u64) -> Option<u32> {
        let mut last = u32::from(self.last_offset);
        if live.wrapping_shr(last) != 1 {
            cold_path();
            last = live.checked_ilog2()?;
        }
        (last + 1 < u64::BITS).then(|| {
            self.last_offset = last as u8 + 1;
            last + 1
        })
    }

    #[inline]
    fn join(&mut self, links: &mut Slab<Links>, before: BlockId, after: BlockId) {
        match links.get_mut(before.key()) {
            Some(links) => links.after = after,
            None => self.front = after,
        }
        match links.get_mut(after.key()) {
            Some(links) => links.before = before,
            None => self.back = before,
        }
    }
}

struct Links {
    before: BlockId,
    after: BlockId,
    chain: ChainId,
}

/// A block's fields are in parallel arrays, so that a cancel touches only the small `live`.
pub(super) struct Blocks {
    /// By [`ChainId::get_index`].
    chains: Vec<Chain>,
    links: Slab<Links>,
    /// One bit for each offset in use.
    live: Vec<u64>,
    members: Vec<[Index; BLOCK_LEN]>,
}

impl Blocks {
    pub(super) fn with_capacity(entries: usize) -> Self {
        // Each slot in use has a block that is not full.
        let blocks = entries / BLOCK_LEN + entries.min(2 * SLOTS);
        Self {
            chains: Vec::new(),
            links: Slab::with_capacity(blocks),
            live: Vec::with_capacity(blocks),
            members: Vec::with_capacity(blocks),
        }
    }

    #[inline(always)]
    pub(super) fn get_chain(&self, id: ChainId) -> &Chain {
        self.chains.get(id.get_index()).unwrap_or(&Chain::EMPTY)
    }

    /// Adds an entry at that end of a chain, if there is a block there and it has room.
    #[inline(always)]
    pub(super) fn push(&mut self, id: ChainId, end: End, index: Index) -> Option<(BlockId, u16)> {
        let chain = self.chains.get_mut(id.get_index())?;
        let block = if end == End::Front { chain.front } else { chain.back };
        let (live, members) = (self.live.get_mut(block.key())?, self.members.get_mut(block.key())?);
        let offset = match end {
            End::Front => (*live & 1 == 0).then(|| (*live >> 1).trailing_zeros())?,
            End::Back => chain.claim_next_offset(*live)?,
        };
        *live |= 1 << offset;
        members[offset as usize % BLOCK_LEN] = index;
        Some((block, offset as u16))
    }

    /// Adds a block at that end of a chain, with one entry in it.
    #[inline(always)]
    pub(super) fn extend(&mut self, id: ChainId, end: End, index: Index) -> (BlockId, u16) {
        let block = BlockId(self.links.vacant_key() as u32);
        if id.get_index() >= self.chains.len() || block.key() == self.live.len() {
            self.grow(id, block);
        }
        let chain = &mut self.chains[id.get_index()];
        let (before, after, offset) = match end {
            End::Front => (BlockId::NONE, chain.front, BLOCK_LEN - 1),
            End::Back => (chain.back, BlockId::NONE, 0),
        };
        self.links.insert(Links { before, after, chain: id });
        if chain.blocks == 0 {
            *chain = Chain::with_ends(block, 1);
        } else {
            chain.join(&mut self.links, before, block);
            chain.join(&mut self.links, block, after);
            chain.blocks += 1;
            chain.peak_blocks = chain.peak_blocks.max(chain.blocks);
            chain.last_offset = 0;
            // It is likely to fill, so its cache lines had better miss together.
            self.members[block.key()] = [Index::default(); BLOCK_LEN];
        }
        self.live[block.key()] = 1 << offset;
        self.members[block.key()][offset] = index;
        (block, offset as u16)
    }

    #[inline(never)]
    fn grow(&mut self, id: ChainId, block: BlockId) {
        if id.get_index() >= self.chains.len() {
            let chain_count = id.get_index().next_multiple_of(64) + 1;
            self.chains.reserve_exact(chain_count - self.chains.len());
            self.chains.resize(chain_count, Chain::EMPTY);
        }
        if block.key() == self.live.len() {
            // Doubling could cost every timer four more bytes.
            if self.members.len() == self.members.capacity() {
                self.members.reserve_exact(self.members.len() / 2 + 4);
            }
            self.members.push([Index::default(); BLOCK_LEN]);
            self.live.push(0);
        }
    }

    /// Returns whether there is such a block and it is now empty, and so must be
    /// [`free`](Self::free)d.
    #[inline]
    pub(super) fn clear(&mut self, block: BlockId, offset: u16) -> bool {
        self.live.get_mut(block.key()).is_some_and(|live| {
            *live &= !(1 << offset);
            *live == 0
        })
    }

    /// Returns the block's chain if that is now empty.
    #[inline]
    pub(super) fn free(&mut self, block: BlockId) -> Option<ChainId> {
        let links = self.links.remove(block.key());
        let chain = &mut self.chains[links.chain.get_index()];
        if chain.blocks == 1 {
            *chain = Chain::EMPTY;
            return Some(links.chain);
        }
        chain.join(&mut self.links, links.before, links.after);
        chain.blocks -= 1;
        None
    }

    #[inline]
    pub(super) fn has_several(&self, block: BlockId) -> bool {
        let live = self.live[block.key()];
        live & live.wrapping_sub(1) != 0
    }

    #[inline]
    pub(super) fn count(&self, block: BlockId) -> usize {
        self.live[block.key()].count_ones() as usize
    }

    /// A block's offsets and entries, front first.
    #[inline]
    pub(super) fn members(&self, block: BlockId) -> impl Iterator<Item = (u16, Index)> {
        let members = &self.members[block.key()];
        set_bits(self.live[block.key()]).map(|offset| (offset, members[usize::from(offset)]))
    }

    /// A chain's blocks, front first.
    pub(super) fn walk(&self, id: ChainId) -> impl Iterator<Item = BlockId> {
        let front = self.get_chain(id).front.some();
        iter::successors(front, |block| self.links[block.key()].after.some())
    }

    /// How many entries these chains have. To take bounded time, it assumes that the blocks
    /// beyond a sample are as full as those.
    pub(super) fn estimate_count<I: Iterator<Item = ChainId>>(
        &self,
        get_ids: impl Fn() -> I,
    ) -> usize {
        const SAMPLE: usize = 2048;
        let blocks: u64 = get_ids().map(|id| u64::from(self.get_chain(id).blocks)).sum();
        let sample = get_ids().flat_map(|id| self.walk(id)).take(SAMPLE);
        let timers: usize = sample.map(|block| self.count(block)).sum();
        (timers as u64 * blocks.max(SAMPLE as u64) / SAMPLE as u64) as usize
    }

    /// `ids` are the chains that may have blocks.
    pub(super) fn check_invariants(&self, ids: impl Iterator<Item = ChainId>) {
        let mut block_count = 0;
        for id in ids {
            let (chain, mut before) = (self.get_chain(id), BlockId::NONE);
            for block in self.walk(id) {
                assert!(self.count(block) > 0);
                assert_eq!(self.links[block.key()].before, before);
                assert_eq!(self.links[block.key()].chain, id);
                before = block;
            }
            assert_eq!(chain.back, before);
            assert_eq!(chain.blocks as usize, self.walk(id).count());
            assert!(chain.blocks <= chain.peak_blocks);
            block_count += chain.blocks as usize;
        }
        assert_eq!(block_count, self.links.len());
    }
}
