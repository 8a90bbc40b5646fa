//! How late tasks start. Each task reads the clock itself.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use super::measure::{create_rng, to_millis};
use super::scale::{Figure, M, OURS, Scale};
use super::schedulers::Scheduler;
use super::tally;

const BUCKET: Duration = Duration::from_micros(10);
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
static EARLY: AtomicUsize = AtomicUsize::new(0);
static HISTOGRAM: [AtomicU32; M] = [const { AtomicU32::new(0) }; M];

/// Schedules a task for `due` nanoseconds after `ORIGIN`.
fn schedule_probe<S: Scheduler>(scheduler: &S, due: u64) {
    scheduler.schedule_at(*ORIGIN + Duration::from_nanos(due), move || {
        match (ORIGIN.elapsed().as_nanos() as u64).checked_sub(due) {
            Some(late) => {
                _ = HISTOGRAM[(late as usize / BUCKET.as_nanos() as usize).min(M - 1)]
                    .fetch_add(1, Relaxed)
            }
            None => _ = EARLY.fetch_add(1, Relaxed),
        }
        tally::record(0);
    });
}

/// The percentiles of the probes that `run` schedules and counts.
fn collect_percentiles<S: Scheduler>(run: impl FnOnce(&S) -> usize) -> Vec<Figure> {
    let scheduler = S::start();
    HISTOGRAM.iter().for_each(|count| count.store(0, Relaxed));
    tally::reset();
    let probes = run(&scheduler);
    tally::wait_for(probes);

    let early = EARLY.swap(0, Relaxed);
    assert!(early == 0 || S::NAME != OURS, "{early} tasks were early");
    let percentile = |percent: f64| {
        let mut seen = early;
        let reached = |count: &AtomicU32| {
            seen += count.load(Relaxed) as usize;
            seen as f64 >= probes as f64 * percent / 100.0
        };
        to_millis(BUCKET) * (HISTOGRAM.iter().position(reached).unwrap() + 1) as f64
    };
    vec![
        ("p99.9, ms", percentile(99.9)),
        ("p50, ms", percentile(50.0)),
        ("p90, ms", percentile(90.0)),
        ("p99, ms", percentile(99.0)),
        ("max, ms", percentile(100.0)),
        ("early, tasks", early as f64),
    ]
}

/// Tasks are spread over 10 s.
pub fn measure_lateness<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    collect_percentiles(|scheduler: &S| {
        let mut rng = create_rng();
        let first = ORIGIN.elapsed() + scale.scale_millis(8000);
        let spread = scale.scale_millis(10_000);
        for _ in 0..scale.timers {
            schedule_probe(
                scheduler,
                first.as_nanos() as u64 + rng.u64(..spread.as_nanos() as u64),
            );
        }
        thread::sleep((first + spread).saturating_sub(ORIGIN.elapsed()));
        scale.timers
    })
}

/// More threads than cores cancel and replace timeouts at random without pause, so they
/// are often preempted inside a call. One task in a hundred is a probe, due in 100 ms or less.
pub fn measure_lateness_when_busy<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    collect_percentiles(|scheduler: &S| {
        let arm = || scheduler.schedule(Duration::from_secs(60), || {});
        let churn = |mut rng: fastrand::Rng| {
            let mut ids: Vec<_> = (0..scale.timers / scale.threads).map(|_| arm()).collect();
            let (end, mut probes) = (ORIGIN.elapsed() + scale.scale_millis(3000), 0);
            while ORIGIN.elapsed() < end {
                for _ in 0..99 {
                    let index = rng.usize(..ids.len());
                    scheduler.cancel(&ids[index]);
                    ids[index] = arm();
                }
                schedule_probe(
                    scheduler,
                    ORIGIN.elapsed().as_nanos() as u64 + rng.u64(..100_000_000),
                );
                probes += 1;
            }
            probes
        };
        let mut rng = create_rng();
        thread::scope(|scope| {
            let forks = (0..scale.threads).map(|_| rng.fork());
            let threads: Vec<_> = forks.map(|fork| scope.spawn(move || churn(fork))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        })
    })
}
