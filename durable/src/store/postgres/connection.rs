//! A PostgreSQL connection that comes back after an outage, and whose transactions commit in order.
//!
//! A transaction takes two round trips, because `COMMIT` is sent only when the statements have been
//! answered. So a request that the network delivers late never commits. A late `COMMIT` belongs to
//! a transaction that holds this connection's advisory lock, which every later one waits for. That
//! also leaves at most one backend behind when commits hang on a synchronous standby.
//!
//! It keeps nothing in the session (no named statement, setting or lock), so a transaction pooler
//! may stand in between. Its runtime lives on the store's thread, apart from any of the caller's.

use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::time::Instant;

use futures_util::future::{self, FutureExt, LocalBoxFuture, OptionFuture, TryFutureExt};
use tokio::runtime::{self, Runtime};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::session::{Connector, Session, Tls};
use super::statement::Statement;
use crate::clock::{Clock, LocalTime, StoreReading};
use crate::error::Error;
use crate::store::StoreError;

/// Opens every transaction, whatever the server's defaults are.
///
/// - `SKIP LOCKED` and `ON CONFLICT` raise serialisation errors above `READ COMMITTED`.
/// - The server gives up before we do, which frees the locks of a transaction that we abandon.
/// - The table swings between empty and huge faster than its statistics, so plans keep to indexes.
macro_rules! begin {
    ($settings:literal) => {
        concat!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SET LOCAL statement_timeout = '8s';
             SET LOCAL idle_in_transaction_session_timeout = '8s';
             SET LOCAL enable_seqscan = off;
             SET LOCAL enable_bitmapscan = off;
             SET LOCAL jit = off;",
            $settings
        )
    };
}
const BEGIN_READ: &str = begin!("SET LOCAL lock_timeout = '5s'");
/// A wait for a row holds up every caller, so it ends soon and the caller tries again.
const BEGIN_WRITE: &str = begin!("SET LOCAL lock_timeout = '20ms'");
const READ_CLOCK: &str = "SELECT now()";
const LOCK_AND_READ_CLOCK: &str = "
    SELECT now(), pg_advisory_xact_lock($1),
           CASE current_setting('synchronous_commit')
           WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

pub(super) struct Committed {
    pub reading: StoreReading,
    pub commit_start: LocalTime,
    /// The rows of each statement.
    pub results: Vec<Vec<Row>>,
}

pub(super) struct Connection {
    session: Option<Session>,
    connect: Box<dyn Fn() -> LocalBoxFuture<'static, Result<Session, Error>>>,
    advisory_lock: i64,
    runtime: Runtime,
}

impl Connection {
    pub fn open(connector: Connector<impl Tls>) -> Result<Self, Error> {
        let connect = Box::new(move || connector.clone().connect().boxed_local());
        let runtime =
            runtime::Builder::new_current_thread().enable_all().build().map_err(Error::thread)?;
        let session = Some(runtime.block_on(connect())?);
        Ok(Self {
            session,
            connect,
            advisory_lock: RandomState::new().hash_one(()) as i64,
            runtime,
        })
    }

    /// Runs one transaction. `build` is called when the connection is ready, with the time.
    pub fn transact<'a>(
        &mut self,
        access: Access,
        build: impl FnOnce(Instant) -> Vec<Statement<'a>>,
    ) -> Result<Committed, StoreError> {
        self.runtime.block_on(async {
            let is_open = OptionFuture::from(self.session.as_mut().map(Session::is_open)).await;
            let mut session = match self.session.take().filter(|_| is_open == Some(true)) {
                Some(session) => session,
                None => (self.connect)().await?,
            };
            let advisory_lock = (access == Access::Write).then_some(self.advisory_lock);
            let run =
                async |client: &mut Client| run_transaction(client, advisory_lock, build).await;
            // An outer error drops the session. It may be that server's own, as after a failover.
            let result = session.run(run).await?;
            self.session = Some(session);
            result
        })
    }
}

/// The inner error says that a lock was in the way, and that the transaction was rolled back.
async fn run_transaction<'a>(
    client: &Client,
    advisory_lock: Option<i64>,
    build: impl FnOnce(Instant) -> Vec<Statement<'a>>,
) -> Result<Result<Committed, StoreError>, Error> {
    let local = Instant::now();
    let (begin, first) = match advisory_lock {
        Some(lock) => (BEGIN_WRITE, Statement::new(LOCK_AND_READ_CLOCK).bind(Type::INT8, lock)),
        None => (BEGIN_READ, Statement::new(READ_CLOCK)),
    };
    let statements = build(local);
    let run_command = |sql| client.batch_execute(sql).map_ok(|()| Vec::new()).boxed_local();
    let mut requests = vec![run_command(begin), first.run(client).boxed_local()];
    requests.extend(statements.iter().map(|statement| statement.run(client).boxed_local()));
    // A read cannot be late.
    requests.extend(advisory_lock.is_none().then(|| run_command("COMMIT")));

    let mut responses = pipeline_requests(requests).await.into_iter();
    let mut take_response = || responses.next().expect("each request has a response");
    take_response()?;
    let outcome = match take_response() {
        Ok(clock) => match statements.iter().map(|_| take_response()).collect() {
            Ok(results) => Ok((StoreReading { store: clock[0].try_get(0)?, local }, results)),
            Err(Error::Locked) => Err(StoreError::Failed(Error::Locked)),
            Err(error) => return Err(error),
        },
        Err(Error::Locked) => Err(StoreError::Busy(Error::Unreachable(
            "the server has not finished an earlier commit; is a synchronous standby down?".into(),
        ))),
        Err(error) => return Err(error),
    };
    let commit_start = Clock::System.get_time();
    if advisory_lock.is_some() {
        client.batch_execute(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
    }
    Ok(outcome.map(|(reading, results)| Committed { reading, commit_start, results }))
}

/// Sends everything before it reads anything.
async fn pipeline_requests(
    requests: Vec<LocalBoxFuture<'_, Result<Vec<Row>, tokio_postgres::Error>>>,
) -> Vec<Result<Vec<Row>, Error>> {
    let mut requests: Vec<_> = requests.into_iter().map(future::maybe_done).collect();
    // A request is sent when it is first polled, and `join_all` promises no order.
    for request in &mut requests {
        future::poll_immediate(request).await;
    }
    future::join_all(&mut requests).await;
    let responses = requests.iter_mut().filter_map(|request| Pin::new(request).take_output());
    responses.map(|response| response.map_err(Error::from)).collect()
}
