//! Holds a million idle-connection timeouts, touches them at random, and prints the CPU time and
//! memory that wheelwork and tokio need, each in its own process.
//!
//! Options: `--connections COUNT` and `--timeout-ms MILLISECONDS`.

use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use cpu_time::ProcessTime;
use tokio::sync::mpsc;

const TOUCHES_PER_CONNECTION: usize = 5;

/// Every tenth connection is never touched.
const IDLE_STRIDE: usize = 10;

trait IdleTimeout: Future<Output = ()> {
    fn create(deadline: Instant) -> Self;
    fn postpone(self: Pin<&mut Self>, deadline: Instant);
}

impl IdleTimeout for wheelwork::future::Sleep {
    fn create(deadline: Instant) -> Self {
        wheelwork::future::sleep_until(deadline)
    }

    fn postpone(mut self: Pin<&mut Self>, deadline: Instant) {
        self.reset(deadline);
    }
}

impl IdleTimeout for tokio::time::Sleep {
    fn create(deadline: Instant) -> Self {
        tokio::time::sleep_until(deadline.into())
    }

    fn postpone(self: Pin<&mut Self>, deadline: Instant) {
        self.reset(deadline.into());
    }
}

/// Replaces a task per connection, whose cost would hide the timer's.
struct ConnectionWaker {
    index: usize,
    woken: mpsc::UnboundedSender<usize>,
}

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        // The receiver is gone once the measurement has ended.
        let _ = self.woken.send(self.index);
    }
}

struct Connection<T> {
    /// `None` while it is closed.
    sleep: Option<Pin<Box<T>>>,
    deadline: Instant,
    waker: Waker,
}

impl<T: IdleTimeout> Connection<T> {
    /// Opens the connection or postpones its timeout.
    fn touch(&mut self, timeout: Duration) {
        self.deadline = Instant::now() + timeout;
        match &mut self.sleep {
            Some(sleep) => sleep.as_mut().postpone(self.deadline),
            None => self.sleep = Some(Box::pin(T::create(self.deadline))),
        }
        self.close_if_expired();
    }

    /// Polls the timeout, as the `select!` of a connection's task would.
    fn close_if_expired(&mut self) {
        let mut context = Context::from_waker(&self.waker);
        if self.sleep.take_if(|sleep| sleep.as_mut().poll(&mut context).is_ready()).is_some() {
            assert!(Instant::now() >= self.deadline, "a connection expired before its deadline");
        }
    }
}

fn get_resident_bytes() -> Result<usize> {
    Ok(memory_stats::memory_stats().context("memory statistics are unavailable")?.physical_mem)
}

async fn measure_subject<T: IdleTimeout>(
    name: &str,
    count: usize,
    timeout: Duration,
) -> Result<()> {
    let (sender, mut woken) = mpsc::unbounded_channel();
    let create_connection = |index| Connection::<T> {
        sleep: None,
        deadline: Instant::now(),
        waker: Arc::new(ConnectionWaker { index, woken: sender.clone() }).into(),
    };
    let mut connections: Vec<_> = (0..count).map(create_connection).collect();
    let (baseline_bytes, cpu_start) = (get_resident_bytes()?, ProcessTime::now());

    // Outside the cooperative budget, or tokio's polls would return before doing any work.
    let run_workload = tokio::task::coop::unconstrained(async {
        connections.iter_mut().for_each(|connection| connection.touch(timeout));
        let open_cpu = cpu_start.elapsed();
        tokio::time::sleep(timeout / 2).await;

        let mut rng = fastrand::Rng::with_seed(1);
        let indices = std::iter::repeat_with(|| rng.usize(..count));
        let active_indices = indices.filter(|index| !index.is_multiple_of(IDLE_STRIDE));
        for index in active_indices.take(count * TOUCHES_PER_CONNECTION) {
            connections[index].touch(timeout);
        }
        let (touch_cpu, resident_bytes) = (cpu_start.elapsed() - open_cpu, get_resident_bytes()?);

        // A connection closes only after a wake-up, so a lost one leaves it open.
        for idle_index in (0..count).step_by(IDLE_STRIDE) {
            while connections[idle_index].sleep.is_some() {
                let index = woken.recv().await.context("the wake-up channel closed")?;
                connections[index].close_if_expired();
            }
        }
        anyhow::Ok((open_cpu, touch_cpu, resident_bytes))
    });
    let (open_cpu, touch_cpu, resident_bytes) =
        tokio::time::timeout(timeout + Duration::from_secs(120), run_workload)
            .await
            .context("an idle connection never expired")??;

    let closed_count = connections.iter().filter(|connection| connection.sleep.is_none()).count();
    connections.iter_mut().for_each(|connection| connection.sleep = None);
    let total_cpu = cpu_start.elapsed();
    let [open_ms, touch_ms, close_ms, total_ms] =
        [open_cpu, touch_cpu, total_cpu - open_cpu - touch_cpu, total_cpu]
            .map(|cpu| cpu.as_millis());
    let megabytes = resident_bytes.saturating_sub(baseline_bytes) as f64 / 1e6;
    println!(
        "{name:<10}{open_ms:>8}{touch_ms:>8}{close_ms:>8}{total_ms:>8}{megabytes:>12.1}{closed_count:>10}"
    );
    Ok(())
}

fn main() -> Result<()> {
    let mut arguments = pico_args::Arguments::from_env();
    let count = arguments.opt_value_from_str("--connections")?.unwrap_or(1_000_000);
    let timeout_ms = arguments.opt_value_from_str("--timeout-ms")?.unwrap_or(10_000);
    let subject: Option<String> = arguments.opt_value_from_str("--subject")?;
    let unknown = arguments.finish();
    ensure!(unknown.is_empty(), "unknown arguments: {unknown:?}");
    ensure!(count >= IDLE_STRIDE, "--connections must be at least {IDLE_STRIDE}, got {count}");

    let Some(name) = subject else {
        println!("{count} connections, {} touches; CPU time in ms", count * TOUCHES_PER_CONNECTION);
        println!("timer         open   touch   close   total  memory, MB   expired");
        for name in ["wheelwork", "tokio"] {
            let mut child = Command::new(std::env::current_exe()?);
            let status = child.args(std::env::args().skip(1)).args(["--subject", name]).status()?;
            ensure!(status.success(), "the process for {name} failed: {status}");
        }
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    let timeout = Duration::from_millis(timeout_ms);
    match &*name {
        "wheelwork" => {
            runtime.block_on(measure_subject::<wheelwork::future::Sleep>(&name, count, timeout))
        }
        "tokio" => runtime.block_on(measure_subject::<tokio::time::Sleep>(&name, count, timeout)),
        _ => bail!("--subject must be wheelwork or tokio, got {name}"),
    }
}
