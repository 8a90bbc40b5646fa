//! The peer of `wheelwork::DelayQueue`: a binary heap with a mutex and a condition variable.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::suite::queue::Queue;

#[derive(Default)]
pub struct Heap {
    heap: Mutex<BinaryHeap<Reverse<(Instant, u64)>>>,
    new_head: Condvar,
}

impl Queue for Heap {
    const NAME: &str = "BinaryHeap";

    fn start() -> Self {
        Self::default()
    }

    fn insert(&self, delay: Duration, value: u64) {
        let entry = Reverse((Instant::now() + delay, value));
        let mut heap = self.heap.lock();
        heap.push(entry);
        if heap.peek() == Some(&entry) {
            self.new_head.notify_all();
        }
    }

    fn recv(&self) -> u64 {
        let mut heap = self.heap.lock();
        loop {
            match heap.peek() {
                Some(&Reverse((due, _))) if due <= Instant::now() => {
                    return heap.pop().unwrap().0.1;
                }
                Some(&Reverse((due, _))) => _ = self.new_head.wait_until(&mut heap, due),
                None => self.new_head.wait(&mut heap),
            }
        }
    }
}
