//! Sends a worker's dirty claims and its fetches as one transaction, and acts on the response.

use std::time::{Duration, UNIX_EPOCH};

use super::state::Coordinator;
use crate::clock::{LocalTime, StoreReading};
use crate::executor::{ClaimId, Job, KindIndex};
use crate::handler::Failure;
use crate::panic::log;
use crate::recurrence::Recurrence;
use crate::store::{
    ClaimRequest, DetachedLease, Exchange, Row, Store, StoreError, Update, Updated,
};
use crate::worker::claim::{Claim, Completion, RowStatus, Stage};
use crate::worker::completer::give_up;
use crate::worker::fetcher::{Fetch, Fetcher};
use crate::worker::quarantine::Admission;

/// What a transaction holds for one dirty claim.
struct Change {
    id: ClaimId,
    updates_row: bool,
    /// Whether its detached lease is renewed, or else removed.
    detached_lease: Option<bool>,
}

impl Coordinator {
    pub(super) fn exchange(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        let sent = self.parts.clock.get_time();
        let takes_over_leases = self.lease_keeper.allows_takeover(sent);
        let capacities = self.parts.executors.iter().map(|executor| executor.get_capacity());
        let fetches = match self.stopping {
            None => self.fetcher.plan(sent.instant, capacities),
            Some(_) => Vec::new(),
        };
        if fetches.is_empty()
            && self.completer.get_flush_time().is_none_or(|time| time > sent.instant)
        {
            return Ok(());
        }
        let changes = self.plan_changes(sent);
        let request = self.build_request(&changes, &fetches, takes_over_leases, sent);
        let (byte_limit, claims_quarantined) =
            (request.max_claim_bytes, request.claims_quarantined);
        let result = store.exchange(&request);
        self.has_skipped_quarantined |= !claims_quarantined && !fetches.is_empty();
        // An address is good for one update, after which the row may be anywhere.
        changes.iter().for_each(|change| self.table[change.id].token.address = None);
        let response = result.inspect_err(|_| {
            changes.iter().for_each(|change| self.table.mark_dirty(change.id));
            if !changes.is_empty() {
                self.completer.flush_by(sent.instant);
            }
        })?;

        let now = self.parts.clock.get_time();
        self.reading = response.reading;
        self.lease_keeper.record_contact(now);
        self.completer.mark_flushed();
        for (fetch, claimed) in fetches.iter().zip(&response.claimed) {
            self.fetcher.record_claim(response.reading, fetch, byte_limit, claimed);
        }
        let (mut updated, mut ready) = (response.updated.into_iter(), Vec::new());
        for change in changes {
            let updated = change.updates_row.then(|| updated.next()).flatten();
            ready.extend(self.confirm(change, updated, sent));
        }
        for (fetch, claimed) in fetches.iter().zip(response.claimed) {
            ready.extend(
                claimed.rows.into_iter().filter_map(|row| self.admit(fetch.kind, row, sent)),
            );
        }
        if !ready.is_empty() {
            let deadline = self.lease_keeper.get_start_deadline(sent, response.commit_start, now);
            self.submit(ready, deadline);
        }
        self.start_quarantined(now.instant);
        Ok(())
    }

    fn plan_changes(&mut self, now: LocalTime) -> Vec<Change> {
        let ids = self.table.take_dirty();
        let plan_change = |id| {
            let claim = &mut self.table[id];
            let detached_lease = self.lease_keeper.plan_detached_lease(claim, now);
            claim.has_detached_lease |= detached_lease.is_some();
            let updates_row =
                claim.row_status != RowStatus::Lost && claim.stage != Stage::Releasing;
            Change { id, updates_row, detached_lease }
        };
        ids.into_iter().map(plan_change).collect()
    }

    fn build_request(
        &self,
        changes: &[Change],
        fetches: &[Fetch],
        takes_over_leases: bool,
        now: LocalTime,
    ) -> Exchange<'_> {
        let get_name = |kind: KindIndex| self.parts.kinds[kind.0].name.as_str();
        let (mut updates, mut detached_leases) = (Vec::with_capacity(changes.len()), Vec::new());
        for change in changes {
            let claim = &self.table[change.id];
            let (kind, key, token) = (get_name(claim.kind), claim.key.as_str(), claim.token);
            if change.updates_row {
                updates.push(Update { kind, key, token, state: claim.get_row_state() });
            }
            if let Some(is_renewed) = change.detached_lease {
                detached_leases.push(DetachedLease { kind, key, token: token.number, is_renewed });
            }
        }
        let build_claim = |&Fetch { kind, from, limit }: &Fetch| ClaimRequest {
            kind: get_name(kind),
            from,
            limit,
        };
        Exchange {
            updates,
            detached_leases,
            claims: fetches.iter().map(build_claim).collect(),
            lease: self.parts.settings.lease,
            max_claim_bytes: Fetcher::get_byte_limit(fetches.len()),
            lease_cutoff: if takes_over_leases {
                self.reading.to_store_time(now.instant)
            } else {
                UNIX_EPOCH
            },
            quarantine_threshold: self.quarantine.get_threshold(),
            claims_quarantined: self.quarantine.is_idle(now.instant),
        }
    }

    /// Acts on what the store did with a change. Returns a claim that may now start.
    fn confirm(
        &mut self,
        change: Change,
        updated: Option<Updated>,
        sent: LocalTime,
    ) -> Option<ClaimId> {
        let (id, claim) = (change.id, &mut self.table[change.id]);
        if change.detached_lease == Some(true) || updated == Some(Updated::Applied) {
            claim.lease_start = sent;
        }
        let mut resend_delay = Duration::ZERO;
        match updated {
            None if change.detached_lease == Some(false) => {
                self.table.claims.remove(id.0);
                // The key may have a new timer that was waiting for this run to end.
                self.request_poll(sent.instant);
                return None;
            }
            None => return None,
            Some(Updated::Moved) => {}
            Some(Updated::Locked) => {
                claim.row_status = RowStatus::Locked;
                resend_delay = self.lease_keeper.get_retry_delay();
            }
            Some(Updated::Stale) => {
                claim.row_status = RowStatus::Lost;
                if !matches!(claim.stage, Stage::Submitted { .. }) {
                    self.leave_stage(id, None);
                    self.table[id].stage = Stage::Releasing;
                }
            }
            Some(Updated::Applied) => {
                claim.row_status = RowStatus::Owned;
                if !matches!(claim.stage, Stage::Completed(_)) {
                    return (claim.stage == Stage::CountingAttempt).then_some(id);
                }
                self.record_completion(id);
                if !self.table[id].has_detached_lease {
                    self.table.claims.remove(id.0);
                    return None;
                }
                self.table[id].stage = Stage::Releasing;
            }
        }
        self.table.mark_dirty(id);
        self.completer.flush_by(sent.instant + resend_delay);
        None
    }

    fn record_completion(&mut self, id: ClaimId) {
        let claim = &self.table[id];
        if let Stage::Completed(Completion::Park { reason }) = &claim.stage {
            let kind = &self.parts.kinds[claim.kind.0].name;
            log!(warn, ?kind, key = ?claim.key, ?reason, "parked a timer");
            self.metrics.record_parking(claim);
        }
        if let Some(deadline) = claim.get_row_state().and_then(|state| state.visible) {
            self.fetcher.record_write(self.reading, claim.kind, deadline.resolve(self.reading));
        }
    }

    /// Enters a claimed row in the table. Returns it if it may start at once.
    fn admit(&mut self, kind: KindIndex, mut row: Row, sent: LocalTime) -> Option<ClaimId> {
        let (is_utf8, reading): (bool, StoreReading) = (row.is_utf8, self.reading);
        let next_occurrence = row.recurrence.take().map(|text| {
            Recurrence::parse(&text)
                .map(|recurrence| recurrence.get_next_run(row.due, reading.store))
        });
        let id = self.table.insert(Claim::new(kind, row, sent));
        let claim = &mut self.table[id];
        claim.next_occurrence = next_occurrence.clone().and_then(Result::ok).flatten();
        let completion = match (self.quarantine.classify(claim), next_occurrence) {
            _ if !is_utf8 => {
                Completion::Park { reason: "the key or the payload is not UTF-8".into() }
            }
            (Admission::Refuse(cause), _) => {
                claim.attempt -= 1;
                give_up(claim, cause)
            }
            (_, Some(Err(error))) => {
                self.completer.decide(claim, Err(Failure::Unreadable(error.to_string())), reading)
            }
            (Admission::Quarantine, _) => {
                self.quarantine.push(id, sent.instant);
                return None;
            }
            (Admission::Run, _) => {
                self.fetcher.add_in_flight(kind);
                return Some(id);
            }
        };
        self.complete(id, completion, None, sent.instant);
        None
    }

    fn submit(&mut self, ids: Vec<ClaimId>, start_deadline: LocalTime) {
        let mut batches: Vec<Vec<Job>> = self.parts.executors.iter().map(|_| Vec::new()).collect();
        for id in ids {
            let claim = &mut self.table[id];
            claim.stage = Stage::Submitted { is_timed_out: false };
            let job =
                Job { claim: id, kind: claim.kind, timer: claim.take_timer(), start_deadline };
            batches[self.parts.kinds[claim.kind.0].executor.0].push(job);
        }
        for (executor, jobs) in self.parts.executors.iter_mut().zip(batches) {
            executor.submit(jobs);
        }
    }
}
