//! A page of entries. An entry keeps its key for life, also when the page is packed.

use std::hint::black_box;
use std::num::NonZeroU64;
use std::{iter, mem, slice, vec};

use slab::Slab;

const PAGE_BITS: u32 = 10;
pub(super) const PAGE_LEN: usize = 1 << PAGE_BITS;

/// An entry's page and its key there.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug)]
pub(crate) struct Index(pub(crate) u32);

impl Index {
    #[inline]
    pub(super) fn new(page: usize, key: usize) -> Self {
        Self((page << PAGE_BITS | key) as u32)
    }

    #[inline]
    pub(super) fn page(self) -> usize {
        self.0 as usize >> PAGE_BITS
    }

    #[inline]
    pub(super) fn key(self) -> usize {
        self.0 as usize % PAGE_LEN
    }
}

/// The entries are all in `slab` or all in `packed`.
pub(super) struct Page<T> {
    pub(super) slab: Slab<T>,
    /// The survivors of a page that has released its slab, sorted by key.
    packed: Vec<(usize, T)>,
}

impl<T> Page<T> {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        Self { slab: Slab::with_capacity(capacity), packed: Vec::new() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slab.len() + self.packed.len()
    }

    #[inline]
    pub(super) fn is_allocated(&self) -> bool {
        self.slab.capacity() > 0
    }

    #[inline(always)]
    pub(super) fn get(&self, key: usize) -> Option<&T> {
        self.slab.get(key).or_else(|| Some(&self.packed[find_packed(&self.packed, key)?].1))
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        let packed = &mut self.packed;
        self.slab.get_mut(key).or_else(|| find_packed(packed, key).map(|at| &mut packed[at].1))
    }

    /// `take` gets the entry directly from the slab. Returning it would copy it repeatedly.
    #[inline(always)]
    pub(super) fn remove<R>(&mut self, key: usize, take: impl FnOnce(T) -> R) -> Option<R> {
        match self.slab.try_remove(key) {
            Some(entry) => Some(take(entry)),
            None => self.remove_packed(key).map(take),
        }
    }

    #[cold]
    fn remove_packed(&mut self, key: usize) -> Option<T> {
        let at = find_packed(&self.packed, key)?;
        let (_, entry) = self.packed.remove(at);
        if self.packed.len() <= self.packed.capacity() / 4 {
            self.packed.shrink_to_fit();
        }
        Some(entry)
    }

    /// Releases the slab, and keeps only the survivors.
    pub(super) fn pack(&mut self) {
        self.packed.reserve_exact(self.slab.len());
        let survivor_count = self.slab.len();
        self.packed.extend(mem::take(&mut self.slab).into_iter().take(survivor_count));
        self.packed.shrink_to_fit();
    }

    /// Prepares `slab` for inserts. The first page grows on demand, so that few timers take
    /// little memory. It prefetches the vacancies, as the slab finds them one miss at a time.
    pub(super) fn prepare_for_inserts(&mut self, page_index: usize) {
        if !self.packed.is_empty() {
            self.slab = mem::take(&mut self.packed).into_iter().collect();
            self.slab.shrink_to_fit();
        } else if self.slab.is_empty() {
            self.slab.clear();
        } else {
            black_box((0..PAGE_LEN).filter(|&key| self.slab.contains(key)).count());
        }
        if page_index > 0 {
            self.slab.reserve_exact(PAGE_LEN - self.slab.len());
        }
    }
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

pub(super) type PageIter<'a, T> = iter::Chain<
    slab::Iter<'a, T>,
    iter::Map<slice::Iter<'a, (usize, T)>, fn(&(usize, T)) -> (usize, &T)>,
>;
pub(super) type PageIterMut<'a, T> = iter::Chain<
    slab::IterMut<'a, T>,
    iter::Map<slice::IterMut<'a, (usize, T)>, fn(&mut (usize, T)) -> (usize, &mut T)>,
>;
pub(super) type PageIntoIter<T> = iter::Chain<slab::IntoIter<T>, vec::IntoIter<(usize, T)>>;

impl<'a, T> IntoIterator for &'a Page<T> {
    type Item = (usize, &'a T);
    type IntoIter = PageIter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        let borrow: fn(&(usize, T)) -> (usize, &T) = |(key, entry)| (*key, entry);
        self.slab.iter().chain(self.packed.iter().map(borrow))
    }
}

impl<'a, T> IntoIterator for &'a mut Page<T> {
    type Item = (usize, &'a mut T);
    type IntoIter = PageIterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        let borrow: fn(&mut (usize, T)) -> (usize, &mut T) = |(key, entry)| (*key, entry);
        self.slab.iter_mut().chain(self.packed.iter_mut().map(borrow))
    }
}

impl<T> IntoIterator for Page<T> {
    type Item = (usize, T);
    type IntoIter = PageIntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.slab.into_iter().chain(self.packed)
    }
}

#[cold]
fn find_packed<T>(packed: &[(usize, T)], key: usize) -> Option<usize> {
    packed.binary_search_by_key(&key, |(key, _)| *key).ok()
}

#[inline]
pub(super) fn set_bits(mut bits: u64) -> impl Iterator<Item = u16> {
    iter::from_fn(move || {
        let lowest = NonZeroU64::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(lowest as u16)
    })
}
