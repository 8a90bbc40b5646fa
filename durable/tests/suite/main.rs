//! One suite for both stores, on real databases and real processes.
//!
//! It uses SQLite, unless `tests/postgres.sh` has named a server in `WHEELWORK_TEST_URL`. An
//! optimised build runs the large tests at full size.

mod child;
mod database;
mod history_worker;
mod manual_worker;

mod async_handlers;
mod chaos;
mod compatibility;
mod crashes;
mod history;
mod inspection;
mod isolation;
mod leases;
mod manual_clock;
mod opening;
mod outcomes;
mod overlap;
mod payloads;
mod postgres;
mod recurring;
mod scheduling;
mod shutdown;
mod sqlite;
