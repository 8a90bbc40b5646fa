//! The peers of `wheelwork::future`.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::suite::http::{HttpService, HttpTimer, handle_request};
use crate::suite::timers::{AsyncTimer, ResettableTimer, Timeout};

/// In a build with `--cfg tokio_unstable`, this runs on the alternative timer.
pub struct Tokio;

impl AsyncTimer for Tokio {
    const NAME: &str = "tokio";

    fn sleep(delay: Duration) -> impl Future<Output = ()> + Send + Sync + 'static {
        tokio::time::sleep(delay)
    }

    fn timeout<F: Future + Send>(delay: Duration, future: F) -> impl Timeout<F::Output> {
        tokio::time::timeout(delay, future)
    }
}

impl ResettableTimer for Tokio {
    type Sleep = Sleep;

    fn create_resettable(delay: Duration) -> Sleep {
        tokio::time::sleep(delay)
    }

    fn reset(sleep: Pin<&mut Sleep>, delay: Duration) {
        sleep.reset(Instant::now() + delay);
    }
}

impl HttpTimer for Tokio {
    fn create_hyper_timer() -> impl hyper::rt::Timer + Send + Sync + 'static {
        hyper_util::rt::TokioTimer::new()
    }

    fn create_service(timeout: Duration) -> impl HttpService {
        tower::timeout::Timeout::new(tower::service_fn(handle_request), timeout)
    }
}

pub struct Pingora;

impl AsyncTimer for Pingora {
    const NAME: &str = "pingora-timeout";

    fn sleep(delay: Duration) -> impl Future<Output = ()> + Send + Sync + 'static {
        pingora_timeout::sleep(delay)
    }

    fn timeout<F: Future + Send>(delay: Duration, future: F) -> impl Timeout<F::Output> {
        pingora_timeout::timeout(delay, future)
    }
}

impl HttpTimer for Pingora {}
