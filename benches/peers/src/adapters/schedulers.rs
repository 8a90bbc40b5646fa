//! The peers of `wheelwork::Scheduler`.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::sync::WaitGroup;
use scheduled_thread_pool::{JobHandle, OnPoolDropBehavior, ScheduledThreadPool};

use crate::suite::features::Repeater;
use crate::suite::runtime::build_runtime;
use crate::suite::schedulers::{Scheduler, Task, WORKERS};

pub struct ThreadPool(ScheduledThreadPool, DropBarrier);

/// The pool's drop returns at once, and its last worker then frees every task, the
/// cancelled ones too. That work counts, so this waits until the last task is freed.
#[derive(Default)]
struct DropBarrier(WaitGroup);

impl Drop for DropBarrier {
    fn drop(&mut self) {
        mem::take(&mut self.0).wait();
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let participant = self.1.0.clone();
        self.0.execute_after(Duration::from_secs(365 * 86_400), move || drop(participant));
    }
}

impl Scheduler for ThreadPool {
    const NAME: &str = "scheduled-thread-pool";
    type Id = JobHandle;

    fn start() -> Self {
        let builder = ScheduledThreadPool::builder().num_threads(WORKERS);
        let builder = builder.on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled);
        Self(builder.build(), DropBarrier::default())
    }

    fn schedule(&self, delay: Duration, task: impl Task) -> JobHandle {
        self.0.execute_after(delay, task)
    }

    fn cancel(&self, id: &JobHandle) {
        id.cancel();
    }
}

impl Repeater for ThreadPool {
    fn schedule_repeating(&self, first_delay: Duration, period: Duration, task: fn()) {
        self.0.execute_at_fixed_rate(first_delay, period, task);
    }
}

pub struct Timerwheel(timerwheel::Timer);

impl Scheduler for Timerwheel {
    const NAME: &str = "timerwheel";
    type Id = timerwheel::prelude::Timeout;

    fn start() -> Self {
        use timerwheel::prelude::{BackpressurePolicy, ExpiredTaskPolicy, Pool};
        let pool = Pool::builder().workers(WORKERS).queue_capacity(1 << 20).build().unwrap();
        let timer = timerwheel::Timer::builder()
            .tick(Duration::from_millis(1))
            .command_capacity(1 << 16)
            .max_pending(1 << 30)
            .backpressure_policy(BackpressurePolicy::Block)
            .expired_task_policy(ExpiredTaskPolicy::Retry)
            .executor(Arc::new(pool));
        Self(timer.build().unwrap())
    }

    fn schedule(&self, delay: Duration, task: impl Task) -> Self::Id {
        self.0.schedule(delay, task).unwrap()
    }

    fn cancel(&self, id: &Self::Id) {
        id.cancel();
    }
}

pub struct Tokio(tokio::runtime::Runtime);

impl Scheduler for Tokio {
    const NAME: &str = "tokio";
    type Id = tokio::task::JoinHandle<()>;

    fn start() -> Self {
        Self(build_runtime(WORKERS))
    }

    fn schedule(&self, delay: Duration, task: impl Task) -> Self::Id {
        self.schedule_at(Instant::now() + delay, task)
    }

    fn schedule_at(&self, deadline: Instant, task: impl Task) -> Self::Id {
        self.0.spawn(async move {
            tokio::time::sleep_until(deadline.into()).await;
            task();
        })
    }

    fn cancel(&self, id: &Self::Id) {
        id.abort();
    }
}
