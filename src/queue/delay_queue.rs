//! A queue of values, each named by an id.

use std::convert::identity;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::consumers::Queue;
use super::error::{Closed, RecvTimeoutError, TryRecvError};
use super::receive::{Owner, define_stream, receive_methods};
use crate::clock::When;
use crate::error::{BuildError, Refusal, Rejected};
use crate::ticker::{Settings, Shard, get_local_shard, setters};
use crate::wheel::TimerId;

/// A queue that gives out each value once, when it is due, to any number of consumers.
///
/// Values come in tick order, and can be cancelled or rescheduled until they are
/// received. Clones share the queue; dropping the last one closes it. All queues of one clock
/// share one thread, which wakes their consumers.
///
/// ```
/// use std::time::Duration;
/// use wheelwork::DelayQueue;
///
/// let queue = DelayQueue::new()?;
/// queue.insert(Duration::from_millis(5), "soon")?;
/// queue.insert(Duration::from_secs(60), "later")?;
///
/// assert_eq!(queue.recv()?, "soon");
/// assert_eq!(queue.close(), ["later"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DelayQueue<T> {
    owner: Arc<Owner<Shard<T>>>,
    max_wait: Duration,
}

define_stream!(DelayQueue, DelayQueueStream<T>, Shard<T>, T, identity);

impl<T: Send + 'static> DelayQueue<T> {
    /// A queue with a 1 ms tick and no limit.
    ///
    /// # Errors
    ///
    /// If the shared thread does not start.
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// Settings for another kind of queue.
    pub fn builder() -> DelayQueueBuilder<T> {
        DelayQueueBuilder { settings: Settings::default(), max_pending: None, values: PhantomData }
    }
}

impl<T> DelayQueue<T> {
    /// Adds a value that is due at `when`: a `Duration`, `Instant` or `SystemTime`.
    ///
    /// # Errors
    ///
    /// Gives the value back if the queue is full or closed.
    #[inline]
    pub fn insert(&self, when: impl Into<When>, value: T) -> Result<TimerId, Rejected<T>> {
        let queue @ Queue { shards, limit, .. } = &**self.owner;
        let deadline = shards.timeline.deadline(when.into());
        let permit = match limit.acquire_permit(|| self.max_wait) {
            Ok(permit) => permit,
            Err(refusal) => return Err(Rejected::new(refusal, value)),
        };
        let insert = |shard: &mut Shard<T>| match limit.is_closed() {
            true => Err(Rejected::new(Refusal::ShutDown, value)),
            false => shard.insert(None, deadline, value),
        };
        let id = shards.update(get_local_shard(), insert, || queue.arm_timer())?;
        permit.transfer();
        Ok(id)
    }

    /// Takes a value back, unless it has been received.
    #[inline]
    pub fn cancel(&self, id: TimerId) -> Option<T> {
        let value = self.owner.shards.lock(id.shard()).remove(id)?;
        self.owner.limit.release();
        Some(value)
    }

    /// Gives a value a new deadline. Returns `false` if it has left the queue.
    #[inline]
    pub fn reschedule(&self, id: TimerId, when: impl Into<When>) -> bool {
        let queue @ Queue { shards, limit, .. } = &**self.owner;
        let deadline = shards.timeline.deadline(when.into());
        shards.update(
            id.shard(),
            |shard| !limit.is_closed() && shard.reschedule(id, deadline),
            || queue.arm_timer(),
        )
    }

    /// When a value is due, rounded to a tick. `None` if it has left the queue, or is never due.
    pub fn deadline(&self, id: TimerId) -> Option<Instant> {
        let shards = &self.owner.shards;
        let tick = shards.lock(id.shard()).get_deadline(id)?;
        shards.timeline.instant_of_tick(tick)
    }

    receive_methods!(DelayQueueStream<T>, T, identity);
}

impl<T> Clone for DelayQueue<T> {
    fn clone(&self) -> Self {
        Self { owner: Arc::clone(&self.owner), max_wait: self.max_wait }
    }
}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayQueue")
            .field("name", &self.owner.name)
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

/// Settings for a [`DelayQueue`].
#[derive(Debug)]
#[must_use]
pub struct DelayQueueBuilder<T> {
    settings: Settings,
    max_pending: Option<usize>,
    values: PhantomData<fn() -> T>,
}

impl<T: Send + 'static> DelayQueueBuilder<T> {
    setters!();

    /// Refuses values while it holds exactly so many. By default there is no limit.
    pub fn max_pending(mut self, limit: usize) -> Self {
        self.max_pending = Some(limit);
        self
    }

    /// Creates the queue.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the shared thread does not start.
    pub fn build(self) -> Result<DelayQueue<T>, BuildError> {
        Ok(DelayQueue {
            owner: Owner::new(self.settings, self.max_pending)?,
            max_wait: Duration::ZERO,
        })
    }
}
