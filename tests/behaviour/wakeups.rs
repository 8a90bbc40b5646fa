//! How many wakers an expiry wakes, and what replaces a wake-up that is not used.

use std::pin::Pin;
use std::task::Poll;

use wheelwork::future::Timer;
use wheelwork::{DelayQueue, ManualClock};

use crate::support::*;

const WAITER_COUNT: usize = 500;
const EXPIRY_COUNT: usize = 50;

/// Polls `futures` as an executor would, through `EXPIRY_COUNT` seconds that each start with
/// `before_second`. Asserts that one completes in each second, after at most `max_polls` polls.
fn assert_polls_per_expiry<F: Future>(
    clock: &ManualClock,
    futures: impl Iterator<Item = F>,
    before_second: impl Fn(),
    max_polls: usize,
) {
    let mut futures: Vec<Pin<Box<F>>> = futures.map(Box::pin).collect();
    let woken = Log::new();
    let mut poll = |index: usize| {
        let woken = woken.clone();
        poll_with(&mut futures[index], &waker(move || woken.push(index))).is_ready()
    };
    assert!(!(0..WAITER_COUNT).any(&mut poll));
    for _ in 0..EXPIRY_COUNT {
        before_second();
        clock.advance(secs(1));
        let indices = woken.take();
        assert!(indices.len() <= max_polls, "{} polls for one expiry", indices.len());
        assert_eq!(indices.into_iter().filter(|&index| poll(index)).count(), 1);
    }
}

#[test]
fn a_due_value_wakes_few_consumers() {
    for kind in ClockKind::ALL {
        let clock = ManualClock::new();
        let queue = DelayQueue::builder().clock(clock.clone()).build().unwrap();
        let insert = || _ = queue.insert(kind.create_deadline(&clock, secs(1)), ()).unwrap();
        assert_polls_per_expiry(&clock, (0..WAITER_COUNT).map(|_| queue.recv_async()), insert, 2);
    }
}

#[test]
fn an_expiry_wakes_only_its_own_sleep_or_join_handle() {
    for kind in ClockKind::ALL {
        let (scheduler, clock) = manual();
        let timer = Timer::builder().clock(clock.clone()).build().unwrap();
        let deadlines =
            || (1..=WAITER_COUNT as u64).map(|delay| kind.create_deadline(&clock, secs(delay)));
        assert_polls_per_expiry(&clock, deadlines().map(|when| timer.sleep(when)), || {}, 1);
        let tasks = deadlines().map(|when| scheduler.submit(when, || {}).unwrap());
        assert_polls_per_expiry(&clock, tasks, || {}, 1);
    }
}

#[test]
fn woken_consumers_that_are_never_polled_strand_no_value() {
    for (kind, stalled_count) in
        ClockKind::ALL.into_iter().flat_map(|kind| [(kind, 1), (kind, 3), (kind, 20)])
    {
        let clock = ManualClock::new();
        let queue = DelayQueue::builder().clock(clock.clone()).build().unwrap();
        let (stalled_poller, active_poller) = (Poller::new(), Poller::new());
        let mut stalled: Vec<_> =
            (0..stalled_count).map(|_| Box::pin(queue.recv_async())).collect();
        assert!(stalled.iter_mut().all(|receive| stalled_poller.poll(receive).is_pending()));
        let mut active = Box::pin(queue.recv_async());
        assert!(active_poller.poll(&mut active).is_pending());

        queue.insert(kind.create_deadline(&clock, secs(1)), 7).unwrap();
        clock.advance(secs(2));
        assert_eq!(active_poller.wakes(), 1, "{kind:?}, {stalled_count} stalled consumers");
        assert_eq!(active_poller.poll(&mut active), Poll::Ready(Ok(7)));
    }
}

#[test]
fn a_blocked_thread_receives_the_value_that_a_stalled_consumer_was_woken_for() {
    let (queue, poller) = (DelayQueue::new().unwrap(), Poller::new());
    let mut stalled = Box::pin(queue.recv_async());
    assert!(poller.poll(&mut stalled).is_pending());
    queue.insert(ms(20), 7).unwrap();
    let consumer = queue.clone();
    assert_eq!(run_with_timeout(move || consumer.recv()), Ok(7));
}
