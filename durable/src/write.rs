//! A change that a user asks for, checked against the limits. Every way in from Rust builds one.

use serde::Serialize;
use wheelwork::When;

use crate::clock::Clock;
use crate::deadline::Deadline;
use crate::error::Error;
use crate::limits::{check_key, check_kind};
use crate::payload::encode_payload;
use crate::recurrence::Recurrence;

pub(crate) struct Write {
    pub kind: String,
    pub key: String,
    pub action: Action,
}

pub(crate) enum Action {
    Schedule(NewTimer),
    Cancel,
    /// Replaces a row with one that has the same payload and recurrence.
    Reschedule(Deadline),
    /// Makes a parked row visible at this deadline, with no attempts counted.
    Revive(Deadline),
}

pub(crate) struct NewTimer {
    pub deadline: Deadline,
    pub payload: String,
    /// A row that has the same recurrence, and is not parked, changes only its payload.
    pub recurrence: Option<String>,
    pub on_conflict: OnConflict,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnConflict {
    Replace,
    KeepUnlessParked,
}

impl Write {
    pub fn new(kind: &str, key: &str, action: Action) -> Result<Self, Error> {
        Ok(Self { kind: check_kind(kind)?, key: check_key(key)?, action })
    }

    /// Roughly how much it adds to a commit.
    pub fn count_bytes(&self) -> usize {
        match &self.action {
            Action::Schedule(timer) => self.key.len() + timer.payload.len(),
            _ => self.key.len(),
        }
    }

    /// When the row becomes visible, if the write takes effect.
    pub fn get_deadline(&self) -> Option<Deadline> {
        match self.action {
            Action::Schedule(NewTimer { deadline, .. })
            | Action::Reschedule(deadline)
            | Action::Revive(deadline) => Some(deadline),
            Action::Cancel => None,
        }
    }

    pub fn schedule(
        clock: &Clock,
        (kind, key): (&str, &str),
        when: When,
        payload: &(impl Serialize + ?Sized),
        on_conflict: OnConflict,
    ) -> Result<Self, Error> {
        let deadline = Deadline::new(when, clock.get_instant());
        let payload = encode_payload(payload)?;
        let timer = NewTimer { deadline, payload, recurrence: None, on_conflict };
        Self::new(kind, key, Action::Schedule(timer))
    }

    pub fn schedule_recurring(
        clock: &Clock,
        (kind, key): (&str, &str),
        recurrence: &Recurrence,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<Self, Error> {
        let now = clock.get_time();
        let timer = NewTimer {
            deadline: Deadline::new(recurrence.get_first_run(now.wall)?, now.instant),
            payload: encode_payload(payload)?,
            recurrence: Some(recurrence.to_string()),
            on_conflict: OnConflict::Replace,
        };
        Self::new(kind, key, Action::Schedule(timer))
    }
}
