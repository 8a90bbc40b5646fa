//! The slots of a small wheel: circular doubly linked lists of entry indices.
//!
//! A list costs two bytes and a timer four, however the timers are spread. Following links is
//! fast only while they are in the cache, so a large wheel uses chains of blocks instead.

use std::hint::select_unpredictable;
use std::{iter, mem};

use super::location::{ChainId, End};
use super::page::Index;
use super::slot::SLOTS;

const NONE: u16 = u16::MAX;

/// A small wheel stays far below this, as a page is added only when most are nearly full.
const MAX_NODES: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Node {
    previous: u16,
    next: u16,
}

#[derive(Default)]
pub(super) struct Lists {
    /// The first node of each list. It grows a level at a time.
    heads: Vec<u16>,
    /// By entry index. Only the nodes of linked entries are meaningful.
    nodes: Vec<Node>,
}

impl Lists {
    pub(super) fn with_capacity(entry_count: usize) -> Self {
        let mut lists = Self::default();
        if entry_count > 0 {
            lists.grow(2 * SLOTS, entry_count - 1);
        }
        lists
    }

    fn grow(&mut self, head_index: usize, node_index: usize) {
        assert!(node_index < MAX_NODES, "node_index must be below {MAX_NODES}, got {node_index}");
        if head_index >= self.heads.len() {
            let head_count = head_index.next_multiple_of(SLOTS) + 1;
            self.heads.reserve_exact(head_count - self.heads.len());
            self.heads.resize(head_count, NONE);
        }
        if node_index >= self.nodes.len() {
            let node_count = (node_index + 1).next_multiple_of(16);
            self.nodes.resize(node_count, Node { previous: NONE, next: NONE });
        }
    }

    /// Returns whether the list was empty.
    #[inline(always)]
    pub(super) fn push(&mut self, id: ChainId, end: End, index: Index) -> bool {
        let (head_index, node_index) = (id.get_index(), index.0 as usize);
        let (head, nodes) = match self.heads.get_mut(head_index) {
            Some(head) if node_index < self.nodes.len() => (head, &mut self.nodes[..]),
            _ => return self.grow_and_push(id, end, index),
        };
        let (node, next) = (node_index as u16, *head);
        // `NONE` is beyond every node.
        let Some(first) = nodes.get_mut(usize::from(next)) else {
            nodes[node_index] = Node { previous: node, next: node };
            *head = node;
            return true;
        };
        let previous = mem::replace(&mut first.previous, node);
        nodes[usize::from(previous)].next = node;
        nodes[node_index] = Node { previous, next };
        if end == End::Front {
            *head = node;
        }
        false
    }

    #[cold]
    #[inline(never)]
    fn grow_and_push(&mut self, id: ChainId, end: End, index: Index) -> bool {
        self.grow(id.get_index(), index.0 as usize);
        self.push(id, end, index)
    }

    /// Returns whether the list is now empty.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: ChainId, index: Index) -> bool {
        let (head, nodes) = (&mut self.heads[id.get_index()], &mut self.nodes[..]);
        let node = index.0 as u16;
        let Node { previous, next } = nodes[usize::from(node)];
        nodes[usize::from(previous)].next = next;
        nodes[usize::from(next)].previous = previous;
        let successor = select_unpredictable(next == node, NONE, next);
        *head = select_unpredictable(*head == node, successor, *head);
        next == node
    }

    #[inline(always)]
    pub(super) fn front(&self, id: ChainId) -> Option<Index> {
        let head = *self.heads.get(id.get_index())?;
        (head != NONE).then_some(Index(head.into()))
    }

    #[inline]
    pub(super) fn back(&self, id: ChainId) -> Option<Index> {
        Some(Index(self.nodes[self.front(id)?.0 as usize].previous.into()))
    }

    /// A list's entries, front first.
    #[inline]
    pub(super) fn iter(&self, id: ChainId) -> impl Iterator<Item = Index> {
        let front = self.front(id);
        iter::successors(front, move |index| {
            Some(Index(self.nodes[index.0 as usize].next.into()))
                .filter(|&next| Some(next) != front)
        })
    }

    /// `ids` are the lists that may have entries.
    pub(super) fn check_invariants(&self, ids: impl Iterator<Item = ChainId>) {
        let mut list_count = 0;
        for id in ids {
            list_count += usize::from(self.front(id).is_some());
            for index in self.iter(id) {
                let next = self.nodes[index.0 as usize].next;
                assert_eq!(u32::from(self.nodes[usize::from(next)].previous), index.0);
            }
        }
        assert_eq!(list_count, self.heads.iter().filter(|&&head| head != NONE).count());
    }
}
