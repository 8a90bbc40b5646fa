//! wheelwork's wheel and scheduler under criterion, at sizes that allow many samples.
//! The package in `peers` runs every workload at full size, beside the peers.

#[expect(dead_code, reason = "`peers` uses the remaining items")]
mod suite {
    pub mod measure;
    pub mod scale;
    pub mod scheduler;
    pub mod schedulers;
    pub mod tally;
    pub mod wheel;
    pub mod wheels;
}

use std::time::Duration;

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use suite::scale::{Figure, K, OURS, Scale};
use suite::{scheduler, schedulers, wheel, wheels};

/// Its first figure is in nanoseconds per timer.
type Workload = fn(Scale) -> Vec<Figure>;

const WORKLOADS: [(&str, Workload, &[usize]); 5] = [
    ("wheel/life", wheel::measure_life::<wheels::Ours>, &[20 * K, 500 * K]),
    ("wheel/churn", wheel::measure_churn::<wheels::Ours>, &[500 * K]),
    ("scheduler/timeouts", scheduler::measure_timeouts::<schedulers::Ours>, &[50 * K]),
    ("scheduler/replies", scheduler::measure_replies::<schedulers::Ours>, &[200 * K]),
    ("scheduler/fire", scheduler::measure_fire::<schedulers::Ours>, &[500 * K]),
];

fn sample_workloads(criterion: &mut Criterion) {
    let is_benchmark = std::env::args().any(|argument| argument == "--bench");
    for (name, run, sizes) in WORKLOADS {
        let mut group = criterion.benchmark_group(name);
        group.sampling_mode(SamplingMode::Flat).sample_size(10);
        group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(2));
        for &size in sizes {
            // Criterion does the repeating, so each run is a short one.
            let scale =
                Scale { timers: if is_benchmark { size } else { K }, threads: 1, smoke: true };
            group.throughput(Throughput::Elements(scale.timers as u64));
            let run_once = |_| Duration::from_secs_f64(run(scale)[0].1 * scale.timers as f64 / 1e9);
            group.bench_function(BenchmarkId::new(OURS, size), |bencher| {
                bencher.iter_custom(|run_count| (0..run_count).map(run_once).sum());
            });
        }
        group.finish();
    }
}

criterion_group!(benches, sample_workloads);
criterion_main!(benches);
