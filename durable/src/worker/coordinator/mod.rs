//! Joins the four services to the executors and the store. Whatever the store has not confirmed is
//! sent again.

mod exchange;
mod state;
mod step;
#[cfg(all(test, feature = "sqlite"))]
mod tests;

pub(crate) use self::state::{Command, Coordinator, Parts};
