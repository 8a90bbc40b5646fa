//! A hint to the processor's cache.

use std::ptr;

/// Starts loading the cache line at `address`, which need not be valid. Unlike a read, it does not
/// hold up a lock operation or a clock reading that follows.
#[inline(always)]
pub(crate) fn prefetch_address(address: usize) {
    const ALL_CACHE_LEVELS: i32 = 0;
    branches::prefetch_read_data::<u8, ALL_CACHE_LEVELS>(ptr::without_provenance(address));
}
