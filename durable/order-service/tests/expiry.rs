//! Runs the service's worker on a manual clock: no server, and no waiting.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, SystemTime};

use order_service::worker::{Database, EXPIRY_KIND, PAYMENT_TIMEOUT, start_worker};
use wheelwork_durable::{ManualClock, Timers};

#[derive(Clone)]
struct FakeDatabase {
    expired_ids: Sender<i64>,
}

impl Database for FakeDatabase {
    async fn expire_order(self, id: i64) -> anyhow::Result<()> {
        Ok(self.expired_ids.send(id)?)
    }

    async fn write_report(self, _: SystemTime) -> anyhow::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn an_order_expires_after_30_minutes() -> anyhow::Result<()> {
    let clock = ManualClock::new();
    let timers = Timers::open_in_memory(clock.clone())?;
    let (sender, expired_ids) = mpsc::channel();
    let worker = start_worker(&timers, FakeDatabase { expired_ids: sender }).await?;
    timers.schedule_async(EXPIRY_KIND, "17", PAYMENT_TIMEOUT, &17).await?;

    clock.advance(Duration::from_mins(30) - Duration::from_secs(1));
    assert_eq!(expired_ids.try_recv().ok(), None);

    clock.advance(Duration::from_secs(1));
    assert_eq!(expired_ids.try_recv().ok(), Some(17));
    assert_eq!(timers.get_async(EXPIRY_KIND, "17").await?, None);
    Ok(worker.shutdown_async().await?)
}
