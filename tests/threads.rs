//! Threads sleep when idle and end when their owner does, as Linux's `/proc` sees it.
#![cfg(target_os = "linux")]

#[expect(unused, reason = "other tests use the rest")]
mod support;

use std::time::SystemTime;
use std::{fs, thread};

use parking_lot::Mutex;
use support::interfaces::{Futures, Keys, Queue, Tasks, Timers};
use support::*;
use wheelwork::{DelayQueue, Scheduler};

/// The prefix of `wheelwork-queue-tick`, which Linux truncates to 15 bytes.
const QUEUE_THREAD_PREFIX: &str = "wheelwork";

/// Held by each test that creates a queue, as the process has one thread for them all.
static QUEUE_THREAD_LOCK: Mutex<()> = Mutex::new(());

/// A value for each thread whose name begins with `prefix` and a dash.
fn read_thread_values(prefix: &str, file: &str, parse: impl Fn(&str) -> u64) -> Vec<u64> {
    let describe = |thread: fs::DirEntry| {
        let read = |file| fs::read_to_string(thread.path().join(file)).ok();
        read("comm").filter(|name| name.starts_with(&format!("{prefix}-")))?;
        read(file).map(|text| parse(&text))
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(describe).collect()
}

fn count_threads(prefix: &str) -> usize {
    read_thread_values(prefix, "comm", |_| 1).len()
}

/// The sum of one field of the threads' status.
fn sum_status_field(prefix: &str, field: &str) -> u64 {
    let value = |status: &str| {
        status.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok())
    };
    read_thread_values(prefix, "status", |status| value(status).unwrap()).iter().sum()
}

fn count_sleeps(prefix: &str) -> u64 {
    sum_status_field(prefix, "voluntary_ctxt_switches:")
}

/// In hundredths of a second.
fn get_cpu_time(prefix: &str) -> u64 {
    let time = |stat: &str| {
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    };
    read_thread_values(prefix, "stat", time).iter().sum()
}

#[test]
fn idle_threads_stay_asleep_unless_wall_deadlines_need_watching() {
    fn start_idle<T: Timers>() -> T {
        let timers = T::start("idle", None);
        timers.cancel(timers.add(SystemTime::now() + HOUR, || {}));
        timers.add(HOUR, || {});
        timers
    }
    let _guard = QUEUE_THREAD_LOCK.lock();
    let _idle = (
        start_idle::<Tasks>(),
        start_idle::<Keys>(),
        start_idle::<Queue>(),
        start_idle::<Futures>(),
    );
    let watching = Tasks::start("watching", None);
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| watching.add(SystemTime::now() + HOUR, || {})))
    });
    wait_until(|| count_threads("idle") == 6 && count_threads(QUEUE_THREAD_PREFIX) == 1);

    let read = || {
        let sum_idle = |read: fn(&str) -> u64| read("idle") + read(QUEUE_THREAD_PREFIX);
        [sum_idle(count_sleeps), sum_idle(get_cpu_time), count_sleeps("watching")]
    };
    let before = read();
    thread::sleep(secs(10));
    let after = read();
    let [idle_sleeps, idle_time, watching_sleeps] =
        [0, 1, 2].map(|index| after[index] - before[index]);
    assert!(idle_sleeps <= 3 * 7 && idle_time <= 2, "{before:?} {after:?}");
    assert!((7..=16).contains(&watching_sleeps), "{before:?} {after:?}");
}

#[test]
fn churn_does_not_keep_waking_the_ticker() {
    let timers = Tasks::start("churn", None);
    wait_until(|| count_threads("churn") == 2);
    // The pauses let a ticker that was woken leave the processor, which is what counts.
    for _ in 0..300 {
        timers.cancel(timers.add(HOUR, || {}));
        thread::sleep(us(200));
    }
    for _ in 0..300 {
        (0..1000).for_each(|_| _ = timers.add(HOUR, || {}));
        thread::sleep(us(200));
    }
    assert!(count_sleeps("churn") + sum_status_field("churn", "nonvoluntary_ctxt_switches:") < 100);
}

#[test]
fn every_thread_ends_with_its_owner() {
    fn assert_threads_end<T: Timers>(expected: usize) {
        let timers = T::start("owned", None);
        timers.add(HOUR, || {});
        wait_until(|| count_threads("owned") == expected);
        drop(timers);
        wait_until(|| count_threads("owned") == 0);
    }
    assert_threads_end::<Tasks>(2);
    let _guard = QUEUE_THREAD_LOCK.lock();
    assert_threads_end::<Queue>(1);
    assert_threads_end::<Futures>(1);
}

#[test]
fn every_thread_ends_when_a_task_drops_the_scheduler() {
    let scheduler = Scheduler::builder().name("dropped").workers(3).build().unwrap();
    wait_until(|| count_threads("dropped") == 4);
    let dropped = scheduler.handle().submit(NOW, move || drop(scheduler)).unwrap();
    run_with_timeout(|| dropped.join().unwrap());
    wait_until(|| count_threads("dropped") == 0);
}

/// Stacks so big that the address space runs out after some have been mapped.
#[test]
#[cfg(target_pointer_width = "64")]
fn a_build_that_fails_halfway_leaves_no_thread() {
    let built = Scheduler::builder().name("halfway").workers(4096).stack_size(1 << 40).build();
    assert!(matches!(built, Err(wheelwork::BuildError::Spawn(_))));
    wait_until(|| count_threads("halfway") == 0);
}

#[test]
fn queues_share_one_thread_that_ends_with_the_last() {
    let _guard = QUEUE_THREAD_LOCK.lock();
    wait_until(|| count_threads(QUEUE_THREAD_PREFIX) == 0);
    // The second round proves that the thread starts again.
    for _ in 0..2 {
        let mut queues: Vec<_> = (0..200).map(|_| DelayQueue::new().unwrap()).collect();
        for (value, queue) in queues.iter().enumerate() {
            queue.insert(ms(1), value).unwrap();
        }
        assert!(queues.iter().map(|queue| queue.recv_timeout(TIMEOUT).unwrap()).eq(0..200));
        wait_until(|| count_threads(QUEUE_THREAD_PREFIX) > 0);
        assert_eq!(count_threads(QUEUE_THREAD_PREFIX), 1);

        let last = queues.pop().unwrap();
        drop(queues);
        last.insert(ms(5), 200).unwrap();
        assert_eq!(last.recv_timeout(TIMEOUT), Ok(200));
        assert_eq!(count_threads(QUEUE_THREAD_PREFIX), 1);
        drop(last);
        wait_until(|| count_threads(QUEUE_THREAD_PREFIX) == 0);
    }
}

/// Blocks 100 threads in `block`, and asserts that each call of `release_one` wakes only a few.
fn assert_few_threads_wake(prefix: &str, block: impl Fn() + Sync, release_one: impl Fn()) {
    const THREAD_COUNT: usize = 100;
    const RELEASE_COUNT: u64 = 20;
    let (released, latch) = (Log::new(), Latch::new());
    let is_asleep = |stat: &str| u64::from(stat.split(' ').nth(2) == Some("S"));
    let wait_until_asleep =
        || wait_until(|| read_thread_values(prefix, "stat", is_asleep) == [1; THREAD_COUNT]);
    let sleep_count = thread::scope(|scope| {
        for index in 0..THREAD_COUNT {
            // The latch keeps a released thread, and so its counts, in `/proc`.
            let (block, released, wait_for_latch) = (&block, &released, latch.task());
            let run = move || (block(), released.push(()), wait_for_latch()).2;
            let builder = thread::Builder::new().name(format!("{prefix}-{index}"));
            builder.spawn_scoped(scope, run).unwrap();
        }
        wait_until_asleep();
        let before = count_sleeps(prefix);
        let release_and_wait = || (release_one(), released.wait_for(1)).0;
        for _ in 0..RELEASE_COUNT {
            release_and_wait();
            wait_until_asleep();
        }
        let sleep_count = count_sleeps(prefix) - before;
        (RELEASE_COUNT..THREAD_COUNT as u64).for_each(|_| release_and_wait());
        drop(latch);
        sleep_count
    });
    assert!(sleep_count <= 10 * RELEASE_COUNT, "{sleep_count} for {RELEASE_COUNT} releases");
}

#[test]
fn a_due_value_wakes_few_blocked_consumers() {
    let _guard = QUEUE_THREAD_LOCK.lock();
    let queue = DelayQueue::new().unwrap();
    let receive = || queue.recv_timeout(TIMEOUT).unwrap();
    assert_few_threads_wake("consumer", receive, || _ = queue.insert(ms(1), ()).unwrap());
}

#[test]
fn a_released_permit_wakes_few_blocked_producers() {
    let scheduler = Scheduler::builder().name("limited").max_pending(1).build().unwrap();
    let (handle, ids) = (scheduler.blocking(TIMEOUT), Log::new());
    let schedule = || ids.push(handle.schedule(HOUR, || {}).unwrap());
    schedule();
    assert_few_threads_wake("producer", schedule, || assert!(handle.cancel(ids.wait_for(1)[0])));
}
