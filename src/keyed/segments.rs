//! A hash table in segments, so that growing or shrinking it rehashes only one of them.
//!
//! A directory maps some bits of a hash to a segment. A segment that is full is split by its
//! next bit (extendible hashing).

use std::ptr;

use hashbrown::HashTable;

use crate::sync::prefetch_address;

/// The low bits of a hash choose a bucket, and those above them a segment.
const BUCKET_BITS: u32 = 14;

/// A segment is split just before its table would grow beyond `BUCKET_BITS`: some 100 µs.
const MAX_SEGMENT_LEN: usize = (1 << BUCKET_BITS) / 8 * 7;

/// The top seven bits of a hash are the table's own.
const MAX_DEPTH: u32 = u32::BITS - 7 - BUCKET_BITS;

/// A segment with this many buckets does not shrink unasked.
const MIN_BUCKET_COUNT: usize = 512;

/// An entry keeps its hash, so that moving it runs no user code.
pub(super) trait Hashed {
    fn get_hash(&self) -> u32;
}

#[inline]
pub(super) fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

fn rehash(entry: &impl Hashed) -> u64 {
    widen(entry.get_hash())
}

struct Segment<E> {
    entries: HashTable<E>,
    /// How many directory bits its entries have in common.
    depth: u32,
    /// hashbrown lays its control bytes out upwards from this address, and its buckets downwards.
    /// Only prefetches use it, so a wrong value costs only time.
    control_address: usize,
}

impl<E: Hashed> Segment<E> {
    fn with_capacity(capacity: usize, depth: u32) -> Self {
        Self { entries: HashTable::with_capacity(capacity), depth, control_address: 0 }
    }

    #[inline]
    fn compute_control_address(bucket: usize, entry: &E) -> usize {
        ptr::from_ref(entry).addr() + (bucket + 1) * size_of::<E>()
    }

    /// The addresses of the control byte and the bucket that a search for `hash` tries first.
    #[inline]
    fn get_probe_addresses(&self, hash: u32) -> (usize, usize) {
        let bucket = hash as usize & (self.entries.num_buckets() - 1);
        let address = self.control_address;
        (address + bucket, address.wrapping_sub((bucket + 1) * size_of::<E>()))
    }

    #[inline]
    fn insert_unique(&mut self, entry: E) {
        let inserted = self.entries.insert_unique(rehash(&entry), entry, rehash);
        self.control_address =
            Self::compute_control_address(inserted.bucket_index(), inserted.get());
    }

    #[cold]
    fn shrink_to(&mut self, min_capacity: usize) {
        self.entries.shrink_to(min_capacity, rehash);
        if let Some(bucket) = self.entries.iter_buckets().next()
            && let Some(entry) = self.entries.get_bucket(bucket)
        {
            self.control_address = Self::compute_control_address(bucket, entry);
        }
    }
}

pub(super) struct SegmentedTable<E> {
    /// A power of two of indices into `segments`.
    directory: Vec<u16>,
    segments: Vec<Segment<E>>,
    len: usize,
}

impl<E: Hashed> SegmentedTable<E> {
    pub(super) fn new() -> Self {
        Self { directory: vec![0], segments: vec![Segment::with_capacity(0, 0)], len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn find_segment(&self, hash: u32) -> usize {
        self.directory[(hash >> BUCKET_BITS) as usize & (self.directory.len() - 1)].into()
    }

    /// Starts the cache misses of a search for `hash`, which would otherwise follow each other.
    #[inline]
    pub(super) fn prefetch(&self, hash: u32) {
        let (control, bucket) = self.segments[self.find_segment(hash)].get_probe_addresses(hash);
        prefetch_address(control);
        prefetch_address(bucket);
        prefetch_address(bucket.wrapping_add(size_of::<E>() - 1));
    }

    #[inline]
    pub(super) fn find(&self, hash: u32, is_match: impl Fn(&E) -> bool) -> Option<&E> {
        self.segments[self.find_segment(hash)].entries.find(widen(hash), is_match)
    }

    #[inline]
    pub(super) fn find_mut(&mut self, hash: u32, is_match: impl Fn(&E) -> bool) -> Option<&mut E> {
        let index = self.find_segment(hash);
        self.segments[index].entries.find_mut(widen(hash), is_match)
    }

    #[inline]
    pub(super) fn insert_unique(&mut self, entry: E) {
        self.len += 1;
        let index = self.find_segment(entry.get_hash());
        let segment = &mut self.segments[index];
        segment.insert_unique(entry);
        if segment.entries.len() == MAX_SEGMENT_LEN && segment.depth < MAX_DEPTH {
            self.split(index);
        }
    }

    #[cold]
    fn split(&mut self, index: usize) {
        let (new_index, segment) = (self.segments.len() as u16, &mut self.segments[index]);
        let (bit, depth) = (1 << segment.depth, segment.depth + 1);
        // Into two new tables, as removals would leave the old one full of tombstones.
        let mut halves = [(); 2].map(|()| Segment::with_capacity(MAX_SEGMENT_LEN, depth));
        for entry in segment.entries.drain() {
            let half = usize::from((entry.get_hash() >> BUCKET_BITS) as usize & bit != 0);
            halves[half].insert_unique(entry);
        }
        let [low, high] = halves;
        *segment = low;
        self.segments.push(high);

        if bit == self.directory.len() {
            self.directory.extend_from_within(..);
        }
        for (position, target) in self.directory.iter_mut().enumerate() {
            if usize::from(*target) == index && position & bit != 0 {
                *target = new_index;
            }
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u32, is_match: impl Fn(&E) -> bool) -> Option<E> {
        let index = self.find_segment(hash);
        let segment = &mut self.segments[index];
        let (entry, _) = segment.entries.find_entry(widen(hash), is_match).ok()?.remove();
        self.len -= 1;
        let (len, bucket_count) = (segment.entries.len(), segment.entries.num_buckets());
        let min_bucket_count = if self.directory.len() == 1 { MIN_BUCKET_COUNT } else { 16 };
        if len < bucket_count / 16 && bucket_count > min_bucket_count {
            segment.shrink_to((2 * len).max(min_bucket_count / 2));
        }
        Some(entry)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &E> {
        self.segments.iter().flat_map(|segment| &segment.entries)
    }

    /// It frees each segment as it passes.
    pub(super) fn into_entries(self) -> impl Iterator<Item = E> {
        self.segments.into_iter().flat_map(|segment| segment.entries)
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.segments.iter_mut().for_each(|segment| segment.shrink_to(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Hashed for [u32; 5] {
        fn get_hash(&self) -> u32 {
            self[0]
        }
    }

    fn assert_addresses_match(table: &SegmentedTable<[u32; 5]>) {
        for segment in &table.segments {
            for bucket in segment.entries.iter_buckets() {
                let expected = ptr::from_ref(segment.entries.get_bucket(bucket).unwrap()).addr();
                assert_eq!(segment.get_probe_addresses(bucket as u32).1, expected);
            }
        }
    }

    #[test]
    fn prefetch_addresses_match_hashbrowns_layout_after_splits_and_shrinks() {
        let hashes = Vec::from_iter((0..40_000_u32).map(|index| index.wrapping_mul(0x9E37_79B9)));
        let mut table = SegmentedTable::new();
        hashes.iter().for_each(|&hash| table.insert_unique([hash; 5]));
        assert!(table.segments.len() > 1);
        assert_addresses_match(&table);
        for &hash in &hashes[100..] {
            table.remove(hash, |entry| entry[0] == hash).unwrap();
        }
        assert_addresses_match(&table);
    }
}
