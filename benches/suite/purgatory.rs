//! Kafka's request purgatory, as a search for the highest sustained request rate.

use std::thread;
use std::time::{Duration, Instant};

use super::measure::create_rng;
use super::scale::{Figure, Scale};
use super::schedulers::Scheduler;
use super::tally;

const PURGATORY_TIMEOUT_MS: usize = 200;

/// Exponential arrivals, a 200 ms timeout, and log-normal
/// completion times. Searches for the shortest mean gap that is sustained.
pub fn measure_purgatory<S: Scheduler>(scale: Scale, median_ms: f64, p75_ms: f64) -> Vec<Figure> {
    const NORMAL_P75: f64 = 0.674_49;
    let sigma = (p75_ms / median_ms).ln() / NORMAL_P75;
    let mut rng = create_rng();
    let mut request = || {
        let mut exponential = || -(1.0 - rng.f64()).ln();
        let (gap, radius) = (exponential(), (2.0 * exponential()).sqrt());
        let normal = radius * (std::f64::consts::TAU * rng.f64()).cos();
        (gap, (median_ms * (sigma * normal).exp()) as usize)
    };
    let requests: Vec<_> = (0..1 << 14).map(|_| request()).collect();

    let (mut too_fast, mut sustained) = (16.0_f64, 16_384.0_f64);
    for _ in 0..if scale.smoke { 1 } else { 7 } {
        let gap = (too_fast * sustained).sqrt();
        if is_sustained::<S>(&requests, gap, scale.scale_millis(1000)) {
            sustained = gap;
        } else {
            too_fast = gap;
        }
    }
    vec![("request, ns", sustained)]
}

/// Whether arrivals, and the last timeout, stay within 50 ms of their plan.
fn is_sustained<S: Scheduler>(
    requests: &[(f64, usize)],
    mean_gap_nanos: f64,
    length: Duration,
) -> bool {
    let tolerance = Duration::from_millis(50);
    let timeout = Duration::from_millis(PURGATORY_TIMEOUT_MS as u64);
    let scheduler = S::start();
    let mut completing: Vec<Vec<S::Id>> = (0..PURGATORY_TIMEOUT_MS).map(|_| Vec::new()).collect();
    let mut requests = requests.iter().cycle();
    let (mut arrival_ms, mut incomplete_count) = (0.0, 0);
    let length_ms = length.as_millis() as usize;
    tally::reset();
    let start = Instant::now();
    for now_ms in 0..length_ms + PURGATORY_TIMEOUT_MS {
        let planned = Duration::from_millis(now_ms as u64);
        thread::sleep(planned.saturating_sub(start.elapsed()));
        if start.elapsed() > planned + tolerance {
            return false;
        }
        while arrival_ms < (now_ms + 1).min(length_ms) as f64 {
            let &(gap, latency_ms) = requests.next().unwrap();
            arrival_ms += gap * mean_gap_nanos / 1e6;
            let completes = latency_ms < PURGATORY_TIMEOUT_MS;
            // A completion can race with its timeout, so only the other requests count.
            let id =
                scheduler.schedule(timeout, move || _ = (!completes).then(|| tally::record(0)));
            if completes {
                completing[(now_ms + latency_ms) % PURGATORY_TIMEOUT_MS].push(id);
            } else {
                incomplete_count += 1;
            }
        }
        completing[now_ms % PURGATORY_TIMEOUT_MS].drain(..).for_each(|id| scheduler.cancel(&id));
    }
    thread::sleep(tolerance);
    tally::get_count() == incomplete_count
}
