//! The SQLite store's statements. Times are microseconds since 1970.

use crate::store::sql::{lease_end, row_state, set_lease_end};

pub(super) const INSERT: &str = "
    INSERT OR IGNORE INTO timers (kind, key, due_at, visible_at, payload, recurrence, lease_end)
    VALUES (?1, ?2, ?3, ?3, ?4, ?5, iif(?5 IS NULL, NULL, 9223372036854775807))";
pub(super) const READ_CONFLICT: &str = "
    SELECT visible_at IS NULL, coalesce(recurrence = ?3, false) FROM timers
    WHERE kind = ?1 AND key = ?2";
pub(super) const REPLACE: &str = "
    UPDATE timers
    SET due_at = ?3, visible_at = ?3, payload = ?4, recurrence = ?5,
        lease_end = iif(?5 IS NULL, NULL, 9223372036854775807), recurrence_lease_end = NULL,
        attempts = 0, unfinished_claims = 0, token = NULL, last_error = NULL
    WHERE kind = ?1 AND key = ?2";
pub(super) const SET_PAYLOAD: &str = "UPDATE timers SET payload = ?3 WHERE kind = ?1 AND key = ?2";
pub(super) const RESCHEDULE: &str = concat!(
    "UPDATE timers SET due_at = ?3, visible_at = ?3,",
    set_lease_end!("NULL", "9223372036854775807"),
    ", attempts = 0, unfinished_claims = 0, token = NULL, last_error = NULL
     WHERE kind = ?1 AND key = ?2"
);
pub(super) const CANCEL: &str = "DELETE FROM timers WHERE kind = ?1 AND key = ?2";
pub(super) const REVIVE: &str = "
    UPDATE timers SET visible_at = ?3, attempts = 0, unfinished_claims = 0, last_error = NULL
    WHERE kind = ?1 AND key = ?2 AND visible_at IS NULL";

/// `OR IGNORE` also skips a row that has no token or no lease.
pub(super) const DETACH_LEASE: &str = concat!(
    "INSERT OR IGNORE INTO detached_leases SELECT kind, key, token,",
    lease_end!("9223372036854775807"),
    "FROM timers WHERE kind = ?1 AND key = ?2"
);
pub(super) const RENEW_DETACHED: &str = "REPLACE INTO detached_leases VALUES (?1, ?2, ?3, ?4)";
pub(super) const RELEASE_DETACHED: &str =
    "DELETE FROM detached_leases WHERE kind = ?1 AND key = ?2 AND token = ?3";
/// What dead workers left behind, an hour after it ran out.
pub(super) const PURGE_DETACHED: &str =
    "DELETE FROM detached_leases WHERE lease_end < ?1 - 3600000000";

pub(super) const FIND_CLAIMED: &str =
    "SELECT rowid FROM timers WHERE kind = ?1 AND key = ?2 AND token = ?3";
pub(super) const DELETE_CLAIMED: &str = "DELETE FROM timers WHERE rowid = ?1 AND token = ?2";
pub(super) const UPDATE_CLAIMED: &str = concat!(
    "UPDATE timers SET visible_at = ?3, attempts = ?4, unfinished_claims = ?5,",
    set_lease_end!("?6", "9223372036854775807"),
    ", token = iif(?6 IS NULL, NULL, token), due_at = iif(?7, ?3, due_at),
       last_error = iif(?7, ?8, coalesce(?8, last_error))
     WHERE rowid = ?1 AND token = ?2"
);

pub(super) const SELECT_DUE: &str = concat!(
    "SELECT rowid, key, payload, recurrence, due_at, visible_at, attempts, unfinished_claims
     FROM timers INDEXED BY timers_waiting
     WHERE kind = ?1 AND visible_at BETWEEN ?2 AND ?3 AND (?5 OR unfinished_claims < ?6) AND (",
    lease_end!("9223372036854775807"),
    "> ?4) IS NOT TRUE
       AND key NOT IN (SELECT key FROM detached_leases WHERE kind = ?1 AND lease_end > ?4)
     ORDER BY visible_at"
);
pub(super) const RESERVE_TOKENS: &str = "UPDATE tokens SET latest = latest + ?1 RETURNING latest";
pub(super) const LEASE: &str = concat!(
    "UPDATE timers SET",
    set_lease_end!("?2", "9223372036854775807"),
    ", token = ?3, attempts = ?4, unfinished_claims = ?5 WHERE rowid = ?1"
);
pub(super) const FIRST_VISIBLE: &str = concat!(
    "SELECT visible_at FROM timers WHERE kind = ?1 AND visible_at >= ?2 AND (",
    lease_end!("9223372036854775807"),
    "> ?3) IS NOT TRUE ORDER BY visible_at LIMIT 1"
);

macro_rules! read_page {
    ($rows:literal) => {
        concat!(
            "SELECT kind, key,",
            row_state!("?3", "9223372036854775807"),
            ", due_at, visible_at, attempts, last_error, payload, recurrence FROM ",
            $rows,
            " (kind, key) >= (CAST(?1 AS TEXT), CAST(?2 AS TEXT)) ORDER BY kind, key"
        )
    };
}
pub(super) const READ_PAGE: &str = read_page!("timers WHERE");
pub(super) const READ_PARKED_PAGE: &str =
    read_page!("timers INDEXED BY timers_parked WHERE visible_at IS NULL AND");
pub(super) const COUNT_ROWS: &str = concat!(
    "SELECT kind, state, count(*), min(visible_at), max(id) FROM (
         SELECT rowid AS id, kind, visible_at,",
    row_state!("?2", "9223372036854775807"),
    "AS state FROM timers WHERE rowid >= ?1 ORDER BY rowid LIMIT 10000)
     GROUP BY kind, state"
);
#[cfg(feature = "metrics")]
pub(super) const LIST_KINDS: &str = crate::store::sql::list_kinds!("timers");
