//! Steps a coordinator on the test's thread, with an in-memory store and a mock executor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use futures_util::FutureExt;
use parking_lot::Mutex;
use wheelwork::ManualClock;

use super::{Command, Coordinator, Parts};
use crate::clock::{Clock, LocalTime};
use crate::executor::{ClaimId, Executor, Job, Report, Run};
use crate::handler::Outcome;
use crate::reply::create_reply;
use crate::store::Store;
use crate::store::sqlite::Sqlite;
use crate::worker::{ExecutorIndex, KindSettings, Settings};
use crate::write::{OnConflict, Write};

const KINDS: [&str; 2] = ["first", "second"];

#[derive(Default)]
struct ExecutorState {
    capacity: usize,
    running: Vec<Job>,
    timed_out: Vec<ClaimId>,
}

struct MockExecutor(Arc<Mutex<ExecutorState>>);

impl Executor for MockExecutor {
    fn submit(&mut self, jobs: Vec<Job>) {
        self.0.lock().running.extend(jobs);
    }

    fn withdraw(&self, _now: Option<LocalTime>) -> Vec<ClaimId> {
        Vec::new()
    }

    fn get_next_expiry(&self) -> Option<Instant> {
        None
    }

    fn get_capacity(&self) -> usize {
        self.0.lock().capacity
    }

    fn find_timed_out(&mut self, _now: Instant) -> Vec<ClaimId> {
        std::mem::take(&mut self.0.lock().timed_out)
    }
}

struct Fixture {
    clock: ManualClock,
    store: Sqlite,
    coordinator: Coordinator,
    executor: Arc<Mutex<ExecutorState>>,
    reports: Sender<Report>,
    commands: Sender<Command>,
}

impl Fixture {
    fn new(capacity: usize) -> Self {
        let clock = ManualClock::new();
        let executor = Arc::new(Mutex::new(ExecutorState { capacity, ..Default::default() }));
        let (reports, report_receiver) = crossbeam_channel::unbounded();
        let (commands, command_receiver) = crossbeam_channel::unbounded();
        let create_kind = |name: &str| KindSettings {
            name: name.into(),
            executor: ExecutorIndex(0),
            is_async: false,
            concurrency: None,
        };
        let coordinator = Coordinator::new(Parts {
            settings: Settings::default(),
            kinds: KINDS.map(create_kind).into(),
            executors: vec![Box::new(MockExecutor(executor.clone()))],
            clock: Clock::Manual(clock.clone()),
            reports: report_receiver,
            commands: command_receiver,
        });
        let store = Sqlite::open_in_memory(Clock::Manual(clock.clone())).unwrap();
        Self { clock, store, coordinator, executor, reports, commands }
    }

    /// Stores or replaces a timer that is due.
    fn schedule_timer(&mut self, kind: &str, key: &str) {
        let (clock, when) = (Clock::Manual(self.clock.clone()), Duration::ZERO.into());
        let write = Write::schedule(&clock, (kind, key), when, &(), OnConflict::Replace).unwrap();
        let (reading, _) = self.store.write(&[&write]).map_err(|it| it.into_error()).unwrap();
        self.coordinator.record_write(&write, reading);
    }

    /// Returns whether the worker has stopped.
    fn step_coordinator(&mut self) -> bool {
        self.coordinator.step(&mut self.store)
    }

    fn complete_running_jobs(&self) {
        for job in self.executor.lock().running.drain(..) {
            let run = Run {
                result: Ok(Outcome::Done),
                start: self.clock.now(),
                duration: Duration::ZERO,
            };
            self.reports.send(Report { claim: job.claim, run: Some(run) }).unwrap();
        }
    }

    /// One count for each of [`KINDS`].
    fn count_running_jobs(&self) -> [usize; 2] {
        let executor = self.executor.lock();
        [0, 1].map(|index| executor.running.iter().filter(|job| job.kind.0 == index).count())
    }
}

#[test]
fn abandoned_worker_releases_the_lease_of_a_completed_run_whose_timer_was_replaced() {
    let mut fixture = Fixture::new(1);
    fixture.schedule_timer(KINDS[0], "a");
    fixture.step_coordinator();
    assert_eq!(fixture.count_running_jobs(), [1, 0]);
    fixture.schedule_timer(KINDS[0], "a");
    fixture.complete_running_jobs();

    let (reply, result) = create_reply();
    fixture.commands.send(Command::Stop { reply, waits_for_tasks: true }).unwrap();
    fixture.commands.send(Command::Abandon).unwrap();
    assert!(fixture.step_coordinator());
    fixture.coordinator.finish();
    assert_eq!(result.now_or_never(), Some(Ok(())));
}

#[test]
fn timed_out_handlers_add_to_the_share_of_their_kind_until_they_return() {
    let mut fixture = Fixture::new(2);
    (0..2).for_each(|key| fixture.schedule_timer(KINDS[0], &key.to_string()));
    fixture.step_coordinator();
    assert_eq!(fixture.count_running_jobs(), [2, 0]);
    for kind in KINDS {
        (2..10).for_each(|key| fixture.schedule_timer(kind, &key.to_string()));
    }

    // Both handlers time out, and their threads are replaced.
    let claims = fixture.executor.lock().running.iter().map(|job| job.claim).collect();
    fixture.executor.lock().timed_out = claims;
    fixture.executor.lock().capacity = 4;
    fixture.clock.advance(Settings::default().get_upkeep_interval());
    fixture.step_coordinator();
    assert_eq!(fixture.count_running_jobs(), [3, 1]);

    fixture.complete_running_jobs();
    fixture.step_coordinator();
    assert_eq!(fixture.count_running_jobs(), [2, 2]);
}
