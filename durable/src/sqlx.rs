//! Timers that commit or roll back with an `sqlx` transaction on PostgreSQL. Needs the `sqlx`
//! feature.
//!
//! The store must have been opened once, which creates its schema. Workers find such a timer at
//! their next poll.
//!
//! ```no_run
//! # async fn place_order(pool: sqlx::PgPool) -> anyhow::Result<()> {
//! let mut tx = pool.begin().await?;
//! sqlx::query("INSERT INTO orders (id) VALUES (17)").execute(&mut *tx).await?;
//! let timeout = std::time::Duration::from_secs(1800);
//! wheelwork_durable::sqlx::schedule(&mut *tx, "order-timeout", "17", timeout, &17).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```

use std::time::Instant;

use sqlx::PgConnection;

use crate::error::Error;
use crate::store::postgres::errors::convert_statement_error;
use crate::store::postgres::sql;
use crate::write::{Action, OnConflict, Write};

crate::transaction::define_calls!(&mut PgConnection);

async fn execute(connection: &mut PgConnection, write: Write) -> Result<bool, Error> {
    let start_query = |sql| sqlx::query(sql).bind([write.kind]).bind([write.key]);
    let query = match write.action {
        Action::Schedule(timer) => {
            let (is_absolute, micros) = timer.deadline.to_sql_arguments(Instant::now());
            start_query(sql::SCHEDULE)
                .bind([is_absolute])
                .bind([micros])
                .bind([timer.payload])
                .bind(None::<Vec<String>>)
                .bind(timer.on_conflict == OnConflict::Replace)
        }
        _ => start_query(sql::CANCEL),
    };
    match query.fetch_all(connection).await {
        Ok(rows) => Ok(!rows.is_empty()),
        Err(sqlx::Error::Database(report)) => {
            Err(convert_statement_error(&report.code().unwrap_or_default(), report.message()))
        }
        Err(error) => Err(Error::Unreachable(error.to_string())),
    }
}
