//! Where a wheel's entries live. An entry keeps its index for life.
//!
//! One large slab would chain its vacancies across all of memory, making each insert wait for
//! a cache miss, and one survivor would retain all of it. Pages are filled one at a time and
//! released one at a time.

use std::iter::Enumerate;
use std::{slice, vec};

use slab::Slab;

use super::free_pages::{FreePages, MAX_RELEASED_PAGES};
use super::page::{Index, PAGE_LEN, Page, PageIntoIter, PageIter, PageIterMut};

const NO_PAGE: usize = usize::MAX;

pub(super) struct Arena<T> {
    pages: Vec<Page<T>>,
    /// The page being filled.
    current: usize,
    free: FreePages,
    len: usize,
}

impl<T> Arena<T> {
    pub(super) fn with_capacity(entries: usize) -> Self {
        let create_page = |_| Page::with_capacity(entries.min(PAGE_LEN));
        let pages = (0..entries.div_ceil(PAGE_LEN)).map(create_page).collect();
        let mut arena = Self { pages, current: NO_PAGE, free: FreePages::default(), len: 0 };
        arena.rebuild_free_pages(if entries > 0 { 0 } else { NO_PAGE });
        arena
    }

    /// Pages that own memory go on top, to be filled before released ones.
    fn rebuild_free_pages(&mut self, current: usize) {
        (self.current, self.free) = (current, FreePages::default());
        for is_allocated in [false, true] {
            let pages = self.pages.iter().enumerate().rev();
            for (index, page) in pages.filter(|(_, page)| page.is_allocated() == is_allocated) {
                self.free.allocated_count += usize::from(is_allocated);
                if index != current {
                    self.free.record(index, page.len(), is_allocated);
                }
            }
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The index of the next entry, and the slab into which the caller must insert that.
    #[inline(always)]
    pub(super) fn reserve(&mut self) -> (Index, &mut Slab<T>) {
        let (current, has_room) = (self.current, |page: &Page<T>| page.slab.len() < PAGE_LEN);
        self.len += 1;
        let (page, slab) = match self.pages.get(current).is_some_and(has_room) {
            true => (current, &mut self.pages[current].slab),
            false => self.open_next_page(),
        };
        (Index::new(page, slab.vacant_key()), slab)
    }

    #[cold]
    fn open_next_page(&mut self) -> (usize, &mut Slab<T>) {
        self.current = self.free.pop_for_inserts(&self.pages).unwrap_or_else(|| {
            self.pages.push(Page::default());
            self.pages.len() - 1
        });
        let page = &mut self.pages[self.current];
        self.free.allocated_count += usize::from(!page.is_allocated());
        page.prepare_for_inserts(self.current);
        (self.current, &mut page.slab)
    }

    #[inline(always)]
    pub(super) fn get(&self, index: Index) -> Option<&T> {
        self.pages.get(index.page())?.get(index.key())
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, index: Index) -> Option<&mut T> {
        self.pages.get_mut(index.page())?.get_mut(index.key())
    }

    /// [`get_mut`](Self::get_mut) that ignores packed pages, and so calls nothing.
    #[inline(always)]
    pub(super) fn get_quickly(&mut self, index: Index) -> Option<&mut T> {
        self.pages.get_mut(index.page())?.slab.get_mut(index.key())
    }

    /// [`remove_if`](Self::remove_if) that gives up where that would call anything.
    #[inline(always)]
    pub(super) fn remove_quickly(
        &mut self,
        index: Index,
        predicate: impl FnOnce(&T) -> bool,
    ) -> Option<T> {
        let slab = &mut self.pages.get_mut(index.page())?.slab;
        if FreePages::is_threshold(slab.len().wrapping_sub(1)) || !predicate(slab.get(index.key())?)
        {
            return None;
        }
        self.len -= 1;
        slab.try_remove(index.key())
    }

    #[inline(always)]
    pub(super) fn remove_if<R>(
        &mut self,
        index: Index,
        predicate: impl FnOnce(&T) -> bool,
        take: impl FnOnce(T) -> R,
    ) -> Option<R> {
        let page = self.pages.get_mut(index.page())?;
        if !predicate(page.get(index.key())?) {
            return None;
        }
        let remaining = page.slab.len().wrapping_sub(1);
        if FreePages::is_threshold(remaining) && index.page() != self.current {
            self.free.record(index.page(), remaining, true);
        }
        self.len -= 1;
        page.remove(index.key(), take)
    }

    pub(super) fn get_page_count(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn iter_page(&self, page: usize) -> impl Iterator<Item = (Index, &T)> {
        let entries = self.pages.get(page).into_iter().flatten();
        entries.map(move |(key, entry)| (Index::new(page, key), entry))
    }

    pub(super) fn iter(&self) -> ArenaIter<slice::Iter<'_, Page<T>>, PageIter<'_, T>> {
        ArenaIter::new(self.pages.iter(), self.len)
    }

    pub(super) fn iter_mut(
        &mut self,
    ) -> ArenaIter<slice::IterMut<'_, Page<T>>, PageIterMut<'_, T>> {
        ArenaIter::new(self.pages.iter_mut(), self.len)
    }

    pub(super) fn into_entries(self) -> ArenaIter<vec::IntoIter<Page<T>>, PageIntoIter<T>> {
        ArenaIter::new(self.pages.into_iter(), self.len)
    }

    #[cold]
    pub(super) fn release_surplus(&mut self, removed: Index) {
        for _ in 0..MAX_RELEASED_PAGES {
            let Some(page) = self.free.find_surplus(removed.page()) else { return };
            self.shrink_page(page);
        }
    }

    /// Packs a page if it is at most half full.
    pub(super) fn shrink_page(&mut self, index: usize) {
        if let Some(page) = self.pages.get_mut(index)
            && page.is_allocated()
            && page.len() <= PAGE_LEN / 2
        {
            page.pack();
            self.free.record_packed(index);
            if index == self.current {
                self.current = NO_PAGE;
            }
        }
    }

    /// Packs every page that is at most half full.
    pub(super) fn shrink_to_fit(&mut self) {
        self.pages.iter_mut().filter(|page| page.len() <= PAGE_LEN / 2).for_each(Page::pack);
        let last_used = self.pages.iter().rposition(|page| page.len() > 0);
        self.pages.truncate(last_used.map_or(0, |page| page + 1));
        self.pages.shrink_to_fit();
        self.rebuild_free_pages(NO_PAGE);
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.len, self.pages.iter().flatten().count());
        for (index, page) in self.pages.iter().enumerate().filter(|(at, _)| *at != self.current) {
            self.free.check_invariants(index, page.len());
        }
    }
}

/// The entries of all `Pages` with their indices. `Entries` iterates over one page.
pub(super) struct ArenaIter<Pages, Entries> {
    pages: Enumerate<Pages>,
    current: Option<(usize, Entries)>,
    remaining: usize,
}

impl<Pages: Iterator, Entries> ArenaIter<Pages, Entries> {
    fn new(pages: Pages, len: usize) -> Self {
        Self { pages: pages.enumerate(), current: None, remaining: len }
    }
}

impl<Pages, Entries, E> Iterator for ArenaIter<Pages, Entries>
where
    Pages: Iterator<Item: IntoIterator<IntoIter = Entries>>,
    Entries: Iterator<Item = (usize, E)>,
{
    type Item = (Index, E);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        loop {
            if let Some((page, entries)) = &mut self.current
                && let Some((key, entry)) = entries.next()
            {
                return Some((Index::new(*page, key), entry));
            }
            let (page, entries) = self.pages.next()?;
            self.current = Some((page, entries.into_iter()));
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}
