//! A soak test: millions of live timers under cancels, reschedules, panics and slow tasks, with each task
//! accounted for and memory watched. On Unix it is also stopped and continued.
//!
//! ```text
//! cargo run --release --example soak -- [--seconds 900] [--timers 2500000]
//! ```

use std::hint::black_box;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};
use std::{panic, process, thread};

use anyhow::{Context, Result, ensure};
use wheelwork::{Handle, Repeat, Scheduler, TimerId};

const LONGEST_DELAY_MICROS: u64 = 20_000_000;

/// The expected state of one timer at a time.
#[derive(Default)]
struct Slot {
    /// The number of the task that may yet end, or 0.
    pending_task: AtomicU64,
    /// Microseconds since `START` before which it must not run.
    not_before: AtomicU64,
}

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static ENDED_TWICE: AtomicU64 = AtomicU64::new(0);
static EARLY: AtomicU64 = AtomicU64::new(0);
static PANICS: AtomicU64 = AtomicU64::new(0);
static IS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);
/// Captured by repeats. One can be cancelled in mid-run, so a slot cannot track it.
static REPEAT_CAPTURE: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

fn get_elapsed_micros() -> u64 {
    START.elapsed().as_micros() as u64
}

impl Slot {
    fn end(&self, task: u64) {
        if self.pending_task.compare_exchange(task, 0, SeqCst, SeqCst).is_err() {
            ENDED_TWICE.fetch_add(1, Relaxed);
        }
    }

    fn run(&self, task: u64) {
        let early = get_elapsed_micros() < self.not_before.load(SeqCst);
        self.end(task);
        if IS_SHUT_DOWN.load(Relaxed) {
            return;
        }
        EARLY.fetch_add(early.into(), Relaxed);
        match task % 10_000 {
            0 => thread::sleep(Duration::from_millis(20)),
            1 => {
                PANICS.fetch_add(1, Relaxed);
                panic::resume_unwind(Box::new("on purpose"));
            }
            _ => {}
        }
    }
}

fn start_repeat(scheduler: &Handle, period: Duration) -> Result<TimerId> {
    let capture = Arc::clone(&REPEAT_CAPTURE);
    Ok(scheduler.repeat(Repeat::every(period), move |_| _ = black_box(&capture))?)
}

/// Schedules, cancels and reschedules in random slots, until `end`.
fn churn_timers(scheduler: &Handle, slots: &'static [Slot], seed: u64, end: Instant) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut ids: Vec<Option<TimerId>> = vec![None; slots.len()];
    let mut repeat = start_repeat(scheduler, Duration::ZERO)?;
    for task in (1..).take_while(|task| task % 1024 != 0 || Instant::now() < end) {
        match random.u16(..8192) {
            0 => {
                ensure!(scheduler.cancel(repeat), "a repeat was lost");
                repeat = start_repeat(scheduler, Duration::ZERO)?;
            }
            1..8 => ensure!(scheduler.reschedule(repeat, Duration::ZERO), "a repeat was lost"),
            _ => {}
        }
        let index = random.usize(..slots.len());
        let slot = &slots[index];
        // Some are due at once, and many come due while they are being changed.
        let delay =
            random.u64(..LONGEST_DELAY_MICROS) >> [0, 0, 0, 0, 0, 0, 10, 30][random.usize(..8)];
        let (due, delay) = (get_elapsed_micros() + delay, Duration::from_micros(delay));
        let pending_task = slot.pending_task.load(SeqCst);
        match ids[index].filter(|_| pending_task != 0) {
            Some(id) if random.bool() => {
                if !scheduler.cancel(id) {
                    continue;
                }
                slot.end(pending_task);
            }
            Some(id) => {
                // Until the move has won, either deadline may be the one that counts.
                slot.not_before.fetch_min(due, SeqCst);
                if scheduler.reschedule(id, delay) {
                    slot.not_before.store(due, SeqCst);
                }
                continue;
            }
            None => ensure!(
                !ids[index].is_some_and(|stale| scheduler.cancel(stale)),
                "a stale id cancelled something"
            ),
        }
        slot.not_before.store(due, SeqCst);
        slot.pending_task.store(task, SeqCst);
        let run = move || slot.run(task);
        ids[index] = Some(match task % 16 {
            2 => scheduler.submit(delay, run)?.id(),
            4 => {
                // The system may slew or step its clock, so this is not checked for running early.
                slot.not_before.store(0, SeqCst);
                scheduler.schedule(SystemTime::now() + delay, run)?
            }
            _ => scheduler.schedule(delay, run)?,
        });
    }
    ensure!(scheduler.cancel(repeat), "a repeat was lost");
    Ok(())
}

/// Freezes this process for a second, as a debugger or a migration would.
fn stop_and_continue() -> Result<()> {
    if cfg!(unix) {
        let script = format!("kill -STOP {0}; sleep 1; kill -CONT {0}", process::id());
        ensure!(
            process::Command::new("sh").args(["-c", &script]).status()?.success(),
            "could not signal"
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut arguments = pico_args::Arguments::from_env();
    let seconds: u32 = arguments.opt_value_from_str("--seconds")?.unwrap_or(900);
    let timers: usize = arguments.opt_value_from_str("--timers")?.unwrap_or(2_500_000);
    let unknown = arguments.finish();
    ensure!(
        unknown.is_empty(),
        "unknown arguments {unknown:?}; there are --seconds N and --timers N"
    );
    ensure!(seconds >= 10 && timers >= 1000, "it needs at least 10 seconds and 1000 timers");

    let cores = thread::available_parallelism()?.get();
    let scheduler = Scheduler::builder().workers(2 * cores).build()?;
    let slots = &*Vec::leak((0..timers).map(|_| Slot::default()).collect());
    // Repeats that are always due soon, so that they share batches.
    let repeat_count = 1000;
    for _ in 0..repeat_count {
        start_repeat(&scheduler, Duration::from_millis(50))?;
    }

    let (length, mut resident) = (Duration::from_secs(seconds.into()), Vec::new());
    thread::scope(|scope| {
        let (scheduler, end) = (&scheduler, *START + length);
        let shares = slots.chunks(timers.div_ceil(4 * cores)).zip(0..);
        let churners: Vec<_> = shares
            .map(|(share, seed)| scope.spawn(move || churn_timers(scheduler, share, seed, end)))
            .collect();
        for step in 1..=20 {
            thread::sleep((length * step / 20).saturating_sub(START.elapsed()));
            resident.push(
                memory_stats::memory_stats().context("no memory figures here")?.physical_mem >> 20,
            );
            println!(
                "{:>5.0?} {:>5} MiB {:?}",
                START.elapsed(),
                resident[resident.len() - 1],
                scheduler.stats()
            );
            if step % 4 == 1 {
                stop_and_continue()?;
            }
        }
        churners.into_iter().try_for_each(|churner| churner.join().expect("a churner panicked"))
    })?;

    let left = scheduler.shutdown();
    let (stats, returned_count) = (scheduler.stats(), left.len());
    let count_pending = || slots.iter().filter(|slot| slot.pending_task.load(SeqCst) != 0).count();
    ensure!(
        count_pending() + repeat_count == returned_count,
        "{} tasks are pending, but {returned_count} came back",
        count_pending()
    );
    IS_SHUT_DOWN.store(true, Relaxed);
    left.into_iter().for_each(wheelwork::Task::run);

    ensure!(count_pending() == 0, "{} tasks were lost", count_pending());
    ensure!(Arc::strong_count(&REPEAT_CAPTURE) == 1, "a repeat's captures were never dropped");
    ensure!(ENDED_TWICE.load(Relaxed) == 0, "{ENDED_TWICE:?} tasks ended twice");
    ensure!(EARLY.load(Relaxed) == 0, "{EARLY:?} tasks ran early");
    ensure!(
        stats.panicked == PANICS.load(Relaxed),
        "{PANICS:?} tasks panicked, but the stats say {stats:?}"
    );
    let (midway, last) = (resident[9], resident[19]);
    ensure!(last <= midway + midway / 10 + 4, "memory grew from {midway} to {last} MiB");
    println!(
        "All {} tasks are accounted for, none was early, and memory was flat.",
        stats.scheduled
    );
    Ok(())
}
