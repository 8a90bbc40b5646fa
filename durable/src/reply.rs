//! How the store's thread answers a call, and how a blocking call waits for that.

use std::cell::Cell;

use futures_util::FutureExt;

use crate::error::Error;
use crate::panic::catch_panic;

thread_local! {
    pub(crate) static IS_STORE_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Sending and dropping both run the caller's waker, whose panic is caught.
pub(crate) struct Reply<T>(Option<oneshot::Sender<Result<T, Error>>>);

pub(crate) fn create_reply<T>() -> (Reply<T>, impl Future<Output = Result<T, Error>> + Unpin) {
    let (sender, receiver) = oneshot::async_channel();
    let flatten = |received: Result<_, _>| {
        received.unwrap_or_else(|_| Err(Error::thread("the store's thread panicked")))
    };
    (Reply(Some(sender)), receiver.map(flatten))
}

impl<T> Reply<T> {
    pub fn send(mut self, result: Result<T, Error>) {
        _ = catch_panic(|| self.0.take().map(|sender| drop(sender.send(result))));
    }

    /// Whether the caller has dropped its future.
    pub fn is_closed(&self) -> bool {
        self.0.as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        _ = catch_panic(|| drop(self.0.take()));
    }
}

/// Turns a call's async form into its blocking form.
pub(crate) fn block_on<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    if IS_STORE_THREAD.get() {
        let cause = "a waker or a subscriber made a blocking call on the store's own thread";
        return Err(Error::Invalid(cause.into()));
    }
    pollster::block_on(call)
}
