//! Users' writes as PostgreSQL statements.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Instant;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::sql;
use super::statement::Statement;
use crate::deadline::Deadline;
use crate::write::{Action, NewTimer, OnConflict, Write};

/// Writes of the same type can share a statement.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WriteType {
    Replace,
    Insert,
    Cancel,
    Reschedule,
    Revive,
}

impl WriteType {
    pub fn of(write: &Write) -> Self {
        match write.action {
            Action::Schedule(NewTimer { on_conflict: OnConflict::Replace, .. }) => Self::Replace,
            Action::Schedule(_) => Self::Insert,
            Action::Cancel => Self::Cancel,
            Action::Reschedule(_) => Self::Reschedule,
            Action::Revive(_) => Self::Revive,
        }
    }
}

/// The indices of the writes, by round and type. A statement may touch a row only once, so a
/// timer's second write goes in the second round.
pub(super) fn group_writes(writes: &[&Write]) -> Vec<Vec<usize>> {
    let mut rounds = HashMap::with_capacity(writes.len());
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, write) in writes.iter().enumerate() {
        let round =
            rounds.entry((&write.kind, &write.key)).and_modify(|round| *round += 1).or_insert(0);
        groups.entry((*round, WriteType::of(write))).or_default().push(index);
    }
    groups.into_values().collect()
}

/// One statement for writes of one type. Except to replace, it returns the rows that it changed.
pub(crate) fn build_write<'a>(writes: &[&'a Write], now: Instant) -> Statement<'a> {
    let write_type = WriteType::of(writes[0]);
    let sql = match write_type {
        WriteType::Replace | WriteType::Insert => sql::SCHEDULE,
        WriteType::Cancel => sql::CANCEL,
        WriteType::Reschedule => sql::RESCHEDULE,
        WriteType::Revive => sql::REVIVE,
    };
    let statement = Statement::new(sql)
        .bind_column(Type::TEXT_ARRAY, writes.iter().map(|write| &write.kind))
        .bind_column(Type::TEXT_ARRAY, writes.iter().map(|write| &write.key));
    if write_type == WriteType::Cancel {
        return statement;
    }
    let statement = bind_deadlines(statement, writes.iter().map(|write| write.get_deadline()), now);
    let (payloads, recurrences): (Vec<_>, Vec<_>) = writes
        .iter()
        .filter_map(|write| match &write.action {
            Action::Schedule(timer) => Some((&timer.payload, timer.recurrence.as_ref())),
            _ => None,
        })
        .unzip();
    if payloads.is_empty() {
        return statement;
    }
    statement
        .bind(Type::TEXT_ARRAY, payloads)
        .bind(Type::TEXT_ARRAY, Some(recurrences).filter(|all| all.iter().any(Option::is_some)))
        .bind(Type::BOOL, write_type == WriteType::Replace)
}

pub(super) fn bind_deadlines(
    statement: Statement<'_>,
    deadlines: impl Iterator<Item = Option<Deadline>>,
    now: Instant,
) -> Statement<'_> {
    let (is_absolute, micros): (Vec<_>, Vec<_>) =
        deadlines.map(|deadline| deadline.map(|it| it.to_sql_arguments(now)).unzip()).unzip();
    statement.bind(Type::BOOL_ARRAY, is_absolute).bind(Type::INT8_ARRAY, micros)
}

/// Whether each write changed a row, from the results of its group's statement.
pub(super) fn read_changed(
    writes: &[&Write],
    groups: &[Vec<usize>],
    results: &[Vec<Row>],
) -> Vec<bool> {
    let mut changed = vec![true; writes.len()];
    for (indices, rows) in groups.iter().zip(results) {
        if WriteType::of(writes[indices[0]]) != WriteType::Replace {
            let names: HashSet<(&str, &str)> =
                rows.iter().map(|row| (row.get(0), row.get(1))).collect();
            for &index in indices {
                changed[index] = names.contains(&(&writes[index].kind, &writes[index].key));
            }
        }
    }
    changed
}
