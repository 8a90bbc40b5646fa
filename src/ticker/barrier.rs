//! Expiry goes before callers when it is stuck at a shard's lock.
//!
//! With more busy threads than cores, some caller has always been preempted inside its shard.
//! Ticks are served in order across shards, so expiry would advance by one tick for each round
//! of the system's scheduler, and fall behind without end. So it raises a barrier that stops
//! callers outside their shards. That frees a core for those inside.

use std::time::Duration;

use crossbeam_utils::Backoff;

use crate::sync::{self, Mutex, MutexGuard};

/// A shard that is held for longer is in a long operation, such as `shrink_to_fit`, and stopping the
/// other callers would not help.
const MAX_RAISED: Duration = Duration::from_millis(2);

/// Raised while it is locked. Nobody waits for it while holding one of its shards.
#[derive(Default)]
pub(super) struct InsertBarrier(Mutex<()>);

impl InsertBarrier {
    #[inline]
    pub(super) fn wait_while_raised(&self) {
        if self.0.is_locked() {
            std::hint::cold_path();
            drop(self.0.lock());
        }
    }

    /// Returns `None` if the shard stays locked for `MAX_RAISED`.
    #[inline]
    pub(super) fn try_lock_with_priority<'a, T>(
        &self,
        shard: &'a Mutex<T>,
    ) -> Option<MutexGuard<'a, T>> {
        if let Some(guard) = shard.try_lock() {
            return Some(guard);
        }
        std::hint::cold_path();
        let backoff = Backoff::new();
        let try_again = |_| {
            backoff.spin();
            shard.try_lock()
        };
        (0..sync::SPINS).find_map(try_again).or_else(|| {
            let _raised = self.0.try_lock_for(MAX_RAISED);
            shard.try_lock_for(MAX_RAISED)
        })
    }
}
