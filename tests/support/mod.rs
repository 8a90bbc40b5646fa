//! What the tests share.

pub mod interfaces;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{mem, panic, pin::Pin, thread};

use parking_lot::{Condvar, Mutex};
use wheelwork::{Builder, Handle, ManualClock, Scheduler, When};

/// How long a test waits for something that must happen, before it fails.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const NOW: Duration = Duration::ZERO;
pub const HOUR: Duration = Duration::from_secs(3600);

pub const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The clock that a deadline is given in.
#[derive(Clone, Copy, Debug)]
pub enum ClockKind {
    Monotonic,
    Wall,
}

impl ClockKind {
    pub const ALL: [Self; 2] = [Self::Monotonic, Self::Wall];

    pub fn create_deadline(self, clock: &ManualClock, delay: Duration) -> When {
        match self {
            Self::Monotonic => delay.into(),
            Self::Wall => (clock.wall() + delay).into(),
        }
    }
}

/// A one-worker scheduler on a manual clock.
pub fn manual() -> (Scheduler, ManualClock) {
    manual_with(Scheduler::builder().workers(1))
}

pub fn manual_with(builder: Builder) -> (Scheduler, ManualClock) {
    let clock = ManualClock::new();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

/// Fails, instead of hanging, if `test` deadlocks.
pub fn run_with_timeout<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        test()
    });
    assert_eq!(
        ended.recv_timeout(TIMEOUT),
        Err(mpsc::RecvTimeoutError::Disconnected),
        "the test did not return within TIMEOUT"
    );
    thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// For a condition that announces itself through no event.
pub fn wait_until(condition: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "the condition was still false after {TIMEOUT:?}");
        thread::sleep(ms(1));
    }
}

/// What has happened, in order.
pub struct Log<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T: Send + 'static> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn push(&self, event: T) {
        self.0.0.lock().push(event);
        self.0.1.notify_all();
    }

    /// A task that logs `event`.
    pub fn task(&self, event: T) -> impl FnOnce() + Send + use<T> {
        let log = self.clone();
        move || log.push(event)
    }

    pub fn take(&self) -> Vec<T> {
        mem::take(&mut self.0.0.lock())
    }

    pub fn wait_for(&self, count: usize) -> Vec<T> {
        let mut events = self.0.0.lock();
        self.0.1.wait_while_for(&mut events, |events| events.len() < count, TIMEOUT);
        assert!(events.len() >= count, "only {} of {count} happened", events.len());
        mem::take(&mut events)
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Blocks tasks until it is dropped.
pub struct Latch {
    _open: crossbeam_channel::Sender<()>,
    opened: crossbeam_channel::Receiver<()>,
    arrivals: Log<()>,
}

impl Latch {
    pub fn new() -> Self {
        let (open, opened) = crossbeam_channel::bounded(0);
        Self { _open: open, opened, arrivals: Log::new() }
    }

    /// Returns once so many workers are blocked.
    pub fn blocking(scheduler: &Handle, workers: usize) -> Self {
        let latch = Self::new();
        for _ in 0..workers {
            scheduler.schedule(NOW, latch.task()).unwrap();
        }
        latch.wait_for(workers);
        latch
    }

    pub fn task(&self) -> impl Fn() + Send + Sync + use<> {
        let (opened, arrivals) = (self.opened.clone(), self.arrivals.clone());
        move || {
            arrivals.push(());
            opened.recv().unwrap_err();
        }
    }

    pub fn wait_for(&self, arrivals: usize) {
        self.arrivals.wait_for(arrivals);
    }
}

/// Calls a closure when it is dropped.
pub struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        Self(Some(Box::new(action)))
    }

    /// A task that does nothing but capture this.
    pub fn task(self) -> impl FnOnce() + Send {
        move || drop(self)
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Panics without printing.
pub fn panic_silently() {
    panic::resume_unwind(Box::new("boom"));
}

/// A waker that calls `action`.
pub fn waker(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Calls<F>(F);
    impl<F: Fn()> Wake for Calls<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Waker::from(Arc::new(Calls(action)))
}

/// Polls futures by hand, and counts how often they wake it.
pub struct Poller {
    waker: Waker,
    wakes: Arc<AtomicUsize>,
}

impl Poller {
    pub fn new() -> Self {
        let wakes = Arc::<AtomicUsize>::default();
        let counted = Arc::clone(&wakes);
        Self { waker: waker(move || _ = counted.fetch_add(1, SeqCst)), wakes }
    }

    pub fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        poll_with(future, &self.waker)
    }

    pub fn wakes(&self) -> usize {
        self.wakes.load(SeqCst)
    }
}

pub fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}
