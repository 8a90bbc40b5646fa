//! One instance of the service. It reads `DATABASE_URL`, and `PORT`, which is 3000 by default.

use std::env;
use std::net::Ipv4Addr;

use anyhow::Context;
use order_service::database::connect_database;
use order_service::routes::create_router;
use order_service::worker::start_worker;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use wheelwork_durable::Timers;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let url = env::var("DATABASE_URL")
        .or_else(|_| env::var("WHEELWORK_POSTGRES"))
        .context("set DATABASE_URL to a postgres:// URL")?;
    let port = env::var("PORT").unwrap_or_else(|_| "3000".to_owned());
    let port: u16 = port.parse().context(format!("PORT must be in 0..=65535, got {port:?}"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.context(format!("cannot listen on PORT {port}"))?;

    let pool = connect_database(&url).await?;
    let timers = Timers::connect_async(&url).await?;
    let shutdown_signal = listen_for_shutdown()?;
    let worker = start_worker(&timers, pool.clone()).await?;

    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    println!(r#"  curl {address}/orders --json '{{"cents": 1250}}'"#);
    println!("  curl {address}/orders/1");
    println!("  curl {address}/orders/1/pay -X POST");
    let router = create_router(pool.clone(), timers);
    axum::serve(listener, router).with_graceful_shutdown(shutdown_signal).await?;

    // Requests have ended. Running handlers end next, and they still need the pool.
    worker.shutdown_async().await?;
    pool.close().await;
    Ok(())
}

/// Installs the signal handlers at once. The future completes on SIGTERM or Ctrl-C.
fn listen_for_shutdown() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    })
}
