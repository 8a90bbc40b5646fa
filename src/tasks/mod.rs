//! The kinds of task that are built on [`Handle`](crate::Handle), one to a file.

mod group;
mod guard;
mod join;
mod repeat;
mod retry;
mod run;
mod submit;

pub use group::{Group, Summary};
pub use guard::TimerGuard;
pub use join::{JoinError, JoinHandle};
pub use repeat::Repeat;
pub use run::Run;
