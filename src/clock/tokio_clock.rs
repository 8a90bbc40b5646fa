//! Reading the clock of the current tokio runtime, which a test can pause.

use std::time::Instant;

use tokio::runtime::{Handle, RuntimeFlavor};

pub(super) fn read_tokio_clock() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// The current runtime, if its clock is paused.
///
/// tokio has no query for that. A paused clock is one that keeps its value while the system's
/// clock advances.
pub(crate) fn find_paused_runtime() -> Option<Handle> {
    let runtime = Handle::try_current().ok()?;
    // No other flavor can pause.
    if runtime.runtime_flavor() != RuntimeFlavor::CurrentThread {
        return None;
    }
    let first_reading = read_tokio_clock();
    let system_start = Instant::now();
    // On a coarse system clock, a running clock can also repeat a value.
    while Instant::now() == system_start {
        std::hint::spin_loop();
    }
    (read_tokio_clock() == first_reading).then_some(runtime)
}
