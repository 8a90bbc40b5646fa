//! The SQLite store: one connection, a write-ahead log, and a sync at every commit.

mod columns;
mod exchange;
mod open;
mod sql;

use std::path::Path;
use std::time::UNIX_EPOCH;

use rusqlite::{Connection, ErrorCode, ToSql, TransactionBehavior, params};

use self::columns::{get_bytes, get_count, get_text, get_time};
use self::exchange::{apply_updates, claim_rows, find_first_visible};
use self::open::OpenFiles;
use super::{
    Counts, Earliest, Exchange, Exchanged, OpenMode, Page, PageQuery, RowGroup, Store, StoreError,
    StoredRow,
};
use crate::clock::{Clock, LocalTime, StoreReading, to_micros};
use crate::error::Error;
use crate::info::State;
use crate::write::{Action, NewTimer, OnConflict, Write};

pub(crate) struct Sqlite {
    connection: Connection,
    files: OpenFiles,
    clock: Clock,
}

impl Sqlite {
    pub fn open(path: &Path, mode: OpenMode) -> Result<Self, Error> {
        Ok(Self::new(open::open_file(path, mode)?, Clock::System))
    }

    pub fn open_in_memory(clock: Clock) -> Result<Self, Error> {
        Ok(Self::new(open::open_in_memory()?, clock))
    }

    fn new((connection, files): (Connection, OpenFiles), clock: Clock) -> Self {
        connection.set_prepared_statement_cache_capacity(32);
        Self { connection, files, clock }
    }

    /// Returns the reading that `work` was given, when the commit started, and the result.
    fn transact<T>(
        &mut self,
        work: impl FnOnce(&Connection, StoreReading) -> rusqlite::Result<T>,
    ) -> Result<(StoreReading, LocalTime, T), StoreError> {
        self.files.check_unmoved()?;
        // Takes the write lock at once, because a later upgrade would fail rather than wait.
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let reading = read_clock(&self.clock);
        let result = work(&transaction, reading)?;
        let commit_start = self.clock.get_time();
        transaction.commit()?;
        self.files.check_unmoved()?;
        Ok((reading, commit_start, result))
    }
}

impl Store for Sqlite {
    fn write(&mut self, writes: &[&Write]) -> Result<(StoreReading, Vec<bool>), StoreError> {
        let (reading, _, changed) = self.transact(|connection, reading| {
            let mut insert = connection.prepare_cached(sql::INSERT)?;
            writes
                .iter()
                .map(|write| apply_write(connection, &mut insert, write, reading))
                .collect()
        })?;
        Ok((reading, changed))
    }

    fn exchange(&mut self, request: &Exchange) -> Result<Exchanged, StoreError> {
        let (reading, commit_start, (updated, claimed)) =
            self.transact(|connection, reading| {
                let updated = apply_updates(connection, request, reading)?;
                let claim = |claim| claim_rows(connection, request, claim, reading.store);
                Ok((updated, request.claims.iter().map(claim).collect::<Result<_, _>>()?))
            })?;
        Ok(Exchanged { reading, commit_start, updated, claimed })
    }

    fn find_earliest(&mut self, kinds: &[&str]) -> Result<Earliest, Error> {
        self.files.check_unmoved()?;
        let reading = read_clock(&self.clock);
        let find =
            |kind: &&str| find_first_visible(&self.connection, kind, i64::MIN, reading.store);
        Ok((reading, kinds.iter().map(find).collect::<Result<_, _>>()?))
    }

    fn read_page(&mut self, query: &PageQuery) -> Result<Page, Error> {
        self.files.check_unmoved()?;
        let is_parked = query.state == Some(State::Parked);
        let sql = if is_parked { sql::READ_PARKED_PAGE } else { sql::READ_PAGE };
        let (now, (kind, key)) = (read_clock(&self.clock).store, &query.start);
        let mut select = self.connection.prepare_cached(sql)?;
        let mut cursor = select.query(params![kind, key, to_micros(now)])?;
        let (mut rows, expected_state) = (Vec::new(), query.state.map(|state| state.to_string()));
        for scan_count in 1..=query.scan_limit {
            let Some(row) = cursor.next()?.filter(|_| rows.len() < query.row_limit) else { break };
            let state: String = row.get(2)?;
            if scan_count == query.scan_limit || expected_state.as_ref().is_none_or(|s| *s == state)
            {
                rows.push(StoredRow {
                    name: (get_bytes(row, 0)?.to_owned(), get_bytes(row, 1)?.to_owned()),
                    state,
                    due: get_time(row, 3)?.unwrap_or(UNIX_EPOCH),
                    visible: get_time(row, 4)?,
                    attempts: get_count(row, 5)?,
                    last_error: get_text(row, 6)?,
                    payload: get_text(row, 7)?.unwrap_or_default(),
                    recurrence: get_text(row, 8)?,
                });
            }
        }
        Ok(Page { now, rows })
    }

    fn count_rows(&mut self, position: i64) -> Result<Counts, Error> {
        self.files.check_unmoved()?;
        let mut select = self.connection.prepare_cached(sql::COUNT_ROWS)?;
        let mut cursor = select.query([position, to_micros(read_clock(&self.clock).store)])?;
        let mut counts = Counts { groups: Vec::new(), next_position: None };
        while let Some(row) = cursor.next()? {
            counts.groups.push(RowGroup {
                kind: get_text(row, 0)?.unwrap_or_default(),
                state: row.get(1)?,
                row_count: get_count(row, 2)?.into(),
                first_visible: get_time(row, 3)?,
            });
            counts.next_position = counts.next_position.max(row.get::<_, i64>(4)?.checked_add(1));
        }
        Ok(counts)
    }

    #[cfg(feature = "metrics")]
    fn list_kinds(&mut self) -> Result<Vec<String>, Error> {
        let mut select = self.connection.prepare_cached(sql::LIST_KINDS)?;
        let kinds = select.query_map([super::MAX_LISTED_KINDS], |row| get_text(row, 0))?;
        Ok(kinds.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }
}

fn read_clock(clock: &Clock) -> StoreReading {
    let now = clock.get_time();
    StoreReading { store: now.wall, local: now.instant }
}

/// Returns whether a row changed.
fn apply_write(
    connection: &Connection,
    insert: &mut rusqlite::Statement,
    write: &Write,
    reading: StoreReading,
) -> rusqlite::Result<bool> {
    let Write { kind, key, action } = write;
    let execute = |sql, parameters: &[&dyn ToSql]| -> rusqlite::Result<bool> {
        Ok(connection.prepare_cached(sql)?.execute(parameters)? > 0)
    };
    let detach_and_execute = |sql, parameters: &[&dyn ToSql]| {
        execute(sql::DETACH_LEASE, params![kind, key]).and_then(|_| execute(sql, parameters))
    };
    let due = write.get_deadline().map(|deadline| to_micros(deadline.resolve(reading)));
    match action {
        Action::Cancel => detach_and_execute(sql::CANCEL, params![kind, key]),
        Action::Reschedule(_) => detach_and_execute(sql::RESCHEDULE, params![kind, key, due]),
        Action::Revive(_) => execute(sql::REVIVE, params![kind, key, due]),
        Action::Schedule(NewTimer { payload, recurrence, on_conflict, .. }) => {
            let timer = params![kind, key, due, payload, recurrence];
            if insert.execute(timer)? > 0 {
                return Ok(true);
            }
            let mut select = connection.prepare_cached(sql::READ_CONFLICT)?;
            let (is_parked, has_same_recurrence): (bool, bool) =
                select.query_row(params![kind, key, recurrence], |row| row.try_into())?;
            match on_conflict {
                OnConflict::KeepUnlessParked if !is_parked => Ok(false),
                _ if has_same_recurrence && !is_parked => {
                    execute(sql::SET_PAYLOAD, params![kind, key, payload])
                }
                _ => detach_and_execute(sql::REPLACE, timer),
            }
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::NotATimerStore(error.to_string()),
            Some(ErrorCode::CannotOpen) => Self::Unreachable(error.to_string()),
            _ => Self::Database(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Busy(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}
