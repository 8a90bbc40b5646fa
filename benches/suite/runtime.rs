//! The tokio runtime of the async workloads, and the timing of its tasks.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};

use super::measure::{compute_checksum, get_total_duration};

pub fn build_runtime(worker_count: usize) -> Runtime {
    configure_runtime(worker_count).build().unwrap()
}

/// Without the I/O driver, which would add a system call to each park.
pub fn configure_runtime(worker_count: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(worker_count).enable_time();
    // A build with this cfg runs only the alternative timer's subject.
    #[cfg(tokio_unstable)]
    builder.enable_alt_timer();
    builder
}

/// Returns `Pending` once, as a call that waits for I/O does, so that a timeout is registered.
pub fn yield_once() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |context| {
        if mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

pub struct Timing {
    pub wall: Duration,
    /// Of every thread in the process, so it includes deferred work.
    pub cpu: Duration,
}

/// Spawns `tasks`, and then times them from a common start. Task `i` must return `i`.
pub fn time_tasks<F>(runtime: &Runtime, tasks: impl Iterator<Item = F>) -> Timing
where
    F: Future<Output = usize> + Send + 'static,
{
    let (start_sender, start_receiver) = watch::channel(());
    let ready_tasks = Arc::new(Semaphore::new(0));
    let spawn = |task: F| {
        let (mut start_receiver, ready_tasks) = (start_receiver.clone(), Arc::clone(&ready_tasks));
        runtime.spawn(async move {
            ready_tasks.add_permits(1);
            start_receiver.changed().await.unwrap();
            (task.await, Instant::now())
        })
    };
    let mut handles: Vec<_> = tasks.map(spawn).collect();
    runtime.block_on(async {
        ready_tasks.acquire_many(handles.len() as u32).await.unwrap().forget();
        let (mut sum, mut intervals) = (0, Vec::with_capacity(handles.len()));
        let (start, cpu_start) = (Instant::now(), ProcessTime::now());
        start_sender.send(()).unwrap();
        // By reference, so that the tasks are freed after the timed part.
        for handle in &mut handles {
            let (index, end) = handle.await.unwrap();
            sum += index as u64;
            intervals.push(start..end);
        }
        let cpu = cpu_start.elapsed();
        assert_eq!(sum, compute_checksum(handles.len()));
        Timing { wall: get_total_duration(&intervals), cpu }
    })
}
