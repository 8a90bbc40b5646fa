//! A worker's transaction on PostgreSQL.

use std::collections::HashMap;
use std::time::{Instant, SystemTime};

use tokio_postgres::types::Type;

use super::connection::{Access, Committed, Connection};
use super::sql;
use super::statement::Statement;
use super::types::{Address, Time};
use super::writes::bind_deadlines;
use crate::store::{Claimed, Exchange, Exchanged, Row, StoreError, Token, Update, Updated};

type Rows = Vec<tokio_postgres::Row>;

pub(super) fn run_exchange(
    connection: &mut Connection,
    request: &Exchange,
) -> Result<Exchanged, StoreError> {
    let (by_address, by_key): (Vec<_>, Vec<_>) =
        request.updates.iter().partition(|update| get_delete_address(update).is_some());
    let lease_micros = request.lease.as_micros() as i64;
    let has_claims = !request.claims.is_empty();
    let is_sent = [
        !by_address.is_empty(),
        !by_key.is_empty(),
        !request.detached_leases.is_empty(),
        has_claims,
        has_claims,
    ];
    let Committed { reading, commit_start, results } =
        connection.transact(Access::Write, |now| {
            let statements = [
                build_delete(&by_address),
                build_update(&by_key, lease_micros, now),
                build_detached_leases(request, lease_micros),
                build_claim(request, lease_micros),
                build_first_visible(request.claims.iter().map(|claim| claim.kind), true),
            ];
            statements
                .into_iter()
                .zip(is_sent)
                .filter_map(|(it, is_sent)| is_sent.then_some(it))
                .collect()
        })?;

    let mut results = results.into_iter();
    let [deleted, unapplied, _, claimed_rows, next_times] =
        is_sent.map(|is_sent| is_sent.then(|| results.next()).flatten().unwrap_or_default());
    let mut claimed: Vec<Claimed> =
        read_first_visible(&next_times).map(|next| Claimed { rows: Vec::new(), next }).collect();
    for row in claimed_rows {
        let kind: &str = row.get(0);
        let index = request.claims.iter().position(|claim| claim.kind == kind);
        let rows = &mut claimed[index.expect("only the requested kinds are claimed")].rows;
        rows.push(read_claimed_row(&row, request.quarantine_threshold));
    }
    // `RETURNING` promises no order.
    claimed.iter_mut().for_each(|claimed| claimed.rows.sort_by_key(|row| row.visible));
    let updated = read_updated(&request.updates, &deleted, &unapplied);
    Ok(Exchanged { reading, commit_start, updated, claimed })
}

fn get_delete_address(update: &Update) -> Option<Address> {
    update.token.address.filter(|_| update.state.is_none()).map(Address)
}

fn build_delete(updates: &[&Update]) -> Statement<'static> {
    Statement::new(sql::DELETE_BY_ADDRESS)
        .bind_column(Type::TID_ARRAY, updates.iter().map(|update| get_delete_address(update)))
        .bind_column(Type::INT8_ARRAY, updates.iter().map(|update| update.token.number))
}

fn build_update<'a>(updates: &[&Update<'a>], lease_micros: i64, now: Instant) -> Statement<'a> {
    let states = || updates.iter().map(|update| update.state);
    let statement = Statement::new(sql::UPDATE_BY_KEY)
        .bind_column(Type::TEXT_ARRAY, updates.iter().map(|update| update.kind))
        .bind_column(Type::TEXT_ARRAY, updates.iter().map(|update| update.key))
        .bind_column(Type::INT8_ARRAY, updates.iter().map(|update| update.token.number));
    let unfinished_claims = states().map(|state| Some(state?.unfinished_claims.min(30_000) as i16));
    bind_deadlines(statement, states().map(|state| state?.visible), now)
        .bind_column(Type::INT4_ARRAY, states().map(|state| Some(state?.attempts as i32)))
        .bind_column(Type::INT2_ARRAY, unfinished_claims)
        .bind_column(Type::BOOL_ARRAY, states().map(|state| Some(state?.is_leased)))
        .bind_column(Type::BOOL_ARRAY, states().map(|state| Some(state?.is_new_occurrence)))
        .bind_column(Type::TEXT_ARRAY, states().map(|state| state?.error))
        .bind(Type::INT8, lease_micros)
}

fn build_detached_leases<'a>(request: &Exchange<'a>, lease_micros: i64) -> Statement<'a> {
    let leases = || request.detached_leases.iter();
    Statement::new(sql::WRITE_DETACHED_LEASES)
        .bind_column(Type::TEXT_ARRAY, leases().map(|lease| lease.kind))
        .bind_column(Type::TEXT_ARRAY, leases().map(|lease| lease.key))
        .bind_column(Type::INT8_ARRAY, leases().map(|lease| lease.token))
        .bind_column(Type::BOOL_ARRAY, leases().map(|lease| lease.is_renewed))
        .bind(Type::INT8, lease_micros)
}

fn build_claim<'a>(request: &Exchange<'a>, lease_micros: i64) -> Statement<'a> {
    let claims = || request.claims.iter();
    Statement::new(sql::CLAIM)
        .bind_column(Type::TEXT_ARRAY, claims().map(|claim| claim.kind))
        .bind_column(Type::TIMESTAMPTZ_ARRAY, claims().map(|claim| claim.from))
        .bind_column(Type::INT8_ARRAY, claims().map(|claim| claim.limit as i64))
        .bind(Type::INT8, lease_micros)
        .bind(Type::INT8, request.max_claim_bytes as i64)
        .bind(Type::TIMESTAMPTZ, request.lease_cutoff)
        .bind(Type::BOOL, request.claims_quarantined)
        .bind(Type::INT2, request.quarantine_threshold as i16)
}

pub(super) fn build_first_visible<'a>(
    kinds: impl Iterator<Item = &'a str>,
    only_after_now: bool,
) -> Statement<'a> {
    Statement::new(sql::FIRST_VISIBLE)
        .bind_column(Type::TEXT_ARRAY, kinds)
        .bind(Type::BOOL, only_after_now)
}

pub(super) fn read_first_visible(rows: &Rows) -> impl Iterator<Item = Option<SystemTime>> {
    let times = rows.iter().flat_map(|row| row.get::<_, Vec<Option<Time>>>(0));
    times.map(|time| time.map(|Time(time)| time))
}

fn read_updated(updates: &[Update], deleted: &Rows, unapplied: &Rows) -> Vec<Updated> {
    let mut deleted: Vec<i64> = deleted.iter().flat_map(|row| row.get::<_, Vec<i64>>(0)).collect();
    deleted.sort_unstable();
    let unapplied: HashMap<i64, Option<bool>> =
        unapplied.iter().map(|row| (row.get(0), row.get(1))).collect();
    let classify = |update: &Update| match unapplied.get(&update.token.number) {
        Some(Some(true)) => Updated::Locked,
        Some(_) => Updated::Stale,
        None if get_delete_address(update).is_some()
            && deleted.binary_search(&update.token.number).is_err() =>
        {
            Updated::Moved
        }
        None => Updated::Applied,
    };
    updates.iter().map(classify).collect()
}

fn read_claimed_row(row: &tokio_postgres::Row, quarantine_threshold: u32) -> Row {
    let unfinished_claims = row.get::<_, i32>(7).max(0) as u32;
    let increment = i32::from(unfinished_claims < quarantine_threshold);
    Row {
        key: row.get(1),
        payload: row.get(2),
        is_utf8: true,
        recurrence: row.get(3),
        due: row.get::<_, Time>(4).0,
        visible: row.get::<_, Time>(5).0,
        attempts: (row.get::<_, i32>(6) - increment).max(0) as u32,
        unfinished_claims,
        token: Token { number: row.get(8), address: Some(row.get::<_, Address>(9).0) },
    }
}
