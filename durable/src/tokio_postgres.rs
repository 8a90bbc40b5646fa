//! Timers that commit or roll back with a `tokio-postgres` transaction. Needs the `postgres`
//! feature.
//!
//! The store must have been opened once, which creates its schema. Workers find such a timer at
//! their next poll.
//!
//! ```no_run
//! # async fn place_order(client: &mut tokio_postgres::Client) -> anyhow::Result<()> {
//! let tx = client.transaction().await?;
//! tx.execute("INSERT INTO orders (id) VALUES (17)", &[]).await?;
//! let timeout = std::time::Duration::from_secs(1800);
//! wheelwork_durable::tokio_postgres::schedule(&tx, "order-timeout", "17", timeout, &17).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```

use std::time::Instant;

use tokio_postgres::GenericClient;

use crate::error::Error;
use crate::store::postgres::writes::build_write;
use crate::write::{Action, OnConflict, Write};

crate::transaction::define_calls!(&impl GenericClient);

async fn execute(client: &impl GenericClient, write: Write) -> Result<bool, Error> {
    Ok(!build_write(&[&write], Instant::now()).run(client).await?.is_empty())
}
