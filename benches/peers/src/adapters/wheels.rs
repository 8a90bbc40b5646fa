//! The peers of `wheelwork::Wheel`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use slab::Slab;

use crate::suite::wheels::Wheel;

pub type Grommet = grommet_core::timer::Wheel<u64>;

impl Wheel for Grommet {
    const NAME: &str = "grommet-core";
    type Id = grommet_core::timer::TimerId;

    fn with_capacity(timers: usize) -> Self {
        Self::with_capacity(timers)
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id {
        self.try_insert_at(deadline, value).unwrap()
    }

    fn cancel(&mut self, id: Self::Id) -> u64 {
        self.cancel(id).unwrap()
    }

    fn reschedule(&mut self, id: Self::Id, deadline: u64) -> Self::Id {
        self.reschedule_at(id, deadline).unwrap();
        id
    }

    fn advance(&mut self, now: u64, expired: impl FnMut(u64)) {
        self.advance_to_with(now, expired);
    }
}

pub type TimerQueue = timer_queue::TimerQueue<u64>;

impl Wheel for TimerQueue {
    const NAME: &str = "timer-queue";
    type Id = timer_queue::Timer;

    fn with_capacity(timers: usize) -> Self {
        Self::with_capacity(timers)
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id {
        self.insert(deadline, value)
    }

    fn cancel(&mut self, id: Self::Id) -> u64 {
        self.remove(id)
    }

    fn reschedule(&mut self, id: Self::Id, deadline: u64) -> Self::Id {
        self.reset(id, deadline);
        id
    }

    fn advance(&mut self, now: u64, expired: impl FnMut(u64)) {
        std::iter::from_fn(|| self.poll(now)).for_each(expired);
    }
}

pub struct Nexus {
    wheel: nexus_timer::Wheel<u64>,
    origin: Instant,
    expired: Vec<u64>,
}

impl Wheel for Nexus {
    const NAME: &str = "nexus-timer";
    type Id = nexus_timer::TimerHandle<u64>;

    fn with_capacity(timers: usize) -> Self {
        let origin = Instant::now();
        Self { wheel: nexus_timer::Wheel::unbounded(timers, origin), origin, expired: Vec::new() }
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id {
        self.wheel.schedule(self.origin + Duration::from_millis(deadline), value)
    }

    fn cancel(&mut self, id: Self::Id) -> u64 {
        self.wheel.cancel(id).unwrap()
    }

    fn reschedule(&mut self, id: Self::Id, deadline: u64) -> Self::Id {
        self.wheel.reschedule(id, self.origin + Duration::from_millis(deadline))
    }

    fn advance(&mut self, now: u64, expired: impl FnMut(u64)) {
        self.wheel.poll_and_rebalance(self.origin + Duration::from_millis(now), &mut self.expired);
        self.expired.drain(..).for_each(expired);
    }

    fn release(&mut self, id: Self::Id) {
        self.wheel.free(id);
    }
}

/// A cancelled timer stays in the heap until it reaches the root.
pub struct Heap {
    heap: BinaryHeap<Reverse<(u64, usize)>>,
    values: Slab<Option<u64>>,
}

impl Wheel for Heap {
    const NAME: &str = "BinaryHeap";
    type Id = usize;

    fn with_capacity(timers: usize) -> Self {
        Self { heap: BinaryHeap::with_capacity(timers), values: Slab::with_capacity(timers) }
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> usize {
        let id = self.values.insert(Some(value));
        self.heap.push(Reverse((deadline, id)));
        id
    }

    fn cancel(&mut self, id: usize) -> u64 {
        self.values[id].take().unwrap()
    }

    fn advance(&mut self, now: u64, mut expired: impl FnMut(u64)) {
        while let Some(&Reverse((_, id))) = self.heap.peek().filter(|next| next.0.0 <= now) {
            self.heap.pop();
            self.values.remove(id).map(&mut expired);
        }
    }
}

pub struct BitwheelValue(u64);

impl bitwheel::timer::Timer for BitwheelValue {
    type Context = Vec<u64>;

    fn fire(&mut self, expired: &mut Vec<u64>) {
        expired.push(self.0);
    }
}

/// Its capacity is fixed and it does not cascade, so it runs only the sparse workload. Three
/// gears of 64 slots are the fewest that cover those deadlines.
pub struct Bitwheel<const SLOT_CAPACITY: usize> {
    wheel: bitwheel::timer::BitWheel<BitwheelValue, 3, 1, SLOT_CAPACITY>,
    origin: Instant,
    expired: Vec<u64>,
}

impl<const SLOT_CAPACITY: usize> Wheel for Bitwheel<SLOT_CAPACITY> {
    const NAME: &str = "bitwheel";
    type Id = bitwheel::timer::TimerHandle;

    fn with_capacity(_: usize) -> Self {
        let origin = Instant::now();
        Self { wheel: bitwheel::timer::BitWheel::with_epoch(origin), origin, expired: Vec::new() }
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id {
        let inserted =
            self.wheel.insert(self.origin + Duration::from_millis(deadline), BitwheelValue(value));
        inserted.unwrap_or_else(|_| {
            panic!("the slot of deadline {deadline} already holds {SLOT_CAPACITY} timers")
        })
    }

    fn cancel(&mut self, id: Self::Id) -> u64 {
        self.wheel.cancel(id).unwrap().0
    }

    fn advance(&mut self, now: u64, expired: impl FnMut(u64)) {
        self.wheel.poll(self.origin + Duration::from_millis(now), &mut self.expired);
        self.expired.drain(..).for_each(expired);
    }
}
