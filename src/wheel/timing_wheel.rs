//! The wheel's type, and its operations on single timers.
//!
//! A linked entry is in one slot, which starts no later than its deadline. In
//! level 0 the slot is the deadline itself, or `now` for an overdue entry. Higher
//! up, a postponed entry stays where it is until its slot cascades.

use std::convert::identity;
use std::hint::black_box;
use std::num::NonZeroU64;
use std::{fmt, mem};

use super::arena::Arena;
use super::id::{Serials, TimerId};
use super::levels::Levels;
use super::location::{BlockId, End, Location};
use super::page::{Index, PAGE_LEN};
use super::slot::Level;

/// An automatic shrink relinks every timer in one step, so it waits until at most this many
/// are left: about a millisecond.
const MAX_AUTO_SHRINK_LEN: usize = 8192;

/// Below this peak, an automatic shrink would gain too little.
const MIN_AUTO_SHRINK_PEAK: usize = 3072;

/// Surplus memory is looked for once in so many removals.
const RELEASE_INTERVAL: u8 = 16;

/// Up to so many timers fit in the cache. Their slots can be lists, prefetching them is wasted
/// work, and a cancel unlinks at once. It is low under the fuzzer, so that it reaches blocks.
pub(super) const MAX_SMALL_LEN: usize = if cfg!(fuzzing) { 32 } else { 2048 };

/// In this order, so that touching both ends fetches every cache line of a small one.
#[repr(C)]
pub(super) struct Entry<T> {
    pub(super) serial: NonZeroU64,
    pub(super) deadline: u64,
    pub(super) value: T,
    pub(super) location: Location,
}

impl<T> Entry<T> {
    #[inline]
    fn is(&self, id: TimerId) -> bool {
        self.serial == id.serial
    }

    #[inline]
    fn can_stay_for(&self, deadline: u64) -> bool {
        self.deadline <= deadline && self.location.level > Level::LOWEST
    }
}

/// A hierarchical timing wheel, for event loops and simulations. For deadlines that are
/// `Instant`s, use [`InstantWheel`](crate::InstantWheel).
///
/// Time is a `u64` tick that you move with [`advance`](Self::advance). Insert,
/// cancel and reschedule are O(1). Timers expire in tick order, and within a tick
/// in the order of insertion; a rescheduled timer may take any position in its tick.
///
/// ```
/// use wheelwork::Wheel;
///
/// let mut wheel = Wheel::new();
/// wheel.insert(30, "later");
/// wheel.insert(10, "sooner");
/// let answered = wheel.insert(20, "never");
/// assert_eq!(wheel.cancel(answered), Some("never"));
///
/// let mut expired = Vec::new();
/// while let Some(tick) = wheel.next_wake() {
///     wheel.advance(tick, |value| expired.push((tick, value)));
/// }
/// assert_eq!(expired, [(10, "sooner"), (30, "later")]);
/// ```
pub struct Wheel<T> {
    pub(super) entries: Arena<Entry<T>>,
    pub(super) levels: Levels,
    pub(super) now: u64,
    serials: Serials,
    /// The block whose entries were last pulled into the cache.
    pub(super) last_prefetched: BlockId,
    /// Stamped on ids, for an owner that has several wheels.
    pub(super) shard: u32,
    /// The most entries seen by a release of memory since the last shrink.
    peak_len: usize,
    removal_count: u8,
}

impl<T> Wheel<T> {
    /// The most timers that a wheel holds at once: 2<sup>31</sup>.
    // The crate's own unit tests need a limit that they can reach.
    pub const MAX_TIMERS: usize = if cfg!(test) { 1 << 12 } else { 1 << 31 };

    /// An empty wheel at tick 0. It allocates nothing until the first insert.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// An empty wheel at `tick`.
    pub fn starting_at(tick: u64) -> Self {
        Self { now: tick, ..Self::new() }
    }

    /// An empty wheel at tick 0, with memory reserved for `timers`.
    ///
    /// # Panics
    ///
    /// If `timers` exceeds [`MAX_TIMERS`](Self::MAX_TIMERS).
    pub fn with_capacity(timers: usize) -> Self {
        if timers > Self::MAX_TIMERS {
            Self::refuse();
        }
        Self {
            entries: Arena::with_capacity(timers),
            levels: Levels::new(timers <= MAX_SMALL_LEN, timers),
            now: 0,
            serials: Serials::default(),
            last_prefetched: BlockId::NONE,
            shard: 0,
            peak_len: 0,
            removal_count: 0,
        }
    }

    pub(crate) fn for_shard(shard: u32) -> Self {
        Self { shard, ..Self::new() }
    }

    #[cold]
    fn refuse() -> ! {
        panic!("a wheel holds at most {} timers", Self::MAX_TIMERS)
    }

    /// Adds a timer that expires at the tick `deadline`.
    ///
    /// A deadline at or before [`now`](Self::now) expires on the next `advance`,
    /// even `advance(now)`. `u64::MAX` never expires.
    ///
    /// # Panics
    ///
    /// If the wheel holds [`MAX_TIMERS`](Self::MAX_TIMERS) already.
    #[inline(always)]
    pub fn insert(&mut self, deadline: u64, value: T) -> TimerId {
        self.try_insert(deadline, value).unwrap_or_else(|_| Self::refuse())
    }

    /// [`insert`](Self::insert), without the panic.
    ///
    /// # Errors
    ///
    /// Gives the value back if the wheel holds [`MAX_TIMERS`](Self::MAX_TIMERS).
    #[inline(always)]
    pub fn try_insert(&mut self, deadline: u64, value: T) -> Result<TimerId, T> {
        self.try_insert_as(None, deadline, value)
    }

    /// A given `serial` must be new to this wheel.
    #[inline(always)]
    pub(crate) fn try_insert_as(
        &mut self,
        serial: Option<NonZeroU64>,
        deadline: u64,
        value: T,
    ) -> Result<TimerId, T> {
        if self.len() == self.get_max_len() && !self.switch_to_blocks() {
            return Err(value);
        }
        let serial = serial.unwrap_or_else(|| self.serials.next());
        let (index, slab) = self.entries.reserve();
        let location = self.levels.link(index, deadline, self.now, End::Back);
        slab.insert(Entry { serial, deadline, value, location });
        Ok(self.id(index, serial))
    }

    /// The most timers that the present store of the slots takes.
    #[inline]
    fn get_max_len(&self) -> usize {
        if self.levels.uses_lists() { MAX_SMALL_LEN } else { Self::MAX_TIMERS }
    }

    /// Returns `false` if the slots are blocks already.
    #[cold]
    fn switch_to_blocks(&mut self) -> bool {
        let uses_lists = self.levels.uses_lists();
        if uses_lists {
            self.rebuild_levels(false);
        }
        uses_lists
    }

    /// Removes a timer and returns its value, or `None` if it has ended.
    #[inline(always)]
    pub fn cancel(&mut self, id: TimerId) -> Option<T> {
        // The fewer instructions the usual case has, the more calls' cache misses overlap.
        if self.len() > MAX_SMALL_LEN + 1 {
            let value = self.levels.unlink_later(|| {
                let entry = self.entries.remove_quickly(id.index(), |entry| entry.is(id))?;
                Some((entry.location, entry.value))
            });
            if value.is_some() {
                return value;
            }
        } else if self.levels.uses_lists()
            && let Some(entry) = self.entries.remove_quickly(id.index(), |entry| entry.is(id))
        {
            self.levels.unlink(entry.location);
            return Some(entry.value);
        }
        self.flush_and_remove(id)
    }

    #[inline(never)]
    fn flush_and_remove(&mut self, id: TimerId) -> Option<T> {
        self.levels.flush_unlinks();
        self.remove_with(id, identity)
    }

    /// [`cancel`](Self::cancel) that passes the value to `take`. It unlinks at once, as `seek`
    /// requires.
    #[inline(always)]
    pub(crate) fn remove_with<R>(&mut self, id: TimerId, take: impl FnOnce(T) -> R) -> Option<R> {
        let unlink =
            |entry: &Entry<T>| entry.is(id).then(|| self.levels.unlink(entry.location)).is_some();
        self.entries.remove_if(id.index(), unlink, |entry| take(entry.value))
    }

    /// Gives a timer a new deadline. Returns `false` if it has ended.
    #[inline(always)]
    pub fn reschedule(&mut self, id: TimerId, deadline: u64) -> bool {
        match self.entries.get_quickly(id.index()) {
            Some(entry) if entry.is(id) && entry.can_stay_for(deadline) => {
                entry.deadline = deadline;
                true
            }
            _ => self.relink(id, deadline),
        }
    }

    /// [`reschedule`](Self::reschedule) that always puts the timer last in its slot.
    #[inline(never)]
    pub(crate) fn relink(&mut self, id: TimerId, deadline: u64) -> bool {
        let Some(entry) = Self::entry_mut(&mut self.entries, id) else {
            return false;
        };
        self.levels.unlink(entry.location);
        entry.deadline = deadline;
        entry.location = self.levels.link(id.index(), deadline, self.now, End::Back);
        true
    }

    /// The tick that the wheel has been advanced to.
    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// How many timers the wheel holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether the wheel holds no timer.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the timer is in this wheel.
    #[inline]
    pub fn contains(&self, id: TimerId) -> bool {
        self.entry(id).is_some()
    }

    /// A timer's deadline, or `None` if it has ended.
    #[inline]
    pub fn deadline(&self, id: TimerId) -> Option<u64> {
        self.entry(id).map(|entry| entry.deadline)
    }

    /// A timer's value, or `None` if it has ended.
    #[inline]
    pub fn get(&self, id: TimerId) -> Option<&T> {
        self.entry(id).map(|entry| &entry.value)
    }

    /// A timer's value, or `None` if it has ended.
    #[inline]
    pub fn get_mut(&mut self, id: TimerId) -> Option<&mut T> {
        Self::entry_mut(&mut self.entries, id).map(|entry| &mut entry.value)
    }

    /// Releases unused memory, whichever timers are left. Ids stay valid.
    ///
    /// Takes time in proportion to the memory held.
    pub fn shrink_to_fit(&mut self) {
        self.entries.shrink_to_fit();
        self.peak_len = self.len();
        // Lists have a node for every index up to the highest.
        let has_low_indices = self.get_page_count() <= MAX_SMALL_LEN.div_ceil(PAGE_LEN);
        self.rebuild_levels(has_low_indices && self.len() <= MAX_SMALL_LEN);
    }

    /// Links every entry again, in the same slot and order, in a store without slack.
    fn rebuild_levels(&mut self, uses_lists: bool) {
        self.levels.flush_unlinks();
        let old = mem::replace(&mut self.levels, Levels::new(uses_lists, 0));
        for slot in old.occupancy.all(self.now) {
            for (index, _) in old.entries(slot) {
                expect_entry(self.entries.get_mut(index)).location =
                    self.levels.push(index, slot, End::Back);
            }
        }
        for (index, _) in old.deferred_entries() {
            expect_entry(self.entries.get_mut(index)).location = self.levels.defer(index);
        }
    }

    /// Releases memory in bounded steps, if most of it is unused. Call it after each removal.
    #[inline(always)]
    pub(crate) fn count_removal(&mut self, removed: TimerId) {
        self.removal_count = self.removal_count.wrapping_add(1);
        if self.removal_count.is_multiple_of(RELEASE_INTERVAL) {
            self.release_surplus(removed);
        }
    }

    #[cold]
    fn release_surplus(&mut self, removed: TimerId) {
        self.peak_len = self.peak_len.max(self.len());
        self.entries.release_surplus(removed.index());
        if self.peak_len >= MIN_AUTO_SHRINK_PEAK
            && self.len() < MAX_AUTO_SHRINK_LEN.min(self.peak_len / 16)
        {
            self.shrink_to_fit();
        }
    }

    /// Pulls these entries into the cache together.
    pub(crate) fn prefetch(&mut self, indices: impl Iterator<Item = Index>) {
        prefetch_entries(&mut self.entries, indices);
    }

    /// The value of a timer that has expired at `tick`, and has not been linked since.
    #[inline]
    pub(crate) fn get_expired(&mut self, id: TimerId, tick: u64) -> Option<&mut T> {
        let entry = Self::entry_mut(&mut self.entries, id)?;
        (entry.location == Location::UNLINKED && entry.deadline == tick).then_some(&mut entry.value)
    }

    pub(crate) fn get_page_count(&self) -> usize {
        self.entries.get_page_count()
    }

    /// Removes the timers of one page of memory that `should_take` accepts, and releases the page
    /// if it is then at most half full. Returns each one's deadline, id and value.
    pub(crate) fn extract_page(
        &mut self,
        page: usize,
        should_take: impl Fn(u64, &T) -> bool,
    ) -> Vec<(u64, TimerId, T)> {
        let entries = self
            .entries
            .iter_page(page)
            .filter(|(_, entry)| should_take(entry.deadline, &entry.value));
        let ids: Vec<_> =
            entries.map(|(index, entry)| (entry.deadline, self.id(index, entry.serial))).collect();
        let mut taken = Vec::with_capacity(ids.len());
        taken.extend(
            ids.into_iter()
                .filter_map(|(tick, id)| Some((tick, id, self.remove_with(id, identity)?))),
        );
        self.entries.shrink_page(page);
        taken
    }

    /// The timer at `index`, for side tables that are laid out by index.
    pub(crate) fn id_at(&self, index: Index) -> Option<TimerId> {
        self.entries.get(index).map(|entry| self.id(index, entry.serial))
    }

    #[inline]
    pub(super) fn id(&self, index: Index, serial: NonZeroU64) -> TimerId {
        TimerId::new(serial, index, self.shard)
    }

    #[inline]
    fn entry(&self, id: TimerId) -> Option<&Entry<T>> {
        self.entries.get(id.index()).filter(|entry| entry.is(id))
    }

    #[inline]
    fn entry_mut(entries: &mut Arena<Entry<T>>, id: TimerId) -> Option<&mut Entry<T>> {
        entries.get_mut(id.index()).filter(|entry| entry.is(id))
    }

    /// Panics unless the structure is consistent. For this crate's tests.
    #[doc(hidden)]
    pub fn check_invariants(&self) {
        assert!(self.len() <= self.get_max_len());
        self.entries.check_invariants();
        self.levels.check_invariants(self.now);
        let mut linked_count = 0;
        let mut get_deadline = |(index, location)| {
            let entry = expect_entry(self.entries.get(index));
            assert_eq!(entry.location, location);
            linked_count += 1;
            entry.deadline
        };
        for slot in self.levels.occupancy.all(self.now) {
            for deadline in self.levels.entries(slot).map(&mut get_deadline) {
                match slot.level {
                    Level::LOWEST => assert_eq!(slot.start(), deadline.max(self.now)),
                    _ => assert!(slot.start() <= deadline),
                }
            }
        }
        assert!(self.levels.deferred_entries().map(get_deadline).all(|tick| tick <= self.now));
        let never_count =
            self.entries.iter().filter(|(_, entry)| entry.deadline == u64::MAX).count();
        assert_eq!(linked_count + never_count, self.len());
    }
}

/// Pulls entries into the cache together, ahead of their use. Writing to both ends
/// of each also takes its lines away from other cores.
#[inline]
pub(super) fn prefetch_entries<T>(
    entries: &mut Arena<Entry<T>>,
    indices: impl Iterator<Item = Index>,
) {
    let zero = black_box(0_u16);
    for index in indices {
        if let Some(entry) = entries.get_quickly(index) {
            entry.deadline ^= u64::from(zero);
            entry.location.offset ^= zero;
        }
    }
}

#[inline]
pub(super) fn expect_entry<E>(entry: Option<E>) -> E {
    entry.expect("a slot names only live entries")
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel")
            .field("now", &self.now)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = Wheel::<usize>::MAX_TIMERS;

    fn full_wheel() -> (Wheel<usize>, Vec<TimerId>) {
        let mut wheel = Wheel::with_capacity(LIMIT);
        let ids = (0..LIMIT).map(|value| wheel.insert(5, value)).collect();
        (wheel, ids)
    }

    #[test]
    fn a_full_wheel_gives_the_value_back_until_there_is_room() {
        let (mut wheel, ids) = full_wheel();
        assert_eq!(wheel.try_insert(5, 77), Err(77));
        wheel.cancel(ids[3]);
        assert!(wheel.try_insert(5, 77).is_ok());
    }

    #[test]
    #[should_panic(expected = "a wheel holds at most 4096 timers")]
    fn insert_names_the_limit() {
        full_wheel().0.insert(5, 77);
    }

    #[test]
    fn an_entry_adds_24_bytes_to_its_value() {
        assert_eq!(size_of::<Option<Entry<u64>>>(), 32);
        assert_eq!(size_of::<Option<TimerId>>(), 16);
    }
}
