//! The jobs that wait for a thread or a task.

use std::collections::VecDeque;
use std::time::Instant;

use super::job::{ClaimId, Job};
use crate::clock::LocalTime;

/// Jobs are in the order of their claims, which is about that in which they expire.
#[derive(Default)]
pub(super) struct JobQueue {
    pub jobs: VecDeque<Job>,
    /// The threads or tasks that take jobs from it.
    pub runner_count: usize,
    pub is_closed: bool,
    /// When the first task was spawned since one last asked for a job.
    #[cfg(feature = "tokio")]
    pub unpolled_since: Option<Instant>,
}

impl JobQueue {
    pub fn withdraw(&mut self, now: Option<LocalTime>) -> Vec<ClaimId> {
        let is_withdrawn = |job: &&Job| now.is_none_or(|now| job.is_expired(now));
        let count = self.jobs.iter().take_while(is_withdrawn).count();
        self.jobs.drain(..count).map(|job| job.claim).collect()
    }

    pub fn get_next_expiry(&self) -> Option<Instant> {
        self.jobs.front().map(|job| job.start_deadline.instant)
    }
}
