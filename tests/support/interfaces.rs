//! Every clocked interface behind one trait, so that a fault is tried on them all.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, thread};

use parking_lot::Mutex;
use wheelwork::future::{Sleep, Timer};
use wheelwork::{
    DelayQueue, Due, Group, Keyed, KeyedQueue, ManualClock, Repeat, Scheduler, TimerId, When,
};

use super::{poll_with, waker};

pub type Action = Box<dyn FnOnce() + Send>;

/// Actions run one at a time, in the order of expiry.
pub trait Timers: Send + Sync + Sized + 'static {
    type Id: Copy + Send + Sync + 'static;

    fn start(name: &str, clock: Option<&ManualClock>) -> Self;
    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> Self::Id;
    fn cancel(&self, id: Self::Id) -> bool;
    fn reschedule(&self, id: Self::Id, when: impl Into<When>) -> bool;
    fn pending(&self) -> usize;
    fn shrink_to_fit(&self);

    /// Drops every pending timer through the interface's bulk operation, such as `shutdown`.
    fn clear(&self);

    /// What a user can keep after dropping `self`, without keeping the timers pending.
    fn create_handle(&self) -> Box<dyn Any> {
        Box::new(())
    }

    /// Runs what is due, where nothing else would.
    fn run_due(&self) {}

    fn real() -> Self {
        Self::start("real", None)
    }

    fn manual() -> (Self, ManualClock) {
        let clock = ManualClock::new();
        (Self::start("manual", Some(&clock)), clock)
    }

    fn advance(&self, clock: &ManualClock, time: Duration) {
        clock.advance(time);
        self.run_due();
    }
}

/// Makes a test of each generic function for each interface.
macro_rules! for_each_interface {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use $crate::support::interfaces::{Futures, Keys, Queue, QueuedKeys, Tasks};
            $crate::support::interfaces::for_each_interface!(@tests $test: scheduler Tasks, keyed Keys, keyed_queue QueuedKeys, delay_queue Queue, future Futures);
        })+
    };
    (@tests $test:ident: $($name:ident $interface:ty),+) => {
        $(#[test]
        fn $name() {
            super::$test::<$interface>();
        })+
    };
}
pub(crate) use for_each_interface;

/// Makes a test of each generic function for each interface whose memory and cost are bounded.
#[allow(unused_macros, reason = "only some test targets measure resources")]
macro_rules! for_each_measured_interface {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use $crate::support::interfaces::*;
            for_each_interface!(@tests $test:
                scheduler Tasks,
                mixed_tasks MixedTasks,
                group GroupTasks,
                keyed Keys,
                keyed_queue QueuedKeys,
                delay_queue Queue,
                future Futures
            );
        })+
    };
}
#[allow(unused_imports, reason = "only some test targets measure resources")]
pub(crate) use for_each_measured_interface;

/// Gives any builder its name and clock.
macro_rules! build_with {
    ($builder:expr, $name:expr, $clock:expr) => {
        $clock
            .into_iter()
            .fold($builder.name($name), |builder, clock| builder.clock(clock.clone()))
            .build()
            .unwrap()
    };
}

pub struct Tasks(Scheduler);

impl Timers for Tasks {
    type Id = TimerId;

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        Self(build_with!(Scheduler::builder().workers(1), name, clock))
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> TimerId {
        self.0.schedule(when, action).unwrap()
    }

    fn cancel(&self, id: TimerId) -> bool {
        self.0.cancel(id)
    }

    fn reschedule(&self, id: TimerId, when: impl Into<When>) -> bool {
        self.0.reschedule(id, when)
    }

    fn pending(&self) -> usize {
        self.0.pending()
    }

    fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
    }

    fn clear(&self) {
        drop(self.0.shutdown());
    }

    fn create_handle(&self) -> Box<dyn Any> {
        Box::new(self.0.handle())
    }
}

/// Implements the methods that a wrapper forwards to the `Tasks` in its first field.
macro_rules! forward_to_tasks {
    () => {
        type Id = TimerId;

        fn cancel(&self, id: TimerId) -> bool {
            self.0.cancel(id)
        }

        fn reschedule(&self, id: TimerId, when: impl Into<When>) -> bool {
            self.0.reschedule(id, when)
        }

        fn pending(&self) -> usize {
            self.0.pending()
        }

        fn shrink_to_fit(&self) {
            self.0.shrink_to_fit();
        }
    };
}

/// Uses `submit`, `retry` and `repeat` in rotation.
pub struct MixedTasks(Tasks, AtomicU64);

impl Timers for MixedTasks {
    forward_to_tasks!();

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        Self(Tasks::start(name, clock), AtomicU64::new(0))
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> TimerId {
        let (scheduler, mut action) = (&self.0.0, Some(action));
        let mut run_once = move || action.take().unwrap()();
        match self.1.fetch_add(1, SeqCst) % 3 {
            0 => scheduler.submit(when, run_once).unwrap().id(),
            1 => scheduler.retry(when, [], move |_| (run_once(), Ok::<(), ()>(())).1).unwrap().id(),
            _ => {
                let schedule = Repeat::every(Duration::from_secs(1)).starting(when);
                scheduler.repeat(schedule, move |run| (run_once(), run.stop()).1).unwrap()
            }
        }
    }

    fn clear(&self) {
        self.0.clear();
    }

    fn create_handle(&self) -> Box<dyn Any> {
        self.0.create_handle()
    }
}

pub struct GroupTasks(Tasks, Group);

impl Timers for GroupTasks {
    forward_to_tasks!();

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        let tasks = Tasks::start(name, clock);
        let group = tasks.0.group();
        Self(tasks, group)
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> TimerId {
        self.1.schedule(when, action).unwrap()
    }

    fn clear(&self) {
        self.1.cancel_all();
    }

    fn create_handle(&self) -> Box<dyn Any> {
        Box::new(self.1.clone())
    }
}

fn allocate_key() -> u64 {
    static KEYS: AtomicU64 = AtomicU64::new(0);
    KEYS.fetch_add(1, SeqCst)
}

pub struct Keys(Keyed<u64, Action>, Tasks);

impl Timers for Keys {
    type Id = u64;

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        let tasks = Tasks::start(name, clock);
        Self(tasks.0.keyed(|due: Due<u64, Action>| due.into_parts().1()), tasks)
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> u64 {
        let key = allocate_key();
        assert!(self.0.insert(key, when, Box::new(action)).unwrap().is_none());
        key
    }

    fn cancel(&self, key: u64) -> bool {
        self.0.cancel(&key).is_some()
    }

    fn reschedule(&self, key: u64, when: impl Into<When>) -> bool {
        self.0.reschedule(&key, when)
    }

    fn pending(&self) -> usize {
        self.1.pending()
    }

    fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
        self.1.shrink_to_fit();
    }

    fn clear(&self) {
        drop(self.0.drain());
    }

    fn create_handle(&self) -> Box<dyn Any> {
        self.1.create_handle()
    }
}

/// The flag says whether a consumer thread holds a clone, which only `close` ends.
pub struct Queue(DelayQueue<Action>, bool);

impl Timers for Queue {
    type Id = TimerId;

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        let queue: DelayQueue<Action> = build_with!(DelayQueue::builder(), name, clock);
        if clock.is_none() {
            let queue = queue.clone();
            let consume =
                move || std::iter::from_fn(|| queue.recv().ok()).for_each(|action| action());
            thread::Builder::new().name(format!("{name}-recv")).spawn(consume).unwrap();
        }
        Self(queue, clock.is_none())
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> TimerId {
        self.0.insert(when, Box::new(action)).unwrap()
    }

    fn cancel(&self, id: TimerId) -> bool {
        self.0.cancel(id).is_some()
    }

    fn reschedule(&self, id: TimerId, when: impl Into<When>) -> bool {
        self.0.reschedule(id, when)
    }

    fn pending(&self) -> usize {
        self.0.len()
    }

    fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
    }

    fn clear(&self) {
        drop(self.0.close());
    }

    fn run_due(&self) {
        std::iter::from_fn(|| self.0.try_recv().ok()).for_each(|action| action());
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.1 {
            self.clear();
        }
    }
}

/// Only for a manual clock does it have no consumer thread.
pub struct QueuedKeys(KeyedQueue<u64, Action>, bool);

impl Timers for QueuedKeys {
    type Id = u64;

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        let queue: KeyedQueue<u64, Action> = build_with!(KeyedQueue::builder(), name, clock);
        if clock.is_none() {
            let actions = futures::executor::block_on_stream(queue.stream());
            thread::spawn(move || actions.for_each(|(_, action)| action()));
        }
        Self(queue, clock.is_none())
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> u64 {
        let key = allocate_key();
        assert!(self.0.insert(key, when, Box::new(action)).unwrap().is_none());
        key
    }

    fn cancel(&self, key: u64) -> bool {
        self.0.cancel(&key).is_some()
    }

    fn reschedule(&self, key: u64, when: impl Into<When>) -> bool {
        self.0.reschedule(&key, when)
    }

    fn pending(&self) -> usize {
        self.0.len()
    }

    fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
    }

    fn clear(&self) {
        drop(self.0.close());
    }

    fn run_due(&self) {
        std::iter::from_fn(|| self.0.try_recv().ok()).for_each(|(_, action)| action());
    }
}

impl Drop for QueuedKeys {
    fn drop(&mut self) {
        if self.1 {
            self.clear();
        }
    }
}

/// The action runs when the sleep wakes its waker, which alone owns it.
pub struct Futures {
    timer: Timer,
    /// A tree, so that its own memory follows the live timers.
    sleeps: Arc<Mutex<BTreeMap<u64, Sleep>>>,
}

impl Timers for Futures {
    type Id = u64;

    fn start(name: &str, clock: Option<&ManualClock>) -> Self {
        Self { timer: build_with!(Timer::builder(), name, clock), sleeps: Arc::default() }
    }

    fn add(&self, when: impl Into<When>, action: impl FnOnce() + Send + 'static) -> u64 {
        let (key, sleeps, action) =
            (allocate_key(), Arc::downgrade(&self.sleeps), Mutex::new(Some(action)));
        let waker = waker(move || {
            let sleep = sleeps.upgrade().and_then(|sleeps| sleeps.lock().remove(&key));
            if let Some(mut sleep) = sleep {
                assert!(poll_with(&mut sleep, std::task::Waker::noop()).is_ready());
                action.lock().take().unwrap()();
            }
        });
        let mut sleeps = self.sleeps.lock();
        let sleep = sleeps.entry(key).or_insert(self.timer.sleep(when));
        // After a first poll it cannot yield, which would call the waker under this lock.
        let ready = [std::task::Waker::noop(), &waker]
            .into_iter()
            .any(|waker| poll_with(sleep, waker).is_ready());
        drop(sleeps);
        if ready {
            waker.wake();
        }
        key
    }

    fn cancel(&self, key: u64) -> bool {
        let sleep = self.sleeps.lock().remove(&key);
        sleep.is_some()
    }

    fn reschedule(&self, key: u64, when: impl Into<When>) -> bool {
        self.sleeps.lock().get_mut(&key).map(|sleep| sleep.reset(when)).is_some()
    }

    fn pending(&self) -> usize {
        self.timer.pending()
    }

    fn shrink_to_fit(&self) {
        self.timer.shrink_to_fit();
    }

    fn clear(&self) {
        let sleeps = mem::take(&mut *self.sleeps.lock());
        drop(sleeps);
    }

    fn create_handle(&self) -> Box<dyn Any> {
        Box::new(self.timer.clone())
    }
}
