//! The traits that async workloads run over, and wheelwork's implementations.

use std::error::Error;
use std::pin::Pin;
use std::time::Duration;

use super::scale::OURS;

/// The future that a subject's `timeout` returns.
pub trait Timeout<T>: Future<Output = Result<T, Self::Elapsed>> + Send {
    type Elapsed: Error + Send + Sync + 'static;
}

impl<T, E, F> Timeout<T> for F
where
    E: Error + Send + Sync + 'static,
    F: Future<Output = Result<T, E>> + Send,
{
    type Elapsed = E;
}

pub trait AsyncTimer: 'static {
    const NAME: &str;

    fn sleep(delay: Duration) -> impl Future<Output = ()> + Send + Sync + 'static;
    fn timeout<F: Future + Send>(delay: Duration, future: F) -> impl Timeout<F::Output>;
}

/// A timer whose sleeps can move their deadlines.
pub trait ResettableTimer: AsyncTimer {
    type Sleep: Future<Output = ()> + Send;

    fn create_resettable(delay: Duration) -> Self::Sleep;
    fn reset(sleep: Pin<&mut Self::Sleep>, delay: Duration);
}

pub struct Ours;

impl AsyncTimer for Ours {
    const NAME: &str = OURS;

    fn sleep(delay: Duration) -> impl Future<Output = ()> + Send + Sync + 'static {
        wheelwork::future::sleep(delay)
    }

    fn timeout<F: Future + Send>(delay: Duration, future: F) -> impl Timeout<F::Output> {
        wheelwork::future::timeout(delay, future)
    }
}

impl ResettableTimer for Ours {
    type Sleep = wheelwork::future::Sleep;

    fn create_resettable(delay: Duration) -> Self::Sleep {
        wheelwork::future::sleep(delay)
    }

    fn reset(sleep: Pin<&mut Self::Sleep>, delay: Duration) {
        sleep.get_mut().reset(delay);
    }
}
