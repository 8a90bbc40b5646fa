//! A task in its owner's hands: refused, or handed back by shutdown.

use std::fmt;
use std::time::Instant;

use crate::wheel::TimerId;

tiny_fn::tiny_fn! {
    struct InlineFn = FnOnce() | + Send;
}

/// A closure with nothing of the scheduler left in it. Two words of it are stored inline.
#[repr(Rust, packed(8))]
pub(crate) struct Plain(InlineFn<'static, { 2 * size_of::<usize>() }>);

impl Plain {
    pub(crate) fn new(body: impl FnOnce() + Send + 'static) -> Self {
        Self(InlineFn::new(body))
    }
}

/// A task that the scheduler will not run. Run it yourself, or drop it.
///
/// It has left the scheduler's care: its join handle or group already counts it
/// as cancelled, and no listener hears of it.
pub struct Task {
    pub(crate) body: Plain,
    pub(crate) id: Option<TimerId>,
    pub(crate) deadline: Option<Instant>,
}

impl Task {
    /// Runs the task on this thread, now. A repeat or retry makes one run, which
    /// is its last. A result is dropped, and a panic reaches the caller.
    pub fn run(self) {
        let body = self.body.0;
        body.call();
    }

    /// The id that it was accepted with, or `None` if it was refused.
    pub fn id(&self) -> Option<TimerId> {
        self.id
    }

    /// When it was to run, rounded to a tick, or `None` for never.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("id", &self.id)
            .field("deadline", &self.deadline)
            .finish_non_exhaustive()
    }
}
