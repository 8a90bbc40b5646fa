//! Decides what a run's result does to its row, and batches those changes into few commits.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::claim::{Claim, Completion};
use super::settings::Settings;
use crate::clock::StoreReading;
use crate::deadline::Deadline;
use crate::handler::{Failure, Outcome, RunResult};
use crate::limits::truncate_reason;

/// How long a completion waits for a claim to share its commit with.
const LINGER: Duration = Duration::from_millis(2);
/// The backoff stops growing at 1,024 times its first delay.
const MAX_DOUBLINGS: u32 = 10;
/// Without `max_attempts`. It is minutes, in which a deployment can bring a worker that reads it.
const MAX_UNREADABLE_ATTEMPTS: u32 = 10;

pub(super) struct Completer {
    max_attempts: Option<u32>,
    backoff: Duration,
    linger: Duration,
    flush_at: Option<Instant>,
}

impl Completer {
    pub fn new(settings: &Settings, lingers: bool) -> Self {
        let linger = if lingers { LINGER } else { Duration::ZERO };
        Self {
            max_attempts: settings.max_attempts,
            backoff: settings.backoff,
            linger,
            flush_at: None,
        }
    }

    /// `now` is the present on both clocks.
    pub fn decide(&self, claim: &Claim, result: RunResult, now: StoreReading) -> Completion {
        let (delay, max_attempts) = match &result {
            Ok(Outcome::Done) => return skip_occurrence(claim, None).unwrap_or(Completion::Delete),
            Ok(Outcome::Park(reason)) => {
                return Completion::Park { reason: truncate_reason(reason) };
            }
            Ok(Outcome::Retry(delay)) => (*delay, self.max_attempts),
            Err(Failure::Handler(_)) => (self.get_backoff(claim), self.max_attempts),
            Err(Failure::Unreadable(_)) => {
                (self.get_backoff(claim), self.max_attempts.or(Some(MAX_UNREADABLE_ATTEMPTS)))
            }
        };
        let error = result.as_ref().err().map(Failure::get_message);
        if max_attempts.is_some_and(|max_attempts| claim.attempt >= max_attempts) {
            return give_up(claim, error.unwrap_or("the handler asked for a retry"));
        }
        let (deadline, error) =
            (Deadline::new(delay.into(), now.local), error.map(truncate_reason));
        match claim.next_occurrence {
            Some(due) if due <= deadline.resolve(now) => Completion::NextOccurrence { due, error },
            _ => Completion::Retry { deadline, error },
        }
    }

    /// Adds up to a quarter, so that timers which failed together do not retry together. It is a
    /// hash, so that tests on a manual clock repeat.
    fn get_backoff(&self, claim: &Claim) -> Duration {
        let delay = self.backoff.saturating_mul(1 << (claim.attempt - 1).min(MAX_DOUBLINGS));
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&claim.key, claim.attempt));
        delay.saturating_add((delay / 4096).saturating_mul(hash as u32 % 1024))
    }

    /// When the dirty claims are sent, unless a claim takes them along earlier.
    pub fn get_flush_time(&self) -> Option<Instant> {
        self.flush_at
    }

    pub fn flush_soon(&mut self, now: Instant) {
        self.flush_by(now + self.linger);
    }

    pub fn flush_by(&mut self, time: Instant) {
        self.flush_at = Some(self.flush_at.map_or(time, |flush_at| flush_at.min(time)));
    }

    pub fn mark_flushed(&mut self) {
        self.flush_at = None;
    }
}

/// Parks a timer that has no attempts left. A recurring one goes on with its next occurrence.
pub(super) fn give_up(claim: &Claim, cause: &str) -> Completion {
    let reason = truncate_reason(&format!("no attempts left: {cause}"));
    skip_occurrence(claim, Some(reason.clone())).unwrap_or(Completion::Park { reason })
}

fn skip_occurrence(claim: &Claim, error: Option<String>) -> Option<Completion> {
    claim.next_occurrence.map(|due| Completion::NextOccurrence { due, error })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::time::SystemTime;

    use super::*;
    use crate::worker::claim::create_test_claim;

    const SECOND: Duration = Duration::from_secs(1);

    fn decide(max_attempts: Option<u32>, claim: &Claim, result: RunResult) -> Completion {
        let completer = Completer::new(&Settings { max_attempts, ..Settings::default() }, true);
        completer.decide(
            claim,
            result,
            StoreReading { store: SystemTime::now(), local: Instant::now() },
        )
    }

    #[test]
    fn only_an_unreadable_timer_is_parked_by_default() {
        let claim = create_test_claim(100_000, 0);
        for result in [Ok(Outcome::Retry(SECOND)), Err(Failure::Handler("down".into()))] {
            assert!(matches!(decide(None, &claim, result), Completion::Retry { .. }));
        }
        let unreadable = || Err(Failure::Unreadable("bad".into()));
        assert!(matches!(
            decide(None, &create_test_claim(8, 0), unreadable()),
            Completion::Retry { .. }
        ));
        assert_eq!(
            decide(None, &create_test_claim(9, 0), unreadable()),
            Completion::Park { reason: "no attempts left: bad".into() }
        );
    }

    #[test]
    fn backoff_doubles_ten_times_and_differs_by_key() {
        let completer = Completer::new(&Settings::default(), true);
        for (attempts, seconds) in [(0, 1), (1, 2), (10, 1024), (5000, 1024)] {
            let mut claim = create_test_claim(attempts, 0);
            let delays: HashSet<Duration> = (0..100)
                .map(|key| {
                    claim.key = key.to_string();
                    completer.get_backoff(&claim)
                })
                .collect();
            let range = SECOND * seconds..SECOND * seconds * 5 / 4;
            assert!(delays.len() > 50 && delays.iter().all(|delay| range.contains(delay)));
        }
    }

    #[test]
    fn occurrence_is_retried_until_the_next_one_and_never_parked_for_failing() {
        let mut claim = create_test_claim(2, 0);
        let due = SystemTime::now() + SECOND * 3600;
        claim.next_occurrence = Some(due);
        let retry = |seconds| Ok(Outcome::Retry(SECOND * seconds));
        assert!(matches!(decide(None, &claim, retry(60)), Completion::Retry { .. }));
        assert_eq!(
            decide(None, &claim, retry(3601)),
            Completion::NextOccurrence { due, error: None }
        );
        assert!(matches!(decide(Some(3), &claim, retry(60)), Completion::NextOccurrence { .. }));
    }

    #[test]
    fn first_completion_of_a_batch_sets_its_flush_time() {
        let (mut completer, now) = (Completer::new(&Settings::default(), true), Instant::now());
        completer.flush_soon(now);
        completer.flush_soon(now + LINGER / 2);
        assert_eq!(completer.get_flush_time(), Some(now + LINGER));
    }
}
