//! The client: `Timers`, its workers' handles, and the one thread through which they reach a store.

mod builder;
mod client;
mod event_loop;
mod open;
mod reads;
mod service;
mod wakeup_timer;
mod worker;
mod writer;
mod writes;

pub use self::builder::WorkerBuilder;
pub use self::client::Timers;
pub use self::worker::Worker;
