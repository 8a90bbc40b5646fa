//! Where an entry is linked, in terms that lists and chains of blocks share.

use super::page::Index;
use super::slot::{Level, Slot};

/// Names the list or chain of a slot, or that of the deferred entries.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct ChainId(pub(super) u16);

impl ChainId {
    /// Due entries that have left their slots, so that time could move on.
    pub(super) const DEFERRED: Self = Self(u16::MAX);

    /// The deferred chain wraps around to 0, so that it needs no room for higher levels.
    #[inline]
    pub(super) fn get_index(self) -> usize {
        self.0.wrapping_add(1).into()
    }
}

impl From<Slot> for ChainId {
    #[inline]
    fn from(slot: Slot) -> Self {
        Self(slot.position() as u16)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Front,
    Back,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct BlockId(pub(super) u32);

impl BlockId {
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    #[inline]
    pub(super) fn key(self) -> usize {
        self.0 as usize
    }
}

/// A block and an offset in it or, in a list, the entry's index and the list's id. It has no
/// padding, which would be copied in odd pieces.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) struct Location {
    pub(super) block: BlockId,
    pub(super) offset: u16,
    pub(super) level: Level,
}

impl Location {
    pub(super) const UNLINKED: Self =
        Self { block: BlockId::NONE, offset: 0, level: Level::LOWEST };

    #[inline]
    pub(super) fn in_list(id: ChainId, index: Index, level: Level) -> Self {
        Self { block: BlockId(index.0), offset: id.0, level }
    }

    /// The inverse of [`in_list`](Self::in_list), or `None` if it is unlinked.
    #[inline]
    pub(super) fn get_list_node(self) -> Option<(ChainId, Index)> {
        Some((ChainId(self.offset), Index(self.block.some()?.0)))
    }
}
