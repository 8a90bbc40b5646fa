//! One lock's share of the keys: a hash table and a wheel.
//!
//! The table holds a key, its value and its deadline. The wheel holds only the key's hash, at a
//! tick that is never after that deadline. So postponing writes the table alone, and the key is
//! linked again when its old link expires.
//!
//! A link's serial number is a Lamport clock: it rises within a stripe, and within a thread.
//! Merging the stripes by it gives each thread's order of insertion.

use std::cell::Cell;
use std::mem;
use std::num::NonZeroU64;
use std::ops::DerefMut;

use hashbrown::HashTable;

use super::segments::{Hashed, SegmentedTable, widen};
use crate::clock::{Deadline, Tick};
use crate::error::Refusal;
use crate::queue::QueueStore;
use crate::scheduler::Origin;
use crate::ticker::{Expired, Order, Shard, Store};
use crate::wheel::{Index, TimerId};

/// A stripe with up to this many keys is in the cache, and hides no latency by deferring work.
/// It is low under the fuzzer, so that it reaches that deferral.
const MAX_CACHED_LEN: usize = if cfg!(fuzzing) { 1 } else { 512 };

/// How many expiring keys are fetched into the cache together.
const PREFETCH_INTERVAL: usize = 16;

/// Above the serial number of any task, so that a key's id names none.
const FIRST_SERIAL: NonZeroU64 = NonZeroU64::new(1 << 63).unwrap();

thread_local!(static LAST_SERIAL: Cell<NonZeroU64> = const { Cell::new(FIRST_SERIAL) });

pub(crate) struct Entry<K, V> {
    pub(super) key: K,
    pub(super) value: V,
    pub(super) origin: Origin,
    pub(super) timer: KeyTimer,
}

#[derive(Clone, Copy)]
pub(super) struct KeyTimer {
    /// The deadline, unless it is by the wall clock.
    tick: Tick,
    /// The link's index, with `WALL_FLAG`.
    link: u32,
    pub(super) hash: u32,
}

const WALL_FLAG: u32 = 1 << 31;

impl KeyTimer {
    #[inline]
    fn get_index(self) -> Index {
        Index(self.link & !WALL_FLAG)
    }

    #[inline]
    fn get_monotonic_tick(self) -> Option<Tick> {
        (self.link & WALL_FLAG == 0).then_some(self.tick)
    }
}

impl<K, V> Hashed for Entry<K, V> {
    #[inline]
    fn get_hash(&self) -> u32 {
        self.timer.hash
    }
}

/// A key whose [`Due`](crate::Due) is out. A cancel or insert of the key removes it.
pub(super) struct Delivered<K> {
    pub(super) key: K,
    pub(super) hash: u32,
    pub(super) id: TimerId,
}

pub(crate) struct Stripe<K, V> {
    pub(super) entries: SegmentedTable<Entry<K, V>>,
    pub(super) links: Links,
    pub(super) delivered: HashTable<Delivered<K>>,
    /// How many of the next keys to expire have been prefetched.
    prefetched_count: usize,
}

pub(super) struct Links {
    pub(super) shard: Shard<u32>,
    /// A link that no entry names any more. The next call removes it while that waits for its bucket.
    pending_removal: Option<Index>,
    last_serial: NonZeroU64,
}

impl Links {
    #[inline(always)]
    pub(super) fn create_timer(
        &mut self,
        hash: u32,
        deadline: Deadline,
    ) -> Result<KeyTimer, Refusal> {
        self.last_serial = self.last_serial.max(LAST_SERIAL.get()).saturating_add(1);
        LAST_SERIAL.set(self.last_serial);
        let inserted = self.shard.insert(Some(self.last_serial), deadline, hash);
        let Index(index) = inserted.map_err(|rejected| rejected.into_parts().0)?.index();
        Ok(match deadline.get_monotonic_tick() {
            Some(tick) => KeyTimer { tick, link: index, hash },
            None => KeyTimer { tick: 0, link: index | WALL_FLAG, hash },
        })
    }

    #[inline]
    pub(super) fn move_timer(
        &mut self,
        timer: &mut KeyTimer,
        deadline: Deadline,
    ) -> Result<(), Refusal> {
        match (timer.get_monotonic_tick(), deadline.get_monotonic_tick()) {
            // A link that is due may have been deferred, and would then be relinked too late.
            (Some(old), Some(new)) if old <= new && old > self.shard.wheel.now() => {
                timer.tick = new
            }
            _ => {
                let new_timer = self.create_timer(timer.hash, deadline)?;
                self.remove_timer(mem::replace(timer, new_timer));
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn remove_timer(&mut self, timer: KeyTimer) {
        self.finish_removal();
        self.pending_removal = Some(timer.get_index());
        if self.shard.wheel.len() <= MAX_CACHED_LEN {
            self.finish_removal();
        }
    }

    #[inline]
    fn finish_removal(&mut self) {
        if let Some(index) = self.pending_removal.take() {
            let id = self.shard.wheel.id_at(index).expect("a link stays until it is removed here");
            self.shard.remove(id);
        }
    }

    pub(super) fn get_deadline(&self, timer: KeyTimer) -> Tick {
        let get_wall_tick = || self.shard.get_deadline(self.shard.wheel.id_at(timer.get_index())?);
        timer.get_monotonic_tick().or_else(get_wall_tick).expect("every entry has a link")
    }
}

impl<K, V> Stripe<K, V> {
    /// Starts loading the key's bucket, and does deferred work during that cache miss.
    #[inline]
    pub(super) fn prefetch(&mut self, hash: u32) {
        self.entries.prefetch(hash);
        self.links.finish_removal();
    }

    /// Makes a [`Due::again`](crate::Due::again) fail. The caller drops the result outside the lock.
    #[inline]
    pub(super) fn remove_delivered(
        &mut self,
        hash: u32,
        is_match: impl FnMut(&Delivered<K>) -> bool,
    ) -> Option<K> {
        if self.delivered.is_empty() {
            return None;
        }
        let (removed, _) = self.delivered.find_entry(widen(hash), is_match).ok()?.remove();
        if self.delivered.len() < self.delivered.num_buckets() / 64 {
            self.delivered.shrink_to(2 * self.delivered.len(), |delivered| widen(delivered.hash));
        }
        Some(removed.key)
    }

    /// Empties the stripe.
    pub(super) fn drain_entries(&mut self) -> impl Iterator<Item = Entry<K, V>> + use<K, V> {
        self.links.pending_removal = None;
        drop(self.links.shard.drain());
        mem::replace(&mut self.entries, SegmentedTable::new()).into_entries()
    }

    fn prefetch_due_entries(&mut self) {
        let due = self.links.shard.wheel.peek_due().take(PREFETCH_INTERVAL);
        self.prefetched_count = due.map(|(_, &hash)| self.entries.prefetch(hash)).count();
    }
}

impl<K, V> Store for Stripe<K, V> {
    type Payload = u32;

    fn from_shard(shard: Shard<u32>) -> Self {
        let links = Links { shard, pending_removal: None, last_serial: FIRST_SERIAL };
        Self {
            entries: SegmentedTable::new(),
            links,
            delivered: HashTable::new(),
            prefetched_count: 0,
        }
    }

    #[inline]
    fn get_shard(&mut self) -> &mut Shard<u32> {
        &mut self.links.shard
    }

    fn len(&mut self) -> usize {
        self.entries.len()
    }

    fn maintain(&mut self, now: Tick) {
        self.links.shard.maintain(now, |index, &hash| {
            self.entries
                .find(hash, |entry| entry.timer.get_index() == index)?
                .timer
                .get_monotonic_tick()
        });
    }

    fn shrink_to_fit(&mut self) {
        self.links.finish_removal();
        self.links.shard.shrink_to_fit();
        self.entries.shrink_to_fit();
    }
}

impl<K, V> QueueStore for Stripe<K, V> {
    type Item = Entry<K, V>;

    const ORDER: Order = Order::Merge(usize::MAX);

    #[inline]
    fn take_expired(&mut self, Expired { id, tick, .. }: Expired) -> Option<Self::Item> {
        self.prefetched_count = self.prefetched_count.saturating_sub(1);
        if self.prefetched_count == 0 && self.entries.len() > MAX_CACHED_LEN {
            self.prefetch_due_entries();
        }
        let hash = *self.links.shard.wheel.get_mut(id)?;
        let is_match = |entry: &Entry<K, V>| entry.timer.get_index() == id.index();
        let Some(entry) = self.entries.find_mut(hash, is_match) else {
            self.links.finish_removal();
            return None;
        };
        self.links.shard.remove(id);
        if let Some(later) = entry.timer.get_monotonic_tick().filter(|&deadline| deadline > tick) {
            let relinked = self.links.create_timer(hash, Deadline::Tick(later));
            entry.timer = relinked.expect("its old link has made room");
            return None;
        }
        self.entries.remove(hash, is_match)
    }

    fn drain<G: DerefMut<Target = Self>>(mut guard: G, sink: impl FnMut(Self::Item)) {
        let entries = guard.drain_entries();
        drop(guard);
        entries.for_each(sink);
    }
}
