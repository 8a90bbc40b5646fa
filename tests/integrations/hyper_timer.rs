//! `Timer` as hyper's timer.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::time::Duration;
use std::{iter, ptr};

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, rt};
use hyper_util::rt::TokioExecutor;
use wheelwork::future::{Timer, timeout};

use crate::loopback::*;

const SECOND: Duration = Duration::from_secs(1);

async fn handle_request(_: Request<Incoming>) -> Result<Response<String>, Infallible> {
    Ok(Response::new("hello".to_owned()))
}

#[test]
fn a_client_whose_headers_are_too_slow_is_dropped() {
    let ((timer, clock), runtime) = (create_manual_timer(), create_runtime());
    let mut server = http1::Builder::new();
    server.timer(timer.clone()).header_read_timeout(30 * SECOND);
    let start_request = || {
        let (client, socket) = connect(&runtime, b"GET / HTTP/1.1\r\nconnection: close\r\n");
        (client, runtime.spawn(server.serve_connection(socket, service_fn(handle_request))))
    };
    let ((mut fast_client, _), (slow_client, slow_connection)) = (start_request(), start_request());
    wait_for_pending_count(&timer, 2);

    clock.advance(29 * SECOND);
    fast_client.write_all(b"\r\n").unwrap();
    let response = read_response(fast_client);
    assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("hello"), "{response}");
    assert!(!slow_connection.is_finished());

    clock.advance(SECOND);
    let result = runtime.block_on(timeout(TEST_TIMEOUT, slow_connection)).unwrap().unwrap();
    assert!(result.unwrap_err().is_timeout());
    assert!(!read_response(slow_client).contains("hello"));
}

#[test]
fn http2_sends_keep_alive_pings_and_closes_when_one_is_not_acknowledged() {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const PING_ACK_HEADER: &[u8] = b"\0\0\x08\x06\x01\0\0\0\0";
    const PING: u8 = 6;
    const GOAWAY: u8 = 7;

    let runtime = create_runtime();
    let (client, socket) = connect(&runtime, PREFACE_AND_SETTINGS);
    let mut server = http2::Builder::new(TokioExecutor::new());
    server.timer(Timer::shared().clone());
    server.keep_alive_interval(SECOND / 100).keep_alive_timeout(2 * SECOND);
    runtime.spawn(server.serve_connection(socket, service_fn(handle_request)));

    let read_frame = || {
        let mut header = [0; 9];
        (&client).read_exact(&mut header).ok()?;
        let mut payload =
            vec![0; u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize];
        (&client).read_exact(&mut payload).unwrap();
        Some((header[3], payload))
    };
    let mut frames = iter::from_fn(read_frame).filter(|(kind, _)| [PING, GOAWAY].contains(kind));
    let (kind, payload) = frames.next().unwrap();
    assert_eq!(kind, PING);
    (&client).write_all(&[PING_ACK_HEADER, &payload].concat()).unwrap();
    assert_eq!(frames.map(|(kind, _)| kind).collect::<Vec<_>>(), [PING, GOAWAY]);
}

#[test]
fn reset_reuses_the_allocation() {
    let (timer, clock) = create_manual_timer();
    let mut sleep = rt::Timer::sleep(&timer, SECOND);
    let address = ptr::from_ref(&*sleep).addr();
    rt::Timer::reset(&timer, &mut sleep, clock.now() + 2 * SECOND);
    assert_eq!(ptr::from_ref(&*sleep).addr(), address);
    clock.advance(SECOND);
    assert_eq!(sleep.as_mut().now_or_never(), None);
    clock.advance(SECOND);
    assert_eq!(sleep.now_or_never(), Some(()));
}

#[test]
fn reset_replaces_a_sleep_of_another_timer() {
    let ((timer, clock), (other_timer, _)) = (create_manual_timer(), create_manual_timer());
    let mut sleep = rt::Timer::sleep(&other_timer, SECOND);
    rt::Timer::reset(&timer, &mut sleep, clock.now() + SECOND);
    clock.advance(SECOND);
    assert_eq!(sleep.now_or_never(), Some(()));
}
