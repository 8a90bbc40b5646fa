//! One timer per key. Each key's value is its index, and every subject hashes with SipHash.

use std::hash::Hash;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{iter, thread};

use cpu_time::ProcessTime;

use super::measure::{
    create_rng, get_resident_bytes, repeat_small_run, time_on_threads, to_nanos_per_operation,
};
use super::scale::{Figure, OURS, Scale};
use super::schedulers::{self, Scheduler};
use super::tally;

const MINUTE: Duration = Duration::from_secs(60);

pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {
    fn from_index(index: u64) -> Self;
}

impl Key for u64 {
    fn from_index(index: u64) -> Self {
        index
    }
}

impl Key for String {
    fn from_index(index: u64) -> Self {
        format!("order-{index:012}")
    }
}

/// One thread's handle to a table. An expired key's value goes to [`record_expiry`].
pub trait KeyedTimers: Send + Sized {
    const NAME: &str;
    type Key: Key;

    fn start(capacity: usize) -> Self;
    /// A handle for another thread, unless the table has a single owner.
    fn try_clone(&self) -> Option<Self>;
    fn insert(&mut self, key: Self::Key, delay: Duration, value: u64);
    fn touch(&mut self, key: &Self::Key, delay: Duration);
    fn cancel(&mut self, key: &Self::Key) -> u64;

    /// Runs one thread's calls in the context that they need.
    fn run_in_context(&mut self, calls: impl FnOnce(&mut Self)) {
        calls(self);
    }

    /// Delivers every key, for a table that has no task or thread to do so.
    fn deliver_all(&mut self) {}
}

#[derive(Clone)]
pub struct Ours<Q> {
    keyed: wheelwork::Keyed<Q, u64>,
    _scheduler: Arc<schedulers::Ours>,
}

impl<Q: Key> KeyedTimers for Ours<Q> {
    const NAME: &str = OURS;
    type Key = Q;

    fn start(_: usize) -> Self {
        let scheduler = Arc::new(schedulers::Ours::start());
        Self { keyed: scheduler.0.keyed(|due| record_expiry(*due.value())), _scheduler: scheduler }
    }

    fn try_clone(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn insert(&mut self, key: Q, delay: Duration, value: u64) {
        assert!(matches!(self.keyed.insert(key, delay, value), Ok(None)));
    }

    fn touch(&mut self, key: &Q, delay: Duration) {
        assert!(self.keyed.reschedule(key, delay));
    }

    fn cancel(&mut self, key: &Q) -> u64 {
        self.keyed.cancel(key).unwrap()
    }
}

#[derive(Clone)]
pub struct OurQueue<Q>(wheelwork::KeyedQueue<Q, u64>);

impl<Q: Key> KeyedTimers for OurQueue<Q> {
    const NAME: &str = OURS;
    type Key = Q;

    fn start(_: usize) -> Self {
        Self(wheelwork::KeyedQueue::new().unwrap())
    }

    fn try_clone(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn insert(&mut self, key: Q, delay: Duration, value: u64) {
        assert!(matches!(self.0.insert(key, delay, value), Ok(None)));
    }

    fn touch(&mut self, key: &Q, delay: Duration) {
        assert!(self.0.reschedule(key, delay));
    }

    fn cancel(&mut self, key: &Q) -> u64 {
        self.0.cancel(key).unwrap()
    }

    fn deliver_all(&mut self) {
        (0..self.0.len()).for_each(|_| record_expiry(self.0.recv().unwrap().1));
    }
}

static HAS_EXPIRED: AtomicBool = AtomicBool::new(false);
static FIRST_EXPIRY: Mutex<Option<Instant>> = Mutex::new(None);

pub fn record_expiry(value: u64) {
    if !HAS_EXPIRED.load(Relaxed) && !HAS_EXPIRED.swap(true, Relaxed) {
        *FIRST_EXPIRY.lock().unwrap() = Some(Instant::now());
    }
    tally::record(value);
}

/// A table with a handle per thread.
struct Driver<T: KeyedTimers> {
    handles: Vec<T>,
    /// A key is `None` once the table owns it.
    entries: Vec<(Option<T::Key>, u64)>,
    scale: Scale,
    rng: fastrand::Rng,
    /// Resident before the table was created.
    baseline_bytes: f64,
}

impl<T: KeyedTimers> Driver<T> {
    /// Returns `None` if the table cannot be shared among `scale.threads`.
    fn start(scale: Scale) -> Option<Self> {
        let entries = (0..scale.timers as u64)
            .map(|index| (Some(T::Key::from_index(index)), index))
            .collect();
        let baseline_bytes = get_resident_bytes();
        let table = T::start(scale.timers);
        let mut handles: Vec<_> = iter::repeat_with(|| table.try_clone())
            .take(scale.threads - 1)
            .collect::<Option<_>>()?;
        handles.push(table);
        Some(Self { handles, entries, scale, rng: create_rng(), baseline_bytes })
    }

    /// Puts the keys in a new random order, allocated in that order.
    fn shuffle_keys(&mut self) {
        self.entries.iter_mut().for_each(|(key, _)| *key = None);
        self.rng.shuffle(&mut self.entries);
        self.entries.iter_mut().for_each(|(key, index)| *key = Some(T::Key::from_index(*index)));
    }

    /// Makes `call` for every key, and returns nanoseconds per key.
    fn time_calls(&mut self, call: impl Fn(&mut T, &mut Option<T::Key>, u64) + Sync) -> f64 {
        let chunks = self.entries.chunks_mut(self.scale.timers.div_ceil(self.scale.threads));
        let mut partitions: Vec<_> = self.handles.iter_mut().zip(chunks).collect();
        time_on_threads(self.scale.timers, &mut partitions, |(table, entries)| {
            table.run_in_context(|table| {
                entries.iter_mut().for_each(|(key, index)| call(table, key, *index));
            });
        })
    }
}

/// Inserts, touches and cancels every key, each in random order.
pub fn measure_life<T: KeyedTimers>(scale: Scale) -> Vec<Figure> {
    let Some(mut driver) = Driver::<T>::start(scale) else { return Vec::new() };
    repeat_small_run(scale, 9, || {
        driver.shuffle_keys();
        let insert =
            driver.time_calls(|table, key, index| table.insert(key.take().unwrap(), MINUTE, index));
        let bytes = (get_resident_bytes() - driver.baseline_bytes) / scale.timers as f64;
        driver.shuffle_keys();
        let touch = driver.time_calls(|table, key, _| table.touch(key.as_ref().unwrap(), MINUTE));
        driver.shuffle_keys();
        let cancel = driver.time_calls(|table, key, index| {
            assert_eq!(table.cancel(key.as_ref().unwrap()), index);
        });
        vec![
            ("life, ns", insert + touch + cancel),
            ("insert, ns", insert),
            ("touch, ns", touch),
            ("cancel, ns", cancel),
            ("memory, bytes", scale.filter_memory(bytes)),
        ]
    })
}

/// Every key is due at one instant. The wall time is from the first delivery to the last. The
/// CPU time is from the last insert, so it includes the cascades before the deadline.
pub fn measure_expiry<T: KeyedTimers>(scale: Scale) -> Vec<Figure> {
    let Some(mut driver) = Driver::<T>::start(scale) else { return Vec::new() };
    repeat_small_run(scale, 9, || {
        driver.shuffle_keys();
        tally::reset();
        HAS_EXPIRED.store(false, Relaxed);
        let deadline = Instant::now()
            + Duration::from_millis(20)
            + Duration::from_nanos(1500) * scale.timers as u32;
        let get_delay = || deadline.saturating_duration_since(Instant::now());
        driver
            .time_calls(|table, key, index| table.insert(key.take().unwrap(), get_delay(), index));

        let cpu_start = ProcessTime::now();
        driver.handles[0].deliver_all();
        thread::sleep(get_delay());
        tally::wait_for(scale.timers);
        let (wall, cpu) = (FIRST_EXPIRY.lock().unwrap().unwrap().elapsed(), cpu_start.elapsed());
        tally::verify(scale.timers);
        vec![
            ("expire, ns", to_nanos_per_operation(wall, scale.timers)),
            ("CPU time, ns", to_nanos_per_operation(cpu, scale.timers)),
        ]
    })
}
