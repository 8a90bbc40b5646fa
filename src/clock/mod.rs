//! Time: what callers ask for, the real and the manual clock, and the way to
//! ticks and back.
//!
//! Deadlines round up to a tick and the present rounds down, which is why nothing
//! runs early. All arithmetic saturates, and the largest value means never.

mod manual;
mod packed;
mod plan;
mod timeline;
#[cfg(feature = "test-util")]
mod tokio_clock;
mod units;
mod when;

pub use manual::ManualClock;
pub(crate) use manual::{Driven, Flushed, WallObserver};
pub(crate) use packed::PackedTime;
pub use plan::Missed;
pub(crate) use plan::{PlannedTime, RunStart};
pub(crate) use timeline::{Deadline, IntoDeadline, Resolved, Timeline};
#[cfg(feature = "test-util")]
pub(crate) use tokio_clock::find_paused_runtime;
pub(crate) use units::{NEVER, Nanos, Skew, Tick, WallTime};
pub use when::When;
