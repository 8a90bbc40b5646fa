//! A time limit on another future.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::sleep::{Sleep, sleep};
use super::timer::Timer;
use crate::clock::When;

/// Gives `future` until `when` to complete.
///
/// The future is polled first, so one that is ready wins and costs no timer. The
/// limit holds even if the future uses up tokio's cooperative budget.
///
/// ```
/// # use std::{future, io, time::Duration};
/// # use wheelwork::future::timeout;
/// # futures::executor::block_on(async {
/// assert_eq!(timeout(Duration::ZERO, async { 7 }).await, Ok(7));
///
/// let late = timeout(Duration::from_millis(5), future::pending::<()>()).await;
/// assert_eq!(io::Error::from(late.unwrap_err()).kind(), io::ErrorKind::TimedOut);
/// # });
/// ```
#[inline]
pub fn timeout<F: IntoFuture>(when: impl Into<When>, future: F) -> Timeout<F::IntoFuture> {
    Timeout { limit: sleep(when), future: future.into_future() }
}

/// [`timeout`], under tokio's name for a deadline.
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: impl Into<When>, future: F) -> Timeout<F::IntoFuture> {
    timeout(deadline, future)
}

impl Timer {
    /// [`timeout`], on this timer.
    #[inline]
    pub fn timeout<F: IntoFuture>(
        &self,
        when: impl Into<When>,
        future: F,
    ) -> Timeout<F::IntoFuture> {
        Timeout { limit: self.sleep(when), future: future.into_future() }
    }
}

pin_project_lite::pin_project! {
    /// The future of [`timeout`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct Timeout<F> {
        #[pin]
        future: F,
        limit: Sleep,
    }
}

impl<F> Timeout<F> {
    /// The future inside.
    pub fn get_ref(&self) -> &F {
        &self.future
    }

    /// The future inside.
    pub fn get_mut(&mut self) -> &mut F {
        &mut self.future
    }

    /// The future inside, without its limit.
    pub fn into_inner(self) -> F {
        self.future
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Poll::Ready(output) = this.future.poll(context) {
            return Poll::Ready(Ok(output));
        }
        Pin::new(this.limit).poll(context).map(|()| Err(Elapsed(())))
    }
}

/// A [`timeout`] ran out. It converts to an [`io::Error`] of kind `TimedOut`.
#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
#[error("deadline has elapsed")]
pub struct Elapsed(());

impl From<Elapsed> for io::Error {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(io::ErrorKind::TimedOut, elapsed)
    }
}
