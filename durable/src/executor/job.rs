//! What an executor is given, and what it reports.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::{Duration, Instant};

use crate::clock::{Clock, LocalTime};
use crate::handler::{RunResult, Timer};
use crate::notifier::NotifyingSender;

thread_local! {
    pub(super) static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_in_handler() -> bool {
    IS_IN_HANDLER.get()
}

/// A claim's index in its worker's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ClaimId(pub usize);

/// A kind's index in its worker's list, which is sorted by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct KindIndex(pub usize);

pub(crate) struct Job {
    pub claim: ClaimId,
    pub kind: KindIndex,
    pub timer: Timer<String>,
    /// After this the timer may have been cancelled for too long, so it does not start.
    pub start_deadline: LocalTime,
}

impl Job {
    pub(super) fn is_expired(&self, now: LocalTime) -> bool {
        now.instant >= self.start_deadline.instant || now.wall >= self.start_deadline.wall
    }
}

/// Each job that is not withdrawn gets exactly one.
pub(crate) struct Report {
    pub claim: ClaimId,
    /// `None` if the handler did not start.
    pub run: Option<Run>,
}

pub(crate) struct Run {
    pub result: RunResult,
    pub start: Instant,
    pub duration: Duration,
}

/// What both executors are built from.
pub(crate) struct Setup<H: ?Sized> {
    pub handlers: BTreeMap<KindIndex, Weak<H>>,
    pub concurrency: usize,
    pub handler_timeout: Duration,
    pub clock: Clock,
    pub reports: NotifyingSender<Report>,
}

impl<H: ?Sized> Setup<H> {
    pub(super) fn send_report(&self, claim: ClaimId, start: Instant, result: Option<RunResult>) {
        let run =
            result.map(|result| Run { result, start, duration: self.clock.get_instant() - start });
        self.reports.send(Report { claim, run });
    }
}

/// Dropping one ends its idle threads, and cancels its tasks.
pub(crate) trait Executor: Send {
    fn submit(&mut self, jobs: Vec<Job>);

    /// Takes back the waiting jobs that have expired by `now`, or with `None` all of them.
    fn withdraw(&self, now: Option<LocalTime>) -> Vec<ClaimId>;

    /// When the first waiting job expires.
    fn get_next_expiry(&self) -> Option<Instant>;

    /// How many jobs can run at once, counting those that have timed out and still run.
    fn get_capacity(&self) -> usize;

    /// Reports, once each, the jobs that have timed out and cannot be stopped.
    fn find_timed_out(&mut self, _now: Instant) -> Vec<ClaimId> {
        Vec::new()
    }
}
