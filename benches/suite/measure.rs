//! Timing, memory readings and seeded input.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::scale::{Figure, K, Scale};

/// Seeded from `SEED`, so that results can be checked on other inputs.
pub fn create_rng() -> fastrand::Rng {
    let parse = |seed: String| {
        seed.parse().unwrap_or_else(|_| panic!("SEED must be an unsigned integer, got {seed:?}"))
    };
    fastrand::Rng::with_seed(env::var("SEED").map_or(1, parse))
}

/// Returns nanoseconds per operation.
pub fn time_per_operation(operation_count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    to_nanos_per_operation(start.elapsed(), operation_count)
}

/// Runs `work` on a thread per partition, and returns nanoseconds per operation.
pub fn time_on_threads<P: Send>(
    operation_count: usize,
    partitions: &mut [P],
    work: impl Fn(&mut P) + Sync,
) -> f64 {
    let barrier = Barrier::new(partitions.len());
    let intervals: Vec<_> = thread::scope(|scope| {
        let run = |partition| {
            barrier.wait();
            let start = Instant::now();
            work(partition);
            start..Instant::now()
        };
        let threads: Vec<_> =
            partitions.iter_mut().map(|partition| scope.spawn(move || run(partition))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    to_nanos_per_operation(get_total_duration(&intervals), operation_count)
}

/// From the first start to the last end.
pub fn get_total_duration(intervals: &[Range<Instant>]) -> Duration {
    let start = intervals.iter().map(|interval| interval.start).min().unwrap();
    intervals.iter().map(|interval| interval.end).max().unwrap() - start
}

pub fn to_nanos_per_operation(duration: Duration, operation_count: usize) -> f64 {
    duration.as_nanos() as f64 / operation_count as f64
}

pub fn to_millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn get_resident_bytes() -> f64 {
    memory_stats::memory_stats().expect("this system reports memory use").physical_mem as f64
}

/// An empty vector whose pages are already resident.
pub fn allocate_prefaulted<T>(capacity: usize) -> Vec<T> {
    let mut vector = Vec::with_capacity(capacity);
    black_box(vector.spare_capacity_mut()).fill_with(MaybeUninit::zeroed);
    vector
}

/// The median of each figure over `runs`.
pub fn compute_medians<N: Clone>(runs: &[Vec<(N, f64)>]) -> Vec<(N, f64)> {
    let compute_median = |index: usize| {
        let mut values: Vec<_> = runs.iter().map(|figures| figures[index].1).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    runs[0]
        .iter()
        .enumerate()
        .map(|(index, (name, _))| (name.clone(), compute_median(index)))
        .collect()
}

/// A small run is too short to time once, so this takes the medians of up to `max_run_count`.
pub fn repeat_small_run(
    scale: Scale,
    max_run_count: usize,
    mut run: impl FnMut() -> Vec<Figure>,
) -> Vec<Figure> {
    let run_count = scale.count_passes(500 * K).min(max_run_count);
    compute_medians(&Vec::from_iter((0..run_count).map(|_| run())))
}

/// `0 + 1 + … + (count - 1)`: the checksum of a run that saw each index once.
pub fn compute_checksum(count: usize) -> u64 {
    (count * (count - 1) / 2) as u64
}
