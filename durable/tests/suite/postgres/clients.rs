//! Scheduling in the transactions of `tokio-postgres` and `sqlx`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use wheelwork_durable::{Error, NoTls};

use crate::database::{Database, HOUR, KIND, build_url};

/// `jsonb` would put `a` first.
#[derive(Serialize)]
struct Payload {
    zz: f64,
    a: u8,
}

/// The same steps for each client. `$client` is how it lends out `$transaction`.
macro_rules! check_transactions {
    ($module:ident, $timers:ident, $transaction:ident = $begin:expr, $client:expr) => {{
        use wheelwork_durable::$module::{cancel, schedule, try_schedule};

        let (due, payload) =
            (UNIX_EPOCH + Duration::from_micros(99_999_999_999_999_999), Payload { zz: 0.5, a: 1 });
        #[allow(unused_mut, reason = "only sqlx lends it mutably")]
        let mut $transaction = $begin.await.unwrap();
        schedule($client, KIND, "undone", HOUR, &payload).await.unwrap();
        $transaction.rollback().await.unwrap();

        #[allow(unused_mut, reason = "only sqlx lends it mutably")]
        let mut $transaction = $begin.await.unwrap();
        tokio::time::sleep(Duration::from_millis(200)).await;
        let earliest = SystemTime::now() + HOUR;
        schedule($client, KIND, "delayed", HOUR, &payload).await.unwrap();
        assert_eq!(try_schedule($client, KIND, "a", due, &payload).await, Ok(true));
        assert_eq!(try_schedule($client, KIND, "a", HOUR, "other").await, Ok(false));
        let refusal = schedule($client, KIND, "b", HOUR, &f64::NAN).await;
        assert!(matches!(refusal, Err(Error::Invalid(_))));
        schedule($client, KIND, "cancelled", HOUR, &()).await.unwrap();
        assert_eq!(cancel($client, KIND, "cancelled").await, Ok(true));
        assert_eq!(cancel($client, KIND, "undone").await, Ok(false));
        assert_eq!($timers.stats_async().await.unwrap(), []);
        $transaction.commit().await.unwrap();

        let stored = $timers.get_async(KIND, "a").await.unwrap().unwrap();
        assert_eq!((stored.due, &*stored.payload), (due, r#"{"zz":0.5,"a":1}"#));
        let delayed = $timers.get_async(KIND, "delayed").await.unwrap().unwrap();
        assert!(delayed.due >= earliest, "a delay counts from its call, not from BEGIN");
        assert_eq!($timers.stats_async().await.unwrap()[0].waiting, 2);
    }};
}

/// In a task, which shows that the calls' futures are `Send`.
fn run_task(task: impl Future<Output = ()> + Send + 'static) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(task)).unwrap();
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn timers_commit_with_a_tokio_postgres_transaction() {
    let database = Database::new();
    let (timers, url) = (database.open(), database.location.clone());
    run_task(async move {
        let (mut client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        check_transactions!(
            tokio_postgres,
            timers,
            transaction = client.transaction(),
            &transaction
        );
    });
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn call_before_the_first_open_says_what_is_missing() {
    let database = Database::new();
    let url = build_url("WHEELWORK_POSTGRES", database.name.as_ref().unwrap());
    run_task(async move {
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let error =
            wheelwork_durable::tokio_postgres::cancel(&client, KIND, "a").await.unwrap_err();
        assert!(error.to_string().contains("open the store once"), "{error}");
    });
}

#[test]
#[cfg(feature = "sqlx")]
#[ignore = "needs tests/postgres.sh"]
fn timers_commit_with_an_sqlx_transaction() {
    let database = Database::new();
    // sqlx prepares named statements, which this PgBouncer does not keep.
    let url = build_url("WHEELWORK_POSTGRES", database.name.as_ref().unwrap());
    let timers = database.open();
    run_task(async move {
        let pool = sqlx::PgPool::connect(&url).await.unwrap();
        check_transactions!(sqlx, timers, transaction = pool.begin(), &mut transaction);
    });
}
