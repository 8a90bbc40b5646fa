//! A clock that moves only when it is told to.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::units::{Nanos, Skew, WallTime};
use crate::sync::{AtomicU64, Mutex, Ordering::SeqCst, push_weak, thread_local, upgrade_all};

/// What a manual clock drives.
pub(crate) trait Driven: Send + Sync {
    /// Returns once all that is due has run.
    fn flush(&self) -> Flushed;

    /// Says that time has moved, without waiting.
    fn notify(&self);
}

/// What must compare the clocks when a manual wall clock is stepped.
pub(crate) trait WallObserver: Send + Sync {
    fn compare_clocks(&self);
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Flushed {
    /// Whether anything happened since the last call.
    pub(crate) has_worked: bool,
    pub(crate) next_wake: Option<Instant>,
}

thread_local! {
    /// The address of the clock that waits for this thread, if one does.
    static ADOPTED_BY: Cell<usize> = const { Cell::new(0) };
}

/// A clock for tests, which moves only when you advance it.
///
/// Give a clone to any builder's `clock`. One clock can drive several
/// schedulers, queues and async timers.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use wheelwork::{ManualClock, Scheduler};
///
/// let clock = ManualClock::new();
/// let scheduler = Scheduler::builder().clock(clock.clone()).build()?;
/// let (expire, expired) = mpsc::channel();
/// scheduler.schedule(Duration::from_secs(1800), move || expire.send("order 7").unwrap())?;
///
/// clock.advance(Duration::from_secs(1799));
/// assert!(expired.try_recv().is_err());
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(expired.try_recv(), Ok("order 7"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<State>);

struct State {
    origin: Instant,
    elapsed: AtomicU64,
    skew: Mutex<Skew>,
    driven: Mutex<Vec<Weak<dyn Driven>>>,
    wall_observers: Mutex<Vec<Weak<dyn WallObserver>>>,
    /// Serialises calls of `advance` and `set_wall`.
    advance_lock: Mutex<()>,
}

impl ManualClock {
    /// A clock that stands still at the present.
    pub fn new() -> Self {
        Self(Arc::new(State {
            origin: Instant::now(),
            elapsed: AtomicU64::new(0),
            skew: Mutex::new(Skew::between(SystemTime::now().into(), Nanos::ZERO)),
            driven: Mutex::default(),
            wall_observers: Mutex::default(),
            advance_lock: Mutex::default(),
        }))
    }

    /// The monotonic time.
    pub fn now(&self) -> Instant {
        self.0.origin + Duration::from(self.elapsed())
    }

    /// The wall-clock time.
    pub fn wall(&self) -> SystemTime {
        let WallTime(nanos) = self.0.skew.lock().wall_at(self.elapsed());
        SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
    }

    /// Moves both times forward, stopping at each deadline on the way, and returns
    /// when all that came due has run. The clock's life ends after 584 years.
    ///
    /// A task that waits for this clock, or re-arms at zero delay forever, keeps
    /// it from returning. A task may call it to act slow: then time jumps, and the
    /// call returns at once.
    pub fn advance(&self, span: Duration) {
        if self.waits_for_this_thread() {
            let later = |elapsed| Some(after(Nanos(elapsed), span).0);
            let _ = self.0.elapsed.try_update(SeqCst, SeqCst, later);
            upgrade_all(&self.0.driven).iter().for_each(|driven| driven.notify());
            return;
        }
        let _guard = self.0.advance_lock.lock();
        let target = after(self.elapsed(), span);
        loop {
            let next_wake = self.flush();
            if self.elapsed() >= target {
                return;
            }
            let stop = next_wake.map_or(target, |wake| target.min((wake - self.0.origin).into()));
            self.0.elapsed.fetch_max(stop.0, SeqCst);
        }
    }

    /// Steps the wall clock alone, to a time between 1970 and 2554, and returns
    /// when all that came due has run.
    pub fn set_wall(&self, time: SystemTime) {
        let guard = (!self.waits_for_this_thread()).then(|| self.0.advance_lock.lock());
        *self.0.skew.lock() = Skew::between(time.into(), self.elapsed());
        let observers = upgrade_all(&self.0.wall_observers);
        observers.iter().for_each(|observer| observer.compare_clocks());
        // An observer's destructor may run user code.
        drop((guard, observers));
        self.advance(Duration::ZERO);
    }

    pub(crate) fn attach_driven(&self, driven: Weak<dyn Driven>) {
        let mut all = self.0.driven.lock();
        all.retain(|driven| driven.strong_count() > 0);
        all.push(driven);
    }

    pub(crate) fn attach_wall_observer(&self, observer: Weak<dyn WallObserver>) {
        push_weak(&mut self.0.wall_observers.lock(), observer);
    }

    /// The same for all clones, and different for any other live clock.
    pub(crate) fn get_identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(super) fn adopt_thread(&self) {
        ADOPTED_BY.with(|clock| clock.set(self.get_identity()));
    }

    fn waits_for_this_thread(&self) -> bool {
        ADOPTED_BY.with(Cell::get) == self.get_identity()
    }

    fn elapsed(&self) -> Nanos {
        Nanos(self.0.elapsed.load(SeqCst))
    }

    /// Waits until nothing is due anywhere, and returns the next wake-up.
    fn flush(&self) -> Option<Instant> {
        loop {
            let answers: Vec<_> =
                upgrade_all(&self.0.driven).iter().map(|driven| driven.flush()).collect();
            // A task may have given work to one that had already answered.
            let alone = answers.len() == 1 && self.0.driven.lock().len() == 1;
            if alone || !answers.iter().any(|answer| answer.has_worked) {
                return answers.iter().filter_map(|answer| answer.next_wake).min();
            }
        }
    }
}

/// Stops short of never, which must stay in the future.
fn after(moment: Nanos, span: Duration) -> Nanos {
    (moment + span.into()).min(Nanos::NEVER - Nanos(1))
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock")
            .field("elapsed", &Duration::from(self.elapsed()))
            .finish_non_exhaustive()
    }
}
