//! The service's SQL. An order and its timer always change in one transaction.

use std::time::SystemTime;

use anyhow::Result;
use sqlx::PgPool;

use crate::worker::{Database, EXPIRY_KIND, PAYMENT_TIMEOUT};

/// Connects, and creates the tables if they are missing.
pub async fn connect_database(url: &str) -> Result<PgPool> {
    let pool = PgPool::connect(url).await?;
    sqlx::raw_sql(include_str!("../schema.sql")).execute(&pool).await?;
    Ok(pool)
}

/// Stores an order with its expiry, and returns its id.
pub async fn create_order(pool: &PgPool, cents: i64) -> Result<i64> {
    let mut tx = pool.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO orders (cents) VALUES ($1) RETURNING id");
    let id: i64 = insert.bind(cents).fetch_one(&mut *tx).await?;
    let key = id.to_string();
    wheelwork_durable::sqlx::schedule(&mut tx, EXPIRY_KIND, &key, PAYMENT_TIMEOUT, &id).await?;
    tx.commit().await?;
    Ok(id)
}

/// Marks an order as paid and cancels its expiry, unless it has expired.
pub async fn pay_order(pool: &PgPool, id: i64) -> Result<()> {
    let mut tx = pool.begin().await?;
    let update = "UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'";
    sqlx::query(update).bind(id).execute(&mut *tx).await?;
    wheelwork_durable::sqlx::cancel(&mut tx, EXPIRY_KIND, &id.to_string()).await?;
    Ok(tx.commit().await?)
}

/// Returns `unpaid`, `paid` or `expired`, if the order exists.
pub async fn get_status(pool: &PgPool, id: i64) -> Result<Option<String>> {
    let select = sqlx::query_scalar("SELECT status FROM orders WHERE id = $1");
    Ok(select.bind(id).fetch_optional(pool).await?)
}

impl Database for PgPool {
    async fn expire_order(self, id: i64) -> Result<()> {
        // A payment can race with a run that has started. The condition lets only one of them win.
        let update = "UPDATE orders SET status = 'expired' WHERE id = $1 AND status = 'unpaid'";
        sqlx::query(update).bind(id).execute(&self).await?;
        Ok(())
    }

    async fn write_report(self, due: SystemTime) -> Result<()> {
        let insert = "INSERT INTO reports (due, total_paid_cents)
            SELECT to_timestamp($1), coalesce(sum(cents), 0) FROM orders WHERE status = 'paid'
            ON CONFLICT (due) DO NOTHING";
        let due_seconds = due.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
        sqlx::query(insert).bind(due_seconds).execute(&self).await?;
        tracing::info!("wrote the nightly report");
        Ok(())
    }
}
