//! A timeout on each request of a tower service.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tower::timeout::error::Elapsed;
use tower::{BoxError, Layer, Service};

use super::timeout::{Timeout, timeout};
use super::timer::Timer;

/// A replacement for [`tower::timeout::TimeoutLayer`]. Needs the `tower` feature.
///
/// A request that times out fails with tower's own [`Elapsed`], so error handlers need no change.
///
/// ```
/// # use std::{future::pending, io, time::Duration};
/// use tower::{ServiceBuilder, ServiceExt, timeout::error::Elapsed};
/// use wheelwork::future::TimeoutLayer;
///
/// let service = ServiceBuilder::new()
///     .layer(TimeoutLayer::new(Duration::from_millis(5)))
///     .service_fn(|()| pending::<io::Result<()>>());
/// let error = futures::executor::block_on(service.oneshot(())).unwrap_err();
/// assert!(error.is::<Elapsed>());
/// ```
#[derive(Clone, Debug)]
pub struct TimeoutLayer {
    timeout: Duration,
    timer: Option<Timer>,
}

impl TimeoutLayer {
    /// Limits each request to `timeout`, counted from `call`. It uses [`timeout`](timeout()).
    pub const fn new(timeout: Duration) -> Self {
        Self { timeout, timer: None }
    }

    /// Uses `timer` instead of the shared one.
    #[must_use]
    pub fn with_timer(self, timer: Timer) -> Self {
        Self { timer: Some(timer), ..self }
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = TimeoutService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        TimeoutService { inner, layer: self.clone() }
    }
}

/// The service of [`TimeoutLayer`], which replaces [`tower::timeout::Timeout`].
#[derive(Clone, Debug)]
pub struct TimeoutService<S> {
    inner: S,
    layer: TimeoutLayer,
}

impl<S> TimeoutService<S> {
    /// Limits each request of `inner` to `timeout`.
    pub const fn new(inner: S, timeout: Duration) -> Self {
        Self { inner, layer: TimeoutLayer::new(timeout) }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service, without its timeout.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Service<Request, Error: Into<BoxError>>, Request> Service<Request> for TimeoutService<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let response = self.inner.call(request);
        let response = match &self.layer.timer {
            Some(timer) => timer.timeout(self.layer.timeout, response),
            None => timeout(self.layer.timeout, response),
        };
        ResponseFuture { response }
    }
}

pin_project_lite::pin_project! {
    /// The future of a [`TimeoutService`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct ResponseFuture<F> {
        #[pin]
        response: Timeout<F>,
    }
}

impl<F: Future<Output = Result<T, E>>, T, E: Into<BoxError>> Future for ResponseFuture<F> {
    type Output = Result<T, BoxError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().response.poll(context).map(|result| match result {
            Ok(response) => response.map_err(Into::into),
            Err(_) => Err(Elapsed::new().into()),
        })
    }
}
