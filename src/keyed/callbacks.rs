//! A key table whose keys go to a callback on a scheduler's workers.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, mem};

use super::delivery::{Due, Shared};
use super::stripe::Stripe;
use super::table::{IfPresent, KeyHash, KeyTable, key_methods};
use crate::clock::When;
use crate::error::{Refusal, Rejected};
use crate::scheduler::{Event, Handle, Origin};
use crate::sync::{AtomicBool, Limit, Mutex, Ordering::SeqCst, Permit};
use crate::ticker::{SHARD_COUNT, Shards};

impl Handle {
    /// An empty set of [`Keyed`] timers. A worker calls `on_due` for each key whose time comes;
    /// several may at once.
    pub fn keyed<K, V>(&self, on_due: impl Fn(Due<K, V>) + Send + Sync + 'static) -> Keyed<K, V> {
        self.keyed_with_hasher(RandomState::new(), on_due)
    }

    /// [`keyed`](Self::keyed), with another hasher than the standard library's.
    pub fn keyed_with_hasher<K, V, S>(
        &self,
        hasher: S,
        on_due: impl Fn(Due<K, V>) + Send + Sync + 'static,
    ) -> Keyed<K, V, S> {
        let shared = Arc::new_cyclic(|weak_self| Shared {
            stripes: Shards::new(self.get_timeline().clone(), *SHARD_COUNT),
            handle: self.clone(),
            on_due: Box::new(on_due),
            armed: Mutex::default(),
            weak_self: weak_self.clone(),
            is_orphaned: AtomicBool::new(false),
        });
        Keyed(Arc::new(Owner { shared, hasher }))
    }
}

/// At most one timer for each key, found by that key in O(1).
///
/// Clones share the timers, and dropping the last clone cancels nothing. To receive the keys
/// in a loop of your own, use a [`KeyedQueue`](crate::KeyedQueue).
///
/// ```
/// # use std::{sync::mpsc, time::Duration};
/// # let scheduler = wheelwork::Scheduler::new()?;
/// let (close, closed) = mpsc::channel();
/// let unpaid = scheduler.keyed(move |due| close.send(due.into_parts()).unwrap());
///
/// unpaid.insert("A-1".to_owned(), Duration::from_mins(30), 25)?;
/// unpaid.insert("A-2".to_owned(), Duration::from_mins(30), 40)?;
/// assert_eq!(unpaid.cancel("A-1"), Some(25));
/// assert!(unpaid.reschedule("A-2", Duration::ZERO));
/// assert_eq!(closed.recv()?, ("A-2".to_owned(), 40));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Keyed<K, V, S = RandomState>(Arc<Owner<K, V, S>>);

struct Owner<K, V, S> {
    shared: Arc<Shared<K, V>>,
    hasher: S,
}

impl<K, V, S> Drop for Owner<K, V, S> {
    fn drop(&mut self) {
        self.shared.is_orphaned.store(true, SeqCst);
        self.shared.disarm_if_unused();
    }
}

impl<K: Clone + Send + 'static, V: Send + 'static, S> KeyTable<K, V> for Keyed<K, V, S> {
    #[inline]
    fn get_stripes(&self) -> &Shards<Stripe<K, V>> {
        &self.0.shared.stripes
    }

    #[inline]
    fn get_limit(&self) -> &Limit {
        &self.handle().engine.limit
    }

    fn acquire_permit(&self) -> Result<Permit<'_>, Refusal> {
        self.handle().acquire_permit()
    }

    #[inline]
    fn is_closed(&self) -> bool {
        self.handle().engine.table.is_closed()
    }

    fn notify(&self) {
        self.0.shared.arm_job();
    }

    #[inline]
    fn release_cancelled(&self) {
        self.handle().engine.release_permit(Event::Cancelled);
    }

    #[inline]
    fn capture_origin(&self) -> Origin {
        self.handle().capture_origin()
    }

    #[inline]
    fn count_added(&self) {
        self.handle().engine.counters.count_under_lock(Event::Scheduled, 1);
    }

    #[inline]
    fn report_insert(&self, is_added: bool) {
        let counters = &self.handle().engine.counters;
        if is_added {
            counters.publish(Event::Scheduled, 1)
        } else {
            counters.count(Event::Refused, 1)
        }
    }
}

impl<K, V, S> Keyed<K, V, S>
where
    K: Hash + Eq + Clone + Send + 'static,
    V: Send + 'static,
    S: BuildHasher,
{
    key_methods!();
}

impl<K, V, S> Keyed<K, V, S> {
    /// How many keys have a timer.
    pub fn len(&self) -> usize {
        self.0.shared.stripes.len()
    }

    /// Whether no key has a timer.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Cancels every timer and returns the keys and values, in no particular order. After
    /// shutdown, these are the ones that never came due.
    pub fn drain(&self) -> Vec<(K, V)> {
        let stripes = &self.0.shared.stripes;
        let mut pairs = Vec::with_capacity(stripes.len());
        for index in stripes.get_used_shards() {
            let mut stripe = stripes.lock(index);
            let (entries, _delivered) = (stripe.drain_entries(), mem::take(&mut stripe.delivered));
            drop(stripe);
            for entry in entries {
                self.handle().engine.release_permit(Event::Cancelled);
                pairs.push((entry.key, entry.value));
            }
        }
        pairs
    }

    /// Gives back all unused memory. Most of a burst's is released without this call.
    pub fn shrink_to_fit(&self) {
        self.0.shared.stripes.shrink_to_fit();
    }

    #[inline]
    fn handle(&self) -> &Handle {
        &self.0.shared.handle
    }

    #[inline]
    fn hasher(&self) -> &S {
        &self.0.hasher
    }
}

impl<K, V, S> Clone for Keyed<K, V, S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V, S> fmt::Debug for Keyed<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").field("len", &self.len()).finish_non_exhaustive()
    }
}
