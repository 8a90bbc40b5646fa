//! Finds the timer that crashes its process, without parking those that were claimed with it.
//!
//! A crash leaves every claim of the process unfinished. A timer with several unfinished claims in a
//! row is *quarantined*: claiming it counts nothing. Such timers run one at a time, and each has its
//! attempt counted just before it starts, so only the one that crashes runs out of attempts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::claim::Claim;
use super::settings::Settings;
use crate::executor::ClaimId;

/// One unfinished claim is any crash or deployment, and not worth running timers one at a time.
const THRESHOLD: u32 = 2;
/// Without `max_attempts`.
const MAX_UNFINISHED_CLAIMS: u32 = 10;
/// How long a timer waits for its turn before other workers may have it.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Run,
    Quarantine,
    /// It has no attempts left, for this reason.
    Refuse(&'static str),
}

pub(super) struct Quarantine {
    max_attempts: Option<u32>,
    lease: Duration,
    /// With the time of each one's claim.
    waiting: VecDeque<(ClaimId, Instant)>,
    /// The one whose turn it is, and when that ends at the latest.
    active: Option<(ClaimId, Instant)>,
}

impl Quarantine {
    pub fn new(settings: &Settings) -> Self {
        let Settings { max_attempts, lease, .. } = *settings;
        Self { max_attempts, lease, waiting: VecDeque::new(), active: None }
    }

    pub fn get_threshold(&self) -> u32 {
        self.max_attempts.map_or(THRESHOLD, |max_attempts| THRESHOLD.min(max_attempts - 1))
    }

    pub fn classify(&self, claim: &Claim) -> Admission {
        let is_exhausted = match self.max_attempts {
            Some(max_attempts) => claim.attempt > max_attempts,
            None => claim.unfinished_claims > MAX_UNFINISHED_CLAIMS,
        };
        match claim.unfinished_claims - 1 {
            0 if is_exhausted => Admission::Refuse("all were used"),
            _ if is_exhausted => Admission::Refuse("the last one was cut short"),
            earlier if earlier >= self.get_threshold() => Admission::Quarantine,
            _ => Admission::Run,
        }
    }

    pub fn push(&mut self, claim: ClaimId, now: Instant) {
        self.waiting.push_back((claim, now));
    }

    /// More are claimed only when one could start at once.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.waiting.is_empty() && !self.is_active(now)
    }

    /// Gives the next timer its turn, if the last turn is over and it `can_start`.
    pub fn start_next(
        &mut self,
        now: Instant,
        can_start: impl Fn(ClaimId) -> bool,
    ) -> Option<ClaimId> {
        if self.is_active(now) {
            return None;
        }
        let (claim, _) = self.waiting.pop_front_if(|(claim, _)| can_start(*claim))?;
        self.active = Some((claim, now + self.lease));
        Some(claim)
    }

    pub fn remove(&mut self, claim: ClaimId) {
        self.end_turn(claim);
        self.waiting.retain(|(waiting, _)| *waiting != claim);
    }

    pub fn end_turn(&mut self, claim: ClaimId) {
        self.active.take_if(|(active, _)| *active == claim);
    }

    /// Removes the timers that have waited too long.
    pub fn take_expired(&mut self, now: Instant) -> Vec<ClaimId> {
        let max_wait = MAX_WAIT.min(self.lease / 3);
        let count = self.waiting.partition_point(|(_, since)| now - *since >= max_wait);
        self.waiting.drain(..count).map(|(claim, _)| claim).collect()
    }

    /// A turn ends after a lease, so that one slow handler does not hold up the rest.
    fn is_active(&self, now: Instant) -> bool {
        self.active.is_some_and(|(_, end)| now < end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::claim::create_test_claim;

    #[test]
    fn only_unfinished_claims_in_a_row_lead_to_quarantine_and_parking() {
        let quarantine = Quarantine::new(&Settings::default());
        let classify = |unfinished| quarantine.classify(&create_test_claim(5000, unfinished));
        assert_eq!([0, 1].map(classify), [Admission::Run, Admission::Run]);
        assert_eq!([2, 9].map(classify), [Admission::Quarantine, Admission::Quarantine]);
        assert_eq!(classify(10), Admission::Refuse("the last one was cut short"));
    }

    #[test]
    fn timers_take_turns_and_those_that_wait_too_long_are_given_back() {
        let (mut quarantine, now) = (Quarantine::new(&Settings::default()), Instant::now());
        (0..3).for_each(|index| quarantine.push(ClaimId(index), now));
        assert_eq!(quarantine.start_next(now, |_| false), None);
        assert_eq!(quarantine.start_next(now, |_| true), Some(ClaimId(0)));
        assert_eq!(quarantine.start_next(now, |_| true), None);
        quarantine.end_turn(ClaimId(0));
        assert_eq!(quarantine.start_next(now, |_| true), Some(ClaimId(1)));
        assert_eq!(quarantine.take_expired(now + MAX_WAIT / 2), []);
        assert_eq!(quarantine.take_expired(now + MAX_WAIT), [ClaimId(2)]);
        assert!(!quarantine.is_idle(now + MAX_WAIT));
        assert!(quarantine.is_idle(now + Settings::default().lease));
    }
}
