//! One timer for each key: one key table, under `Keyed` (callbacks) and `KeyedQueue` (receive).

mod callbacks;
mod delivery;
mod keyed_queue;
mod segments;
mod stripe;
mod table;

pub use callbacks::Keyed;
pub use delivery::Due;
pub use keyed_queue::{KeyedQueue, KeyedQueueBuilder, KeyedQueueStream};
