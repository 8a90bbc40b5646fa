//! The workers of the fault test in `history.rs`, which record each run in a journal.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use wheelwork_durable::{Outcome, Recurrence, Timer, Timers, WorkerBuilder};

use crate::database::wait_until;

pub const KINDS: [&str; 2] = ["blocking", "async"];
pub const SERIES: &str = "series";
pub const PERIOD: Duration = Duration::from_millis(50);
const LEASE: Duration = Duration::from_secs(3);

pub type Name = (String, String);

/// A line of the journal: a run's start, or with `end` the whole run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Run {
    pub name: Name,
    pub version: u32,
    pub due: SystemTime,
    pub attempt: u32,
    pub process: u32,
    pub start: SystemTime,
    pub end: Option<SystemTime>,
}

pub fn add_handlers(timers: &Timers, journal: File) -> WorkerBuilder {
    let journal = Arc::new(journal);
    let append = move |run: &Run| {
        let line = format!("\n{}", serde_json::to_string(run).unwrap());
        (&*journal).write_all(line.as_bytes()).unwrap();
    };
    // Returns how long the run takes, and what ends it.
    let start_run = move |kind: &str, timer: Timer<u32>| {
        let Timer { key, payload: version, due, attempt, .. } = timer;
        let (name, process, start) =
            ((kind.to_owned(), key), std::process::id(), SystemTime::now());
        let (run, append) =
            (Run { name, version, due, attempt, process, start, end: None }, append.clone());
        append(&run);
        let end_run = move || {
            append(&Run { end: Some(SystemTime::now()), ..run });
            Outcome::Done
        };
        (Duration::from_millis(if version % 2 == 0 { 60 } else { 1 }), end_run)
    };
    let start_blocking_run = start_run.clone();
    let run_blocking = move |timer| {
        let (duration, end_run) = start_blocking_run(KINDS[0], timer);
        thread::sleep(duration);
        end_run()
    };
    let run_async = move |timer| {
        let (duration, end_run) = start_run(KINDS[1], timer);
        async move {
            tokio::time::sleep(duration).await;
            end_run()
        }
    };
    for kind in KINDS {
        let register = || timers.schedule_recurring(kind, SERIES, Recurrence::every(PERIOD), &0);
        wait_until("the series is registered", || register().is_ok());
    }
    let builder = timers.worker().threads(16).lease(LEASE).poll_interval(Duration::from_millis(20));
    builder.on(KINDS[0], run_blocking).on_async(KINDS[1], run_async)
}
