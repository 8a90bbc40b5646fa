//! The count and checksum of tasks that ran. They are static, so that a task captures one word.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use super::measure::compute_checksum;

/// One per thread, aligned so that workers share no cache line.
#[repr(align(128))]
struct Tally {
    count: AtomicUsize,
    sum: AtomicU64,
}

static TALLIES: [Tally; 16] =
    [const { Tally { count: AtomicUsize::new(0), sum: AtomicU64::new(0) } }; 16];

pub fn record(word: u64) {
    static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static THREAD_INDEX: usize = THREAD_COUNT.fetch_add(1, Relaxed));
    let Tally { count, sum } = &TALLIES[THREAD_INDEX.with(|index| index % TALLIES.len())];
    // One subject's threads start together, so no two of them share a tally.
    sum.store(sum.load(Relaxed).wrapping_add(word), Relaxed);
    count.store(count.load(Relaxed) + 1, Release);
}

pub fn get_count() -> usize {
    TALLIES.iter().map(|tally| tally.count.load(Acquire)).sum()
}

pub fn reset() {
    for Tally { count, sum } in &TALLIES {
        count.store(0, Relaxed);
        sum.store(0, Relaxed);
    }
}

pub fn wait_for(expected_count: usize) {
    while get_count() < expected_count {
        match expected_count {
            // A sleep would be most of what is measured.
            ..10_000 => thread::yield_now(),
            _ => thread::sleep(Duration::from_micros(200)),
        }
    }
}

/// Checks that each index below `expected_count` was recorded once.
pub fn verify(expected_count: usize) {
    let count = get_count();
    let sum = TALLIES.iter().map(|tally| tally.sum.load(Relaxed)).fold(0, u64::wrapping_add);
    assert_eq!((count, sum), (expected_count, compute_checksum(expected_count)));
}
