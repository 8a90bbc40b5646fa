//! How a scheduler's workers deliver a table's keys to its callback.
//!
//! The scheduler holds one internal job for the whole table, at the table's earliest tick. When
//! that job has taken a key, it arms its successor before it calls the callback. So a blocked
//! callback strands no other key, and idle workers join in. A key stays in the table, where it
//! can be cancelled, until a worker takes it.
//!
//! Locks nest in the order stripe, armed job, scheduler.

use std::fmt;
use std::panic::resume_unwind;
use std::sync::{Arc, Weak};

use super::segments::widen;
use super::stripe::{Delivered, Entry, Stripe};
use crate::clock::{Deadline, NEVER, Tick, WallObserver, When};
use crate::queue::QueueStore;
use crate::scheduler::{
    BacklogSource, Context, Event, Handle, Job, Kind, NextRun, RunContext, Work,
};
use crate::sync::{AtomicBool, Mutex, Ordering::SeqCst, catch_panic, push_weak};
use crate::task::Plain;
use crate::ticker::{Expired, Order, Shards};
use crate::wheel::TimerId;

/// After so many keys, a job gives way to the tasks that are queued behind it.
const MAX_KEYS_PER_JOB: usize = 256;

/// The same after so many steps of cascades, or of relinking postponed keys, in a row.
const MAX_STEPS_PER_KEY: usize = 8;

/// Lateness is read for one key in so many.
const SAMPLE_INTERVAL: usize = 32;

pub(super) struct Shared<K, V> {
    pub(super) stripes: Shards<Stripe<K, V>>,
    pub(super) handle: Handle,
    pub(super) on_due: Box<dyn Fn(Due<K, V>) + Send + Sync>,
    pub(super) armed: Mutex<ArmedJob>,
    pub(super) weak_self: Weak<Self>,
    /// The last `Keyed` is gone.
    pub(super) is_orphaned: AtomicBool,
}

/// A reference count for the keys of one job, which spares the workers a shared one.
type JobShare<K, V> = Arc<Arc<Shared<K, V>>>;

#[derive(Default)]
pub(super) struct ArmedJob {
    /// The job that has not started, and its tick.
    job: Option<(TimerId, Tick)>,
    request_count: u64,
    /// The scheduler and its clock know of the table.
    is_attached: bool,
}

impl<K: Clone + Send + 'static, V: Send + 'static> Shared<K, V> {
    /// Makes sure that a job starts by the table's earliest tick. Even a job that is never due
    /// keeps the table's keys alive.
    pub(super) fn arm_job(&self) {
        let (engine, tick) = (&self.handle.engine, self.stripes.get_due_tick());
        let Some(shared) =
            self.weak_self.upgrade().filter(|_| tick < NEVER || self.stripes.len() > 0)
        else {
            return;
        };
        let mut armed = self.armed.lock();
        armed.request_count += 1;
        if !std::mem::replace(&mut armed.is_attached, true) {
            push_weak(
                &mut engine.backlog_sources.lock(),
                self.weak_self.clone() as Weak<dyn BacklogSource>,
            );
            self.stripes
                .timeline
                .get_manual_clock()
                .inspect(|clock| clock.attach_wall_observer(self.weak_self.clone()));
        }
        if armed.job.is_some_and(|(_, armed_tick)| armed_tick <= tick) {
            return;
        }
        // The caller holds the table, so dropping a job here runs no user code.
        let job = Job::new(DeliveryJob(shared), Context::default());
        let (deadline, is_from_worker) = (Deadline::Tick(tick), engine.is_own_worker());
        if let Ok(id) = engine.table.insert(deadline, job, is_from_worker, &engine.counters)
            && let Some((old_id, _)) = armed.job.replace((id, tick))
        {
            engine.table.remove(old_id, &mut None);
        }
    }

    /// Takes one key that is due by `now`. A panic of its `clone` is counted.
    #[inline]
    fn take_due(
        &self,
        job_share: &JobShare<K, V>,
        now: Tick,
        order: Order,
        context: &RunContext<'_>,
    ) -> Option<(Due<K, V>, Context, Tick)> {
        let mut taken = None;
        let take = |stripe: &mut Stripe<K, V>, expired: Expired| {
            let entry = stripe.take_expired(expired)?;
            let (id, hash) = (expired.id, entry.timer.hash);
            // If the key cannot be cloned, nothing stays behind and `again` will fail.
            let cloned = catch_panic(|| entry.key.clone()).map(|key| {
                stripe.delivered.insert_unique(
                    widen(hash),
                    Delivered { key, hash, id },
                    |delivered| widen(delivered.hash),
                );
            });
            Some((entry, expired, cloned.err()))
        };
        for _ in 0..MAX_STEPS_PER_KEY {
            let has_worked = self.stripes.expire(now, order, |stripe, expired| {
                taken = take(stripe, expired);
                taken.is_none()
            });
            if !has_worked || taken.is_some() {
                break;
            }
        }
        let (Entry { key, value, origin, timer }, expired, panic) = taken?;
        panic
            .into_iter()
            .for_each(|panic| context.catch_panic(|| resume_unwind(panic.into_payload())));
        let claim = Claim { shared: Some(Arc::clone(job_share)), id: expired.id, hash: timer.hash };
        Some((Due { key, value, claim }, self.handle.create_context(origin), expired.tick))
    }
}

impl<K, V> Shared<K, V> {
    /// The job of an empty table that nobody owns would keep the callback alive until its tick.
    pub(super) fn disarm_if_unused(&self) {
        let request_count = self.armed.lock().request_count;
        if self.is_orphaned.load(SeqCst) && self.stripes.len() == 0 {
            let mut armed = self.armed.lock();
            // A `Due` that has put its key back since then has asked for the job.
            if armed.request_count == request_count
                && let Some((id, _)) = armed.job.take()
            {
                self.handle.engine.table.remove(id, &mut None);
            }
        }
    }
}

impl<K, V> Drop for Shared<K, V> {
    /// One at a time, as a second panic during the first would abort.
    fn drop(&mut self) {
        for index in self.stripes.get_used_shards() {
            Stripe::drain(self.stripes.lock(index), |entry| {
                self.handle.engine.counters.catch_panic(|| drop(entry))
            });
        }
    }
}

struct DeliveryJob<K, V>(Arc<Shared<K, V>>);

impl<K: Clone + Send + 'static, V: Send + 'static> Work for DeliveryJob<K, V> {
    const KIND: Kind = Kind::Internal;

    fn run(self, context: &mut RunContext<'_>) -> NextRun<Self> {
        let shared @ Shared { stripes, handle, .. } = &*self.0;
        shared.armed.lock().job.take_if(|(id, _)| *id == context.id);
        let now = stripes.timeline.current_tick();
        stripes.maintain(now, false);
        // Only one worker promises an order, and several do better in different stripes.
        let order = if handle.engine.pool.worker_count == 1 {
            Stripe::<K, V>::ORDER
        } else {
            Order::StartAt(context.id.serial.get() as usize)
        };
        let job_share = Arc::new(Arc::clone(&self.0));
        let (mut key_count, mut last_tick) = (0, now);
        while key_count < MAX_KEYS_PER_JOB
            && let Some(last_run_tick) = handle.engine.table.get_end_tick().checked_sub(1)
            && let Some((due, task_context, tick)) =
                shared.take_due(&job_share, now.min(last_run_tick), order, context)
        {
            if key_count == 0 {
                shared.arm_job();
            }
            if key_count.is_multiple_of(SAMPLE_INTERVAL) {
                context.record_lateness(tick, key_count.clamp(1, SAMPLE_INTERVAL));
            }
            (key_count, last_tick) = (key_count + 1, tick);
            context.switch_task(due.claim.id, tick, task_context);
            context.run_detached_task(|| (shared.on_due)(due));
        }
        if let unsampled @ 1.. = key_count.saturating_sub(1) % SAMPLE_INTERVAL {
            context.record_lateness(last_tick, unsampled);
        }
        shared.arm_job();
        shared.disarm_if_unused();
        None
    }

    fn into_plain(self, _: bool) -> Plain {
        unreachable!("an internal job is never returned")
    }
}

impl<K: Clone + Send + 'static, V: Send + 'static> WallObserver for Shared<K, V> {
    fn compare_clocks(&self) {
        self.stripes.compare_clocks();
        self.arm_job();
    }
}

impl<K: Send, V: Send> BacklogSource for Shared<K, V> {
    fn count_backlog(&self, now: Tick) -> (usize, usize, Tick) {
        let (key_count, oldest) = self.stripes.count_due(now);
        (key_count, usize::from(self.armed.lock().job.is_some_and(|(_, tick)| tick <= now)), oldest)
    }
}

/// A key whose time has come, with its value.
///
/// It is out of its [`Keyed`](crate::Keyed), but counts as pending until it is dropped or put
/// back. It may be sent to another thread.
pub struct Due<K, V> {
    key: K,
    value: V,
    claim: Claim<K, V>,
}

impl<K, V> Due<K, V> {
    /// The key.
    pub fn key(&self) -> &K {
        &self.key
    }

    /// The value.
    pub fn value(&self) -> &V {
        &self.value
    }

    /// The value, to change before [`again`](Self::again).
    pub fn value_mut(&mut self) -> &mut V {
        &mut self.value
    }

    /// The key and the value.
    pub fn into_parts(self) -> (K, V) {
        (self.key, self.value)
    }
}

impl<K: Clone + Send + 'static, V: Send + 'static> Due<K, V> {
    /// Puts the key back, to come due at `when`. There is always room for it.
    ///
    /// Returns `false`, and drops the value, if the key was cancelled or inserted since it came
    /// due. After shutdown it also returns `false`, but the value is kept for
    /// [`drain`](crate::Keyed::drain).
    pub fn again(mut self, when: impl Into<When>) -> bool {
        let Claim { shared: Some(shared), id, hash } = &self.claim else {
            unreachable!("a claim is given up only here");
        };
        let timeline = &shared.stripes.timeline;
        let deadline = timeline.deadline(when.into());
        let (mut parts, mut delivered_key) =
            (Some((self.value, shared.handle.capture_origin())), None);
        let put_back = |stripe: &mut Stripe<K, V>| {
            delivered_key = stripe.remove_delivered(*hash, |delivered| delivered.id == *id);
            delivered_key.as_ref()?;
            let is_open = !shared.handle.engine.table.is_closed();
            let deadline = if is_open { deadline } else { Deadline::Tick(NEVER) };
            let timer = stripe.links.create_timer(*hash, deadline).ok()?;
            let (key, (value, origin)) = delivered_key.take().zip(parts.take())?;
            stripe.entries.insert_unique(Entry { key, value, origin, timer });
            Some(is_open)
        };
        let Some(is_armed) = shared.stripes.update(id.shard(), put_back, || shared.arm_job())
        else {
            return false;
        };
        if deadline == Deadline::Tick(NEVER) || shared.is_orphaned.load(SeqCst) {
            shared.arm_job();
        }
        self.claim.shared = None;
        is_armed
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for Due<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Due")
            .field("key", &self.key)
            .field("value", &self.value)
            .finish_non_exhaustive()
    }
}

/// A delivered key's permit, and its right to come back.
struct Claim<K, V> {
    shared: Option<JobShare<K, V>>,
    id: TimerId,
    hash: u32,
}

impl<K, V> Drop for Claim<K, V> {
    #[inline]
    fn drop(&mut self) {
        let Some(shared) = &self.shared else { return };
        let _delivered_key = shared
            .stripes
            .lock(self.id.shard())
            .remove_delivered(self.hash, |delivered| delivered.id == self.id);
        shared.handle.engine.release_permit(Event::Ended);
    }
}
