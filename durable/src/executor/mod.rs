//! Starts claimed timers: blocking handlers on threads, async handlers as tasks.
//!
//! Executors hold their handlers weakly. What a handler has captured may call the store when it is
//! dropped, so the store's thread must never be its last owner.

mod job;
mod queue;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;

pub(crate) use self::job::{ClaimId, Executor, Job, KindIndex, Report, Run, Setup, is_in_handler};
#[cfg(feature = "tokio")]
pub(crate) use self::tasks::{TaskExecutor, is_only_task_thread};
pub(crate) use self::threads::ThreadExecutor;
