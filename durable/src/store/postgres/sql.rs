//! The PostgreSQL store's statements. A batch arrives as one array for each column.

use crate::store::sql::{lease_end, row_state, set_lease_end};

/// The store, `sqlx` and `tokio-postgres` all send these two.
pub(crate) const SCHEDULE: &str =
    "SELECT * FROM wheelwork.schedule_batch($1, $2, $3, $4, $5, $6, $7)";
pub(crate) const CANCEL: &str = "SELECT * FROM wheelwork.cancel_batch($1, $2)";

/// `wheelwork.cancel_batch` explains the `ANY`.
pub(super) const REVIVE: &str = "
    UPDATE wheelwork.timers t
    SET visible_at = wheelwork.resolve_deadline(is_absolute, micros),
        attempts = 0, unfinished_claims = 0, last_error = NULL
    FROM unnest($1, $2, $3, $4) AS w (kind, key, is_absolute, micros)
    WHERE t.kind = ANY (ARRAY[w.kind]) AND t.key = w.key AND t.visible_at IS NULL
    RETURNING t.kind, t.key";
/// An `UPDATE` computes its values before it waits for a row, so it would detach a lease that has
/// just been released. The rows are locked first.
pub(super) const RESCHEDULE: &str = concat!(
    "WITH locked AS MATERIALIZED (
        SELECT w.kind, w.key, wheelwork.resolve_deadline(is_absolute, micros) AS deadline, token,",
    lease_end!("'infinity'"),
    "AS old_lease_end
        FROM wheelwork.timers t, unnest($1, $2, $3, $4) AS w (kind, key, is_absolute, micros)
        WHERE t.kind = ANY (ARRAY[w.kind]) AND t.key = w.key FOR UPDATE OF t
    )
    UPDATE wheelwork.timers t
    SET due_at = deadline, visible_at = deadline, attempts = 0, unfinished_claims = 0,
        last_error = NULL, token = wheelwork.detach_lease(l.kind, l.key, l.token, old_lease_end),",
    set_lease_end!("NULL::timestamptz", "'infinity'"),
    "FROM locked l WHERE t.kind = ANY (ARRAY[l.kind]) AND t.key = l.key
    RETURNING t.kind, t.key"
);

/// The common end of a timer, with no index look-up. It fails if a row is locked, and the updates
/// are then sent by key. Tokens are unique, so the two arrays need not be paired. The subquery and
/// `coalesce` keep the planner from weighing each of their elements.
pub(super) const DELETE_BY_ADDRESS: &str = "
    WITH deleted AS (
        DELETE FROM wheelwork.timers
        WHERE ctid = ANY ((SELECT $1)::tid[]) AND coalesce(token = ANY ($2), false)
        RETURNING token
    )
    SELECT ARRAY(SELECT token FROM deleted)";
/// Returns the token of each update that was not applied, and whether it is still on the row.
pub(super) const UPDATE_BY_KEY: &str = concat!(
    "WITH requested AS MATERIALIZED (
        SELECT u.*, wheelwork.resolve_deadline(is_absolute, micros) AS visible,
               CASE WHEN is_leased THEN now() + $11 * interval '1 microsecond' END AS new_lease_end,
               (SELECT ctid FROM wheelwork.timers t
                WHERE t.kind = u.kind AND t.key = u.key AND t.token = u.token
                FOR UPDATE SKIP LOCKED) AS address
        FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) AS u (
            kind, key, token, is_absolute, micros, attempts, unfinished_claims, is_leased,
            is_new_occurrence, error)
    ), deleted AS (
        DELETE FROM wheelwork.timers
        WHERE ctid = ANY (ARRAY(SELECT address FROM requested WHERE attempts IS NULL))
        RETURNING token
    ), updated AS (
        UPDATE wheelwork.timers t
        SET visible_at = u.visible, attempts = u.attempts, unfinished_claims = u.unfinished_claims,",
    set_lease_end!("u.new_lease_end", "'infinity'"),
    ",      token = CASE WHEN u.is_leased THEN t.token END,
            due_at = CASE WHEN u.is_new_occurrence THEN u.visible ELSE t.due_at END,
            last_error = coalesce(u.error, CASE WHEN NOT u.is_new_occurrence THEN t.last_error END)
        FROM requested u WHERE t.ctid = u.address AND u.attempts IS NOT NULL
        RETURNING u.token
    )
    SELECT token, (SELECT t.token = u.token FROM wheelwork.timers t
                   WHERE t.kind = u.kind AND t.key = u.key)
    FROM requested u
    WHERE token NOT IN (SELECT token FROM deleted UNION ALL SELECT token FROM updated)"
);
/// Also purges what dead workers left behind, an hour after it ran out.
pub(super) const WRITE_DETACHED_LEASES: &str = "
    WITH released AS (
        DELETE FROM wheelwork.detached_leases WHERE ctid = ANY (
            ARRAY(SELECT ctid FROM wheelwork.detached_leases WHERE token = ANY ($3))
            || ARRAY(SELECT ctid FROM wheelwork.detached_leases
                     WHERE lease_end < now() - interval '1 hour' LIMIT 1000 FOR UPDATE SKIP LOCKED))
    )
    INSERT INTO wheelwork.detached_leases
    SELECT kind, key, token, now() + $5 * interval '1 microsecond'
    FROM unnest($1, $2, $3, $4) AS l (kind, key, token, is_renewed) WHERE is_renewed";

/// The addresses go into an array, which is computed once and read by one scan. A row that changed
/// after the statement began has a new address, which that scan does not see: so no row is claimed
/// whose detached lease is too new to be visible. The last subquery sees the row before the update.
pub(super) const CLAIM: &str = concat!(
    "UPDATE wheelwork.timers claimed SET",
    set_lease_end!("(SELECT now() + $4 * interval '1 microsecond')", "'infinity'"),
    ",  attempts = least(attempts, 2000000000) + (unfinished_claims < $8)::integer,
        unfinished_claims = unfinished_claims + (unfinished_claims < $8)::integer,
        token = nextval('wheelwork.tokens')
    WHERE ctid = ANY (ARRAY(
        SELECT address FROM unnest($1, $2, $3) AS c (kind, start, row_limit), LATERAL (
            SELECT address, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS preceding_bytes FROM (
                SELECT ctid AS address, octet_length(payload) AS size FROM wheelwork.timers t
                WHERE t.kind = c.kind AND visible_at BETWEEN coalesce(c.start, '-infinity') AND now()
                  AND (",
    lease_end!("'infinity'"),
    "                  > least(now(), $6)) IS NOT TRUE
                  AND ($7 OR unfinished_claims < $8)
                  AND (t.kind, t.key) NOT IN (
                      SELECT kind, key FROM wheelwork.detached_leases
                      WHERE lease_end > least(now(), $6))
                ORDER BY visible_at LIMIT c.row_limit FOR UPDATE SKIP LOCKED) locked) sized
        WHERE preceding_bytes < $5))
    RETURNING kind, key, payload, recurrence, due_at, visible_at, attempts,
        CASE WHEN unfinished_claims < $8 THEN unfinished_claims - 1 ELSE (
            SELECT unfinished_claims FROM wheelwork.timers t
            WHERE t.kind = claimed.kind AND t.key = claimed.key) END,
        token, ctid"
);
/// Each kind's first visible time: of all, or only of those after now.
pub(super) const FIRST_VISIBLE: &str = concat!(
    "SELECT ARRAY(
        SELECT (SELECT visible_at FROM wheelwork.timers t
                WHERE t.kind = k.kind AND visible_at >= CASE WHEN $2
                        THEN now() + interval '1 microsecond' ELSE '-infinity' END
                  AND (",
    lease_end!("'infinity'"),
    "> now()) IS NOT TRUE
                ORDER BY visible_at LIMIT 1)
        FROM unnest($1) WITH ORDINALITY AS k (kind, index) ORDER BY index)"
);

macro_rules! read_page {
    ($condition:literal) => {
        concat!(
            "SELECT kind, key, state, due_at, visible_at, attempts, last_error, payload, recurrence
             FROM (SELECT *, row_number() OVER (ROWS UNBOUNDED PRECEDING) AS scan_count,",
            row_state!("now()", "'infinity'"),
            "AS state FROM (SELECT * FROM wheelwork.timers WHERE (kind, key) >= ($1, $2) ",
            $condition,
            " ORDER BY kind, key LIMIT $4) scanned) numbered
             WHERE $3 IS NULL OR state = $3 OR scan_count = $4 LIMIT $5"
        )
    };
}
pub(super) const READ_PAGE: &str = read_page!("");
pub(super) const READ_PARKED_PAGE: &str = read_page!("AND visible_at IS NULL");
/// The rows of the pages from `$1` to `$2`.
pub(super) const COUNT_ROWS: &str = concat!(
    "SELECT kind,",
    row_state!("now()", "'infinity'"),
    ", count(*), min(visible_at) FROM wheelwork.timers WHERE ctid >= $1 AND ctid < $2 GROUP BY 1, 2"
);
pub(super) const COUNT_PAGES: &str =
    "SELECT pg_relation_size('wheelwork.timers') / current_setting('block_size')::bigint";
#[cfg(feature = "metrics")]
pub(super) const LIST_KINDS: &str = crate::store::sql::list_kinds!("wheelwork.timers");
