//! Async handlers, handlers that return errors, and limits by kind.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::Context;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Barrier, Semaphore, SemaphorePermit};
use wheelwork_durable::{Error, Outcome, State, Timer, Worker};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT, wait_until};
use crate::manual_worker::build_worker;

fn create_one_thread_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Sends its name when it is dropped.
struct DropSignal(mpsc::Sender<&'static str>);

impl Drop for DropSignal {
    fn drop(&mut self) {
        _ = self.0.send("dropped");
    }
}

async fn hang(events: mpsc::Sender<&'static str>) -> Outcome {
    events.send("started").unwrap();
    let _signal = DropSignal(events);
    pending().await
}

#[test]
fn handlers_wait_together_on_one_thread_and_shutdown_lets_them_finish() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, (0..200).map(|n| (n.to_string(), NOW, ()))).unwrap();
    create_one_thread_runtime().block_on(async {
        let (barrier, test_thread) = (Arc::new(Barrier::new(201)), std::thread::current().id());
        let shared = barrier.clone();
        let handler = move |_: Timer<()>| {
            let barrier = shared.clone();
            async move {
                barrier.wait().await;
                tokio::time::sleep(Duration::from_millis(50)).await;
                anyhow::ensure!(std::thread::current().id() == test_thread);
                Ok(())
            }
        };
        let worker = timers.worker().on_async(KIND, handler).start().unwrap();
        tokio::time::timeout(TEST_TIMEOUT, barrier.wait()).await.unwrap();
        worker.shutdown_async().await.unwrap();
    });
    assert_eq!(database.count("true"), 0);
}

#[test]
fn blocking_shutdown_does_not_wait_for_handlers_that_need_its_thread() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    create_one_thread_runtime().block_on(async {
        let barrier = Arc::new(Barrier::new(2));
        let shared = barrier.clone();
        let handler = move |_: Timer<()>| {
            let barrier = shared.clone();
            async move {
                barrier.wait().await;
                barrier.wait().await;
                Outcome::Done
            }
        };
        let worker = build_worker(&timers).on_async(KIND, handler).start().unwrap();
        barrier.wait().await;
        assert_eq!(worker.shutdown_timeout(TEST_TIMEOUT), Err(Error::StillRunning(1)));
        // The handler goes on, and its outcome is stored.
        tokio::time::timeout(TEST_TIMEOUT, barrier.wait()).await.unwrap();
        tokio::task::yield_now().await;
    });
    database.wait_for(0, "true");
}

#[test]
fn error_panic_and_timeout_are_stored_and_retried_later() {
    let database = Database::new();
    let (timers, runtime, (events, received)) =
        (database.open(), Runtime::new().unwrap(), mpsc::channel());
    let _context = runtime.enter();
    let _worker = build_worker(&timers)
        .backoff(HOUR)
        .handler_timeout(Duration::from_millis(300))
        .on("blocking", |_: Timer<()>| Err::<Outcome, _>("out of stock"))
        .on_async("error", async |_: Timer<()>| Err::<(), _>(std::fmt::Error).context("charging"))
        .on_async("panic", async |_: Timer<()>| panic!("broken"))
        .on_async("timeout", move |_: Timer<()>| hang(events.clone()))
        .start()
        .unwrap();
    let cases = [
        ("blocking", "out of stock"),
        ("error", "charging: an error occurred when formatting an argument"),
        ("panic", "the handler panicked: broken"),
        ("timeout", "the handler did not return within 300ms"),
    ];
    cases.iter().for_each(|(kind, _)| timers.schedule(kind, "a", NOW, &()).unwrap());
    database.wait_for(4, "last_error IS NOT NULL AND token IS NULL");
    for (kind, error) in cases {
        let info = timers.get(kind, "a").unwrap().unwrap();
        assert_eq!(
            (info.state, info.attempts, info.last_error.unwrap()),
            (State::Waiting, 1, error.into())
        );
        assert!((HOUR - TEST_TIMEOUT..HOUR * 5 / 4).contains(&info.time_left));
    }
    assert_eq!(received.try_iter().collect::<Vec<_>>(), ["started", "dropped"]);
}

/// Counts the running handlers of one kind, which each wait for a permit.
struct KindLoad {
    permits: Semaphore,
    running_count: AtomicUsize,
}

#[test]
fn concurrency_limits_are_reached_and_never_exceeded() {
    let database = Database::new();
    let (timers, runtime) = (database.open(), Runtime::new().unwrap());
    let _context = runtime.enter();
    let create_load = |_| KindLoad { permits: Semaphore::new(0), running_count: 0.into() };
    let loads: Arc<[KindLoad; 3]> = Arc::new(std::array::from_fn(create_load));
    let async_count = Arc::new(AtomicUsize::new(0));
    let create_handler = |index: usize, limit: usize, is_async: bool| {
        let (loads, async_count) = (loads.clone(), async_count.clone());
        move |_: Timer<()>| {
            let (loads, async_count) = (loads.clone(), async_count.clone());
            async move {
                let KindLoad { permits, running_count } = &loads[index];
                let is_over_kind_limit = running_count.fetch_add(1, SeqCst) >= limit;
                let is_over_total_limit = is_async && async_count.fetch_add(1, SeqCst) >= 50;
                let is_over_limit = is_over_kind_limit || is_over_total_limit;
                if !is_over_limit {
                    _ = permits.acquire().await.map(SemaphorePermit::forget);
                }
                async_count.fetch_sub(usize::from(is_async), SeqCst);
                running_count.fetch_sub(1, SeqCst);
                if is_over_limit { Outcome::Park(String::new()) } else { Outcome::Done }
            }
        }
    };
    for kind in ["blocking", "limited", "other"] {
        timers.schedule_all(kind, (0..400).map(|n| (n.to_string(), NOW, ()))).unwrap();
    }
    let (blocking, handle) = (create_handler(0, 3, false), runtime.handle().clone());
    let _worker = build_worker(&timers)
        .on("blocking", move |timer| handle.block_on(blocking(timer)))
        .on_async("limited", create_handler(1, 4, true))
        .on_async("other", create_handler(2, 50, true))
        .lease(TEST_TIMEOUT)
        .threads(8)
        .concurrency(50)
        .kind_concurrency("blocking", 3)
        .kind_concurrency("limited", 4)
        .start()
        .unwrap();
    let get_counts = || loads.each_ref().map(|load| load.running_count.load(SeqCst));
    wait_until("each limit is reached", || get_counts() == [3, 4, 46]);

    // Short runs make the worker claim ahead, and the handlers after them wait again.
    loads.iter().for_each(|load| load.permits.add_permits(200));
    let mut sql = database.sql();
    wait_until("the limits are reached again", || {
        let is_waiting = |index: usize| loads[index].permits.available_permits() == 0;
        let is_full = get_counts()[0] == 3 && async_count.load(SeqCst) == 50;
        (is_waiting(0) && is_waiting(2) && is_full) || sql.count("visible_at IS NULL") > 0
    });
    loads.iter().for_each(|load| load.permits.close());
    database.wait_for(0, "visible_at IS NOT NULL");
    assert_eq!(database.count("true"), 0, "handlers that started over a limit park their timers");
}

#[test]
fn shutdown_that_runs_out_of_time_drops_its_handlers() {
    let database = Database::new();
    let (timers, runtime, (events, received)) =
        (database.open(), Runtime::new().unwrap(), mpsc::channel());
    let _context = runtime.enter();
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    let builder = build_worker(&timers).on_async(KIND, move |_: Timer<()>| hang(events.clone()));
    let worker = builder.start().unwrap();
    assert_eq!(received.recv_timeout(TEST_TIMEOUT), Ok("started"));
    assert!(runtime.block_on(worker.shutdown_timeout_async(NOW)).is_err());
    assert_eq!(received.recv_timeout(TEST_TIMEOUT), Ok("dropped"));
    assert_eq!(database.count("token IS NOT NULL"), 1);
}

#[test]
fn worker_whose_runtime_has_shut_down_keeps_no_timer() {
    let database = Database::new();
    let (timers, runtime, (events, received)) =
        (database.open(), Runtime::new().unwrap(), mpsc::channel());
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    let builder = build_worker(&timers).on_async(KIND, move |_: Timer<()>| hang(events.clone()));
    let worker = runtime.block_on(async { builder.start() }).unwrap();
    assert_eq!(received.recv_timeout(TEST_TIMEOUT), Ok("started"));
    drop(runtime);
    database.wait_for(1, "token IS NULL AND last_error = 'the handler''s runtime shut down'");
    assert_eq!(worker.shutdown(), Ok(()));
}

#[test]
fn async_handler_can_shut_down_its_own_worker() {
    let database = Database::new();
    let (timers, runtime) = (database.open(), Runtime::new().unwrap());
    let _context = runtime.enter();
    let slot: Arc<Mutex<Option<Worker>>> = Arc::default();
    let shared = slot.clone();
    let handler = move |_: Timer<()>| {
        let worker = shared.lock().unwrap().take().unwrap();
        async move { worker.shutdown_async().await }
    };
    *slot.lock().unwrap() = Some(build_worker(&timers).on_async(KIND, handler).start().unwrap());
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    database.wait_for(0, "true");
}

#[test]
fn unusable_async_settings_are_refused() {
    let database = Database::new();
    let timers = database.open();
    let create_builder = || timers.worker().on_async(KIND, async |_: Timer<()>| Outcome::Done);
    let cases = [
        (create_builder(), "a worker with async handlers must be started inside a tokio runtime"),
        (create_builder().concurrency(0), "concurrency must be in 1..=100000, got 0"),
        (
            create_builder().kind_concurrency(KIND, 0),
            "kind_concurrency of \"job\" must be in 1..=100000, got 0",
        ),
        (
            create_builder().kind_concurrency("jbo", 1),
            "kind_concurrency names \"jbo\", which has no handler",
        ),
        (
            create_builder().on(KIND, |_: Timer<()>| Outcome::Done),
            "the kind \"job\" has two handlers",
        ),
    ];
    for (builder, expected) in cases {
        assert_eq!(builder.start().unwrap_err().to_string(), expected);
    }
}

#[test]
fn worker_whose_runtime_is_blocked_stops_claiming() {
    let database = Database::new();
    let (timers, runtime) = (database.open(), create_one_thread_runtime());
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    let (ran, mut runs) = tokio::sync::mpsc::unbounded_channel();
    let builder = build_worker(&timers)
        .on_async(KIND, move |timer: Timer<()>| std::future::ready(ran.send(timer.attempt)));
    let _worker = runtime.block_on(async { builder.start() }).unwrap();
    let (mut sql, mut unclaimed_count) = (database.sql(), 0);
    wait_until("the timer stays unclaimed", || {
        unclaimed_count = if sql.count("token IS NULL") == 1 { unclaimed_count + 1 } else { 0 };
        unclaimed_count == 100
    });
    assert_eq!(runtime.block_on(runs.recv()), Some(1));
}
