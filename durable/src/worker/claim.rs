//! One claimed timer, from its claim until the store has its completion.
//!
//! ```text
//! claim ───────────────────────────────> Submitted ──> Completed ──> (Releasing) ──> removed
//!   └──> Quarantined ──> CountingAttempt ────┘
//! ```

use std::time::SystemTime;

use slab::Slab;

use crate::clock::LocalTime;
use crate::deadline::Deadline;
use crate::executor::{ClaimId, KindIndex};
use crate::handler::Timer;
use crate::store::{Row, RowState, Token};

#[derive(Debug, PartialEq)]
pub(super) enum Stage {
    /// Waits for its turn, with no attempt counted.
    Quarantined,
    /// It runs once the store has counted its attempt.
    CountingAttempt,
    /// Waits in an executor, or runs.
    Submitted {
        is_timed_out: bool,
    },
    Completed(Completion),
    /// Only its detached lease is left to remove.
    Releasing,
}

#[derive(Debug, PartialEq)]
pub(super) enum Completion {
    Delete,
    Retry {
        deadline: Deadline,
        error: Option<String>,
    },
    NextOccurrence {
        due: SystemTime,
        error: Option<String>,
    },
    Park {
        reason: String,
    },
    /// It never started, so it gets back its attempt.
    GiveBack,
}

/// What the latest update found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowStatus {
    Owned,
    Locked,
    /// Cancelled, replaced or taken over.
    Lost,
}

pub(super) struct Claim {
    pub kind: KindIndex,
    pub key: String,
    pub token: Token,
    pub stage: Stage,
    /// No later than the start of its present lease.
    pub lease_start: LocalTime,
    pub row_status: RowStatus,
    pub has_detached_lease: bool,
    pub visible: SystemTime,
    /// Both counts include this claim.
    pub attempt: u32,
    pub unfinished_claims: u32,
    pub next_occurrence: Option<SystemTime>,
    payload: String,
    due: SystemTime,
    is_dirty: bool,
}

impl Claim {
    pub fn new(kind: KindIndex, row: Row, lease_start: LocalTime) -> Self {
        Self {
            kind,
            key: row.key,
            token: row.token,
            stage: Stage::Quarantined,
            lease_start,
            row_status: RowStatus::Owned,
            has_detached_lease: false,
            visible: row.visible,
            attempt: row.attempts + 1,
            unfinished_claims: row.unfinished_claims + 1,
            next_occurrence: None,
            payload: row.payload,
            due: row.due,
            is_dirty: false,
        }
    }

    /// What the handler is given. Moves the payload out.
    pub fn take_timer(&mut self) -> Timer<String> {
        let payload = std::mem::take(&mut self.payload);
        Timer { key: self.key.clone(), payload, due: self.due, attempt: self.attempt }
    }

    /// The row that this stage calls for, or `None` for no row.
    pub fn get_row_state(&self) -> Option<RowState<'_>> {
        let leased = RowState {
            visible: Some(Deadline::Store(self.visible)),
            attempts: self.attempt,
            unfinished_claims: self.unfinished_claims,
            is_leased: true,
            is_new_occurrence: false,
            error: None,
        };
        let uncounted = RowState {
            attempts: self.attempt.saturating_sub(1),
            unfinished_claims: self.unfinished_claims - 1,
            ..leased
        };
        let finished = RowState { unfinished_claims: 0, is_leased: false, ..leased };
        Some(match &self.stage {
            Stage::Quarantined => uncounted,
            Stage::CountingAttempt | Stage::Submitted { is_timed_out: false } => leased,
            Stage::Submitted { is_timed_out: true } => {
                RowState { error: Some("the handler ran beyond handler_timeout"), ..leased }
            }
            Stage::Completed(Completion::Delete) | Stage::Releasing => return None,
            Stage::Completed(Completion::Retry { deadline, error }) => {
                RowState { visible: Some(*deadline), error: error.as_deref(), ..finished }
            }
            Stage::Completed(Completion::NextOccurrence { due, error }) => RowState {
                visible: Some(Deadline::Store(*due)),
                attempts: 0,
                is_new_occurrence: true,
                error: error.as_deref(),
                ..finished
            },
            Stage::Completed(Completion::Park { reason }) => {
                RowState { visible: None, error: Some(reason), ..finished }
            }
            Stage::Completed(Completion::GiveBack) => RowState { is_leased: false, ..uncounted },
        })
    }
}

/// A worker's claims. A *dirty* one has a stage or a renewal that the store has not confirmed.
#[derive(Default)]
pub(super) struct ClaimTable {
    pub claims: Slab<Claim>,
    dirty: Vec<ClaimId>,
}

impl ClaimTable {
    pub fn insert(&mut self, claim: Claim) -> ClaimId {
        ClaimId(self.claims.insert(claim))
    }

    pub fn mark_dirty(&mut self, id: ClaimId) {
        if !std::mem::replace(&mut self[id].is_dirty, true) {
            self.dirty.push(id);
        }
    }

    pub fn set_stage(&mut self, id: ClaimId, stage: Stage) {
        self[id].stage = stage;
        self.mark_dirty(id);
    }

    pub fn take_dirty(&mut self) -> Vec<ClaimId> {
        self.dirty.iter().for_each(|id| self.claims[id.0].is_dirty = false);
        std::mem::take(&mut self.dirty)
    }
}

impl std::ops::Index<ClaimId> for ClaimTable {
    type Output = Claim;

    fn index(&self, id: ClaimId) -> &Claim {
        &self.claims[id.0]
    }
}

impl std::ops::IndexMut<ClaimId> for ClaimTable {
    fn index_mut(&mut self, id: ClaimId) -> &mut Claim {
        &mut self.claims[id.0]
    }
}

#[cfg(test)]
pub(super) fn create_test_claim(attempts: u32, unfinished_claims: u32) -> Claim {
    let now = crate::clock::Clock::System.get_time();
    let row = Row {
        key: "key".into(),
        payload: "null".into(),
        is_utf8: true,
        recurrence: None,
        due: now.wall,
        visible: now.wall,
        attempts,
        unfinished_claims,
        token: Token { number: 1, address: None },
    };
    Claim::new(KindIndex(0), row, now)
}
