//! The peers of `wheelwork::Keyed`. Both reserve their capacity in advance.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use delay_map::HashMapDelay;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio_util::time::{DelayQueue, delay_queue};

use crate::suite::keyed::{Key, KeyedTimers, record_expiry};
use crate::suite::runtime::build_runtime;
use crate::suite::schedulers::WORKERS;

type Table<Q> = (DelayQueue<Q>, HashMap<Q, (delay_queue::Key, u64)>);

/// A `DelayQueue` and a `HashMap` under a mutex, with a task that delivers.
#[derive(Clone)]
pub struct TokioUtil<Q> {
    table: Arc<Mutex<Table<Q>>>,
    runtime: Arc<Runtime>,
}

impl<Q: Key> KeyedTimers for TokioUtil<Q> {
    const NAME: &str = "tokio-util";
    type Key = Q;

    fn start(capacity: usize) -> Self {
        let runtime = Arc::new(build_runtime(WORKERS));
        let table: Table<Q> =
            (DelayQueue::with_capacity(capacity), HashMap::with_capacity(capacity));
        let table = Arc::new(Mutex::new(table));
        let shared_table = Arc::clone(&table);
        runtime.spawn(async move {
            loop {
                let next_value = poll_fn(|context| {
                    let (queue, keys) = &mut *shared_table.lock();
                    match queue.poll_expired(context) {
                        Poll::Ready(Some(due)) => {
                            Poll::Ready(keys.remove(due.get_ref()).unwrap().1)
                        }
                        _ => Poll::Pending,
                    }
                });
                record_expiry(next_value.await);
            }
        });
        Self { table, runtime }
    }

    fn try_clone(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn insert(&mut self, key: Q, delay: Duration, value: u64) {
        let (queue, keys) = &mut *self.table.lock();
        let timer = queue.insert(key.clone(), delay);
        assert!(keys.insert(key, (timer, value)).is_none());
    }

    fn touch(&mut self, key: &Q, delay: Duration) {
        let (queue, keys) = &mut *self.table.lock();
        queue.reset(&keys[key].0, delay);
    }

    fn cancel(&mut self, key: &Q) -> u64 {
        let (queue, keys) = &mut *self.table.lock();
        let (timer, value) = keys.remove(key).unwrap();
        queue.remove(&timer);
        value
    }

    fn run_in_context(&mut self, calls: impl FnOnce(&mut Self)) {
        let runtime = Arc::clone(&self.runtime);
        let _context = runtime.enter();
        calls(self);
    }
}

/// It has a single owner and no mutex.
pub struct DelayMap<Q: Key> {
    map: HashMapDelay<Q, u64>,
    runtime: Runtime,
}

impl<Q: Key> KeyedTimers for DelayMap<Q> {
    const NAME: &str = "delay_map";
    type Key = Q;

    fn start(capacity: usize) -> Self {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        // The default timeout is unused: every insert passes a delay.
        Self { map: HashMapDelay::with_capacity(Duration::ZERO, capacity), runtime }
    }

    fn try_clone(&self) -> Option<Self> {
        None
    }

    fn insert(&mut self, key: Q, delay: Duration, value: u64) {
        self.map.insert_at(key, value, delay);
    }

    fn touch(&mut self, key: &Q, delay: Duration) {
        assert!(self.map.update_timeout(key, delay));
    }

    fn cancel(&mut self, key: &Q) -> u64 {
        self.map.remove(key).unwrap()
    }

    fn run_in_context(&mut self, calls: impl FnOnce(&mut Self)) {
        let handle = self.runtime.handle().clone();
        let _context = handle.enter();
        calls(self);
    }

    fn deliver_all(&mut self) {
        self.runtime.block_on(async {
            while let Some(entry) = poll_fn(|context| self.map.poll_expired(context)).await {
                record_expiry(entry.unwrap().1);
            }
        });
    }
}
