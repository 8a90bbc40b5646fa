//! Reports a worker's runs, and the store's oldest due timers, through the `metrics` crate.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};

use super::claim::Claim;
use super::settings::KindSettings;
use crate::clock::StoreReading;
use crate::error::Error;
use crate::executor::Run;
use crate::handler::Outcome;
use crate::panic::catch_panic;
use crate::store::Store;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

struct KindMetrics {
    lateness: Histogram,
    done: Counter,
    retry: Counter,
    failed: Counter,
    parked: Counter,
}

/// A recorder is users' code, so its panics are caught.
pub(super) struct Metrics {
    kinds: Vec<KindMetrics>,
    /// For every kind in the store, so that one which no worker handles shows too.
    oldest_due: BTreeMap<String, Gauge>,
    sampled_at: Option<Instant>,
}

impl Metrics {
    pub fn register(kinds: &[KindSettings]) -> Self {
        let register_kind = |KindSettings { name, .. }: &KindSettings| {
            let [done, retry, failed, parked] = ["done", "retry", "failed", "parked"].map(|outcome| {
                counter!("wheelwork_durable_outcomes_total", "kind" => name.clone(), "outcome" => outcome)
            });
            let lateness = histogram!("wheelwork_durable_lateness_seconds", "kind" => name.clone());
            KindMetrics { lateness, done, retry, failed, parked }
        };
        let oldest_due = kinds.iter().map(|kind| (kind.name.clone(), register_gauge(&kind.name)));
        Self {
            kinds: kinds.iter().map(register_kind).collect(),
            oldest_due: oldest_due.collect(),
            sampled_at: None,
        }
    }

    pub fn record_run(&self, claim: &Claim, run: &Run, reading: StoreReading) {
        let kind = &self.kinds[claim.kind.0];
        let lateness = reading.to_store_time(run.start).duration_since(claim.visible);
        _ = catch_panic(|| {
            kind.lateness.record(lateness.unwrap_or_default());
            match run.result {
                Ok(Outcome::Done) => kind.done.increment(1),
                Ok(Outcome::Retry(_)) => kind.retry.increment(1),
                Err(_) => kind.failed.increment(1),
                // Counted when it is stored, with the timers that ran out of attempts.
                Ok(Outcome::Park(_)) => {}
            }
        });
    }

    pub fn record_parking(&self, claim: &Claim) {
        _ = catch_panic(|| self.kinds[claim.kind.0].parked.increment(1));
    }

    pub fn sample_oldest_due(
        &mut self,
        store: &mut dyn Store,
        now: StoreReading,
    ) -> Result<(), Error> {
        if self.sampled_at.is_some_and(|sampled_at| now.local < sampled_at + SAMPLE_INTERVAL) {
            return Ok(());
        }
        self.sampled_at = Some(now.local);
        let kinds = store.list_kinds()?;
        let (reading, earliest) =
            store.find_earliest(&Vec::from_iter(kinds.iter().map(String::as_str)))?;
        let ages = earliest.into_iter().map(|time| reading.store.duration_since(time?).ok());
        let ages: BTreeMap<String, Option<Duration>> = kinds.into_iter().zip(ages).collect();
        _ = catch_panic(|| {
            for kind in ages.keys() {
                self.oldest_due.entry(kind.clone()).or_insert_with(|| register_gauge(kind));
            }
            for (kind, gauge) in &self.oldest_due {
                gauge.set(ages.get(kind).copied().flatten().unwrap_or_default());
            }
        });
        Ok(())
    }
}

fn register_gauge(kind: &str) -> Gauge {
    gauge!("wheelwork_durable_oldest_due_seconds", "kind" => kind.to_owned())
}
