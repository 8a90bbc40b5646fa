//! Reading the table for an operator, in steps that are short enough to delay no timer.

use std::time::SystemTime;

use crate::info::{KindStats, State, TimerInfo};

#[cfg(feature = "metrics")]
pub(crate) const MAX_LISTED_KINDS: i64 = 1000;

/// A kind and a key. They are bytes, as a SQLite file can hold text that is not UTF-8.
pub(crate) type RowName = (Vec<u8>, Vec<u8>);

/// A page has the rows in `state` among the first `scan_limit` from `start` on, up to `row_limit`.
/// The last row of a full scan is included whatever its state, so a page is empty only at the end.
pub(crate) struct PageQuery {
    pub start: RowName,
    pub state: Option<State>,
    pub scan_limit: i64,
    pub row_limit: usize,
}

pub(crate) struct Page {
    pub now: SystemTime,
    pub rows: Vec<StoredRow>,
}

pub(crate) struct StoredRow {
    pub name: RowName,
    /// As [`State`] displays.
    pub state: String,
    pub due: SystemTime,
    pub visible: Option<SystemTime>,
    pub attempts: u32,
    pub last_error: Option<String>,
    pub payload: String,
    pub recurrence: Option<String>,
}

impl StoredRow {
    pub fn into_info(self, now: SystemTime) -> TimerInfo {
        let Self { name: (kind, key), due, attempts, last_error, payload, recurrence, .. } = self;
        let time_left = self.visible.and_then(|visible| visible.duration_since(now).ok());
        TimerInfo {
            kind: String::from_utf8_lossy(&kind).into_owned(),
            key: String::from_utf8_lossy(&key).into_owned(),
            state: parse_state(&self.state),
            due,
            time_left: time_left.unwrap_or_default(),
            attempts,
            last_error,
            payload,
            recurrence,
        }
    }
}

pub(crate) struct Counts {
    pub groups: Vec<RowGroup>,
    /// Where the next part starts, unless this was the last.
    pub next_position: Option<i64>,
}

/// The rows of one kind and state.
pub(crate) struct RowGroup {
    pub kind: String,
    pub state: String,
    pub row_count: u64,
    pub first_visible: Option<SystemTime>,
}

impl RowGroup {
    pub fn add_to(&self, stats: &mut KindStats) {
        match parse_state(&self.state) {
            State::Waiting => stats.waiting += self.row_count,
            State::Running => stats.running += self.row_count,
            State::Parked => stats.parked += self.row_count,
            State::Due => {
                stats.due += self.row_count;
                stats.oldest_due = stats.oldest_due.into_iter().chain(self.first_visible).min();
            }
        }
    }
}

fn parse_state(name: &str) -> State {
    match name {
        "waiting" => State::Waiting,
        "due" => State::Due,
        "running" => State::Running,
        _ => State::Parked,
    }
}
