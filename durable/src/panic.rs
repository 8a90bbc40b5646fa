//! Keeps a panic in users' code from ending one of our threads.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// An `Err` holds the panic's message.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(into_message)
}

pub(crate) fn into_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").into();
    // The payload's destructor is users' code too.
    _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(mem::forget);
    message
}

/// A `tracing` event whose subscriber may panic.
macro_rules! log {
    ($level:ident, $($event:tt)+) => {
        _ = $crate::panic::catch_panic(|| tracing::$level!($($event)+))
    };
}
pub(crate) use log;
