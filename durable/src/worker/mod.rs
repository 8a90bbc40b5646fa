//! A worker's logic. It runs on the store's thread and never waits for a handler, so a full
//! executor delays no renewal.
//!
//! Four services each decide one thing, and the coordinator turns their decisions into transactions:
//!
//! | service | decides |
//! |---|---|
//! | `fetcher` | when to claim, which kinds, and how many of each |
//! | `lease_keeper` | when to renew, how long a claim may wait to start, and when to take over |
//! | `completer` | what a run's result does to its row, and when that is sent |
//! | `quarantine` | which timers may have crashed a process, and so run one at a time |

mod claim;
mod completer;
mod coordinator;
mod fetcher;
mod lease_keeper;
#[cfg_attr(not(feature = "metrics"), path = "no_metrics.rs")]
mod metrics;
mod quarantine;
mod settings;

pub(crate) use self::coordinator::{Command, Coordinator, Parts};
pub(crate) use self::settings::{ExecutorIndex, KindSettings, Settings};
