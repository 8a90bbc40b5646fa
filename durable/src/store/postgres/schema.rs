//! Checks the `wheelwork` schema at every connect, and creates or migrates it when it is behind.

use tokio_postgres::types::Type;
use tokio_postgres::{Client, IsolationLevel, Transaction};

use crate::error::Error;
use crate::store::{OpenMode, select_migrations};

const MIGRATIONS: &[&str] = &[
    include_str!("../../../schema/postgres-1.sql"),
    include_str!("../../../schema/postgres-2.sql"),
];
/// The advisory lock that instances starting together queue on.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"wheelwrk");

const INSPECT_SCHEMA: &str = "
    SELECT current_setting('server_encoding'),
           EXISTS (SELECT FROM pg_namespace WHERE nspname = 'wheelwork'),
           ARRAY(SELECT relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                 WHERE nspname = 'wheelwork')";

/// In place of the role's own. Other clients queue behind a migration that waits for the table.
const TIMEOUTS: &str = "
    SET LOCAL lock_timeout = '5s';
    SET LOCAL statement_timeout = '8s';
    SET LOCAL idle_in_transaction_session_timeout = '8s'";

pub(super) async fn prepare(client: &mut Client, mode: OpenMode) -> Result<(), Error> {
    // At this level, what is read after the lock includes the work of whoever held it.
    let transaction =
        client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await?;
    transaction.batch_execute(TIMEOUTS).await?;
    transaction
        .query_typed("SELECT FROM pg_advisory_xact_lock($1)", &[(&MIGRATION_LOCK, Type::INT8)])
        .await?;
    let version = read_version(&transaction).await?;
    let scripts = select_migrations(MIGRATIONS, version.unwrap_or(0), mode)?;
    if !scripts.is_empty() {
        // `IF NOT EXISTS` would ask for the right to create a schema even when there is one.
        let create = if version.is_none() { "CREATE SCHEMA wheelwork;" } else { "" };
        let (scripts, target) = (scripts.concat(), MIGRATIONS.len());
        let migration =
            format!("{create}{scripts} UPDATE wheelwork.schema_version SET version = {target}");
        transaction.batch_execute(&migration).await.map_err(|error| match error.into() {
            Error::Database(cause) => Error::Database(format!(
                "the schema `wheelwork` must be migrated from version {} to {target}, by a role \
                 that owns it: {cause}",
                version.unwrap_or(0)
            )),
            error => error,
        })?;
    }
    Ok(transaction.commit().await?)
}

/// `None` if there is no schema. An empty one is at version 0.
async fn read_version(transaction: &Transaction<'_>) -> Result<Option<u32>, Error> {
    let row = &transaction.query_typed(INSPECT_SCHEMA, &[]).await?[0];
    let (encoding, exists, relations): (&str, bool, Vec<&str>) =
        (row.get(0), row.get(1), row.get(2));
    // In another encoding, one caller's key could fail a commit that many callers share.
    if encoding != "UTF8" {
        return Err(Error::Invalid(format!(
            "the database's encoding is {encoding}, and timers need UTF8"
        )));
    }
    if relations.is_empty() {
        return Ok(exists.then_some(0));
    }
    let foreign = || {
        Error::NotATimerStore("the schema `wheelwork` holds another application's tables".into())
    };
    if !(relations.contains(&"schema_version") && relations.contains(&"timers")) {
        return Err(foreign());
    }
    let rows = transaction.query_typed("SELECT version FROM wheelwork.schema_version", &[]).await?;
    match rows.first().map(|row| row.try_get::<_, i32>(0)) {
        Some(Ok(version @ 1..)) => Ok(Some(version as u32)),
        _ => Err(foreign()),
    }
}
