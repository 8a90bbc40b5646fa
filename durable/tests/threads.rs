//! Counts this process's threads, so it is a program of its own.

#![cfg(target_os = "linux")]

use std::sync::{Arc, RwLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use wheelwork_durable::{Outcome, Timer, Timers};

fn count_threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

#[track_caller]
fn wait_for_thread_count(expected: usize) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while count_threads() != expected {
        assert!(Instant::now() < deadline, "{} threads, expected {expected}", count_threads());
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn each_hung_handler_costs_one_thread_up_to_the_cap_until_it_returns() {
    let (directory, initial_count) = (tempfile::tempdir().unwrap(), count_threads());
    let timers = Timers::open_sqlite(directory.path().join("timers.db")).unwrap();
    let (lock, (started, starts)) = (Arc::new(RwLock::new(())), mpsc::channel());
    let (shared, guard) = (lock.clone(), lock.write().unwrap());
    let handler = move |_: Timer<()>| {
        _ = started.send(());
        drop(shared.read());
        Outcome::Done
    };
    let builder = timers.worker().threads(32).handler_timeout(Duration::from_millis(20));
    let worker = builder.on("job", handler).start().unwrap();
    let idle_count = count_threads();
    for hung_count in 1..=5 {
        timers.schedule("job", &hung_count.to_string(), Duration::ZERO, &()).unwrap();
        starts.recv().unwrap();
        wait_for_thread_count(idle_count + hung_count);
    }

    timers.schedule_all("job", (6..400).map(|n| (n.to_string(), Duration::ZERO, ()))).unwrap();
    assert_eq!(starts.iter().take(32 + 256 - 5).count(), 32 + 256 - 5);
    assert!(starts.recv_timeout(Duration::from_millis(200)).is_err());
    assert_eq!(count_threads(), idle_count + 256);

    drop(guard);
    wait_for_thread_count(idle_count);
    drop((worker, timers));
    wait_for_thread_count(initial_count);
}
