//! How values leave a queue's shards.

use std::ops::DerefMut;

use crate::ticker::{Expired, Order, Shard, Store};

pub(crate) trait QueueStore: Store {
    type Item;

    const ORDER: Order;

    /// Removes a timer that has expired. `None` means that it turned out not to be due.
    fn take_expired(&mut self, expired: Expired) -> Option<Self::Item>;

    /// Empties it at once, and passes the items to `sink` after dropping `guard`.
    fn drain<G: DerefMut<Target = Self>>(guard: G, sink: impl FnMut(Self::Item));
}

impl<P> QueueStore for Shard<P> {
    type Item = P;

    const ORDER: Order = Order::StartAt(0);

    #[inline]
    fn take_expired(&mut self, expired: Expired) -> Option<P> {
        self.remove(expired.id)
    }

    fn drain<G: DerefMut<Target = Self>>(mut guard: G, sink: impl FnMut(P)) {
        let payloads = Shard::drain(&mut guard);
        drop(guard);
        payloads.for_each(sink);
    }
}
