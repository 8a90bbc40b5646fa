//! The trait that scheduler workloads run over, and wheelwork's implementation.
//! Every subject has two workers and a 1 ms tick.

use std::time::{Duration, Instant};

use super::scale::OURS;

pub const WORKERS: usize = 2;

pub trait Task: FnOnce() + Send + 'static {}
impl<F: FnOnce() + Send + 'static> Task for F {}

pub trait Scheduler: Sync {
    const NAME: &str;
    type Id: Send;

    fn start() -> Self;
    fn schedule(&self, delay: Duration, task: impl Task) -> Self::Id;
    fn cancel(&self, id: &Self::Id);

    fn schedule_at(&self, deadline: Instant, task: impl Task) -> Self::Id {
        self.schedule(deadline.saturating_duration_since(Instant::now()), task)
    }

    /// A subject that cannot move a timer schedules `task` again.
    fn reschedule(&self, id: &mut Self::Id, delay: Duration, task: impl Task) {
        self.cancel(id);
        *id = self.schedule(delay, task);
    }
}

pub struct Wheelwork<const TICK_MICROS: u64>(pub wheelwork::Scheduler);
pub type Ours = Wheelwork<1000>;
pub type FineTick = Wheelwork<100>;

impl<const TICK_MICROS: u64> Wheelwork<TICK_MICROS> {
    pub fn builder() -> wheelwork::Builder {
        wheelwork::Scheduler::builder().workers(WORKERS).tick(Duration::from_micros(TICK_MICROS))
    }
}

impl<const TICK_MICROS: u64> Scheduler for Wheelwork<TICK_MICROS> {
    const NAME: &str = OURS;
    type Id = wheelwork::TimerId;

    fn start() -> Self {
        Self(Self::builder().build().unwrap())
    }

    fn schedule(&self, delay: Duration, task: impl Task) -> Self::Id {
        self.0.schedule(delay, task).unwrap()
    }

    fn schedule_at(&self, deadline: Instant, task: impl Task) -> Self::Id {
        self.0.schedule(deadline, task).unwrap()
    }

    fn cancel(&self, id: &Self::Id) {
        self.0.cancel(*id);
    }

    fn reschedule(&self, id: &mut Self::Id, delay: Duration, _: impl Task) {
        assert!(self.0.reschedule(*id, delay));
    }
}
