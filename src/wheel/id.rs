//! Timer ids. No two timers of a process share a serial number, so one
//! comparison rejects both stale ids and those of another wheel.

use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::page::Index;

/// A wheel takes so many serial numbers at once. It is short under the model checker and the
/// fuzzer, so that they reach the end of a lease.
pub(crate) const SERIAL_LEASE: u64 = if cfg!(any(wheelwork_shuttle, fuzzing)) { 2 } else { 16_384 };

/// Names one timer, forever.
///
/// Once that timer has ended the id does nothing, and it does nothing in any
/// other wheel, scheduler or queue. Dropping an id cancels nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct TimerId {
    pub(crate) serial: NonZeroU64,
    /// The shard and the index in one word, so that an id travels in two registers.
    address: u64,
}

impl TimerId {
    #[inline]
    pub(crate) fn new(serial: NonZeroU64, index: Index, shard: u32) -> Self {
        Self { serial, address: u64::from(shard) << u32::BITS | u64::from(index.0) }
    }

    #[inline]
    pub(crate) fn index(self) -> Index {
        Index(self.address as u32)
    }

    /// Which of a ticker's wheels holds the timer.
    #[inline]
    pub(crate) fn shard(self) -> usize {
        (self.address >> u32::BITS) as usize
    }

    /// Whether its wheel's next serial number will be above all that have been issued so far.
    #[inline]
    pub(crate) fn is_last_of_lease(self) -> bool {
        self.serial.get().is_multiple_of(SERIAL_LEASE)
    }
}

/// Serial numbers, leased in blocks so that threads rarely share a write. A later lease has
/// higher numbers.
#[derive(Default)]
pub(super) struct Serials(Range<u64>);

impl Serials {
    #[inline]
    pub(super) fn next(&mut self) -> NonZeroU64 {
        if self.0.is_empty() {
            self.lease();
        }
        let serial = self.0.start;
        self.0.start += 1;
        NonZeroU64::MIN.saturating_add(serial)
    }

    #[cold]
    fn lease(&mut self) {
        static UNLEASED: AtomicU64 = AtomicU64::new(0);
        let start = UNLEASED.fetch_add(SERIAL_LEASE, Ordering::Relaxed);
        self.0 = start..start + SERIAL_LEASE;
    }
}
