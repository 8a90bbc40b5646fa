//! A key table whose keys callers receive.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::stripe::{Entry, Stripe};
use super::table::{IfPresent, KeyHash, KeyTable, key_methods};
use crate::clock::When;
use crate::error::{BuildError, Refusal, Rejected};
use crate::queue::{Closed, Owner, RecvTimeoutError, TryRecvError, define_stream, receive_methods};
use crate::sync::{Limit, Permit};
use crate::ticker::{Settings, Shards, setters};

/// At most one timer for each key, which any number of consumers receive when it is due.
///
/// A key can be cancelled, rescheduled or replaced until it is received, so an expiry never
/// arrives for a key that has been renewed. Clones share the queue; dropping the last one closes
/// it. All queues of one clock share one thread, which wakes their consumers.
///
/// ```
/// use std::time::Duration;
/// use wheelwork::KeyedQueue;
///
/// let sessions = KeyedQueue::new()?;
/// sessions.insert("ada", Duration::ZERO, 1)?;
/// sessions.insert("bob", Duration::from_millis(5), 2)?;
/// assert!(sessions.reschedule("ada", Duration::from_mins(30)));
///
/// assert_eq!(sessions.recv()?, ("bob", 2));
/// assert_eq!(sessions.close(), [("ada", 1)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct KeyedQueue<K, V, S = RandomState> {
    owner: Arc<Owner<Stripe<K, V>>>,
    hasher: Arc<S>,
    max_wait: Duration,
}

impl<K: Send + 'static, V: Send + 'static> KeyedQueue<K, V> {
    /// A queue with a 1 ms tick, no limit and the standard library's hasher.
    ///
    /// # Errors
    ///
    /// If the shared thread does not start.
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// Settings for another kind of queue.
    pub fn builder() -> KeyedQueueBuilder<K, V> {
        KeyedQueueBuilder {
            settings: Settings::default(),
            max_pending: None,
            hasher: RandomState::new(),
            entries: PhantomData,
        }
    }
}

impl<K, V, S> KeyTable<K, V> for KeyedQueue<K, V, S> {
    #[inline]
    fn get_stripes(&self) -> &Shards<Stripe<K, V>> {
        &self.owner.shards
    }

    #[inline]
    fn get_limit(&self) -> &Limit {
        &self.owner.limit
    }

    fn acquire_permit(&self) -> Result<Permit<'_>, Refusal> {
        self.get_limit().acquire_permit(|| self.max_wait)
    }

    #[inline]
    fn is_closed(&self) -> bool {
        self.get_limit().is_closed()
    }

    fn notify(&self) {
        self.owner.arm_timer();
    }

    #[inline]
    fn release_cancelled(&self) {
        self.get_limit().release();
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> KeyedQueue<K, V, S> {
    key_methods!();
}

fn into_pair<K, V>(entry: Entry<K, V>) -> (K, V) {
    (entry.key, entry.value)
}

define_stream!(KeyedQueue, KeyedQueueStream<K, V>, Stripe<K, V>, (K, V), into_pair);

impl<K, V, S> KeyedQueue<K, V, S> {
    receive_methods!(KeyedQueueStream<K, V>, (K, V), into_pair);

    #[inline]
    fn hasher(&self) -> &S {
        &self.hasher
    }
}

impl<K, V, S> Clone for KeyedQueue<K, V, S> {
    fn clone(&self) -> Self {
        Self {
            owner: Arc::clone(&self.owner),
            hasher: Arc::clone(&self.hasher),
            max_wait: self.max_wait,
        }
    }
}

impl<K, V, S> fmt::Debug for KeyedQueue<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedQueue")
            .field("name", &self.owner.name)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// Settings for a [`KeyedQueue`].
#[derive(Debug)]
#[must_use]
pub struct KeyedQueueBuilder<K, V, S = RandomState> {
    settings: Settings,
    max_pending: Option<usize>,
    hasher: S,
    entries: PhantomData<fn() -> (K, V)>,
}

impl<K: Send + 'static, V: Send + 'static, S> KeyedQueueBuilder<K, V, S> {
    setters!();

    /// Refuses new keys while it holds exactly so many. By default there is no limit.
    pub fn max_pending(mut self, limit: usize) -> Self {
        self.max_pending = Some(limit);
        self
    }

    /// Hashes keys with `hasher`. The default resists keys that are chosen to collide.
    pub fn hasher<H>(self, hasher: H) -> KeyedQueueBuilder<K, V, H> {
        KeyedQueueBuilder {
            settings: self.settings,
            max_pending: self.max_pending,
            hasher,
            entries: PhantomData,
        }
    }

    /// Creates the queue.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the shared thread does not start.
    pub fn build(self) -> Result<KeyedQueue<K, V, S>, BuildError> {
        let owner = Owner::new(self.settings, self.max_pending)?;
        Ok(KeyedQueue { owner, hasher: Arc::new(self.hasher), max_wait: Duration::ZERO })
    }
}
