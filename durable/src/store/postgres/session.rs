//! One open connection to the first host that accepts writes.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{self, Either, FusedFuture, FutureExt, LocalBoxFuture};
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};

use super::errors::convert_connect_error;
use super::{hosts, schema};
use crate::error::Error;
use crate::store::OpenMode;

/// How long a silent server is waited for, to connect or to answer.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A TLS connector for PostgreSQL, such as those of `postgres-native-tls` and
/// `tokio-postgres-rustls`.
pub trait Tls: MakeTlsConnect<Socket, Stream: 'static> + Clone + Send + 'static {}

impl<T: MakeTlsConnect<Socket, Stream: 'static> + Clone + Send + 'static> Tls for T {}

#[derive(Clone)]
pub(crate) struct Connector<T> {
    pub config: Config,
    pub tls: T,
    /// For a second attempt at a host that refused the first, as in libpq's `allow` and `prefer`.
    pub fallback_ssl_mode: Option<SslMode>,
    pub mode: OpenMode,
}

impl<T: Tls> Connector<T> {
    pub(super) async fn connect(self) -> Result<Session, Error> {
        let mut hosts = hosts::split_by_host(&self.config).into_iter().peekable();
        let mut session = loop {
            let host = hosts.next().expect("the last host ends the loop");
            match apply_timeout(self.connect_to_host(host)).await {
                Err(Error::Unreachable(_)) if hosts.peek().is_some() => {}
                result => break result?,
            }
        };
        session.run(async |client| schema::prepare(client, self.mode).await).await?;
        Ok(session)
    }

    async fn connect_to_host(&self, mut host: Config) -> Result<Session, Error> {
        let mut result = host.connect(self.tls.clone()).await;
        if let (Err(_), Some(ssl_mode)) = (&result, self.fallback_ssl_mode) {
            result = host.ssl_mode(ssl_mode).connect(self.tls.clone()).await.or(result);
        }
        let (client, connection) = result.map_err(|error| convert_connect_error(&error))?;
        Ok(Session { client, driver: connection.boxed_local().fuse() })
    }
}

/// Dropping it closes the socket, even while the server owes a response.
pub(super) struct Session {
    client: Client,
    /// Moves the client's bytes while it is polled, and ends when the connection does.
    driver: future::Fuse<LocalBoxFuture<'static, Result<(), tokio_postgres::Error>>>,
}

impl Session {
    /// False if the server closed the connection while we were idle.
    pub async fn is_open(&mut self) -> bool {
        // The runtime looks at its sockets only between tasks.
        tokio::task::yield_now().await;
        !self.driver.is_terminated() && future::poll_immediate(&mut self.driver).await.is_none()
    }

    /// Polls the driver while `work` waits for responses.
    pub async fn run<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match future::select(pin!(apply_timeout(work(&mut self.client))), &mut self.driver).await {
            Either::Left((result, _)) => result,
            // The driver's own error says more than "connection closed".
            Either::Right((ending, work)) => {
                work.await.map_err(|error| ending.err().map_or(error, Error::from))
            }
        }
    }
}

async fn apply_timeout<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(RESPONSE_TIMEOUT, work).await.map_err(|_| {
        Error::Unreachable(format!("the server did not answer within {RESPONSE_TIMEOUT:?}"))
    })?
}
