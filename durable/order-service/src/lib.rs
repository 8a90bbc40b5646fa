//! An order service on axum, sqlx and wheelwork-durable. An order expires unless it is paid within
//! 30 minutes, and one of the instances writes a report every night.
//!
//! ```text
//! durable/tests/postgres.sh run cargo run -p order-service
//! ```

pub mod database;
pub mod routes;
pub mod worker;
