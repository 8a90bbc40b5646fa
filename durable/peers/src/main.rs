//! Drains 200,000 due jobs with empty handlers: wheelwork-durable with blocking and with async
//! handlers, `graphile_worker`, `apalis`, and Graphile Worker on Node.js.
//!
//! ```text
//! (cd durable/peers/node && npm install)
//! durable/tests/postgres.sh run cargo run --release --manifest-path durable/peers/Cargo.toml
//! ```
//!
//! The queues are tuned for this workload, and get fresh statistics. For every subject, the clock
//! stops when the database has recorded the last job as done.

#[path = "../../benches/stores/harness.rs"]
#[expect(dead_code, reason = "the other benchmarks use the rest")]
mod harness;

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use apalis::prelude::{BackendExt, BoxDynError, TaskSink, WorkerBuilder, WorkerBuilderExt};
use apalis_postgres::{Config, PgPool, PostgresStorage};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions,
};
use harness::{DRAINED, KIND, Keys, Order, Sample, Scratch, order};
use wheelwork_durable::Timers;

/// A queue that needs longer is judged by its rate so far.
const TIME_LIMIT: Duration = Duration::from_secs(6);

static RUN_COUNT: AtomicUsize = AtomicUsize::new(0);

fn main() {
    assert!(harness::server().is_some(), "run this through durable/tests/postgres.sh");
    let [blocking, asynchronous, graphile, apalis, node] = Sample::of([
        &|| drain_timers(harness::drain),
        &|| drain_timers(harness::drain_async),
        &|| run_on_tokio(drain_graphile),
        &|| run_on_tokio(drain_apalis),
        &drain_graphile_on_node,
    ]);
    let peers =
        [("graphile_worker", graphile), ("apalis", apalis), ("Graphile Worker on Node.js", node)];
    let fastest_rate = peers.iter().map(|(_, sample)| sample.median()).fold(0.0, f64::max);

    println!("| subject | jobs a second | over the fastest peer |\n|---|--:|--:|");
    let ours =
        [("wheelwork, blocking handlers", blocking), ("wheelwork, async handlers", asynchronous)];
    for (name, sample) in ours.iter().chain(&peers) {
        println!("| {name} | {sample} | {:.2}x |", sample.median() / fastest_rate);
    }
}

fn drain_timers(drain: fn(&Timers, usize) -> f64) -> f64 {
    let scratch = Scratch::filled(DRAINED, Keys::Rising, Duration::ZERO);
    drain(&harness::open(&scratch.location), DRAINED)
}

fn drain_graphile_on_node() -> f64 {
    let scratch = Scratch::new();
    let output = Command::new("node")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/node/drain.js"))
        .args([&scratch.location, &DRAINED.to_string(), &TIME_LIMIT.as_secs().to_string()])
        .stderr(Stdio::inherit())
        .output()
        .expect("`node` must be on the PATH");
    assert!(output.status.success(), "drain.js failed; it needs `npm install` in peers/node");
    String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
}

fn run_on_tokio(drain: impl AsyncFn(PgPool) -> f64) -> f64 {
    let scratch = Scratch::new();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { drain(PgPool::connect(&scratch.location).await.unwrap()).await })
}

/// Jobs a second. `count_unfinished` is run only after the last handler.
async fn measure_rate(
    pool: &PgPool,
    count_unfinished: &'static str,
    worker: impl Future + Send + 'static,
) -> f64 {
    sqlx::query("ANALYZE").execute(pool).await.unwrap();
    let mut observer = pool.acquire().await.unwrap().detach();
    RUN_COUNT.store(0, Relaxed);
    let start = Instant::now();
    let worker = tokio::spawn(async { drop(worker.await) });
    loop {
        assert!(!worker.is_finished(), "the worker exited early");
        let elapsed = start.elapsed();
        if RUN_COUNT.load(Relaxed) >= DRAINED || elapsed > TIME_LIMIT {
            let count = sqlx::query_scalar(count_unfinished).fetch_one(&mut observer);
            let unfinished: i64 = count.await.unwrap();
            if unfinished == 0 || elapsed > TIME_LIMIT {
                return (DRAINED as f64 - unfinished as f64) / elapsed.as_secs_f64();
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

impl TaskHandler for Order {
    const IDENTIFIER: &'static str = KIND;

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        RUN_COUNT.fetch_add(1, Relaxed);
    }
}

async fn drain_graphile(pool: PgPool) -> f64 {
    let worker = WorkerOptions::default()
        .pg_pool(pool.clone())
        .concurrency(8)
        .poll_interval(Duration::from_millis(5))
        .complete_job_batch_delay(Duration::from_millis(5))
        .local_queue(LocalQueueConfig::default().with_size(5000).with_queue_count(2))
        .listen_os_shutdown_signals(false)
        .define_job::<Order>()
        .init()
        .await
        .unwrap();
    let spec = JobSpec::default();
    let jobs: Vec<_> = (0..DRAINED).map(|n| (order(n), &spec)).collect();
    for jobs in jobs.chunks(10_000) {
        worker.create_utils().add_jobs(jobs).await.unwrap();
    }
    measure_rate(&pool, "SELECT count(*) FROM graphile_worker._private_jobs", async move {
        worker.run().await
    })
    .await
}

async fn drain_apalis(pool: PgPool) -> f64 {
    async fn handle(_: Order) -> Result<(), BoxDynError> {
        RUN_COUNT.fetch_add(1, Relaxed);
        Ok(())
    }
    PostgresStorage::setup(&pool).await.unwrap();
    let config = Config::default().queue(KIND).batch_size(20_000).lock_tasks(false);
    let mut storage = PostgresStorage::new(&pool).with_config(config);
    for first in (0..DRAINED).step_by(10_000) {
        storage.push_bulk((first..first + 10_000).map(order).collect()).await.unwrap();
    }
    let storage = storage.poll_with_interval(Duration::from_millis(5));
    measure_rate(
        &pool,
        "SELECT count(*) FROM apalis.jobs WHERE status <> 'Done'",
        WorkerBuilder::new("bench").backend(storage).concurrency(2000).build(handle).run(),
    )
    .await
}
