//! Why a receive gave no value.

/// The queue is closed.
#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
#[error("the delay queue is closed")]
pub struct Closed;

/// Why [`try_recv`](crate::DelayQueue::try_recv) gave no value.
#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum TryRecvError {
    /// No value is due.
    #[error("no value is due")]
    Empty,
    /// The queue is closed.
    #[error("{Closed}")]
    Closed,
}

/// Why [`recv_timeout`](crate::DelayQueue::recv_timeout) gave no value.
#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum RecvTimeoutError {
    /// No value came due in time.
    #[error("no value came due within the timeout")]
    Timeout,
    /// The queue is closed.
    #[error("{Closed}")]
    Closed,
}
