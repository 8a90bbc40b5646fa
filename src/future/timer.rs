//! The owner of async timers' thread.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use crate::error::BuildError;
use crate::ticker::{Settings, setters};
use crate::wakeup::WakeupTimers;

/// A source of async timers with its own tick, clock and thread.
///
/// The thread lives for as long as a clone or one of its futures does.
///
/// ```
/// use std::time::Duration;
/// use futures::FutureExt;
/// use wheelwork::{ManualClock, future::Timer};
///
/// let clock = ManualClock::new();
/// let timer = Timer::builder().clock(clock.clone()).build()?;
/// let mut sleep = timer.sleep(Duration::from_secs(3600));
///
/// assert_eq!((&mut sleep).now_or_never(), None);
/// clock.advance(Duration::from_secs(3600));
/// assert_eq!(sleep.now_or_never(), Some(()));
/// # Ok::<(), wheelwork::BuildError>(())
/// ```
#[derive(Clone)]
pub struct Timer(Arc<WakeupTimers>);

/// `None` is the shared timer, which spares all threads one reference count.
#[derive(Default)]
pub(super) struct TimerRef(Option<Timer>);

impl TimerRef {
    #[inline]
    pub(super) fn wakeups(&self) -> &WakeupTimers {
        self.0.as_ref().unwrap_or_else(|| Timer::shared()).wakeups()
    }
}

static SHARED: LazyLock<Timer> = LazyLock::new(|| {
    Timer::new().unwrap_or_else(|error| panic!("wheelwork's shared timer: {error}"))
});

impl Timer {
    /// A timer with a 1 ms tick on the system's clock.
    ///
    /// # Errors
    ///
    /// If its thread does not start.
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// Settings for another kind of timer.
    pub fn builder() -> TimerBuilder {
        TimerBuilder::default()
    }

    /// The timer behind the free functions of [this module](super).
    #[inline]
    pub fn shared() -> &'static Self {
        &SHARED
    }

    /// The time by this timer's clock.
    pub fn now(&self) -> Instant {
        self.0.get_timeline().instant()
    }

    /// How many futures are waiting to be woken.
    pub fn pending(&self) -> usize {
        self.0.len()
    }

    /// How many wakers have panicked when woken. The thread survives them.
    pub fn panicked(&self) -> u64 {
        self.0.get_panic_count()
    }

    /// Gives back all unused memory. Most of a burst's is released without this call.
    pub fn shrink_to_fit(&self) {
        self.0.shrink_to_fit();
    }

    #[inline]
    pub(super) fn to_timer_ref(&self) -> TimerRef {
        let is_shared =
            LazyLock::get(&SHARED).is_some_and(|shared| Arc::ptr_eq(&shared.0, &self.0));
        TimerRef((!is_shared).then(|| self.clone()))
    }

    #[inline]
    pub(super) fn wakeups(&self) -> &WakeupTimers {
        &self.0
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("pending", &self.pending()).finish_non_exhaustive()
    }
}

/// Settings for a [`Timer`].
#[derive(Default, Debug)]
#[must_use]
pub struct TimerBuilder {
    settings: Settings,
}

impl TimerBuilder {
    setters!();

    /// Starts the thread, `NAME-tick`.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the thread does not start.
    pub fn build(self) -> Result<Timer, BuildError> {
        Ok(Timer(Arc::new(WakeupTimers::spawn(&self.settings)?)))
    }
}
