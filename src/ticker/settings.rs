//! What every builder has in common.

use std::fmt::Display;
use std::num::NonZero;
use std::sync::LazyLock;
use std::time::Duration;

use crate::clock::{ManualClock, Timeline};
use crate::error::BuildError;
use crate::sync::{self, thread, thread_local};

pub(crate) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

const MAX_SHARD_COUNT: usize = 64;

/// More than there are cores, so that two busy threads rarely get the same one.
pub(crate) static SHARD_COUNT: LazyLock<usize> =
    LazyLock::new(|| (*CORES * 4).next_power_of_two().min(MAX_SHARD_COUNT));

/// The shard that this thread inserts into.
#[inline]
pub(crate) fn get_local_shard() -> usize {
    thread_local!(static SHARD: usize = sync::get_thread_number() % *SHARD_COUNT);
    SHARD.with(|shard| *shard)
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) tick: Duration,
    pub(crate) clock: Option<ManualClock>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { name: "wheelwork".to_owned(), tick: Duration::from_millis(1), clock: None }
    }
}

impl Settings {
    /// Validates the settings, and starts a timeline now.
    pub(crate) fn create_timeline(&self) -> Result<Timeline, BuildError> {
        if self.name.contains('\0') {
            return Err(BuildError::InvalidName(self.name.clone()));
        }
        Timeline::new(self.clock.clone(), self.tick).ok_or(BuildError::ZeroTick)
    }

    pub(crate) fn create_thread(&self, role: impl Display) -> thread::Builder {
        thread::Builder::new().name(format!("{}-{role}", self.name))
    }
}

/// The public setters of a builder that has a `settings` field.
macro_rules! setters {
    () => {
        /// Sets the name, which is also the prefix of its own threads' names. The default is
        /// `wheelwork`.
        pub fn name(mut self, name: impl Into<String>) -> Self {
            self.settings.name = name.into();
            self
        }

        /// Sets the resolution: deadlines round up to a whole tick. The default is
        /// 1 ms. Empty ticks cost nothing, so finer ones work too.
        pub fn tick(mut self, tick: std::time::Duration) -> Self {
            self.settings.tick = tick;
            self
        }

        /// Takes the time from `clock` instead of the system.
        pub fn clock(mut self, clock: $crate::ManualClock) -> Self {
            self.settings.clock = Some(clock);
            self
        }
    };
}
pub(crate) use setters;
