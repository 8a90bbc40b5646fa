//! Keeping users' panics from killing a thread of ours.

use std::any::Any;
use std::cell::Cell;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, mem};

use parking_lot::Mutex;

/// A panic that was caught in a task.
pub struct Panic {
    /// Locked only to make the error `Sync`.
    payload: Mutex<Box<dyn Any + Send>>,
    message: String,
}

impl Panic {
    /// The panic's message, or a placeholder if it carried something else.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What was thrown, for [`std::panic::resume_unwind`].
    pub fn into_payload(self) -> Box<dyn Any + Send> {
        self.payload.into_inner()
    }

    #[cold]
    fn new(payload: Box<dyn Any + Send>) -> Box<Self> {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let message = text.unwrap_or("(not a string)").to_owned();
        Box::new(Self { payload: Mutex::new(payload), message })
    }

    /// Drops the payload, whose destructor may panic too.
    #[cold]
    pub(crate) fn discard(self) {
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(self))) {
            mem::forget(second);
        }
    }

    /// Tells `tracing`. The panic hook has already told standard error.
    pub(crate) fn report(&self) {
        #[cfg(feature = "tracing")]
        if let Err(in_subscriber) =
            catch_panic(|| tracing::error!(panic = self.message, "caught a panic"))
        {
            in_subscriber.discard();
        }
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.message).finish()
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Panic {}

#[inline]
pub(crate) fn catch_panic<T>(user_code: impl FnOnce() -> T) -> Result<T, Box<Panic>> {
    catch_unwind(AssertUnwindSafe(user_code)).map_err(Panic::new)
}

/// Runs user code that nobody waits for, and returns whether it panicked.
#[inline]
pub(crate) fn suppress_panic(user_code: impl FnOnce()) -> bool {
    let Err(panic) = catch_panic(user_code) else { return false };
    panic.report();
    panic.discard();
    true
}

thread_local!(static DEFERRED_COUNT: Cell<u64> = const { Cell::new(0) });

/// [`suppress_panic`], where no counter is in reach. The enclosing [`count_panics`] includes it.
pub(crate) fn defer_panic(user_code: impl FnOnce()) {
    if suppress_panic(user_code) {
        DEFERRED_COUNT.set(DEFERRED_COUNT.get() + 1);
    }
}

/// [`suppress_panic`] that returns how many panics there were, deferred ones included.
#[inline]
pub(crate) fn count_panics(user_code: impl FnOnce()) -> u64 {
    u64::from(suppress_panic(user_code)) + DEFERRED_COUNT.take()
}
