//! Values that callers receive when they are due.

mod consumers;
mod delay_queue;
mod error;
mod receive;
mod store;
mod wakeup_timer;

pub use delay_queue::{DelayQueue, DelayQueueBuilder, DelayQueueStream};
pub use error::{Closed, RecvTimeoutError, TryRecvError};
pub(crate) use receive::{Owner, Receiver, define_stream, receive_methods};
pub(crate) use store::QueueStore;
