//! What a store reports about its timers.

use std::fmt;
use std::time::{Duration, SystemTime};

/// A stored timer, as [`Timers::get`](crate::Timers::get) and [`Timers::list`](crate::Timers::list)
/// report it. Times are by the store's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimerInfo {
    /// The kind that it was scheduled with.
    pub kind: String,
    /// The key that it was scheduled with.
    pub key: String,
    /// Its state when it was read.
    pub state: State,
    /// The deadline that it was scheduled for, or that of its current occurrence.
    pub due: SystemTime,
    /// How long until it runs, or is retried. Zero unless it is [`State::Waiting`].
    pub time_left: Duration,
    /// How many attempts it has had, including one that is running.
    pub attempts: u32,
    /// Why its latest attempt failed, or why it was parked.
    pub last_error: Option<String>,
    /// Its payload as JSON text.
    pub payload: String,
    /// Its [`Recurrence`](crate::Recurrence) as text, if it has one.
    pub recurrence: Option<String>,
}

/// Where a timer is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its deadline, or its retry, is in the future.
    Waiting,
    /// Its time has come, and no worker has it.
    Due,
    /// A worker holds its lease.
    Running,
    /// It is set aside until it is revived, replaced or cancelled.
    Parked,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Due => "due",
            Self::Running => "running",
            Self::Parked => "parked",
        })
    }
}

/// Selects timers for [`Timers::list`](crate::Timers::list).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    pub(crate) kind: Option<String>,
    pub(crate) state: Option<State>,
}

impl Filter {
    /// Every timer.
    pub fn all() -> Self {
        Self::default()
    }

    /// The timers of one kind.
    pub fn kind(kind: &str) -> Self {
        Self { kind: Some(kind.to_owned()), state: None }
    }

    /// Keeps those in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Keeps those that are [`State::Due`].
    pub fn overdue(self) -> Self {
        self.state(State::Due)
    }
}

/// How many timers of one kind are in each [`State`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KindStats {
    /// The kind.
    pub kind: String,
    /// Timers whose time has not come.
    pub waiting: u64,
    /// Timers whose time has come, and that no worker has.
    pub due: u64,
    /// Timers that a worker has.
    pub running: u64,
    /// Timers that are set aside.
    pub parked: u64,
    /// When the first of the `due` timers came due. It grows old if no worker handles the kind.
    pub oldest_due: Option<SystemTime>,
}

/// A timer that is set aside until it is revived, replaced or cancelled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parked {
    /// The kind that it was scheduled with.
    pub kind: String,
    /// The key that it was scheduled with.
    pub key: String,
    /// Its payload as JSON text, which may no longer fit the handler's type.
    pub payload: String,
    /// The deadline that it was scheduled for.
    pub due: SystemTime,
    /// How many attempts it had.
    pub attempts: u32,
    /// Why it was parked.
    pub reason: String,
}

impl Parked {
    pub(crate) fn from_info(info: TimerInfo) -> Self {
        let TimerInfo { kind, key, payload, due, attempts, last_error, .. } = info;
        Self { kind, key, payload, due, attempts, reason: last_error.unwrap_or_default() }
    }
}
