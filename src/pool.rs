//! The channel of batches, and the workers that drain it.
//!
//! Workers claim a batch's items one at a time. Before a worker runs anything from a batch, it
//! sends the batch on, so nothing waits behind a blocked item while another worker is idle.
//!
//! No send blocks. Instead, only a few batches may be open, and a backlog stays with the sender.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{self, AtomicUsize, Mutex, Receiver, Sender};

/// Items are split among the workers at multiples of this length.
const SPLIT_LEN: usize = 128;

struct Batch<T> {
    /// Shared by the batches that were sent together.
    items: Arc<Vec<T>>,
    next_index: AtomicUsize,
    end_index: usize,
}

impl<T> Batch<T> {
    /// A race can move the index back, but never past an item that nobody has claimed. That
    /// spares an atomic instruction for each item.
    #[inline]
    fn claim_index(&self) -> usize {
        let index = self.next_index.load(Relaxed);
        self.next_index.store(index + 1, Relaxed);
        index
    }
}

/// `None` stops a worker.
type Message<T> = Option<Arc<Batch<T>>>;

pub(crate) struct Pool<T> {
    channel: (Sender<Message<T>>, Receiver<Message<T>>),
    /// The batches that have unclaimed items, oldest first.
    open_batches: CachePadded<Mutex<Vec<Arc<Batch<T>>>>>,
    /// Messages in the channel, plus workers that are acting on one.
    busy_count: CachePadded<AtomicUsize>,
    pub(crate) worker_count: usize,
}

impl<T> Pool<T> {
    pub(crate) fn new(worker_count: usize) -> Self {
        Self {
            channel: sync::unbounded(),
            open_batches: CachePadded::default(),
            busy_count: CachePadded::default(),
            worker_count,
        }
    }

    /// If it has none, a worker notifies the sender once it is half empty.
    pub(crate) fn has_capacity(&self) -> bool {
        self.open_batches.lock().len() < 2 * self.get_low_watermark()
    }

    /// Sends a batch for each worker, as workers that share one contend. `items` is not empty.
    pub(crate) fn send_batches(&self, items: Vec<T>) {
        let batch_len = items.len().div_ceil(self.worker_count).next_multiple_of(SPLIT_LEN);
        let items = Arc::new(items);
        for start in (0..items.len()).step_by(batch_len) {
            let (next_index, end_index) = (start.into(), items.len().min(start + batch_len));
            let batch = Arc::new(Batch { items: Arc::clone(&items), next_index, end_index });
            self.open_batches.lock().push(Arc::clone(&batch));
            self.send(Some(batch));
        }
    }

    fn send(&self, message: Message<T>) {
        self.busy_count.fetch_add(1, SeqCst);
        let sent = self.channel.0.try_send(message);
        assert!(sent.is_ok(), "the channel is unbounded, and the pool keeps its receiver");
    }

    fn get_low_watermark(&self) -> usize {
        self.worker_count.max(4)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy_count.load(SeqCst) == 0
    }

    /// Shows `visit` the items that no worker has claimed.
    pub(crate) fn visit_unclaimed(&self, visit: impl FnMut(&[T])) {
        let batches = self.open_batches.lock().clone();
        batches
            .iter()
            .filter_map(|batch| batch.items.get(batch.next_index.load(Relaxed)..batch.end_index))
            .for_each(visit);
    }

    /// Ends every worker's [`run_worker`](Self::run_worker). The pool must be idle.
    pub(crate) fn stop(&self) {
        (0..self.worker_count).for_each(|_| self.send(None));
    }

    /// `run(batch, batch_index)` runs one item, unless it has been run: rarely, an item is offered
    /// twice. `notify_idle` is called when nothing is queued or running. No callback may panic.
    pub(crate) fn run_worker(
        &self,
        mut run: impl FnMut(&[T], usize),
        notify_sender: impl Fn(),
        notify_idle: impl Fn(),
    ) {
        while let Some(Some(batch)) = sync::receive(&self.channel.1, None) {
            let (items, last_index) = (&batch.items[..batch.end_index], batch.end_index - 1);
            let mut batch_index = batch.claim_index();
            if batch_index < last_index && self.worker_count > 1 {
                self.send(Some(Arc::clone(&batch)));
            }
            while batch_index <= last_index {
                if batch_index == last_index && self.close_batch(&batch) {
                    notify_sender();
                }
                run(items, batch_index);
                batch_index = batch.claim_index();
            }
            // Or its memory could outlive the wait for an idle pool.
            drop(batch);
            if self.busy_count.fetch_sub(1, SeqCst) == 1 {
                notify_idle();
            }
        }
    }

    /// Returns whether the pool is now half empty.
    fn close_batch(&self, batch: &Arc<Batch<T>>) -> bool {
        let mut open_batches = self.open_batches.lock();
        open_batches.retain(|other| !Arc::ptr_eq(other, batch));
        open_batches.len() == self.get_low_watermark()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn a_waiting_sender_is_notified_once_when_the_pool_is_half_empty() {
        let (pool, events) = (Pool::new(1), RefCell::new(Vec::new()));
        (0..).take_while(|_| pool.has_capacity()).for_each(|item| pool.send_batches(vec![item]));
        pool.stop();
        let record = |event| events.borrow_mut().push(event);
        pool.run_worker(|batch, index| record(Some(batch[index])), || record(None), || {});
        let expected = (0..3).map(Some).chain([None]).chain((3..8).map(Some));
        assert_eq!(events.take(), expected.collect::<Vec<_>>());
    }
}
