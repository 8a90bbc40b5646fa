//! The handle to an open store.

use std::fmt;
use std::sync::Arc;

use super::builder::WorkerBuilder;
use super::service::Service;

/// An open timer store. Clones share one connection, and their concurrent calls share a commit.
///
/// A timer is named by its *kind*, which picks the handler, and its *key*. Its `when` is a
/// `Duration`, an `Instant` or a `SystemTime`, and the store's wall clock judges all three.
///
/// A call blocks until its change is on disk; [`Error`](crate::Error) says what a failure leaves
/// behind. Writes take effect in the order in which they were made.
///
/// Each call that touches the store has an `_async` form for any runtime. Its future makes the call
/// when it is first polled, though a `Duration` counts from when it was created. Dropped midway, it
/// may or may not take effect.
#[derive(Clone)]
pub struct Timers {
    pub(super) service: Arc<Service>,
}

impl Timers {
    /// Begins to set up a worker. A process that only schedules needs none.
    pub fn worker(&self) -> WorkerBuilder {
        WorkerBuilder::new(self.service.clone())
    }
}

impl fmt::Debug for Timers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timers").finish_non_exhaustive()
    }
}
