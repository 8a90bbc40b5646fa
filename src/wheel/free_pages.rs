//! Which page to fill next, and which to release.
//!
//! Empty pages are filled first, so timers that were added together lie together. Failing
//! that, the page that most recently became reusable is filled, which leaves the others time
//! to empty. A page is added only when all but a few are more than seven eighths full.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use super::page::{PAGE_LEN, Page};

/// A page with at most this many entries is worth fetching into the cache for inserts.
const REUSABLE_LEN: usize = PAGE_LEN / 8 * 7;

/// A page with at most this many entries is worth packing.
const SPARSE_LEN: usize = PAGE_LEN / 8;

/// This many sparse pages always keep their memory, so that small bursts do not allocate.
const RETAINED_PAGES: usize = 4;

/// This many pages with the latest removals are not filled, as they are likely to be emptying.
const DRAINING_PAGES: usize = 4;

/// The most pages that are packed at once.
pub(super) const MAX_RELEASED_PAGES: usize = 8;

/// A stack that holds each page at most once. A page may have changed since it was pushed.
#[derive(Default)]
struct PageStack {
    pages: Vec<u32>,
    contains: Vec<bool>,
}

impl PageStack {
    fn push(&mut self, page: usize) {
        if page >= self.contains.len() {
            self.contains.resize(page + 1, false);
        }
        if !mem::replace(&mut self.contains[page], true) {
            self.pages.push(page as u32);
        }
    }

    fn pop_until(&mut self, mut is_suitable: impl FnMut(usize) -> bool) -> Option<usize> {
        loop {
            let page = self.pages.pop()? as usize;
            self.contains[page] = false;
            if is_suitable(page) {
                return Some(page);
            }
        }
    }
}

#[derive(Default)]
pub(super) struct FreePages {
    empty: PageStack,
    /// With `draining`, every page that is not being filled and has at most `REUSABLE_LEN` entries.
    reusable: PageStack,
    draining: VecDeque<usize>,
    /// The allocated pages among those that have at most `SPARSE_LEN` entries.
    sparse: BTreeSet<u32>,
    /// How many pages own a slab. The owner of the pages keeps it current.
    pub(super) allocated_count: usize,
}

impl FreePages {
    /// Whether a removal that leaves `len` entries must be [recorded](Self::record). One test
    /// covers the three thresholds and a few other lengths.
    #[inline(always)]
    pub(super) fn is_threshold(len: usize) -> bool {
        len.is_multiple_of(SPARSE_LEN)
    }

    #[cold]
    pub(super) fn record(&mut self, page: usize, len: usize, is_allocated: bool) {
        if len <= REUSABLE_LEN && !self.draining.contains(&page) {
            self.draining.push_back(page);
        }
        if self.draining.len() > DRAINING_PAGES {
            self.draining.pop_front().into_iter().for_each(|page| self.reusable.push(page));
        }
        if len <= SPARSE_LEN && is_allocated {
            self.sparse.insert(page as u32);
        }
        if len == 0 && is_allocated {
            self.empty.push(page);
        }
    }

    pub(super) fn record_packed(&mut self, page: usize) {
        self.allocated_count -= 1;
        self.reusable.push(page);
        self.sparse.remove(&(page as u32));
    }

    pub(super) fn pop_for_inserts<T>(&mut self, pages: &[Page<T>]) -> Option<usize> {
        let is_empty = |page: usize| pages[page].len() == 0 && pages[page].is_allocated();
        let is_reusable = |page: usize| pages[page].len() <= REUSABLE_LEN;
        let page =
            self.empty.pop_until(is_empty).or_else(|| self.reusable.pop_until(is_reusable))?;
        self.sparse.remove(&(page as u32));
        Some(page)
    }

    /// Whether more than half of the allocated pages are sparse.
    fn has_surplus(&self) -> bool {
        self.sparse.len() > RETAINED_PAGES.max(self.allocated_count / 2)
    }

    /// A page to pack: the last, so that the allocator is likely to return it to the system. The
    /// page of the latest removal is spared, as more are likely to follow.
    pub(super) fn find_surplus(&self, spared: usize) -> Option<usize> {
        self.has_surplus()
            .then(|| self.sparse.iter().map(|&page| page as usize).rfind(|&page| page != spared))?
    }

    pub(super) fn check_invariants(&self, page: usize, len: usize) {
        let is_listed =
            self.draining.contains(&page) || self.reusable.pages.contains(&(page as u32));
        assert!(len > REUSABLE_LEN || is_listed);
    }
}
