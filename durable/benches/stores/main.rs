//! Durable timers beside hand-written SQL on the same database. It prints rows of the table in
//! `docs/performance.md`.
//!
//! ```text
//! cargo bench -p wheelwork-durable --bench stores -- [WORKLOAD...] [scattered]
//! durable/tests/postgres.sh run cargo bench -p wheelwork-durable --bench stores
//! ```
//!
//! The workloads are `threads`, `bulk`, `drain`, `async`, `lateness` and `memory`, and the
//! default is all of them. `scattered` uses random-looking keys.

mod by_hand;
mod harness;

use std::fmt::Display;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use by_hand::ByHand;
use harness::{DRAINED, KIND, Keys, Order, Sample, Scratch, open, order, server};
use wheelwork_durable::{Outcome, Timer};

const HOUR: Duration = Duration::from_secs(3600);
/// How long a rate is measured where no count is set.
const RATE_PERIOD: Duration = Duration::from_secs(2);

fn main() {
    if let Ok(location) = env::var("MEASURE_MEMORY_OF") {
        return report_own_memory(&location);
    }
    let arguments: Vec<String> =
        env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let (scattered, names): (Vec<_>, Vec<_>) =
        arguments.iter().partition(|argument| *argument == "scattered");
    let keys = if scattered.is_empty() { Keys::Rising } else { Keys::Scattered };
    let workloads = [
        ("threads", threads as fn(Keys)),
        ("bulk", bulk),
        ("drain", drain),
        ("async", run_async_handlers),
        ("lateness", |keys| {
            [false, true].into_iter().for_each(|has_backlog| lateness(keys, has_backlog))
        }),
        ("memory", memory),
    ];
    for name in &names {
        assert!(workloads.iter().any(|(known, _)| known == name), "there is no workload {name:?}");
    }
    for (name, workload) in workloads {
        if names.is_empty() || names.iter().any(|selected| *selected == name) {
            workload(keys);
        }
    }
}

fn print_row(keys: Keys, workload: &str, [ours, by_hand, ratio]: [&dyn Display; 3]) {
    let store = if server().is_some() { "PostgreSQL" } else { "SQLite" };
    let keys = format!("{keys:?}").to_lowercase();
    println!("| {store} | {keys} | {workload} | {ours} | {by_hand} | {ratio} |");
}

fn compare(keys: Keys, workload: &str, ours: &dyn Fn() -> f64, by_hand: &dyn Fn() -> f64) {
    let [ours, by_hand] = Sample::of([ours, by_hand]);
    let ratio = format!("{:.1}x", ours.median() / by_hand.median());
    print_row(keys, workload, [&ours, &by_hand, &ratio]);
}

/// Calls a second, with a thread for each client.
fn rate<C: Send>(mut clients: Vec<C>, call: impl Fn(&mut C, usize) + Sync) -> f64 {
    let (calls, start) = (AtomicUsize::new(0), Instant::now());
    thread::scope(|scope| {
        for client in &mut clients {
            scope.spawn(|| {
                while start.elapsed() < RATE_PERIOD {
                    call(client, calls.fetch_add(1, Relaxed));
                }
            });
        }
    });
    calls.into_inner() as f64 / start.elapsed().as_secs_f64()
}

fn add_by_hand(threads: usize, keys: Keys) -> f64 {
    let scratch = Scratch::new();
    rate(ByHand::connect(&scratch, threads, 0, keys), |client, n| client.add(&keys.nth(n), HOUR, n))
}

fn threads(keys: Keys) {
    let ours = || {
        let scratch = Scratch::new();
        rate(vec![open(&scratch.location); 64], |timers, n| {
            timers.schedule(KIND, &keys.nth(n), HOUR, &order(n)).unwrap()
        })
    };
    compare(keys, "schedule from 64 threads", &ours, &|| add_by_hand(64, keys));
}

fn bulk(keys: Keys) {
    let ours = || {
        let scratch = Scratch::new();
        let (timers, start) = (open(&scratch.location), Instant::now());
        timers.schedule_all(KIND, (0..DRAINED).map(|n| (keys.nth(n), HOUR, order(n)))).unwrap();
        DRAINED as f64 / start.elapsed().as_secs_f64()
    };
    compare(keys, "schedule 200,000 in bulk", &ours, &|| add_by_hand(1, keys));
}

fn drain(keys: Keys) {
    let ours = || {
        let scratch = Scratch::filled(DRAINED, keys, Duration::ZERO);
        harness::drain(&open(&scratch.location), DRAINED)
    };
    let by_hand = || {
        let scratch = Scratch::new();

        rate(ByHand::connect(&scratch, 8, DRAINED, keys), |client, _| client.claim_and_delete())
    };
    compare(keys, "drain 200,000", &ours, &by_hand);
}

fn run_async_handlers(keys: Keys) {
    const CONCURRENCY: usize = 5000;
    const WAIT: Duration = Duration::from_millis(100);
    let empty = || {
        let scratch = Scratch::filled(DRAINED, keys, Duration::ZERO);
        harness::drain_async(&open(&scratch.location), DRAINED)
    };
    let waiting = || {
        let scratch = Scratch::filled(DRAINED, keys, Duration::ZERO);
        let (timers, runtime) = (open(&scratch.location), tokio::runtime::Runtime::new().unwrap());
        let _context = runtime.enter();
        harness::measure_drain(DRAINED, |countdown| {
            let handler = move |_: Timer<Order>| async move {
                tokio::time::sleep(WAIT).await;
                countdown.count_run()
            };
            timers.worker().concurrency(CONCURRENCY).on_async(KIND, handler)
        })
    };
    let [empty, waiting] = Sample::of([&empty, &waiting]);
    let percent = 100.0 * waiting.median() * WAIT.as_secs_f64() / CONCURRENCY as f64;
    print_row(keys, "drain 200,000 with async handlers", [&empty, &"", &""]);
    let ratio = format!("{percent:.0}% of ideal");
    print_row(keys, "5,000 async handlers at once that wait 100 ms", [&waiting, &"", &ratio]);
}

/// Schedules 1,000 timers a second, each due a second later, while a worker runs them. The backlog
/// is of another kind, whose handler takes 2 ms, and outlasts the measurement.
fn lateness(keys: Keys, has_backlog: bool) {
    const STORED: usize = 1_000_000;
    const TIMERS: usize = 20_000;
    const CALLERS: usize = 8;
    let scratch = Scratch::filled(STORED, keys, HOUR);
    let timers = open(&scratch.location);
    let (ran, runs) = mpsc::channel();
    let handler = move |timer: Timer<Order>| {
        ran.send(timer.due.elapsed().expect("a timer was early")).unwrap();
        Outcome::Done
    };
    let backlog = (0..100_000).filter(|_| has_backlog).map(|n| (keys.nth(n), Duration::ZERO, ()));
    timers.schedule_all("backlog", backlog).unwrap();
    if let Some(url) = server() {
        // Or the kernel writes out the set-up's million rows during the measurement.
        postgres::Client::connect(&url, postgres::NoTls)
            .unwrap()
            .batch_execute("CHECKPOINT")
            .unwrap();
    }
    let run_backlog = |_: Timer<()>| {
        thread::sleep(Duration::from_millis(2));
        Outcome::Done
    };
    let _worker = timers.worker().on(KIND, handler).on("backlog", run_backlog).start().unwrap();
    let (start, first_due) = (Instant::now(), SystemTime::now() + Duration::from_secs(1));
    thread::scope(|scope| {
        for caller in 0..CALLERS {
            let timers = &timers;
            scope.spawn(move || {
                for n in (caller..TIMERS).step_by(CALLERS) {
                    let offset = Duration::from_millis(n as u64);
                    thread::sleep(offset.saturating_sub(start.elapsed()));
                    timers
                        .schedule(KIND, &keys.nth(STORED + n), first_due + offset, &order(n))
                        .unwrap();
                }
            });
        }
    });
    let mut late: Vec<Duration> = runs.iter().take(TIMERS).collect();
    late.sort();
    let [p50, p99, worst] = [TIMERS / 2, TIMERS * 99 / 100, TIMERS - 1].map(|index| late[index]);
    let beside = if has_backlog { " beside a backlog" } else { "" };
    let figures =
        [p50, p99, worst].map(|time| format!("{:.1}", time.as_secs_f64() * 1e3)).join(", ");
    print_row(keys, &format!("lateness{beside}: p50, p99, max, ms"), [&figures, &"", &""]);
}

/// A fresh process runs 100,000 timers from a store in which all are overdue.
fn memory(keys: Keys) {
    for (stored, label) in [(100_000, "100,000"), (10_000_000, "10M")] {
        let scratch = Scratch::filled(stored, keys, Duration::ZERO);
        let child = Command::new(env::current_exe().unwrap())
            .env("MEASURE_MEMORY_OF", &scratch.location)
            .output()
            .unwrap();
        assert!(child.status.success());
        let peak = String::from_utf8_lossy(&child.stdout);
        print_row(keys, &format!("peak memory with {label} stored"), [&peak.trim(), &"", &""]);
    }
}

fn report_own_memory(location: &str) {
    harness::drain(&open(location), 100_000);
    let status = fs::read_to_string("/proc/self/status").expect("this workload needs Linux");
    println!("{}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim());
}
