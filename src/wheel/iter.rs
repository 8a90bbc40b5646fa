//! The wheel as a collection: iterators, and operations on all of its timers.

use std::iter::FusedIterator;
use std::{fmt, mem, slice, vec};

use super::arena::{Arena, ArenaIter};
use super::id::TimerId;
use super::levels::Levels;
use super::page::{Page, PageIntoIter, PageIter, PageIterMut};
use super::timing_wheel::{Entry, Wheel};

impl<T> Wheel<T> {
    /// Every timer, in no particular order.
    pub fn iter(&self) -> WheelIter<'_, T> {
        WheelIter { entries: self.entries.iter(), shard: self.shard }
    }

    /// Every timer with a mutable value, in no particular order.
    ///
    /// ```
    /// let mut wheel = wheelwork::Wheel::new();
    /// let id = wheel.insert(10, 1);
    /// for (_, attempt_count) in wheel.iter_mut() {
    ///     *attempt_count += 1;
    /// }
    /// assert_eq!(wheel.get(id), Some(&2));
    /// ```
    pub fn iter_mut(&mut self) -> WheelIterMut<'_, T> {
        WheelIterMut { entries: self.entries.iter_mut(), shard: self.shard }
    }

    /// Cancels the timers for which `keep` returns `false`. It visits each timer once, in no
    /// particular order.
    ///
    /// ```
    /// let mut wheel = wheelwork::Wheel::from_iter([(10, "peer-1"), (20, "peer-2"), (30, "peer-1")]);
    /// wheel.retain(|_, peer| *peer != "peer-1");
    /// assert_eq!((wheel.len(), wheel.next_wake()), (1, Some(20)));
    /// ```
    pub fn retain(&mut self, mut keep: impl FnMut(TimerId, &mut T) -> bool) {
        let mut ids = Vec::new();
        for page in 0..self.get_page_count() {
            let entries = self.entries.iter_page(page);
            ids.extend(entries.map(|(index, entry)| self.id(index, entry.serial)));
            for id in ids.drain(..) {
                if self.get_mut(id).is_some_and(|value| !keep(id, value)) {
                    self.cancel(id);
                }
            }
        }
    }

    /// Cancels every timer. The wheel keeps its memory and its [`now`](Self::now).
    pub fn clear(&mut self) {
        self.retain(|_, _| false);
    }

    /// Empties the wheel at once and yields its values, in no particular order.
    pub fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        self.levels = Levels::new(true, 0);
        let entries = mem::replace(&mut self.entries, Arena::with_capacity(0));
        entries.into_entries().map(|(_, entry)| entry.value)
    }
}

/// The ids and values of a wheel, from [`Wheel::iter`].
pub struct WheelIter<'a, T> {
    entries: ArenaIter<slice::Iter<'a, Page<Entry<T>>>, PageIter<'a, Entry<T>>>,
    shard: u32,
}

/// The ids and mutable values of a wheel, from [`Wheel::iter_mut`].
pub struct WheelIterMut<'a, T> {
    entries: ArenaIter<slice::IterMut<'a, Page<Entry<T>>>, PageIterMut<'a, Entry<T>>>,
    shard: u32,
}

/// The ids and values of a consumed wheel, in no particular order.
pub struct WheelIntoIter<T> {
    entries: ArenaIter<vec::IntoIter<Page<Entry<T>>>, PageIntoIter<Entry<T>>>,
    shard: u32,
}

/// Implements the iterator traits. `$borrow` is how an item holds its value.
macro_rules! impl_iterator {
    ($name:ident $(<$lifetime:lifetime>)?, $value:ty $(, $($borrow:tt)+)?) => {
        impl<$($lifetime,)? T> Iterator for $name<$($lifetime,)? T> {
            type Item = (TimerId, $value);

            #[inline]
            fn next(&mut self) -> Option<Self::Item> {
                let (index, entry) = self.entries.next()?;
                Some((TimerId::new(entry.serial, index, self.shard), $($($borrow)+)? entry.value))
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.entries.size_hint()
            }
        }

        impl<$($lifetime,)? T> ExactSizeIterator for $name<$($lifetime,)? T> {}

        impl<$($lifetime,)? T> FusedIterator for $name<$($lifetime,)? T> {}

        impl<$($lifetime,)? T> fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).field("len", &self.len()).finish_non_exhaustive()
            }
        }
    };
}

impl_iterator!(WheelIter<'a>, &'a T, &);
impl_iterator!(WheelIterMut<'a>, &'a mut T, &mut);
impl_iterator!(WheelIntoIter, T);

impl<'a, T> IntoIterator for &'a Wheel<T> {
    type Item = (TimerId, &'a T);
    type IntoIter = WheelIter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut Wheel<T> {
    type Item = (TimerId, &'a mut T);
    type IntoIter = WheelIterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

impl<T> IntoIterator for Wheel<T> {
    type Item = (TimerId, T);
    type IntoIter = WheelIntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        WheelIntoIter { entries: self.entries.into_entries(), shard: self.shard }
    }
}

/// Inserts each `(deadline, value)`.
impl<T> Extend<(u64, T)> for Wheel<T> {
    fn extend<I: IntoIterator<Item = (u64, T)>>(&mut self, timers: I) {
        for (deadline, value) in timers {
            self.insert(deadline, value);
        }
    }
}

/// A wheel at tick 0 with each `(deadline, value)`.
impl<T> FromIterator<(u64, T)> for Wheel<T> {
    fn from_iter<I: IntoIterator<Item = (u64, T)>>(timers: I) -> Self {
        let mut wheel = Self::new();
        wheel.extend(timers);
        wheel
    }
}
