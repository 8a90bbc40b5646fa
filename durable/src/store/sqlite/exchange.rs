//! A worker's transaction on SQLite.

use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::columns::{get_bytes, get_count, get_text, get_time};
use super::sql;
use crate::clock::{StoreReading, to_micros};
use crate::store::{ClaimRequest, Claimed, DetachedLease, Exchange, Row, Token, Update, Updated};

pub(super) fn apply_updates(
    connection: &Connection,
    request: &Exchange,
    reading: StoreReading,
) -> Result<Vec<Updated>> {
    let lease_end = to_micros(reading.store + request.lease);
    let mut delete = connection.prepare_cached(sql::DELETE_CLAIMED)?;
    let mut update = connection.prepare_cached(sql::UPDATE_CLAIMED)?;
    let mut apply = |&Update { kind, key, token, state }: &Update| -> Result<Updated> {
        let row_id: Option<i64> = match token.address {
            Some(row_id) => Some(row_id),
            None => connection
                .prepare_cached(sql::FIND_CLAIMED)?
                .query_row(params![kind, key, token.number], |row| row.get(0))
                .optional()?,
        };
        let Some(row_id) = row_id else { return Ok(Updated::Stale) };
        let row_count = match state {
            None => delete.execute([row_id, token.number])?,
            Some(state) => update.execute(params![
                row_id,
                token.number,
                state.visible.map(|deadline| to_micros(deadline.resolve(reading))),
                state.attempts,
                state.unfinished_claims,
                state.is_leased.then_some(lease_end),
                state.is_new_occurrence,
                state.error
            ])?,
        };
        Ok(if row_count > 0 { Updated::Applied } else { Updated::Moved })
    };
    // In key order, each page of the primary key is written once, however small the cache.
    let mut by_key: Vec<(usize, &Update)> = request.updates.iter().enumerate().collect();
    by_key.sort_by_key(|(_, update)| update.key);
    let mut updated = vec![Updated::Stale; by_key.len()];
    for (index, update) in by_key {
        updated[index] = apply(update)?;
    }

    for &DetachedLease { kind, key, token, is_renewed } in &request.detached_leases {
        if is_renewed {
            let mut renew = connection.prepare_cached(sql::RENEW_DETACHED)?;
            renew.execute(params![kind, key, token, lease_end])?;
        } else {
            connection.prepare_cached(sql::RELEASE_DETACHED)?.execute(params![kind, key, token])?;
        }
    }
    if !request.detached_leases.is_empty() {
        connection.prepare_cached(sql::PURGE_DETACHED)?.execute([to_micros(reading.store)])?;
    }
    Ok(updated)
}

pub(super) fn claim_rows(
    connection: &Connection,
    request: &Exchange,
    claim: &ClaimRequest,
    now: SystemTime,
) -> Result<Claimed> {
    let mut rows = select_due(connection, request, claim, now)?;
    if !rows.is_empty() {
        let mut reserve = connection.prepare_cached(sql::RESERVE_TOKENS)?;
        let last_token: i64 = reserve.query_row([rows.len() as i64], |row| row.get(0))?;
        let mut lease = connection.prepare_cached(sql::LEASE)?;
        let lease_end = to_micros(now + request.lease);
        for (index, row) in rows.iter_mut().enumerate() {
            row.token.number = last_token - index as i64;
            let increment = u32::from(row.unfinished_claims < request.quarantine_threshold);
            lease.execute(params![
                row.token.address,
                lease_end,
                row.token.number,
                row.attempts + increment,
                row.unfinished_claims + increment
            ])?;
        }
    }
    Ok(Claimed { rows, next: find_first_visible(connection, claim.kind, to_micros(now) + 1, now)? })
}

/// The limits are applied here: SQLite compiles a statement again whenever its `LIMIT` is bound.
fn select_due(
    connection: &Connection,
    request: &Exchange,
    claim: &ClaimRequest,
    now: SystemTime,
) -> Result<Vec<Row>> {
    let mut select = connection.prepare_cached(sql::SELECT_DUE)?;
    let mut cursor = select.query(params![
        claim.kind,
        claim.from.map_or(i64::MIN, to_micros),
        to_micros(now),
        to_micros(now.min(request.lease_cutoff)),
        request.claims_quarantined,
        request.quarantine_threshold
    ])?;
    let (mut rows, mut byte_count) = (Vec::new(), 0);
    while rows.len() < claim.limit
        && byte_count < request.max_claim_bytes
        && let Some(row) = cursor.next()?
    {
        let (key, payload) = (get_bytes(row, 1)?, get_bytes(row, 2)?);
        byte_count += payload.len();
        rows.push(Row {
            key: String::from_utf8_lossy(key).into_owned(),
            payload: String::from_utf8_lossy(payload).into_owned(),
            is_utf8: str::from_utf8(key).is_ok() && str::from_utf8(payload).is_ok(),
            recurrence: get_text(row, 3)?,
            due: get_time(row, 4)?.unwrap_or(UNIX_EPOCH),
            visible: get_time(row, 5)?.unwrap_or(UNIX_EPOCH),
            attempts: get_count(row, 6)?,
            unfinished_claims: get_count(row, 7)?,
            token: Token { number: 0, address: row.get(0)? },
        });
    }
    Ok(rows)
}

pub(super) fn find_first_visible(
    connection: &Connection,
    kind: &str,
    from_micros: i64,
    now: SystemTime,
) -> Result<Option<SystemTime>> {
    let mut select = connection.prepare_cached(sql::FIRST_VISIBLE)?;
    let first =
        select.query_row(params![kind, from_micros, to_micros(now)], |row| get_time(row, 0));
    first.optional().map(Option::flatten)
}
