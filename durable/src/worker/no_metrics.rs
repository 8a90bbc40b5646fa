//! Stands in for `metrics.rs` when the feature is off.

use super::claim::Claim;
use super::settings::KindSettings;
use crate::clock::StoreReading;
use crate::error::Error;
use crate::executor::Run;
use crate::store::Store;

pub(super) struct Metrics;

impl Metrics {
    pub fn register(_: &[KindSettings]) -> Self {
        Self
    }

    pub fn record_run(&self, _: &Claim, _: &Run, _: StoreReading) {}

    pub fn record_parking(&self, _: &Claim) {}

    pub fn sample_oldest_due(&mut self, _: &mut dyn Store, _: StoreReading) -> Result<(), Error> {
        Ok(())
    }
}
