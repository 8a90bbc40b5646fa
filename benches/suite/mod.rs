//! Every workload, written once and generic over a small trait, with wheelwork's implementation
//! of that trait. `peers` compiles all of these modules, and `criterion.rs` those that it samples.

pub mod features;
pub mod future;
pub mod http;
pub mod keyed;
pub mod lateness;
pub mod measure;
pub mod purgatory;
pub mod queue;
pub mod runtime;
pub mod scale;
pub mod scheduler;
pub mod schedulers;
pub mod sparse;
pub mod survey;
pub mod tally;
pub mod timers;
pub mod wheel;
pub mod wheels;
