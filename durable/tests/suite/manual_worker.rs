//! A worker whose handler does what the test says, when the test says so.

use std::ops::Deref;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, UNIX_EPOCH};

use wheelwork_durable::{Outcome, Timer, Timers, Worker, WorkerBuilder};

use crate::database::{HOUR, KIND, NOW, TEST_TIMEOUT};

/// Long enough for a loaded machine to renew in time.
pub const SHORT_LEASE: Duration = Duration::from_millis(1500);

/// Two threads, quick polls and retries, and a lease that no test outlasts.
pub fn build_worker(timers: &Timers) -> WorkerBuilder {
    let soon = Duration::from_millis(10);
    timers.worker().threads(2).poll_interval(soon).backoff(soon).lease(HOUR)
}

/// A handler in mid-run. Dropped, it returns `Done`.
pub struct Run {
    timer: Timer<String>,
    reply: Sender<Outcome>,
}

impl Run {
    pub fn complete(self, outcome: Outcome) {
        self.reply.send(outcome).unwrap();
    }
}

impl Deref for Run {
    type Target = Timer<String>;

    fn deref(&self) -> &Timer<String> {
        &self.timer
    }
}

pub struct ManualWorker {
    // Dropped first, which lets the handlers return.
    runs: Receiver<Run>,
    pub worker: Worker,
}

impl ManualWorker {
    pub fn start(builder: WorkerBuilder) -> Self {
        let (started, runs) = mpsc::channel();
        let handler = move |timer| {
            let (reply, outcome) = mpsc::channel();
            _ = started.send(Run { timer, reply });
            outcome.recv().unwrap_or(Outcome::Done)
        };
        Self { runs, worker: builder.on(KIND, handler).start().unwrap() }
    }

    #[track_caller]
    pub fn next(&self) -> Run {
        self.runs.recv_timeout(TEST_TIMEOUT).expect("no timer ran")
    }

    /// Shuts down, which stores every answer, and checks that the test has seen every run.
    #[track_caller]
    pub fn finish(self) {
        let unseen = || self.runs.try_recv().ok().map(|run| run.key.clone());
        assert_eq!(unseen(), None);
        self.worker.shutdown_timeout(TEST_TIMEOUT).unwrap();
        assert_eq!(unseen(), None);
    }
}

/// A worker whose one thread is blocked, with timers claimed behind it.
pub struct StuckWorker {
    /// Dropping it lets the handler return.
    pub release: Sender<()>,
    /// The key of each run.
    pub started: Receiver<String>,
    pub worker: Worker,
}

impl StuckWorker {
    pub const WAITING: usize = 20;

    pub fn start(timers: &Timers) -> Self {
        // Quick runs come first, which make it claim ahead.
        let quick = (0..100).map(|n| (format!("quick-{n}"), UNIX_EPOCH, false));
        let blocker = [("blocker".to_owned(), UNIX_EPOCH + HOUR, true)];
        timers.schedule_all(KIND, quick.chain(blocker)).unwrap();
        timers.schedule_all(KIND, (0..Self::WAITING).map(|n| (n.to_string(), NOW, false))).unwrap();

        let ((blocked, is_blocked), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = Mutex::new(released);
        let (start, started) = mpsc::channel();
        let handler = move |timer: Timer<bool>| {
            _ = start.send(timer.key);
            if timer.payload {
                blocked.send(()).unwrap();
                _ = released.lock().unwrap().recv();
            }
            Outcome::Done
        };
        let worker = build_worker(timers).threads(1).on(KIND, handler).start().unwrap();
        is_blocked.recv_timeout(TEST_TIMEOUT).unwrap();
        Self { release, started, worker }
    }
}
