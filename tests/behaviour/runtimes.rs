//! One async suite under each runtime.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::{Instant, UNIX_EPOCH};

use futures::StreamExt;
use futures::future::{join_all, select};
use wheelwork::future::{interval, interval_at, sleep, sleep_until, timeout, timeout_at};
use wheelwork::{DelayQueue, Missed, Scheduler};

use crate::support::*;

async fn suite() {
    let start = Instant::now();
    let sleep_for = |delay| async move {
        sleep_until(start + delay).await;
        assert!(start.elapsed() >= delay);
    };
    join_all((0..1000).map(|step| sleep_for(us(step * 20)))).await;

    assert_eq!(timeout(HOUR, sleep(ms(2))).await, Ok(()));
    let elapsed = timeout_at(Instant::now() + ms(2), pending::<()>()).await.unwrap_err();
    assert_eq!(io::Error::from(elapsed).kind(), io::ErrorKind::TimedOut);

    let mut idle = pin!(sleep(HOUR));
    assert!(futures::poll!(idle.as_mut()).is_pending());
    idle.as_mut().reset(Instant::now() + ms(2));
    idle.await;

    let ticks: Vec<_> = interval(ms(2)).take(4).collect().await;
    assert!(
        ticks
            .windows(2)
            .all(|pair| pair[1] > pair[0] && (pair[1] - pair[0]).as_nanos() % 2_000_000 == 0)
    );

    let scheduler = Scheduler::builder().workers(1).build().unwrap();
    assert_eq!(scheduler.submit(ms(2), || 7).unwrap().await.unwrap(), 7);

    let queue = DelayQueue::new().unwrap();
    let id = queue.insert(HOUR, "value").unwrap();
    assert!(timeout(ms(2), queue.recv_async()).await.is_err());
    assert!(queue.reschedule(id, ms(2)));
    assert_eq!(queue.recv_async().await, Ok("value"));

    let mut postponed = sleep(ms(2));
    let _ = futures::poll!(&mut postponed);
    let deadline = Instant::now() + ms(15);
    postponed.reset(deadline);
    postponed.await;
    assert!(Instant::now() >= deadline);

    yielding_suite().await;
}

/// Runs `work` in a loop that never waits, beside a future that needs a turn on the same task.
async fn assert_yields<F: Future>(mut work: impl FnMut() -> F) {
    let mut poll_count = 0;
    let count_polls = poll_fn(|_| {
        poll_count += 1;
        if poll_count == 3 { Poll::Ready(()) } else { Poll::Pending }
    });
    let repeat_work = async {
        for _ in 0..10_000 {
            work().await;
        }
        panic!("10,000 rounds did not yield twice");
    };
    select(pin!(count_polls), pin!(repeat_work)).await;
}

async fn yielding_suite() {
    assert_yields(|| sleep(NOW)).await;
    assert_yields(|| select(sleep(NOW), sleep(NOW))).await;
    assert_yields(|| select(sleep(HOUR), sleep(NOW))).await;
    assert_yields(|| timeout(NOW, pending::<()>())).await;
    assert_yields(|| timeout(NOW, async { (sleep(NOW).await, pending::<()>().await) })).await;

    let mut overdue = interval_at(UNIX_EPOCH, ms(1));
    overdue.set_missed_tick_behavior(Missed::Burst);
    let overdue = futures::lock::Mutex::new(overdue);
    assert_yields(|| async { overdue.lock().await.next().await }).await;

    let queue = DelayQueue::new().unwrap();
    assert_yields(|| (queue.insert(NOW, ()).unwrap(), queue.recv_async()).1).await;
    drop(queue.close());
    assert_yields(|| queue.recv_async()).await;

    let scheduler = Scheduler::new().unwrap();
    assert_yields(|| {
        let cancelled = scheduler.submit(HOUR, || {}).unwrap();
        assert!(cancelled.cancel());
        cancelled
    })
    .await;

    // Slow rounds yield by time, long before the count is reached.
    let (mut ticks, mut round_count) = (interval(ms(3)), 0);
    let slow_loop = async {
        while round_count < 40 {
            ticks.tick().await;
            std::thread::sleep(ms(7));
            round_count += 1;
        }
    };
    assert!(timeout(ms(60), slow_loop).await.is_err());
}

/// None has tokio's own timer switched on.
fn on_tokio(mut builder: tokio::runtime::Builder, test: impl Future<Output = ()> + Send + 'static) {
    run_with_timeout(move || {
        let runtime = builder.enable_io().build().unwrap();
        runtime.block_on(runtime.spawn(test)).unwrap();
    });
}

#[test]
fn the_suite_passes_on_tokio_with_one_thread() {
    on_tokio(tokio::runtime::Builder::new_current_thread(), suite());
}

#[test]
fn the_suite_passes_on_tokio_with_many_threads() {
    on_tokio(tokio::runtime::Builder::new_multi_thread(), suite());
}

#[test]
fn the_suite_passes_on_smol() {
    run_with_timeout(|| smol::block_on(smol::spawn(suite())));
}

#[test]
fn the_suite_passes_on_the_futures_executor() {
    run_with_timeout(|| futures::executor::block_on(suite()));
}

#[test]
fn a_loop_of_elapsed_sleeps_lets_another_task_run() {
    on_tokio(tokio::runtime::Builder::new_current_thread(), async {
        let other = tokio::spawn(async {});
        while !other.is_finished() {
            sleep(NOW).await;
        }
    });
}

#[test]
fn a_timeout_ends_a_future_that_uses_up_tokios_budget() {
    on_tokio(tokio::runtime::Builder::new_current_thread(), async {
        let greedy = async {
            loop {
                tokio::task::consume_budget().await;
            }
        };
        assert!(timeout(ms(5), greedy).await.is_err());
    });
}
