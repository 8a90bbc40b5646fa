//! A worker's state, and the transitions of a claim that both the steps and the exchanges make.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use crate::clock::{Clock, StoreReading};
use crate::error::Error;
use crate::executor::{ClaimId, Executor, Report};
use crate::reply::Reply;
use crate::worker::claim::{ClaimTable, Completion, Stage};
use crate::worker::completer::Completer;
use crate::worker::fetcher::Fetcher;
use crate::worker::lease_keeper::LeaseKeeper;
use crate::worker::metrics::Metrics;
use crate::worker::quarantine::Quarantine;
use crate::worker::settings::{KindSettings, Settings};

pub(crate) enum Command {
    /// Ends claiming. The reply comes when every completion is stored.
    Stop {
        reply: Reply<()>,
        /// If not, it comes once only async handlers are left, and those go on.
        waits_for_tasks: bool,
    },
    /// Follows `Stop`: stores what it can, leaves the other leases to run out, and replies.
    Abandon,
}

/// What a coordinator is built from.
pub(crate) struct Parts {
    pub settings: Settings,
    /// Sorted by name.
    pub kinds: Vec<KindSettings>,
    pub executors: Vec<Box<dyn Executor>>,
    pub clock: Clock,
    pub reports: Receiver<Report>,
    pub commands: Receiver<Command>,
}

pub(super) struct Stopping {
    pub reply: Option<Reply<()>>,
    pub waits_for_tasks: bool,
    pub is_abandoned: bool,
}

/// The store's latest failure, until it works again.
pub(super) struct Outage {
    pub error: Error,
    pub start: Instant,
    pub retry_at: Instant,
    pub is_logged: bool,
}

pub(crate) struct Coordinator {
    pub(super) parts: Parts,
    pub(super) table: ClaimTable,
    pub(super) fetcher: Fetcher,
    pub(super) lease_keeper: LeaseKeeper,
    pub(super) completer: Completer,
    pub(super) quarantine: Quarantine,
    pub(super) metrics: Metrics,
    /// The latest that the store gave.
    pub(super) reading: StoreReading,
    /// Whether a claim may have passed over quarantined rows, which only a poll finds again.
    pub(super) has_skipped_quarantined: bool,
    pub(super) poll_at: Option<Instant>,
    pub(super) upkeep_at: Instant,
    pub(super) outage: Option<Outage>,
    pub(super) stopping: Option<Stopping>,
}

impl Coordinator {
    pub fn new(mut parts: Parts) -> Self {
        let (now, is_real_time) = (parts.clock.get_time(), !parts.clock.is_manual());
        if !is_real_time {
            // Nobody else writes to a store in memory.
            parts.settings.poll_interval = Duration::MAX;
        }
        Self {
            table: ClaimTable::default(),
            fetcher: Fetcher::new(&parts.kinds, parts.executors.len(), is_real_time),
            lease_keeper: LeaseKeeper::new(&parts.settings, now),
            completer: Completer::new(&parts.settings, is_real_time),
            quarantine: Quarantine::new(&parts.settings),
            metrics: Metrics::register(&parts.kinds),
            reading: StoreReading { store: now.wall, local: now.instant },
            has_skipped_quarantined: false,
            poll_at: Some(now.instant),
            upkeep_at: now.instant,
            outage: None,
            stopping: None,
            parts,
        }
    }

    /// Moves a claim to [`Stage::Completed`], and frees what its earlier stage held.
    pub(super) fn complete(
        &mut self,
        id: ClaimId,
        completion: Completion,
        run_time: Option<Duration>,
        now: Instant,
    ) {
        self.leave_stage(id, run_time);
        self.table.set_stage(id, Stage::Completed(completion));
        self.completer.flush_soon(now);
    }

    pub(super) fn leave_stage(&mut self, id: ClaimId, run_time: Option<Duration>) {
        if self.table[id].stage == (Stage::Submitted { is_timed_out: true }) {
            self.fetcher.set_timed_out(self.table[id].kind, false);
        }
        match self.table[id].stage {
            Stage::Quarantined => self.quarantine.remove(id),
            Stage::CountingAttempt | Stage::Submitted { .. } => {
                self.quarantine.end_turn(id);
                self.fetcher.remove_in_flight(self.table[id].kind, run_time);
            }
            Stage::Completed(_) | Stage::Releasing => {}
        }
    }

    pub(super) fn start_quarantined(&mut self, now: Instant) {
        let can_start = |id| self.fetcher.is_below_limit(self.table[id].kind);
        if let Some(id) = self.quarantine.start_next(now, can_start) {
            self.fetcher.add_in_flight(self.table[id].kind);
            self.table.set_stage(id, Stage::CountingAttempt);
            self.completer.flush_by(now);
        }
    }
}
