//! Real processes for the tests to kill: this same program, started again in one of a few roles.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{self, Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, thread};

use wheelwork_durable::{Outcome, Timer, Timers};

use crate::database::{self, Database, HOUR, KIND, NOW};
use crate::{history_worker, manual_worker};

pub const MAX_ATTEMPTS: u32 = 4;
pub const CHAOS_LEASE: Duration = Duration::from_secs(3);

/// One start of a handler.
#[derive(Debug)]
pub struct Entry {
    pub key: String,
    pub attempt: u32,
    pub process: u32,
    pub time: SystemTime,
}

pub fn get_journal_path(database: &Database) -> PathBuf {
    database.directory.path().join("journal")
}

/// What the database's children have run so far, in order.
pub fn read_journal(database: &Database) -> Vec<Entry> {
    let text = fs::read_to_string(get_journal_path(database)).unwrap_or_default();
    // Each entry opens a line and ends in a full stop, so one that a kill cut short spoils no
    // other.
    let entries = text.lines().filter_map(|line| line.strip_suffix('.')).map(|line| {
        let [key, attempt, process, nanos] =
            line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let time = UNIX_EPOCH + Duration::from_nanos(nanos.parse().unwrap());
        Entry {
            key: key.into(),
            attempt: attempt.parse().unwrap(),
            process: process.parse().unwrap(),
            time,
        }
    });
    entries.collect()
}

/// Dropping it is `kill -9`.
pub struct Child(pub process::Child);

impl Child {
    pub fn spawn(database: &Database, role: &str) -> Self {
        Self::spawn_after(":", database, role)
    }

    /// Runs a shell command in the new process first.
    pub fn spawn_after(set_up: &str, database: &Database, role: &str) -> Self {
        Self::spawn_at(&database.location, set_up, database, role)
    }

    /// `location` is the database's, or a proxy's.
    pub fn spawn_at(location: &str, set_up: &str, database: &Database, role: &str) -> Self {
        let child = Command::new("bash")
            .args([
                "-c",
                &format!(
                    "ulimit -c 0; {set_up}; exec \"$0\" child::main --exact --ignored --nocapture"
                ),
            ])
            .arg(env::current_exe().unwrap())
            .env("CHILD_ROLE", role)
            .env("CHILD_LOCATION", location)
            .env("CHILD_JOURNAL", get_journal_path(database))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn();
        Self(child.unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn append_entry(mut journal: &File, key: &str, attempt: u32) {
    let nanos = UNIX_EPOCH.elapsed().unwrap().as_nanos();
    journal.write_all(format!("\n{key} {attempt} {} {nanos}.", process::id()).as_bytes()).unwrap();
}

#[test]
#[ignore = "not a test: the other tests start it as a process"]
fn main() {
    let variable = |name| env::var(name).expect("only the other tests start this one");
    let journal =
        File::options().create(true).append(true).open(variable("CHILD_JOURNAL")).unwrap();
    let mut opened = None;
    database::wait_until("the database opens", || {
        opened = database::open(&variable("CHILD_LOCATION")).ok();
        opened.is_some()
    });
    let timers = opened.unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    let builder = match variable("CHILD_ROLE").as_str() {
        "history" => history_worker::add_handlers(&timers, journal.try_clone().unwrap()),
        "writer" => write_until_killed(&timers, &journal),
        "filler" => return fill_the_disk(&timers, &journal),
        "worker" => manual_worker::build_worker(&timers).max_attempts(MAX_ATTEMPTS),
        "chaos" => timers.worker().threads(2).lease(CHAOS_LEASE),
        role => panic!("unknown role {role}"),
    };
    let _worker = builder.on(KIND, move |timer| run_payload(&timer, &journal)).start().unwrap();
    // Ends with the test, should that be killed itself.
    _ = io::stdin().read(&mut [0]);
    process::exit(1);
}

fn run_payload(timer: &Timer<String>, journal: &File) -> Outcome {
    append_entry(journal, &timer.key, timer.attempt);
    match timer.payload.as_str() {
        "stall" => thread::sleep(HOUR),
        "abort" => process::abort(),
        "work" => thread::sleep(Duration::from_micros(100)),
        _ => {}
    }
    Outcome::Done
}

/// Notes each pair of calls once both have returned.
fn write_until_killed(timers: &Timers, journal: &File) -> ! {
    for n in 0..u64::MAX {
        timers.schedule(KIND, &format!("kept-{n}"), HOUR, "").unwrap();
        timers.schedule(KIND, &format!("cancelled-{n}"), HOUR, "").unwrap();
        timers.cancel(KIND, &format!("cancelled-{n}")).unwrap();
        append_entry(journal, &n.to_string(), 0);
    }
    unreachable!()
}

/// Notes each timer that was accepted, until one is not.
fn fill_the_disk(timers: &Timers, journal: &File) {
    let mut random = fastrand::Rng::with_seed(1);
    let incompressible: String = (0..60_000).map(|_| random.alphanumeric()).collect();
    let refusal = (0..2000).map(|n| n.to_string()).find_map(|key| {
        timers
            .schedule(KIND, &key, NOW, &incompressible)
            .map(|()| append_entry(journal, &key, 0))
            .err()
    });
    let message = refusal.expect("the disk never filled").to_string();
    assert!(message.contains("disk"), "{message}");
    assert_eq!(timers.parked().count(), 0, "reads go on working");
}
