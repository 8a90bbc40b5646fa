//! `TimeoutLayer` in place of tower's.

use std::future::{pending, ready};
use std::io;
use std::time::Duration;

use axum::error_handling::HandleErrorLayer;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{BoxError, Router};
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper_util::service::TowerToHyperService;
use tower::timeout::error::Elapsed;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use wheelwork::future::TimeoutLayer;

use crate::loopback::*;

const TIMEOUT: Duration = Duration::from_secs(10);

async fn map_error_to_status(error: BoxError) -> StatusCode {
    if error.is::<Elapsed>() { StatusCode::REQUEST_TIMEOUT } else { StatusCode::BAD_GATEWAY }
}

#[test]
fn a_slow_axum_handler_gives_a_timeout_response() {
    let ((timer, clock), runtime) = (create_manual_timer(), create_runtime());
    let layers = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(map_error_to_status))
        .layer(TimeoutLayer::new(TIMEOUT).with_timer(timer.clone()));
    let router = Router::new()
        .route("/fast", get(async || "hello"))
        .route("/slow", get(pending::<()>))
        .layer(layers);
    let send_request = |path| {
        let request = format!("GET {path} HTTP/1.1\r\nconnection: close\r\n\r\n");
        let (client, socket) = connect(&runtime, request.as_bytes());
        let service = TowerToHyperService::new(router.clone());
        runtime.spawn(http1::Builder::new().serve_connection(socket, service));
        client
    };
    let slow_client = send_request("/slow");
    wait_for_pending_count(&timer, 1);
    clock.advance(TIMEOUT - Duration::from_millis(1));
    assert!(read_response(send_request("/fast")).starts_with("HTTP/1.1 200"));
    assert_eq!(timer.pending(), 1);

    clock.advance(Duration::from_millis(1));
    let response = read_response(slow_client);
    assert!(response.starts_with("HTTP/1.1 408"), "{response}");
}

#[test]
fn an_error_of_the_inner_service_keeps_its_type() {
    let inner = service_fn(|()| ready(Err::<(), _>(io::Error::other("refused"))));
    let response = TimeoutLayer::new(Duration::ZERO).layer(inner).oneshot(());
    assert!(response.now_or_never().unwrap().unwrap_err().is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn the_default_timer_follows_a_paused_clock() {
    let inner = service_fn(|()| tokio::time::sleep(2 * TIMEOUT).map(io::Result::Ok));
    let error = TimeoutLayer::new(TIMEOUT).layer(inner).oneshot(()).await.unwrap_err();
    assert!(error.is::<Elapsed>());
}
