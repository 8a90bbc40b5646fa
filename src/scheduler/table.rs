//! Where tasks live, and their states. A state changes only here, under its shard's lock.
//!
//! ```text
//!            insert            take_job (a one-shot job)
//!   caller ---------> Pending ---------------------------> worker
//!                      |   ^
//!             take_job |   | rearm          remove: from either state, by a cancel
//!    (a recurring job) v   |                extract: from Pending, by shutdown
//!                     Running
//! ```
//!
//! The shard owns a `Pending` job, also while its id waits in the channel, and whoever takes it
//! out has won. A worker owns a `Running` one. The record stays behind for that worker, which
//! learns from it whether the job was cancelled or rescheduled during the run.
//!
//! A thread fills a ring of shards in turn, so that callers, the ticker and the workers are mostly
//! in different shards. It moves on only at the end of a lease of serial numbers, so merging a
//! ring by serial number restores the order of insertion.

use std::mem;
use std::sync::Arc;

use super::counters::Counters;
use super::job::{Job, Kind};
use super::stats::Event;
use crate::clock::{Deadline, Driven, NEVER, PlannedTime, Resolved, Tick, Timeline};
use crate::error::{Refusal, Rejected};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicU64, AtomicUsize};
use crate::ticker::{Expired, SHARD_COUNT, Shard, Shards, Ticker, get_local_shard};
use crate::wheel::{SERIAL_LEASE, TimerId};

/// Enough that the open batches, a lease each, leave free shards for the ticker and the caller.
pub(super) const RING_LEN: usize = if cfg!(wheelwork_shuttle) { 2 } else { 16 };

pub(crate) enum Record {
    Pending(Job),
    Running { rescheduled: Option<PlannedTime> },
}

impl Record {
    #[inline]
    pub(super) fn get_pending_kind(&self) -> Option<Kind> {
        if let Self::Pending(job) = self { Some(job.kind) } else { None }
    }

    #[inline]
    fn replace_with_running(&mut self) -> Self {
        mem::replace(self, Self::Running { rescheduled: None })
    }

    #[inline]
    pub(super) fn into_job(self) -> Option<Job> {
        if let Self::Pending(job) = self { Some(job) } else { None }
    }
}

pub(crate) struct TaskTable {
    pub(super) shards: Shards<Shard<Record>>,
    /// By ring: the shard that takes its inserts. It changes under that shard's lock.
    open_shards: Box<[AtomicUsize]>,
    /// `NEVER` until shutdown, after which only what was due before this tick still runs. It is
    /// read under a shard's lock, and shutdown locks each shard after setting it.
    end_tick: AtomicU64,
    pub(super) ticker: Arc<Ticker>,
}

impl TaskTable {
    pub(super) fn new(timeline: Timeline) -> Self {
        Self {
            ticker: Ticker::new(timeline.clone()),
            shards: Shards::new(timeline, *SHARD_COUNT * RING_LEN),
            open_shards: (0..*SHARD_COUNT).map(|ring| AtomicUsize::new(ring * RING_LEN)).collect(),
            end_tick: AtomicU64::new(NEVER),
        }
    }

    #[inline]
    pub(super) fn get_timeline(&self) -> &Timeline {
        &self.shards.timeline
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.get_end_tick() != NEVER
    }

    #[inline]
    pub(crate) fn get_end_tick(&self) -> Tick {
        self.end_tick.load(SeqCst)
    }

    /// Unless the job is internal, the caller has acquired its permit. A worker keeps the ticker
    /// alive, so after shutdown it can still add an internal job that was due: `is_from_worker`.
    #[inline(always)]
    pub(crate) fn insert(
        &self,
        deadline: Deadline,
        job: Job,
        is_from_worker: bool,
        counters: &Counters,
    ) -> Result<TimerId, Rejected<Job>> {
        let (ring, kind) = (get_local_shard(), job.kind);
        let open_shard = &self.open_shards[ring];
        let (index, mut shard) = loop {
            let index = open_shard.load(Relaxed);
            let shard = self.shards.lock(index);
            if open_shard.load(Relaxed) == index {
                break (index, shard);
            }
        };
        let was_due = || matches!(deadline, Deadline::Tick(tick) if tick < self.get_end_tick());
        if self.is_closed() && !(is_from_worker && was_due()) {
            return Err(Rejected::new(Refusal::ShutDown, job));
        }
        let id = shard.insert(None, deadline, Record::Pending(job)).map_err(|rejected| {
            let (refusal, record) = rejected.into_parts();
            Rejected::new(refusal, record.into_job().expect("the record is `Pending`"))
        })?;
        // Under the lock, so that no end is counted before its start.
        counters.count_under_lock(Event::Scheduled, (kind != Kind::Internal).into());
        // Where few tasks are live, one shard stays in the cache.
        if id.is_last_of_lease() && shard.wheel.len() as u64 > SERIAL_LEASE / 4 {
            open_shard.store(ring * RING_LEN + (index + 1) % RING_LEN, Relaxed);
        }
        self.shards.publish_earlier(index, &mut shard, || self.ticker.notify());
        Ok(id)
    }

    /// Moves a task that has not ended to `taken`, which must be empty.
    #[inline(always)]
    pub(crate) fn remove(&self, id: TimerId, taken: &mut Option<Record>) -> bool {
        let take = |record| mem::forget(taken.replace(record));
        self.shards.lock(id.shard()).remove_with(id, take).is_some()
    }

    /// Starts a run, unless the task has been cancelled, rescheduled or started since it expired.
    #[inline(always)]
    pub(super) fn take_job(&self, expired: &Expired, taken: &mut Option<Record>) {
        let mut shard = self.shards.lock_with_priority(expired.id.shard());
        let Some(record) = shard.wheel.get_expired(expired.id, expired.tick) else { return };
        let mut take = |record| mem::forget(taken.replace(record));
        match record.get_pending_kind() {
            None => {}
            Some(Kind::Recurring) => take(record.replace_with_running()),
            Some(Kind::Once | Kind::Internal) => _ = shard.remove_with(expired.id, take),
        }
    }

    /// Shows `visit` the tick of each task that [`take_job`](Self::take_job) would start.
    pub(super) fn visit_startable(&self, expired: &[Expired], mut visit: impl FnMut(Tick)) {
        for chunk in expired.chunks(256).flat_map(split_by_shard) {
            let mut shard = self.shards.lock(chunk[0].id.shard());
            for &Expired { id, tick, .. } in chunk {
                if let Some(Record::Pending(_)) = shard.wheel.get_expired(id, tick) {
                    visit(tick);
                }
            }
        }
    }

    #[inline]
    pub(super) fn reschedule(&self, id: TimerId, time: Resolved) -> bool {
        let plan = || PlannedTime::new(time, self.get_timeline());
        self.update(id, |shard| {
            let Some(record) = shard.wheel.get_mut(id).filter(|_| !self.is_closed()) else {
                return false;
            };
            let Some(kind) = record.get_pending_kind() else {
                *record = Record::Running { rescheduled: Some(plan()) };
                return true;
            };
            if kind == Kind::Recurring
                && let Some(job) = record.replace_with_running().into_job()
            {
                *record = Record::Pending(job.with_planned_time(plan()));
            }
            shard.relink(id, time.deadline)
        })
    }

    /// Takes a recurring job back after its run. A reschedule during the run replaces `deadline`.
    /// An error has the job, and its deadline if it met shutdown rather than a cancel.
    #[inline]
    pub(super) fn rearm(
        &self,
        id: TimerId,
        mut deadline: Deadline,
        mut job: Job,
    ) -> Result<(), (Job, Option<Tick>)> {
        self.update(id, |shard| {
            let Some(record) = shard.wheel.get_mut(id) else { return Err((job, None)) };
            if let Record::Running { rescheduled: Some(planned) } = *record {
                deadline = self.get_timeline().deadline(planned.into());
                job = job.with_planned_time(planned);
            }
            if self.is_closed() {
                shard.remove(id);
                return Err((job, Some(self.get_timeline().tick_of(deadline))));
            }
            *record = Record::Pending(job);
            shard.relink(id, deadline);
            Ok(())
        })
    }

    /// Links a task again whose wall-clock deadline has receded since it expired. After shutdown
    /// it returns the job instead.
    #[cold]
    pub(super) fn postpone_expired(&self, &Expired { id, tick, wall }: &Expired) -> Option<Job> {
        self.update(id, |shard| {
            shard.wheel.get_expired(id, tick)?.get_pending_kind()?;
            if self.is_closed() {
                return shard.remove(id)?.into_job();
            }
            shard.relink(id, Deadline::Wall(wall));
            None
        })
    }

    #[inline(always)]
    fn update<R>(&self, id: TimerId, change: impl FnOnce(&mut Shard<Record>) -> R) -> R {
        self.shards.update(id.shard(), change, || self.ticker.notify())
    }

    pub(super) fn get_deadline(&self, id: TimerId) -> Option<Tick> {
        let (shard, timeline) = (self.shards.lock(id.shard()), self.get_timeline());
        let Record::Running { rescheduled } = *shard.wheel.get(id)? else {
            return shard.get_deadline(id);
        };
        Some(timeline.tick_of(timeline.deadline(rescheduled?.into())))
    }

    /// Passes the ids whose tasks have not ended to `keep`.
    pub(crate) fn retain_live(&self, ids: &[TimerId], mut keep: impl FnMut(TimerId)) {
        for chunk in ids.chunk_by(|a, b| a.shard() == b.shard()) {
            let shard = self.shards.lock(chunk[0].shard());
            chunk.iter().copied().filter(|&id| shard.wheel.get(id).is_some()).for_each(&mut keep);
        }
    }

    /// Pulls the tasks into the cache together. The processor does that for consecutive ones.
    pub(super) fn prefetch(&self, expired: &[Expired]) {
        let is_scattered = |chunk: &&[Expired]| {
            chunk[0].id.index().0.abs_diff(chunk[chunk.len() - 1].id.index().0) as usize
                >= chunk.len()
        };
        for chunk in split_by_shard(expired).filter(is_scattered) {
            let mut shard = self.shards.lock_with_priority(chunk[0].id.shard());
            shard.wheel.prefetch(chunk.iter().map(|task| task.id.index()));
        }
    }

    /// Refuses inserts, reschedules and rearms from now on.
    pub(super) fn close(&self, end_tick: Tick) {
        self.end_tick.fetch_min(end_tick.min(NEVER - 1), SeqCst);
        self.shards.freeze_wall_deadlines();
    }

    /// Passes a closed table's pending tasks that `should_take` accepts to `sink`, under no lock.
    /// It goes a page at a time, so that memory is released as fast as `sink` needs it.
    pub(super) fn extract(
        &self,
        should_take: impl Fn(Tick, Kind) -> bool,
        mut sink: impl FnMut(Tick, TimerId, Job),
    ) {
        let should_take = |tick, record: &Record| {
            record.get_pending_kind().is_some_and(|kind| should_take(tick, kind))
        };
        for index in self.shards.get_used_shards() {
            let page_count = self.shards.lock(index).wheel.get_page_count();
            for page in 0..page_count {
                let taken = self.shards.lock(index).wheel.extract_page(page, should_take);
                for (tick, id, record) in taken {
                    sink(tick, id, record.into_job().expect("the record is `Pending`"));
                }
            }
        }
    }

    /// Panics unless the wheels are consistent, and returns how many tasks they hold.
    pub(super) fn check_invariants(&self) -> usize {
        let count_tasks = |index| {
            let shard = self.shards.lock(index);
            shard.wheel.check_invariants();
            let kinds = shard.wheel.iter().map(|(_, record)| record.get_pending_kind());
            kinds.filter(|kind| kind.expect("no task runs") != Kind::Internal).count()
        };
        self.shards.get_used_shards().map(count_tasks).sum()
    }
}

fn split_by_shard(expired: &[Expired]) -> impl Iterator<Item = &[Expired]> {
    expired.chunk_by(|a, b| a.id.shard() == b.id.shard())
}
