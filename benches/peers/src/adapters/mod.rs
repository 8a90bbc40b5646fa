//! Each peer's implementation of the workloads' traits, with its best settings.

pub mod keyed;
pub mod netty;
pub mod queue;
pub mod schedulers;
pub mod timers;
pub mod wheels;
