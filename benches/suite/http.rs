//! A hyper server on loopback, with a header timeout and a tower timeout on every request.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower::{BoxError, Service, service_fn};
use wheelwork::future::{TimeoutService, Timer};

use super::measure::to_nanos_per_operation;
use super::runtime::{configure_runtime, time_tasks, yield_once};
use super::scale::{Figure, K, Scale};
use super::timers::{AsyncTimer, Ours};

const TIMEOUT: Duration = Duration::from_secs(30);

pub trait HttpService:
    Service<Request<Incoming>, Response = Response<String>, Error = BoxError, Future: Send>
    + Clone
    + Send
    + 'static
{
}

impl<S> HttpService for S where
    S: Service<Request<Incoming>, Response = Response<String>, Error = BoxError, Future: Send>
        + Clone
        + Send
        + 'static
{
}

/// The defaults adapt a subject that has no hyper or tower integration of its own.
pub trait HttpTimer: AsyncTimer + Sized {
    fn create_hyper_timer() -> impl hyper::rt::Timer + Send + Sync + 'static {
        HyperTimer::<Self>(PhantomData)
    }

    /// [`handle_request`] under `timeout`.
    fn create_service(timeout: Duration) -> impl HttpService {
        service_fn(move |request| async move {
            Ok(Self::timeout(timeout, handle_request(request)).await??)
        })
    }
}

impl HttpTimer for Ours {
    fn create_hyper_timer() -> impl hyper::rt::Timer + Send + Sync + 'static {
        Timer::shared().clone()
    }

    fn create_service(timeout: Duration) -> impl HttpService {
        TimeoutService::new(service_fn(handle_request), timeout)
    }
}

pin_project_lite::pin_project! {
    struct HyperSleep<S> {
        #[pin]
        sleep: S,
    }
}

impl<S: Future<Output = ()>> Future for HyperSleep<S> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.project().sleep.poll(context)
    }
}

impl<S: Future<Output = ()> + Send + Sync> hyper::rt::Sleep for HyperSleep<S> {}

type BoxedSleep = Pin<Box<dyn hyper::rt::Sleep>>;

/// Resets a sleep by replacing it.
struct HyperTimer<T>(PhantomData<fn() -> T>);

impl<T: AsyncTimer> hyper::rt::Timer for HyperTimer<T> {
    fn sleep(&self, delay: Duration) -> BoxedSleep {
        Box::pin(HyperSleep { sleep: T::sleep(delay) })
    }

    fn sleep_until(&self, deadline: Instant) -> BoxedSleep {
        self.sleep(deadline.saturating_duration_since(Instant::now()))
    }
}

/// Responds with the request's path.
pub async fn handle_request(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    yield_once().await;
    Ok(Response::new(request.uri().path().to_owned()))
}

/// `scale.timers` keep-alive connections each have one request in flight. The clients share the
/// server's runtime and use no timers.
pub fn measure_requests<T: HttpTimer>(scale: Scale) -> Vec<Figure> {
    let runtime = configure_runtime(scale.threads).enable_io().build().unwrap();
    let mut server = http1::Builder::new();
    server.timer(T::create_hyper_timer()).header_read_timeout(TIMEOUT);
    let clients = runtime.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let mut clients = Vec::new();
        for index in 0..scale.timers {
            let client = TcpStream::connect(listener.local_addr().unwrap()).await;
            let mut client = client.expect("`ulimit -n` allows two descriptors per connection");
            let (stream, _) = listener.accept().await.unwrap();
            stream.set_nodelay(true).unwrap();
            let service = TowerToHyperService::new(T::create_service(TIMEOUT));
            tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
            // The first request allocates the connection's buffers.
            send_requests(&mut client, index, 1).await;
            clients.push(client);
        }
        clients
    });

    let requests_per_client = scale.count_passes(200 * K);
    let tasks = clients.into_iter().enumerate().map(|(index, mut client)| async move {
        send_requests(&mut client, index, requests_per_client).await;
        index
    });
    let wall = time_tasks(&runtime, tasks).wall;
    vec![("request, ns", to_nanos_per_operation(wall, requests_per_client * scale.timers))]
}

/// Checks each response's status and body.
async fn send_requests(client: &mut TcpStream, index: usize, request_count: usize) {
    let request = format!("GET /{index} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    let expected_suffix = format!("\r\n\r\n/{index}");
    let mut response = Vec::with_capacity(256);
    for _ in 0..request_count {
        client.write_all(request.as_bytes()).await.unwrap();
        response.clear();
        while !response.ends_with(expected_suffix.as_bytes()) {
            let byte_count = client.read_buf(&mut response).await.unwrap();
            assert!(byte_count > 0, "the server closed connection {index}");
        }
        assert!(response.starts_with(b"HTTP/1.1 200 "), "{}", response.escape_ascii());
    }
}
