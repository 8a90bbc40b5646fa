//! Connections on 127.0.0.1, with a blocking client and a server on tokio.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use hyper_util::rt::TokioIo;
use tokio::runtime::{Builder, Runtime};
use wheelwork::ManualClock;
use wheelwork::future::Timer;

/// How long a test waits for an event before it fails.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(30);

/// tokio's timer is disabled, so any use of it panics.
pub fn create_runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap()
}

pub fn create_manual_timer() -> (Timer, ManualClock) {
    let clock = ManualClock::new();
    (Timer::builder().clock(clock.clone()).build().unwrap(), clock)
}

/// Returns the client, which has sent `request`, and the server's socket.
pub fn connect(runtime: &Runtime, request: &[u8]) -> (TcpStream, TokioIo<tokio::net::TcpStream>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    client.write_all(request).unwrap();
    let (socket, _) = listener.accept().unwrap();
    socket.set_nonblocking(true).unwrap();
    let _context = runtime.enter();
    (client, TokioIo::new(tokio::net::TcpStream::from_std(socket).unwrap()))
}

pub fn read_response(mut client: TcpStream) -> String {
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    response
}

pub fn wait_for_pending_count(timer: &Timer, expected: usize) {
    let start = Instant::now();
    while timer.pending() != expected {
        assert!(start.elapsed() < TEST_TIMEOUT, "expected {expected} pending in {timer:?}");
        thread::sleep(Duration::from_millis(1));
    }
}
