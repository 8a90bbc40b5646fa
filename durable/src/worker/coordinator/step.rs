//! One step of a worker on the store's thread: reports, upkeep, the store, and stopping.

use std::time::{Duration, Instant};

use super::state::{Command, Coordinator, Outage, Stopping};
use crate::clock::{LocalTime, StoreReading};
use crate::error::Error;
use crate::executor::{ClaimId, KindIndex, Report};
use crate::panic::log;
use crate::store::{Store, StoreError};
use crate::worker::claim::{Claim, Completion, Stage};
use crate::write::Write;

/// A store that is busy for less than this is not worth a warning.
const MIN_LOGGED_OUTAGE: Duration = Duration::from_secs(1);

impl Coordinator {
    /// Notes a write that this process has stored.
    pub fn record_write(&mut self, write: &Write, reading: StoreReading) {
        let index = self.parts.kinds.binary_search_by(|kind| kind.name.cmp(&write.kind));
        if let (Ok(index), Some(deadline)) = (index, write.get_deadline()) {
            self.fetcher.record_write(reading, KindIndex(index), deadline.resolve(reading));
        }
    }

    pub fn request_poll(&mut self, now: Instant) {
        self.poll_at = Some(now);
    }

    pub fn has_claims(&self) -> bool {
        !self.table.claims.is_empty()
    }

    pub fn get_lease(&self) -> Duration {
        self.parts.settings.lease
    }

    /// When [`Self::step`] has work, unless a report or a command comes first.
    pub fn get_next_time(&self) -> Option<Instant> {
        let flush_at = self.completer.get_flush_time();
        let store_times = match (&self.outage, &self.stopping) {
            (Some(outage), _) => [Some(outage.retry_at), None, None],
            (None, Some(_)) => [flush_at, None, None],
            (None, None) => [flush_at, self.poll_at, self.fetcher.get_next_time()],
        };
        let expiries = self.parts.executors.iter().map(|executor| executor.get_next_expiry());
        let upkeep_at = self.has_claims().then_some(self.upkeep_at);
        store_times.into_iter().chain(expiries).chain([upkeep_at]).flatten().min()
    }

    /// Does what is due, and returns whether the worker has stopped.
    pub fn step(&mut self, store: &mut dyn Store) -> bool {
        let now = self.parts.clock.get_time();
        while let Ok(report) = self.parts.reports.try_recv() {
            self.handle_report(report, now.instant);
        }
        while let Ok(command) = self.parts.commands.try_recv() {
            self.handle_command(command, now.instant);
        }
        self.withdraw_jobs(now);
        if self.upkeep_at <= now.instant {
            self.run_upkeep(now);
        }
        self.start_quarantined(now.instant);
        if self.has_skipped_quarantined && self.quarantine.is_idle(now.instant) {
            self.has_skipped_quarantined = false;
            self.request_poll(now.instant);
        }
        let is_abandoned = self.stopping.as_ref().is_some_and(|stopping| stopping.is_abandoned);
        if is_abandoned {
            let result = self.flush_completions(store, now.instant);
            self.record_result(result);
        } else if self.outage.as_ref().is_none_or(|outage| outage.retry_at <= now.instant) {
            let result = self.exchange(store).and_then(|()| Ok(self.poll(store)?));
            self.record_result(result);
        }
        self.reply_if_only_tasks_remain();
        self.stopping.is_some() && (is_abandoned || !self.has_claims())
    }

    /// Ends a worker that has stopped, and tells whoever waits for that.
    pub fn finish(mut self) {
        let result = match (self.count_claims(is_submitted), self.outage.take()) {
            _ if !self.has_claims() => Ok(()),
            (0, outage) => Err(outage.map_or(Error::Locked, |outage| outage.error)),
            (running_count, _) => Err(Error::StillRunning(running_count)),
        };
        let reply = self.stopping.take().and_then(|stopping| stopping.reply);
        drop(self);
        if let Some(reply) = reply {
            reply.send(result);
        }
    }

    /// A replaced timer's takes three exchanges: by address, by key, and for its detached lease.
    fn flush_completions(&mut self, store: &mut dyn Store, now: Instant) -> Result<(), StoreError> {
        for _ in 0..3 {
            if self.completer.get_flush_time().is_some() {
                self.completer.flush_by(now);
                self.exchange(store)?;
            }
        }
        Ok(())
    }

    fn handle_report(&mut self, Report { claim: id, run }: Report, now: Instant) {
        let Some(run) = run else { return self.complete(id, Completion::GiveBack, None, now) };
        let claim = &self.table[id];
        self.metrics.record_run(claim, &run, self.reading);
        if let Err(failure) = &run.result {
            let (kind, error) = (&self.parts.kinds[claim.kind.0].name, failure.get_message());
            log!(warn, ?kind, key = ?claim.key, ?error, "a timer failed");
        }
        let end = run.start + run.duration;
        let reading = StoreReading { store: self.reading.to_store_time(end), local: end };
        let completion = self.completer.decide(claim, run.result, reading);
        self.complete(id, completion, Some(run.duration), now);
    }

    fn handle_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::Stop { reply, waits_for_tasks } => {
                self.stopping =
                    Some(Stopping { reply: Some(reply), waits_for_tasks, is_abandoned: false });
                let unstarted = self.table.claims.iter().filter(|(_, claim)| {
                    matches!(claim.stage, Stage::Quarantined | Stage::CountingAttempt)
                });
                self.give_back(unstarted.map(|(index, _)| ClaimId(index)).collect(), now);
            }
            Command::Abandon => self.stopping.iter_mut().for_each(|it| it.is_abandoned = true),
        }
    }

    fn withdraw_jobs(&mut self, now: LocalTime) {
        let expired_by = self.stopping.is_none().then_some(now);
        let withdrawn =
            self.parts.executors.iter().flat_map(|executor| executor.withdraw(expired_by));
        self.give_back(withdrawn.collect(), now.instant);
    }

    fn give_back(&mut self, ids: Vec<ClaimId>, now: Instant) {
        ids.into_iter().for_each(|id| self.complete(id, Completion::GiveBack, None, now));
    }

    fn run_upkeep(&mut self, now: LocalTime) {
        self.upkeep_at = now.instant + self.parts.settings.get_upkeep_interval();
        let expired = self.quarantine.take_expired(now.instant);
        self.give_back(expired, now.instant);
        for id in self.parts.executors.iter_mut().flat_map(|it| it.find_timed_out(now.instant)) {
            let claim = &self.table[id];
            let kind = &self.parts.kinds[claim.kind.0].name;
            log!(warn, ?kind, key = ?claim.key, "a handler is running beyond handler_timeout");
            self.fetcher.set_timed_out(claim.kind, true);
            self.table.set_stage(id, Stage::Submitted { is_timed_out: true });
            self.completer.flush_by(now.instant);
        }
        if self.lease_keeper.mark_renewals(&mut self.table, now) {
            self.completer.flush_by(now.instant);
        }
    }

    fn poll(&mut self, store: &mut dyn Store) -> Result<(), Error> {
        let clock = &self.parts.clock;
        if self.stopping.is_none() && self.poll_at.is_some_and(|time| time <= clock.get_instant()) {
            let kinds: Vec<&str> = self.parts.kinds.iter().map(|kind| kind.name.as_str()).collect();
            let (reading, earliest) = store.find_earliest(&kinds)?;
            self.reading = reading;
            self.fetcher.record_poll(reading, earliest);
            self.metrics.sample_oldest_due(store, reading)?;
            let now = clock.get_time();
            self.lease_keeper.record_contact(now);
            self.poll_at = now.instant.checked_add(self.parts.settings.poll_interval);
        }
        Ok(())
    }

    fn record_result(&mut self, result: Result<(), StoreError>) {
        let previous = self.outage.take();
        let is_logged = previous.as_ref().is_some_and(|outage| outage.is_logged);
        let Err(error) = result else {
            if is_logged {
                log!(info, "the timer database works again");
            }
            return;
        };
        let now = self.parts.clock.get_instant();
        let start = previous.map_or(now, |outage| outage.start);
        // Waiting for a lock took time already, and a first one is seldom there for long.
        let is_brief = now - start < MIN_LOGGED_OUTAGE
            && matches!(error, StoreError::Busy(_) | StoreError::Failed(Error::Locked));
        let error = error.into_error();
        if !is_brief && !is_logged {
            log!(warn, %error, "timers wait until the database works again");
        }
        let retry_at = if is_brief { now } else { now + self.lease_keeper.get_retry_delay() };
        self.outage = Some(Outage { error, start, retry_at, is_logged: is_logged || !is_brief });
    }

    fn reply_if_only_tasks_remain(&mut self) {
        if self.stopping.as_ref().is_none_or(|stopping| stopping.waits_for_tasks) {
            return;
        }
        let task_count = self
            .count_claims(|claim| is_submitted(claim) && self.parts.kinds[claim.kind.0].is_async);
        if task_count > 0
            && task_count == self.table.claims.len()
            && let Some(reply) = self.stopping.as_mut().and_then(|stopping| stopping.reply.take())
        {
            reply.send(Err(Error::StillRunning(task_count)));
        }
    }

    fn count_claims(&self, predicate: impl Fn(&Claim) -> bool) -> usize {
        self.table.claims.iter().filter(|(_, claim)| predicate(claim)).count()
    }
}

fn is_submitted(claim: &Claim) -> bool {
    matches!(claim.stage, Stage::Submitted { .. })
}
