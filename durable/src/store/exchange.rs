//! The one transaction in which a worker stores its outcomes, renews its leases and claims rows.

use std::time::{Duration, SystemTime};

use crate::clock::{LocalTime, StoreReading};
use crate::deadline::Deadline;

pub(crate) struct Exchange<'a> {
    pub updates: Vec<Update<'a>>,
    pub detached_leases: Vec<DetachedLease<'a>>,
    pub claims: Vec<ClaimRequest<'a>>,
    pub lease: Duration,
    /// A claim ends with the row that brings its payloads to this size.
    pub max_claim_bytes: usize,
    /// A lease counts as ended only if it ran out by this time, however late the transaction runs.
    pub lease_cutoff: SystemTime,
    /// A row with at least this many unfinished claims is claimed without counting another.
    pub quarantine_threshold: u32,
    /// Whether such rows are claimed at all.
    pub claims_quarantined: bool,
}

/// Proof of one claim on a row.
#[derive(Clone, Copy)]
pub(crate) struct Token {
    /// Never issued again.
    pub number: i64,
    /// Where the claim left the row. Without it, the row is found by its key.
    pub address: Option<i64>,
}

/// A change that a claimant makes, if the row still carries its token.
pub(crate) struct Update<'a> {
    pub kind: &'a str,
    pub key: &'a str,
    pub token: Token,
    /// What the row becomes. `None` deletes it.
    pub state: Option<RowState<'a>>,
}

/// Whole values, so that an update is safe to send twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RowState<'a> {
    /// `None` parks the row.
    pub visible: Option<Deadline>,
    pub attempts: u32,
    pub unfinished_claims: u32,
    /// Whether it gets a new lease, or is left without lease and token.
    pub is_leased: bool,
    /// Whether `visible` becomes its deadline too, and its last error is cleared.
    pub is_new_occurrence: bool,
    /// `None` keeps the last one.
    pub error: Option<&'a str>,
}

/// A lease on a key that is stored apart from the key's row.
pub(crate) struct DetachedLease<'a> {
    pub kind: &'a str,
    pub key: &'a str,
    pub token: i64,
    /// Whether it is written anew, or removed.
    pub is_renewed: bool,
}

/// Asks for the earliest `limit` rows of a kind whose visible time lies between `from` and now.
pub(crate) struct ClaimRequest<'a> {
    pub kind: &'a str,
    /// `None` starts at the first row.
    pub from: Option<SystemTime>,
    pub limit: usize,
}

pub(crate) struct Exchanged {
    /// The store's clock, as the claims read it.
    pub reading: StoreReading,
    /// When the commit was requested. No other transaction changed these rows before then.
    pub commit_start: LocalTime,
    /// One for each update.
    pub updated: Vec<Updated>,
    /// One for each claim.
    pub claimed: Vec<Claimed>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Updated {
    Applied,
    /// The timer was cancelled, replaced or claimed by someone else.
    Stale,
    /// Another transaction holds the row, so the update must be sent again.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "SQLite has no row locks"))]
    Locked,
    /// The row was not at its address, so the update must be sent again without one.
    Moved,
}

pub(crate) struct Claimed {
    /// In the order that they became visible.
    pub rows: Vec<Row>,
    /// The kind's first visible time after now.
    pub next: Option<SystemTime>,
}

/// A row that has just been claimed. Its counts are those from before the claim.
pub(crate) struct Row {
    pub key: String,
    pub payload: String,
    /// If not, the invalid bytes of `key` and `payload` have been replaced.
    pub is_utf8: bool,
    pub recurrence: Option<String>,
    pub due: SystemTime,
    pub visible: SystemTime,
    pub attempts: u32,
    /// How many claims in a row have ended without an outcome.
    pub unfinished_claims: u32,
    pub token: Token,
}
