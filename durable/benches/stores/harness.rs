//! What every benchmark here shares, `peers/` included: scratch databases, timers, and our own
//! drain.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fmt};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use wheelwork_durable::{NoTls, Outcome, Timer, Timers, WorkerBuilder};

pub const KIND: &str = "order-timeout";
pub const DRAINED: usize = 200_000;
pub const ROUNDS: usize = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub id: usize,
    pub cents: u32,
}

pub fn order(id: usize) -> Order {
    Order { id, cents: 1250 }
}

#[derive(Clone, Copy, Debug)]
pub enum Keys {
    /// Like a serial number.
    Rising,
    /// Like a random UUID: neighbours in time are far apart in an index.
    Scattered,
}

impl Keys {
    pub fn nth(self, n: usize) -> String {
        match self {
            Self::Rising => format!("order-{n:010}"),
            Self::Scattered => format!("{:016x}", (n as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        }
    }
}

/// An empty database: on the server that `tests/postgres.sh run` started, or else a SQLite file.
pub struct Scratch {
    pub location: String,
    _directory: TempDir,
}

pub fn server() -> Option<String> {
    env::var("WHEELWORK_POSTGRES").ok()
}

pub fn open(location: &str) -> Timers {
    if server().is_some() {
        Timers::open_postgres(location, NoTls)
    } else {
        Timers::open_sqlite(location)
    }
    .unwrap()
}

impl Scratch {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let location = match server() {
            Some(url) => {
                let mut client = postgres::Client::connect(&url, NoTls).unwrap();
                client
                    .batch_execute("DROP DATABASE IF EXISTS wheelwork_bench WITH (FORCE)")
                    .unwrap();
                client.batch_execute("CREATE DATABASE wheelwork_bench").unwrap();
                format!("{}/wheelwork_bench", url.rsplit_once('/').unwrap().0)
            }
            None => directory.path().join("timers.db").to_str().unwrap().to_owned(),
        };
        Self { location, _directory: directory }
    }

    pub fn filled(count: usize, keys: Keys, delay: Duration) -> Self {
        let scratch = Self::new();
        open(&scratch.location)
            .schedule_all(KIND, (0..count).map(|n| (keys.nth(n), delay, order(n))))
            .unwrap();
        scratch
    }
}

/// Timers a second, with default settings, until `count` have run and their rows are deleted.
pub fn drain(timers: &Timers, count: usize) -> f64 {
    measure_drain(count, |countdown| {
        timers.worker().on(KIND, move |_: Timer<Order>| countdown.count_run())
    })
}

/// The same with async handlers, on a runtime with a thread for each core.
pub fn drain_async(timers: &Timers, count: usize) -> f64 {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    measure_drain(count, |countdown| {
        timers.worker().on_async(KIND, move |_: Timer<Order>| async move { countdown.count_run() })
    })
}

pub struct Countdown {
    remaining: AtomicUsize,
    finished: mpsc::Sender<()>,
}

impl Countdown {
    pub fn count_run(&self) -> Outcome {
        if self.remaining.fetch_sub(1, Relaxed) == 1 {
            self.finished.send(()).unwrap();
        }
        Outcome::Done
    }
}

pub fn measure_drain(count: usize, build: impl FnOnce(&'static Countdown) -> WorkerBuilder) -> f64 {
    let (finished, all_ran) = mpsc::channel();
    let countdown = Box::leak(Box::new(Countdown { remaining: count.into(), finished }));
    let start = Instant::now();
    let worker = build(countdown).start().unwrap();
    all_ran.recv().unwrap();
    worker.shutdown().unwrap();
    count as f64 / start.elapsed().as_secs_f64()
}

/// The figures of several rounds.
pub struct Sample(Vec<f64>);

impl Sample {
    /// Runs the subjects in turn in each round, so that a slow period hits them all.
    pub fn of<const N: usize>(subjects: [&dyn Fn() -> f64; N]) -> [Self; N] {
        let rounds: Vec<[f64; N]> =
            (0..ROUNDS).map(|_| subjects.map(|subject| subject())).collect();
        std::array::from_fn(|subject| {
            let mut figures: Vec<f64> = rounds.iter().map(|round| round[subject]).collect();
            figures.sort_by(f64::total_cmp);
            Self(figures)
        })
    }

    pub fn median(&self) -> f64 {
        self.0[ROUNDS / 2]
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0} ({:.0} to {:.0})", self.median(), self.0[0], self.0[ROUNDS - 1])
    }
}
