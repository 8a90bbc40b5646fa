//! The trait that wheel workloads run over, and wheelwork's implementation. A tick is a millisecond.

use std::time::{Duration, Instant};

use super::scale::OURS;

pub trait Wheel {
    const NAME: &str;
    type Id;

    fn with_capacity(timers: usize) -> Self;
    /// Every adapter inlines this, so that it adds no call to its subject's own.
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id;
    fn cancel(&mut self, id: Self::Id) -> u64;
    fn advance(&mut self, now: u64, expired: impl FnMut(u64));

    fn reschedule(&mut self, id: Self::Id, deadline: u64) -> Self::Id {
        let value = self.cancel(id);
        self.insert(deadline, value)
    }

    /// Frees what the id of an expired timer still owns.
    fn release(&mut self, _id: Self::Id) {}
}

pub type Ours = wheelwork::Wheel<u64>;

impl Wheel for Ours {
    const NAME: &str = OURS;
    type Id = wheelwork::TimerId;

    fn with_capacity(timers: usize) -> Self {
        Self::with_capacity(timers)
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id {
        self.insert(deadline, value)
    }

    fn cancel(&mut self, id: Self::Id) -> u64 {
        self.cancel(id).unwrap()
    }

    fn reschedule(&mut self, id: Self::Id, deadline: u64) -> Self::Id {
        assert!(self.reschedule(id, deadline));
        id
    }

    fn advance(&mut self, now: u64, expired: impl FnMut(u64)) {
        self.advance(now, expired);
    }
}

/// `InstantWheel`. As for any subject that takes `Instant`s, making one from a tick is timed too.
pub struct OursInInstants {
    wheel: wheelwork::InstantWheel<u64>,
    start: Instant,
}

impl Wheel for OursInInstants {
    const NAME: &str = OURS;
    type Id = wheelwork::TimerId;

    fn with_capacity(timers: usize) -> Self {
        let (start, tick) = (Instant::now(), Duration::from_millis(1));
        Self { wheel: wheelwork::InstantWheel::with_capacity(start, tick, timers), start }
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: u64) -> Self::Id {
        self.wheel.insert(self.start + Duration::from_millis(deadline), value)
    }

    fn cancel(&mut self, id: Self::Id) -> u64 {
        self.wheel.cancel(id).unwrap()
    }

    fn reschedule(&mut self, id: Self::Id, deadline: u64) -> Self::Id {
        assert!(self.wheel.reschedule(id, self.start + Duration::from_millis(deadline)));
        id
    }

    fn advance(&mut self, now: u64, mut expired: impl FnMut(u64)) {
        let now = self.start + Duration::from_millis(now);
        while let Some((_, value)) = self.wheel.pop_expired(now) {
            expired(value);
        }
    }
}
