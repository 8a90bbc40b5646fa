//! Pieces of SQL that mean the same in both databases.

/// The end of a row's lease, given the database's name for "never". A recurring row keeps
/// `lease_end` there, which hides it from a worker of schema version 1: that would delete it after
/// one run.
macro_rules! lease_end {
    ($never:literal) => {
        concat!("(CASE lease_end WHEN ", $never, " THEN recurrence_lease_end ELSE lease_end END)")
    };
}

/// Assigns the end of a row's lease, given the database's name for "never".
macro_rules! set_lease_end {
    ($end:literal, $never:literal) => {
        concat!(
            " lease_end = CASE WHEN recurrence IS NULL THEN ",
            $end,
            " ELSE ",
            $never,
            " END,",
            " recurrence_lease_end = CASE WHEN recurrence IS NOT NULL THEN ",
            $end,
            " END "
        )
    };
}

/// A row's `State` as it displays, given the database's names for the present and for "never".
macro_rules! row_state {
    ($now:literal, $never:literal) => {
        concat!(
            " CASE WHEN visible_at IS NULL THEN 'parked' WHEN ",
            $crate::store::sql::lease_end!($never),
            " > ",
            $now,
            " THEN 'running' WHEN visible_at > ",
            $now,
            " THEN 'waiting' ELSE 'due' END "
        )
    };
}

/// Steps from each kind to the next in the index of waiting rows.
#[cfg(feature = "metrics")]
macro_rules! list_kinds {
    ($table:literal) => {
        concat!(
            "WITH RECURSIVE kinds (name) AS (SELECT ",
            $crate::store::sql::list_kinds!($table, "''"),
            " UNION ALL SELECT ",
            $crate::store::sql::list_kinds!($table, "name"),
            " FROM kinds WHERE name IS NOT NULL)
             SELECT name FROM kinds WHERE name IS NOT NULL LIMIT $1"
        )
    };
    // For `min`, a planner that last saw the table empty would read all of it.
    ($table:literal, $previous:literal) => {
        concat!(
            "(SELECT kind FROM ",
            $table,
            " WHERE visible_at IS NOT NULL AND kind > ",
            $previous,
            " ORDER BY kind, visible_at LIMIT 1)"
        )
    };
}

#[cfg(feature = "metrics")]
pub(super) use list_kinds;
pub(super) use {lease_end, row_state, set_lease_end};
