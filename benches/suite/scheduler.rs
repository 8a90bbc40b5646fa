//! Workloads for schedulers. Every task captures one word.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::measure::{
    create_rng, get_resident_bytes, repeat_small_run, time_per_operation, to_millis,
};
use super::scale::{Figure, OURS, Scale};
use super::schedulers::Scheduler;
use super::tally;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Pairs of a cancel and a schedule between two clock readings.
const BATCH_SIZE: usize = 1000;

/// Live timeouts, shuffled once, are each cancelled and replaced in turn.
pub fn measure_timeouts<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    let next_index =
        |previous, count, _: &mut _| if previous + 1 < count { previous + 1 } else { 0 };
    let figures = replace_timeouts::<S>(scale, 11_000, next_index);
    if tally::get_count() == 0 {
        return figures;
    }
    // A peer that needs more than `TIMEOUT` for one round has run another workload.
    assert_ne!(S::NAME, OURS, "a timeout expired before it was replaced");
    Vec::new()
}

/// Replies arrive in random order: each cancels a live timeout and replaces it.
pub fn measure_replies<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    let figures = replace_timeouts::<S>(scale, 9000, |_, count, rng| rng.usize(..count));
    // A timeout expires if its index is not drawn for 5 s. The limit allows half the measured rate.
    let draw_count = TIMEOUT.as_nanos() as f64 / figures[0].1;
    let expiry_probability = (-draw_count / scale.timers as f64 / 2.0).exp();
    let limit = (draw_count + scale.timers as f64) * (2.0 * expiry_probability + 0.001);
    let expired_count = tally::get_count();
    assert!(expired_count as f64 <= limit, "{expired_count} timeouts expired, above {limit:.0}");
    figures
}

/// Timed from second 6, after the first deadlines, so that deferred work is counted.
fn replace_timeouts<S: Scheduler>(
    scale: Scale,
    end_millis: u64,
    next_index: impl Fn(usize, usize, &mut fastrand::Rng) -> usize + Sync,
) -> Vec<Figure> {
    let window = scale.scale_millis(6000)..scale.scale_millis(end_millis);
    let baseline_bytes = get_resident_bytes();
    let scheduler = S::start();
    let (start, pair_count) = (Instant::now(), AtomicUsize::new(0));
    let arm = |word: usize| scheduler.schedule(TIMEOUT, move || tally::record(word as u64));
    let produce = |thread| {
        let (mut rng, mut index) = (create_rng(), 0);
        let mut ids: Vec<_> = scale.get_partition(thread).map(arm).collect();
        rng.shuffle(&mut ids);
        loop {
            for _ in 0..BATCH_SIZE {
                index = next_index(index, ids.len(), &mut rng);
                scheduler.cancel(&ids[index]);
                ids[index] = arm(index);
            }
            match start.elapsed() {
                now if now >= window.end => return get_resident_bytes(),
                now if now >= window.start => _ = pair_count.fetch_add(BATCH_SIZE, Relaxed),
                _ => {}
            }
        }
    };
    tally::reset();
    let resident_bytes = thread::scope(|scope| {
        let producers: Vec<_> =
            (0..scale.threads).map(|thread| scope.spawn(move || produce(thread))).collect();
        producers.into_iter().map(|producer| producer.join().unwrap()).fold(0.0, f64::max)
    });
    let window_nanos = (window.end - window.start).as_nanos() as f64;
    vec![
        ("cancel and arm, ns", window_nanos / pair_count.into_inner() as f64),
        (
            "memory, bytes",
            scale.filter_memory((resident_bytes - baseline_bytes) / scale.timers as f64),
        ),
    ]
}

pub fn measure_fire<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    let scheduler = S::start();
    measure_fire_with(scale, |delay, word| {
        _ = scheduler.schedule(delay, move || tally::record(word))
    })
}

/// Tasks with delays up to 100 ms, from the first schedule to the last run. A small
/// run has no delays, which would be all that it measured.
pub fn measure_fire_with(scale: Scale, schedule: impl Fn(Duration, u64) + Sync) -> Vec<Figure> {
    let max_delay_nanos = if scale.timers < 100_000 { 0 } else { 100_000_000 };
    let produce = |thread: usize| {
        let mut rng = create_rng();
        for word in (thread as u64..scale.timers as u64).step_by(scale.threads) {
            schedule(Duration::from_nanos(rng.u64(..=max_delay_nanos)), word);
        }
    };
    repeat_small_run(scale, 49, || {
        tally::reset();
        let task = time_per_operation(scale.timers, || {
            thread::scope(|scope| {
                (1..scale.threads).for_each(|thread| _ = scope.spawn(move || produce(thread)));
                produce(0);
            });
            tally::wait_for(scale.timers);
        });
        tally::verify(scale.timers);
        vec![("task, ns", task)]
    })
}

/// Every task is due at one instant.
pub fn measure_burst<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    let scheduler = S::start();
    let due = Instant::now() + scale.scale_millis(3000);
    tally::reset();
    for word in 0..scale.timers as u64 {
        scheduler.schedule_at(due, move || tally::record(word));
    }
    thread::sleep(due.saturating_duration_since(Instant::now()));
    tally::wait_for(scale.timers);
    let drain = to_millis(due.elapsed());
    tally::verify(scale.timers);
    vec![("drain, ms", drain)]
}
