//! What only PostgreSQL has. These tests need a server, so only `tests/postgres.sh` runs them.

mod clients;
mod deployments;
mod hosts;
mod late_writes;
mod outages;
mod planning;
pub mod proxy;
#[cfg(feature = "rustls")]
mod tls;
mod transactions;
