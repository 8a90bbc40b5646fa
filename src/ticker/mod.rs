//! The shards, and the thread that sleeps until the next deadline. It knows nothing of what a
//! timer holds.

mod barrier;
mod settings;
mod shard;
mod shards;
#[cfg(test)]
mod tests;
mod thread;
mod wall;

pub(crate) use settings::{CORES, SHARD_COUNT, Settings, get_local_shard, setters};
pub(crate) use shard::{Expired, STEP, Shard, Store};
pub(crate) use shards::{Order, Shards};
pub(crate) use thread::{Driver, Ticker};
