//! The receiving side of the public queues, which is the same for all of them.

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::consumers::{Queue, Waiter};
use super::error::Closed;
use super::store::QueueStore;
use crate::error::BuildError;
use crate::ticker::Settings;

/// The consumers' hold on a queue, apart from the shared thread's. Dropping it closes the queue.
pub(crate) struct Owner<S: QueueStore> {
    queue: Arc<Queue<S>>,
    pub(crate) name: String,
}

impl<S: QueueStore + Send + 'static> Owner<S> {
    pub(crate) fn new(
        settings: Settings,
        max_pending: Option<usize>,
    ) -> Result<Arc<Self>, BuildError> {
        Ok(Arc::new(Self { queue: Queue::new(&settings, max_pending)?, name: settings.name }))
    }
}

impl<S: QueueStore> Owner<S> {
    pub(crate) async fn recv_async(&self) -> Result<S::Item, Closed> {
        let mut receiver = Receiver::new(self);
        poll_fn(|context| receiver.poll_recv(context)).await
    }

    /// Drops every value, under no lock.
    pub(crate) fn clear(&self) {
        self.drain(|value| _ = self.catch_panic(|| drop(value)));
    }
}

impl<S: QueueStore> Deref for Owner<S> {
    type Target = Queue<S>;

    #[inline]
    fn deref(&self) -> &Queue<S> {
        &self.queue
    }
}

impl<S: QueueStore> Drop for Owner<S> {
    fn drop(&mut self) {
        self.close();
        self.clear();
    }
}

/// A consumer that is a future or a stream, and borrows or shares the owner.
pub(crate) struct Receiver<S: QueueStore, O: Deref<Target = Owner<S>>> {
    owner: O,
    waiter: Waiter,
}

impl<S: QueueStore, O: Deref<Target = Owner<S>>> Receiver<S, O> {
    pub(crate) fn new(owner: O) -> Self {
        Self { owner, waiter: Waiter::default() }
    }

    pub(crate) fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<S::Item, Closed>> {
        self.waiter.poll_recv(&self.owner, context)
    }
}

impl<S: QueueStore, O: Deref<Target = Owner<S>>> Drop for Receiver<S, O> {
    fn drop(&mut self) {
        self.waiter.cancel(&self.owner);
    }
}

/// Defines a queue's stream. `$convert` makes an `$item` of what `$store` yields.
macro_rules! define_stream {
    ($queue:ident, $stream:ident<$($parameter:ident),+>, $store:ty, $item:ty, $convert:path) => {
        #[doc = concat!("The stream of [`", stringify!($queue), "::stream`].")]
        #[must_use = "streams do nothing unless they are polled"]
        pub struct $stream<$($parameter),+>($crate::queue::Receiver<$store, Arc<Owner<$store>>>);

        impl<$($parameter),+> futures_core::Stream for $stream<$($parameter),+> {
            type Item = $item;

            fn poll_next(
                mut self: std::pin::Pin<&mut Self>,
                context: &mut std::task::Context<'_>,
            ) -> std::task::Poll<Option<$item>> {
                self.0.poll_recv(context).map(|result| result.ok().map($convert))
            }
        }

        impl<$($parameter),+> fmt::Debug for $stream<$($parameter),+> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($stream)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use define_stream;

/// The public methods of a queue that has the fields `owner` and `max_wait`.
macro_rules! receive_methods {
    ($stream:ident<$($parameter:ident),+>, $item:ty, $convert:path) => {
        /// Takes a value that is due, without blocking.
        ///
        /// # Errors
        ///
        /// If none is due, or the queue is closed.
        #[inline]
        pub fn try_recv(&self) -> Result<$item, TryRecvError> {
            let taken = self.owner.try_recv().ok_or(TryRecvError::Empty)?;
            taken.map($convert).map_err(|Closed| TryRecvError::Closed)
        }

        /// Blocks until a value is due, and takes it. An empty queue waits for an insert.
        ///
        /// # Errors
        ///
        /// If the queue is closed, before or during the wait.
        #[inline]
        pub fn recv(&self) -> Result<$item, Closed> {
            self.recv_timeout(Duration::MAX).map_err(|_| Closed)
        }

        /// [`recv`](Self::recv) that waits at most `timeout`, in real time.
        ///
        /// # Errors
        ///
        /// If no value came due in time, or the queue is closed.
        #[inline]
        pub fn recv_timeout(&self, timeout: Duration) -> Result<$item, RecvTimeoutError> {
            let taken = self.owner.recv_timeout(timeout).ok_or(RecvTimeoutError::Timeout)?;
            taken.map($convert).map_err(|Closed| RecvTimeoutError::Closed)
        }

        /// [`recv`](Self::recv) for any async runtime. It is cancel-safe: a value leaves the
        /// queue only in the poll that returns it.
        ///
        /// # Errors
        ///
        /// If the queue is closed, before or during the wait.
        pub async fn recv_async(&self) -> Result<$item, Closed> {
            self.owner.recv_async().await.map($convert)
        }

        /// [`recv_async`](Self::recv_async) as a stream that owns a clone of the queue. It is
        /// pending while the queue is empty, and ends when the queue is closed.
        pub fn stream(&self) -> $stream<$($parameter),+> {
            $stream($crate::queue::Receiver::new(Arc::clone(&self.owner)))
        }

        /// Refuses new values, wakes every consumer, and returns the values that were not
        /// received, due or not, earliest first.
        #[must_use = "these values were not received"]
        pub fn close(&self) -> Vec<$item> {
            self.owner.close();
            self.owner.drain_in_order($convert)
        }

        /// Drops every value, due or not. The queue stays open.
        pub fn clear(&self) {
            self.owner.clear();
        }

        /// A clone whose inserts wait up to `max_wait` for room.
        #[must_use]
        pub fn blocking(&self, max_wait: Duration) -> Self {
            Self { max_wait, ..self.clone() }
        }

        /// How many values it holds, due or not.
        pub fn len(&self) -> usize {
            self.owner.shards.len()
        }

        /// Whether it holds no value.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// The time by the queue's clock.
        pub fn now(&self) -> Instant {
            self.owner.shards.timeline.instant()
        }

        /// How many panics it has caught: in consumers' wakers, and in destructors under `clear`.
        pub fn panicked(&self) -> u64 {
            self.owner.get_panic_count()
        }

        /// Gives back all unused memory. Most of a burst's is released without this call.
        pub fn shrink_to_fit(&self) {
            self.owner.shards.shrink_to_fit();
        }
    };
}
pub(crate) use receive_methods;
