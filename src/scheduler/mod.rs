//! Joins the ticker and the pool into a scheduler of tasks. `table.rs` has a task's states.

mod builder;
mod context;
mod counters;
mod dispatch;
mod engine;
mod handle;
mod job;
mod listener;
#[cfg(feature = "metrics")]
mod metrics;
mod owner;
mod run_context;
mod shutdown;
#[cfg(feature = "tracing")]
mod spans;
mod stats;
mod table;
mod worker;

pub use builder::Builder;
pub(crate) use context::{Context, Origin};
pub(crate) use engine::BacklogSource;
pub use handle::Handle;
pub(crate) use job::{Job, Kind, NextRun, Work};
pub use listener::{Listener, Outcome, TaskInfo};
pub use owner::Scheduler;
pub(crate) use run_context::RunContext;
pub(crate) use stats::Event;
pub use stats::{Lateness, Stats};
