//! The model: a binary heap that checks each expiry.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
struct Entry {
    time: u64,
    /// A moved timer may take any position in its tick.
    moved: bool,
    sequence: u64,
    timer: usize,
}

#[derive(Default)]
pub struct Agenda {
    /// Also holds entries that have been cancelled or replaced.
    heap: BinaryHeap<Reverse<Entry>>,
    live: HashMap<usize, Entry>,
    sequence: u64,
}

impl Agenda {
    pub fn insert(&mut self, timer: usize, time: u64) {
        self.push_entry(timer, time, false);
    }

    pub fn insert_anywhere_in_tick(&mut self, timer: usize, time: u64) {
        self.push_entry(timer, time, true);
    }

    fn push_entry(&mut self, timer: usize, time: u64, moved: bool) {
        self.sequence += 1;
        let entry = Entry { time, moved, sequence: self.sequence, timer };
        self.live.insert(timer, entry);
        self.heap.push(Reverse(entry));
    }

    pub fn cancel(&mut self, timer: usize) -> bool {
        self.live.remove(&timer).is_some()
    }

    pub fn contains(&self, timer: usize) -> bool {
        self.live.contains_key(&timer)
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn timers(&self) -> Vec<usize> {
        let mut timers: Vec<_> = self.live.keys().copied().collect();
        timers.sort_unstable();
        timers
    }

    /// `u64::MAX` is never.
    pub fn earliest(&mut self) -> Option<u64> {
        self.first().map(|entry| entry.time).filter(|&time| time != u64::MAX)
    }

    fn first(&mut self) -> Option<Entry> {
        while let Some(&Reverse(first)) = self.heap.peek() {
            if self.live.get(&first.timer) == Some(&first) {
                return Some(first);
            }
            self.heap.pop();
        }
        None
    }

    /// Checks that this timer is the next to expire, and returns its time.
    pub fn expire(&mut self, timer: usize) -> u64 {
        let first = self.first();
        let entry = self.live.remove(&timer).expect("a timer expired twice, or after its cancel");
        assert_ne!(entry.time, u64::MAX, "a timer at u64::MAX expired");
        assert_eq!(first.map(|first| first.time), Some(entry.time), "out of tick order");
        assert!(entry.moved || first == Some(entry), "out of order within a tick");
        entry.time
    }
}
