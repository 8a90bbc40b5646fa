//! A program that uses only what the docs of release 0.1.0 show. `.ci/durable` builds it with that
//! release, for the tests in `suite/compatibility.rs`, and `cargo test` builds it with today's crate.
//!
//! It stores a waiting, a leased, a retried and a parked timer in the store that `STORE` names. Then
//! it runs timers, and prints their keys, until it is killed.

use std::time::Duration;

use wheelwork_durable::{NoTls, Outcome, Timer, Timers};

const HOUR: Duration = Duration::from_secs(3600);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = std::env::var("STORE")?;
    let timers = if store.starts_with("postgres://") {
        Timers::open_postgres(&store, NoTls)?
    } else {
        Timers::open_sqlite(&store)?
    };
    timers.schedule("job", "waiting", HOUR, "waiting")?;
    assert!(
        timers.try_schedule("job", "cancelled", HOUR, "")? && timers.cancel("job", "cancelled")?
    );
    timers.schedule_all(
        "job",
        ["leased", "retried", "parked"].map(|key| (key, Duration::ZERO, key)),
    )?;
    for timer in timers.parked() {
        let timer = timer?;
        eprintln!("{} {}: {}", timer.kind, timer.key, timer.reason);
        timers.revive(&timer.kind, &timer.key)?;
    }

    let handler = |timer: Timer<String>| {
        println!("{}", timer.key);
        match timer.payload.as_str() {
            "leased" => std::thread::sleep(HOUR),
            "retried" => return Outcome::Retry(HOUR),
            "parked" => return Outcome::Park("out of stock".into()),
            _ => {}
        }
        Outcome::Done
    };
    let worker = timers
        .worker()
        .threads(4)
        .lease(Duration::from_secs(3))
        .poll_interval(Duration::from_millis(10))
        .max_attempts(10)
        .backoff(Duration::from_secs(1))
        .handler_timeout(HOUR)
        .on("job", handler)
        .start()?;
    std::io::stdin().read_line(&mut String::new())?;
    Ok(worker.shutdown()?)
}
