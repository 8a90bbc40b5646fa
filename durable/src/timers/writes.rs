//! The calls that change timers.

use futures_util::TryFutureExt;
use serde::Serialize;
use wheelwork::When;

use super::client::Timers;
use super::writer::{MAX_BATCH_BYTES, MAX_BATCH_WRITES};
use crate::deadline::Deadline;
use crate::error::Error;
use crate::recurrence::Recurrence;
use crate::reply::block_on;
use crate::write::{Action, OnConflict, Write};

impl Timers {
    /// Stores a timer, in place of any with this kind and key.
    ///
    /// A run of the old timer that has started goes on, and cannot touch the new timer. The new one
    /// starts only when that run has ended.
    pub fn schedule(
        &self,
        kind: &str,
        key: &str,
        when: impl Into<When>,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        block_on(self.schedule_async(kind, key, when, payload))
    }

    /// [`schedule`](Self::schedule) as a future.
    pub fn schedule_async<W: Into<When>, P: Serialize + ?Sized>(
        &self,
        kind: &str,
        key: &str,
        when: W,
        payload: &P,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<W, P> {
        let (clock, name) = (&self.service.clock, (kind, key));
        let write = Write::schedule(clock, name, when.into(), payload, OnConflict::Replace);
        self.clone().apply_write(write).map_ok(drop)
    }

    /// Stores a timer unless one with this kind and key is waiting or running, and says whether it
    /// did. A parked timer is replaced.
    pub fn try_schedule(
        &self,
        kind: &str,
        key: &str,
        when: impl Into<When>,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<bool, Error> {
        block_on(self.try_schedule_async(kind, key, when, payload))
    }

    /// [`try_schedule`](Self::try_schedule) as a future.
    pub fn try_schedule_async<W: Into<When>, P: Serialize + ?Sized>(
        &self,
        kind: &str,
        key: &str,
        when: W,
        payload: &P,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<W, P> {
        let (clock, name) = (&self.service.clock, (kind, key));
        let write =
            Write::schedule(clock, name, when.into(), payload, OnConflict::KeepUnlessParked);
        self.clone().apply_write(write)
    }

    /// Like [`schedule`](Self::schedule) for each `(key, when, payload)` in turn, but far faster.
    ///
    /// It commits up to a thousand at a time, so the iterator may be of any length.
    ///
    /// # Errors
    ///
    /// It stops at the first error. If it has stored any timers by then, the error is
    /// [`Error::Incomplete`], which has their number: go on from there.
    pub fn schedule_all<K: AsRef<str>, W: Into<When>, P: Serialize>(
        &self,
        kind: &str,
        timers: impl IntoIterator<Item = (K, W, P)>,
    ) -> Result<(), Error> {
        block_on(self.schedule_all_async(kind, timers))
    }

    /// [`schedule_all`](Self::schedule_all) as a future. A `Duration` counts from when the iterator
    /// yields it.
    pub async fn schedule_all_async<K: AsRef<str>, W: Into<When>, P: Serialize>(
        &self,
        kind: &str,
        timers: impl IntoIterator<Item = (K, W, P)>,
    ) -> Result<(), Error> {
        let mut timers = timers.into_iter().fuse();
        let mut build_batch = || {
            let (mut batch, mut byte_count) = (Vec::new(), 0);
            while batch.len() < MAX_BATCH_WRITES
                && byte_count < MAX_BATCH_BYTES
                && let Some((key, when, payload)) = timers.next()
            {
                let (clock, name) = (&self.service.clock, (kind, key.as_ref()));
                let write =
                    Write::schedule(clock, name, when.into(), &payload, OnConflict::Replace)?;
                byte_count += write.count_bytes();
                batch.push(write);
            }
            Ok(batch)
        };
        let (mut stored, mut next_batch) = (0, build_batch());
        let cause = loop {
            let batch = match next_batch {
                Ok(batch) if batch.is_empty() => return Ok(()),
                Ok(batch) => batch,
                Err(cause) => break cause,
            };
            let (batch_size, commit) = (batch.len(), self.service.send_writes(batch));
            // Built while the one before it commits, and sent after, so that a prefix is stored.
            next_batch = build_batch();
            match commit.await {
                Ok(_) => stored += batch_size,
                Err(cause) => break cause,
            }
        };
        Err(if stored == 0 { cause } else { Error::Incomplete { stored, cause: Box::new(cause) } })
    }

    /// Stores a timer that runs at each occurrence of `recurrence`, until it is cancelled or
    /// replaced.
    ///
    /// Every instance can call this at its start: a timer that has the same recurrence keeps its
    /// next run, and takes only the payload. Each occurrence is handled by one worker, and none
    /// overlaps another. After downtime there is one late run. An occurrence that fails is retried
    /// until the next one is due, and only [`Outcome::Park`](crate::Outcome::Park) ends the series.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// use std::time::Duration;
    /// use wheelwork_durable::{ManualClock, Recurrence, Timers};
    ///
    /// let timers = Timers::open_in_memory(ManualClock::new())?;
    /// let period = Duration::from_secs(300);
    /// timers.schedule_recurring("sync", "tenant-4", Recurrence::every(period), &4)?;
    /// assert_eq!(timers.get("sync", "tenant-4")?.unwrap().time_left, period);
    /// # }
    /// # Ok::<(), wheelwork_durable::Error>(())
    /// ```
    pub fn schedule_recurring(
        &self,
        kind: &str,
        key: &str,
        recurrence: Recurrence,
        payload: &(impl Serialize + ?Sized),
    ) -> Result<(), Error> {
        block_on(self.schedule_recurring_async(kind, key, recurrence, payload))
    }

    /// [`schedule_recurring`](Self::schedule_recurring) as a future.
    pub fn schedule_recurring_async<P: Serialize + ?Sized>(
        &self,
        kind: &str,
        key: &str,
        recurrence: Recurrence,
        payload: &P,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<P> {
        let write =
            Write::schedule_recurring(&self.service.clock, (kind, key), &recurrence, payload);
        self.clone().apply_write(write).map_ok(drop)
    }

    /// Gives a timer a new deadline and all its attempts, and says whether there was one.
    ///
    /// It is [`schedule`](Self::schedule) with the stored payload, so it also revives a parked
    /// timer. For a recurring timer it moves the next run, from which a fixed rate then counts.
    pub fn reschedule(&self, kind: &str, key: &str, when: impl Into<When>) -> Result<bool, Error> {
        block_on(self.reschedule_async(kind, key, when))
    }

    /// [`reschedule`](Self::reschedule) as a future.
    pub fn reschedule_async<W: Into<When>>(
        &self,
        kind: &str,
        key: &str,
        when: W,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<W> {
        let deadline = Deadline::new(when.into(), self.service.clock.get_instant());
        self.clone().apply_write(Write::new(kind, key, Action::Reschedule(deadline)))
    }

    /// Removes a timer, parked or not, and says whether there was one.
    ///
    /// A run that has started goes on, and none starts more than 50 ms later. `docs/durable.md` has
    /// the window for a database that is slower than that.
    pub fn cancel(&self, kind: &str, key: &str) -> Result<bool, Error> {
        block_on(self.cancel_async(kind, key))
    }

    /// [`cancel`](Self::cancel) as a future.
    pub fn cancel_async(
        &self,
        kind: &str,
        key: &str,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<> {
        self.clone().apply_write(Write::new(kind, key, Action::Cancel))
    }

    /// Makes a parked timer due now, with all its attempts, and says whether there was one.
    pub fn revive(&self, kind: &str, key: &str) -> Result<bool, Error> {
        block_on(self.revive_async(kind, key))
    }

    /// [`revive`](Self::revive) as a future.
    pub fn revive_async(
        &self,
        kind: &str,
        key: &str,
    ) -> impl Future<Output = Result<bool, Error>> + Send + use<> {
        let now = Deadline::Local(self.service.clock.get_instant());
        self.clone().apply_write(Write::new(kind, key, Action::Revive(now)))
    }

    async fn apply_write(self, write: Result<Write, Error>) -> Result<bool, Error> {
        self.service.send_writes(vec![write?]).await
    }
}
