//! The main job: several threads arm request timeouts, cancel nine in ten as their
//! replies arrive, and let the rest fire.
//!
//! ```text
//! cargo run --release --example timeouts -- [--count 10000000] [--threads 4]
//! ```

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use wheelwork::{Scheduler, TimerId};

/// The upper edges of the histogram's rows.
const EDGES_MS: [f64; 7] = [0.5, 1.0, 1.5, 2.0, 5.0, 20.0, f64::INFINITY];

/// What became of each request.
struct Books {
    start: Instant,
    /// How many outcomes each request has had. It must come to one.
    outcomes: Vec<AtomicU8>,
    early: AtomicUsize,
    lateness: [AtomicUsize; EDGES_MS.len()],
}

impl Books {
    fn timed_out(&self, request: u32, due_micros: u32) {
        self.outcomes[request as usize].fetch_add(1, Relaxed);
        let counter =
            match self.start.elapsed().checked_sub(Duration::from_micros(due_micros.into())) {
                Some(late) => {
                    &self.lateness
                        [EDGES_MS.partition_point(|&edge| edge < late.as_secs_f64() * 1e3)]
                }
                None => &self.early,
            };
        counter.fetch_add(1, Relaxed);
    }
}

fn main() -> Result<()> {
    let mut arguments = pico_args::Arguments::from_env();
    let count: u32 = arguments.opt_value_from_str("--count")?.unwrap_or(10_000_000);
    let threads: u32 = arguments.opt_value_from_str("--threads")?.unwrap_or(4);
    let unknown = arguments.finish();
    ensure!(
        unknown.is_empty(),
        "unknown arguments {unknown:?}; there are --count N and --threads N"
    );
    ensure!((1..=1_000_000_000).contains(&count), "--count must be from 1 to a billion");
    ensure!((1..=1024).contains(&threads), "--threads must be from 1 to 1024");

    let books: &'static Books = Box::leak(Box::new(Books {
        start: Instant::now(),
        outcomes: (0..count).map(|_| AtomicU8::new(0)).collect(),
        early: AtomicUsize::new(0),
        lateness: Default::default(),
    }));
    // Long enough for all of them to be live at once.
    let timeout_micros = 200_000 + count / 2;
    let scheduler = Scheduler::new()?;
    let resident_before = resident_bytes()?;

    let arm = |request: u32| {
        let due_micros = books.start.elapsed().as_micros() as u32 + timeout_micros;
        let deadline = books.start + Duration::from_micros(due_micros.into());
        scheduler.schedule(deadline, move || books.timed_out(request, due_micros))
    };
    let share = |thread: u32| (thread..count).step_by(threads as usize);
    let ids: Vec<Vec<TimerId>> = phase("armed", count, threads, |thread, progress| {
        share(thread).inspect(|&request| report(progress, request)).map(arm).collect()
    })
    .into_iter()
    .collect::<Result<_, _>>()?;
    let bytes = resident_bytes()?.saturating_sub(resident_before) / count as usize;

    phase("cancelled", count - count.div_ceil(10), threads, |thread, progress| {
        for (request, &id) in
            share(thread).zip(&ids[thread as usize]).filter(|(request, _)| request % 10 != 0)
        {
            report(progress, request);
            // A reply may come too late: then the timeout has won.
            books.outcomes[request as usize].fetch_add(scheduler.cancel(id).into(), Relaxed);
        }
    });

    let waiting = bar("timing out", scheduler.pending() as u64);
    while !scheduler.wait_idle_timeout(Duration::ZERO, Duration::from_millis(100)) {
        waiting.set_position(scheduler.stats().ran);
    }
    waiting.finish_and_clear();

    let stats = scheduler.stats();
    println!("{:>10} {:>10} timers", "fired", stats.ran);
    println!("{bytes} resident bytes for each live timer, with its id\n\nlateness");
    for (edge, tasks) in EDGES_MS.iter().zip(&books.lateness) {
        let tasks = tasks.load(Relaxed);
        println!(
            "  up to {edge:>4} ms {tasks:>10} {}",
            "#".repeat((50 * tasks).div_ceil(stats.ran.max(1) as usize))
        );
    }

    let unaccounted = books.outcomes.iter().filter(|outcomes| outcomes.load(Relaxed) != 1).count();
    ensure!(unaccounted == 0, "{unaccounted} timers did not have exactly one outcome");
    ensure!(stats.ran + stats.cancelled == count.into(), "the stats do not add up: {stats:?}");
    ensure!(books.early.load(Relaxed) == 0, "{:?} timers fired early", books.early);
    println!("\nAll {count} timers are accounted for, and none was early.");
    Ok(())
}

/// Runs `work` on each thread, and prints the throughput.
fn phase<T: Send>(
    name: &'static str,
    timers: u32,
    threads: u32,
    work: impl Fn(u32, &ProgressBar) -> T + Sync,
) -> Vec<T> {
    let (progress, start) = (bar(name, timers.into()), Instant::now());
    let results = thread::scope(|scope| {
        let (work, progress) = (&work, &progress);
        let threads: Vec<_> =
            (0..threads).map(|thread| scope.spawn(move || work(thread, progress))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a thread panicked")).collect()
    });
    progress.finish_and_clear();
    let rate = f64::from(timers) / start.elapsed().as_secs_f64() / 1e6;
    println!("{name:>10} {timers:>10} timers, {rate:.1} million a second");
    results
}

/// It is drawn only on a terminal.
fn bar(name: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:>10} {wide_bar} {percent:>3}%")
        .expect("a valid template");
    ProgressBar::new(length).with_style(style).with_message(name)
}

fn report(progress: &ProgressBar, request: u32) {
    const STEP: u32 = 10_007;
    if request.is_multiple_of(STEP) {
        progress.inc(STEP.into());
    }
}

fn resident_bytes() -> Result<usize> {
    Ok(memory_stats::memory_stats().context("this system does not report memory use")?.physical_mem)
}
