//! Keeps a key leased for as long as its handler runs, and decides how far a lease can be trusted.

use std::time::{Duration, Instant};

use super::claim::{Claim, ClaimTable, RowStatus, Stage};
use super::settings::Settings;
use crate::clock::LocalTime;
use crate::executor::ClaimId;

/// A timer can be cancelled from the moment that its claim commits. So it starts only if the commit
/// was confirmed within this time, and within this time of that confirmation.
pub(super) const START_WINDOW: Duration = Duration::from_millis(25);
/// A gap in contact with the store beyond the poll interval that counts as an outage.
const MIN_OUTAGE: Duration = Duration::from_secs(1);
/// As long as a silent connection is waited for.
const MAX_TAKEOVER_DELAY: Duration = Duration::from_secs(10);

pub(super) struct LeaseKeeper {
    lease: Duration,
    max_contact_gap: Duration,
    last_contact: LocalTime,
    takeover_at: Instant,
    last_commit_latency: Duration,
}

impl LeaseKeeper {
    pub fn new(settings: &Settings, now: LocalTime) -> Self {
        Self {
            lease: settings.lease,
            max_contact_gap: settings.poll_interval.saturating_add(MIN_OUTAGE),
            last_contact: now,
            takeover_at: now.instant,
            last_commit_latency: Duration::ZERO,
        }
    }

    /// Marks the leases that are a third over, which leaves time to try again. Returns whether there
    /// were any.
    pub fn mark_renewals(&self, table: &mut ClaimTable, now: LocalTime) -> bool {
        let due = table.claims.iter().filter(|(_, claim)| self.needs_renewal(claim, now));
        let ids: Vec<ClaimId> = due.map(|(index, _)| ClaimId(index)).collect();
        ids.iter().for_each(|&id| table.mark_dirty(id));
        !ids.is_empty()
    }

    fn needs_renewal(&self, claim: &Claim, now: LocalTime) -> bool {
        now.duration_since(claim.lease_start) >= self.lease / 3
    }

    /// For a dirty claim whose row cannot carry its lease: whether the detached lease is renewed, or
    /// else removed.
    pub fn plan_detached_lease(&self, claim: &Claim, now: LocalTime) -> Option<bool> {
        match (&claim.stage, claim.row_status) {
            (Stage::Submitted { .. }, RowStatus::Lost) => Some(true),
            (Stage::Releasing, _) | (_, RowStatus::Lost) => Some(false),
            (_, RowStatus::Locked) if self.needs_renewal(claim, now) => Some(true),
            _ => None,
        }
    }

    /// The pause before a locked row, or a store that failed, is tried again.
    pub fn get_retry_delay(&self) -> Duration {
        (self.lease / 10).min(Duration::from_millis(100))
    }

    /// Until when the timers of a transaction may start. A database that is always slower than the
    /// window gets twice its latency, or none would ever start.
    pub fn get_start_deadline(
        &mut self,
        sent: LocalTime,
        commit_start: LocalTime,
        now: LocalTime,
    ) -> LocalTime {
        let latency = now.duration_since(commit_start);
        let usual_latency = std::mem::replace(&mut self.last_commit_latency, latency);
        if latency > START_WINDOW.max(usual_latency * 2) {
            return now;
        }
        now + START_WINDOW.min((self.lease / 2).saturating_sub(now.duration_since(sent)))
    }

    /// After an outage or a suspend, the leases of live workers have run out too. They get time to
    /// renew before this worker takes any over.
    pub fn allows_takeover(&mut self, now: LocalTime) -> bool {
        self.delay_takeover_after(self.max_contact_gap, now);
        self.takeover_at <= now.instant
    }

    /// A pooler can hold one call through a whole outage. A call that is merely slow is none.
    pub fn record_contact(&mut self, now: LocalTime) {
        self.delay_takeover_after(self.max_contact_gap.max(self.lease / 3), now);
        self.last_contact = now;
    }

    fn delay_takeover_after(&mut self, max_gap: Duration, now: LocalTime) {
        if now.duration_since(self.last_contact) > max_gap {
            self.takeover_at = now.instant + MAX_TAKEOVER_DELAY.min(self.lease / 3);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::claim::create_test_claim;

    const SECOND: Duration = Duration::from_secs(1);

    /// The monotonic clock stands still during a suspend.
    fn suspend(time: LocalTime, duration: Duration) -> LocalTime {
        LocalTime { wall: time.wall + duration, ..time }
    }

    #[test]
    fn lease_is_renewed_when_a_third_is_over_by_either_clock() {
        let (claim, mut table) = (create_test_claim(0, 0), ClaimTable::default());
        let (start, id) = (claim.lease_start, table.insert(claim));
        let keeper = LeaseKeeper::new(&Settings::default(), start);
        assert!(!keeper.mark_renewals(&mut table, start + SECOND * 9));
        let stepped_back = LocalTime { wall: start.wall - SECOND, ..start + SECOND * 10 };
        for now in [stepped_back, suspend(start, SECOND * 10)] {
            assert!(keeper.mark_renewals(&mut table, now));
            assert_eq!(table.take_dirty(), [id]);
        }
    }

    #[test]
    fn late_confirmation_starts_nothing_unless_the_database_is_always_slow() {
        let sent = create_test_claim(0, 0).lease_start;
        let mut keeper = LeaseKeeper::new(&Settings::default(), sent);
        let mut get_window = |latency| {
            let now = sent + latency;
            keeper.get_start_deadline(sent, sent, now).duration_since(now)
        };
        assert_eq!(get_window(START_WINDOW), START_WINDOW);
        assert_eq!(get_window(SECOND), Duration::ZERO);
        assert_eq!(get_window(SECOND), START_WINDOW);
        get_window(SECOND * 15);
        assert_eq!(get_window(SECOND * 15), Duration::ZERO, "half of the lease is over");
    }

    #[test]
    fn call_that_spans_an_outage_delays_takeovers_and_a_slow_one_does_not() {
        let start = create_test_claim(0, 0).lease_start;
        for (seconds, expected) in [(5, true), (25, false)] {
            let mut keeper = LeaseKeeper::new(&Settings::default(), start);
            keeper.record_contact(start + SECOND * seconds);
            assert_eq!(keeper.allows_takeover(start + SECOND * seconds), expected);
        }
    }

    #[test]
    fn no_lease_is_taken_over_just_after_a_suspend() {
        let start = create_test_claim(0, 0).lease_start;
        let mut keeper = LeaseKeeper::new(&Settings::default(), start);
        assert!(keeper.allows_takeover(start + SECOND));
        let resumed = suspend(start, SECOND * 3600);
        for seconds in 0..=10 {
            assert_eq!(keeper.allows_takeover(resumed + SECOND * seconds), seconds == 10);
            keeper.record_contact(resumed + SECOND * seconds);
        }
    }
}
