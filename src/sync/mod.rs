//! Locks, waiting, yielding, permits, prefetching and catching panics. It knows nothing of timers.

mod budget;
mod limit;
mod panic;
mod prefetch;
mod primitives;
mod signal;
mod weak_list;

pub(crate) use budget::Cooperation;
pub(crate) use limit::{Limit, Permit};
pub use panic::Panic;
pub(crate) use panic::{catch_panic, count_panics, defer_panic, suppress_panic};
pub(crate) use prefetch::prefetch_address;
pub(crate) use primitives::*;
pub(crate) use signal::{Signal, WaitDeadline};
pub(crate) use weak_list::{push_weak, upgrade_all};
