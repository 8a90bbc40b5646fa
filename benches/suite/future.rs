//! Workloads for async timers. All run in tasks on a runtime's workers, which is where
//! tokio's alternative timer has its fast path.

use std::future::poll_fn;
use std::hint::black_box;
use std::iter::Cycle;
use std::pin::Pin;
use std::slice;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::sync::Barrier;

use super::measure::{
    compute_checksum, compute_medians, create_rng, get_total_duration, to_nanos_per_operation,
};
use super::runtime::{build_runtime, time_tasks, yield_once};
use super::scale::{Figure, K, M, Scale};
use super::timers::{AsyncTimer, ResettableTimer};

const MINUTE: Duration = Duration::from_secs(60);
/// Operations between two yields, in which the runtime does the work that it has deferred.
const BATCH_SIZE: usize = 256;

/// A prime, so that a sleep gets another waker in each pass.
const WAKER_COUNT: usize = 251;

/// Stands for a task whose sleeps never expire.
struct IdleTask;

impl Wake for IdleTask {
    fn wake(self: Arc<Self>) {
        unreachable!("a sleep of a minute has expired");
    }
}

/// A sleep in its own allocation, as it is in a task.
type Slot<S> = Pin<Box<Option<S>>>;

/// Drops a live sleep, creates another and polls it once.
pub fn measure_create<T: AsyncTimer>(scale: Scale) -> Vec<Figure> {
    measure_rearming::<false, _>(scale, |slot, delay| slot.set(Some(T::sleep(delay))))
}

/// [`measure_create`], with another waker than the dropped sleep had, as in another task.
pub fn measure_handover<T: AsyncTimer>(scale: Scale) -> Vec<Figure> {
    measure_rearming::<true, _>(scale, |slot, delay| slot.set(Some(T::sleep(delay))))
}

/// Resets a live sleep to a minute ahead and polls it, as an idle timeout does.
pub fn measure_reset<T: ResettableTimer>(scale: Scale) -> Vec<Figure> {
    measure_rearming::<false, _>(scale, |slot, delay| match slot.as_mut().as_pin_mut() {
        Some(sleep) => T::reset(sleep, delay),
        None => slot.set(Some(T::create_resettable(delay))),
    })
}

/// One task per worker rearms and polls its sleeps in random order.
fn measure_rearming<const CHANGES_WAKER: bool, S: Future<Output = ()> + Send + 'static>(
    scale: Scale,
    rearm: impl Fn(&mut Slot<S>, Duration) + Copy + Send + Sync + 'static,
) -> Vec<Figure> {
    let runtime = build_runtime(scale.threads);
    let pass_count = scale.count_passes(1500 * K);
    let barrier = Arc::new(Barrier::new(scale.threads));
    let spawn = |thread| {
        let barrier = Arc::clone(&barrier);
        runtime.spawn(async move {
            let mut slots: Vec<_> =
                scale.get_partition(thread).map(|index| (Box::pin(None), index)).collect();
            let create_waker = |_| Waker::from(Arc::new(IdleTask));
            let wakers =
                Vec::from_iter((0..WAKER_COUNT).filter(|_| CHANGES_WAKER).map(create_waker));
            let wakers = &mut wakers.iter().cycle();
            rearm_all(&mut slots, wakers, rearm).await;
            create_rng().shuffle(&mut slots);

            barrier.wait().await;
            let (start, cpu_start, mut sum) = (Instant::now(), ProcessTime::now(), 0);
            for _ in 0..pass_count {
                sum += rearm_all(&mut slots, wakers, rearm).await;
            }
            let (interval, cpu) = (start..Instant::now(), cpu_start.elapsed());

            barrier.wait().await;
            expire_all(&mut slots, rearm).await;
            (interval, cpu, sum)
        })
    };
    let tasks: Vec<_> = (0..scale.threads).map(spawn).collect();
    let (intervals, cpu_times, sums): (Vec<_>, Vec<_>, Vec<_>) =
        tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).collect();
    assert_eq!(sums.iter().sum::<u64>(), pass_count as u64 * compute_checksum(scale.timers));
    let operation_count = pass_count * scale.timers;
    vec![
        ("sleep, ns", to_nanos_per_operation(get_total_duration(&intervals), operation_count)),
        (
            "CPU time, ns",
            to_nanos_per_operation(cpu_times.into_iter().max().unwrap(), operation_count),
        ),
    ]
}

/// Returns the sum of the indices whose sleeps are pending.
async fn rearm_all<S: Future<Output = ()>>(
    slots: &mut [(Slot<S>, usize)],
    wakers: &mut Cycle<slice::Iter<'_, Waker>>,
    rearm: impl Fn(&mut Slot<S>, Duration),
) -> u64 {
    let mut sum = 0;
    for batch in slots.chunks_mut(BATCH_SIZE) {
        let rearm = &rearm;
        let rearm_batch = |context: &mut Context<'_>| {
            for (slot, index) in &mut *batch {
                rearm(slot, MINUTE);
                let context = &mut Context::from_waker(wakers.next().unwrap_or(context.waker()));
                let poll = slot.as_mut().as_pin_mut().unwrap().poll(context);
                assert!(poll.is_pending(), "sleep {index} ended before its deadline");
                sum += *index as u64;
            }
            Poll::Ready(())
        };
        poll_fn(rearm_batch).await;
        tokio::task::yield_now().await;
    }
    sum
}

/// Checks that every sleep can still end.
async fn expire_all<S: Future<Output = ()>>(
    slots: &mut [(Slot<S>, usize)],
    rearm: impl Fn(&mut Slot<S>, Duration),
) {
    let mut pending_sleeps = Vec::new();
    for (slot, _) in slots {
        rearm(slot, Duration::from_millis(1));
        let mut sleep = slot.as_mut().as_pin_mut().unwrap();
        // Some subjects start the delay only at the first poll.
        if poll_fn(|context| Poll::Ready(sleep.as_mut().poll(context))).await.is_pending() {
            pending_sleeps.push(sleep);
        }
    }
    for sleep in pending_sleeps {
        sleep.await;
    }
}

/// What `timeout` adds to a call that is pending once. `scale.timers` tasks make the calls.
pub fn measure_timeout<T: AsyncTimer>(scale: Scale) -> Vec<Figure> {
    async fn echo(value: usize) -> usize {
        yield_once().await;
        black_box(value)
    }
    let runtime = build_runtime(scale.threads);
    let calls_per_task = scale.count_passes(M);
    let call_count = calls_per_task * scale.timers;
    let measure_pair = |_| {
        let plain = (0..scale.timers).map(|index| call_repeatedly(index, calls_per_task, echo));
        let plain = to_nanos_per_operation(time_tasks(&runtime, plain).wall, call_count);
        let call = |value| async move { T::timeout(MINUTE, echo(value)).await.unwrap() };
        let limited = (0..scale.timers).map(|index| call_repeatedly(index, calls_per_task, call));
        let limited = to_nanos_per_operation(time_tasks(&runtime, limited).wall, call_count);
        vec![("overhead, ns", limited - plain), ("call with a timeout, ns", limited)]
    };
    compute_medians(&Vec::from_iter((0..3).map(measure_pair)))
}

async fn call_repeatedly<F: Future<Output = usize>>(
    mut value: usize,
    call_count: usize,
    call: impl Fn(usize) -> F,
) -> usize {
    for _ in 0..call_count {
        value = call(value).await;
    }
    value
}

/// Each task sleeps four times, for 100 to 500 ms.
pub fn measure_wake<T: AsyncTimer>(scale: Scale) -> Vec<Figure> {
    const SLEEP_COUNT: usize = 4;
    let mut rng = create_rng();
    let tasks = (0..scale.timers).map(|index| {
        let delays = [(); SLEEP_COUNT].map(|()| scale.scale_millis(rng.u64(100..500)));
        async move {
            let earliest_end = Instant::now() + delays.iter().sum::<Duration>();
            for delay in delays {
                T::sleep(delay).await;
            }
            assert!(Instant::now() >= earliest_end, "task {index} woke before its deadline");
            index
        }
    });
    let cpu = time_tasks(&build_runtime(scale.threads), tasks).cpu;
    vec![("CPU time, ns", to_nanos_per_operation(cpu, SLEEP_COUNT * scale.timers))]
}
