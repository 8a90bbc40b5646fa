//! The crate's behaviour, one topic to a file.

#[expect(unused, reason = "other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod backlog;
mod cancel;
mod deadline;
mod delay_queue;
mod errors;
mod future;
mod group;
mod instant_wheel;
mod isolation;
mod join;
mod keyed;
mod keyed_queue;
mod limit;
mod manual_clock;
mod observing;
mod order;
mod reentrancy;
mod repeat;
mod retry;
mod runtimes;
mod schedules;
mod settings;
mod shutdown;
mod timing;
mod wakeups;
mod wall_clock;
mod wheel;
