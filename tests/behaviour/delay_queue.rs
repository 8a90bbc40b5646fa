//! The delay queue.

use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use wheelwork::{Closed, DelayQueue, ManualClock, RecvTimeoutError, TryRecvError};

use crate::support::*;

fn build_queue(limit: usize) -> (DelayQueue<u64>, ManualClock) {
    let clock = ManualClock::new();
    (DelayQueue::builder().clock(clock.clone()).max_pending(limit).build().unwrap(), clock)
}

#[test]
fn a_due_value_can_be_cancelled_or_moved_until_it_is_received() {
    let (queue, clock) = build_queue(9);
    let [first, second, third] = [1, 2, 3].map(|value| queue.insert(secs(1), value).unwrap());
    assert_eq!(queue.try_recv(), Err(TryRecvError::Empty));
    clock.advance(HOUR);
    assert_eq!((queue.len(), queue.try_recv()), (3, Ok(1)));
    assert_eq!((queue.cancel(first), queue.cancel(second)), (None, Some(2)));
    assert!(queue.reschedule(third, secs(1)));
    let start = Instant::now();
    assert_eq!(queue.recv_timeout(ms(5)), Err(RecvTimeoutError::Timeout));
    assert!(start.elapsed() >= ms(5));
    clock.advance(secs(1));
    assert_eq!(queue.recv_timeout(Duration::MAX), Ok(3));
    assert!(queue.is_empty());
}

#[test]
fn close_returns_the_rest_and_releases_every_consumer() {
    let (queue, _) = build_queue(9);
    [3, 1, 2].into_iter().for_each(|value| _ = queue.insert(secs(value), value).unwrap());
    let (blocked, poller) = (queue.clone(), Poller::new());
    let consumer = thread::spawn(move || blocked.recv());
    let mut receive = Box::pin(queue.recv_async());
    assert!(poller.poll(&mut receive).is_pending());

    assert_eq!((queue.close(), queue.close()), (vec![1, 2, 3], vec![]));
    assert_eq!(run_with_timeout(|| consumer.join().unwrap()), Err(Closed));
    assert_eq!((poller.wakes(), poller.poll(&mut receive)), (1, Poll::Ready(Err(Closed))));
    assert_eq!(
        (queue.try_recv(), queue.recv_timeout(NOW)),
        (Err(TryRecvError::Closed), Err(RecvTimeoutError::Closed))
    );
    assert!(queue.insert(NOW, 4).unwrap_err().is_shut_down());
}

#[test]
fn a_full_queue_refuses_or_blocks_until_a_value_leaves() {
    let (queue, _) = build_queue(1);
    queue.cancel(queue.insert(HOUR, 0).unwrap());
    queue.insert(NOW, 1).unwrap();
    assert_eq!(queue.insert(NOW, 2).unwrap_err().into_inner(), 2);
    let blocking_handle = queue.blocking(TIMEOUT);
    let producer = thread::spawn(move || blocking_handle.insert(NOW, 3).is_ok());
    assert_eq!([(); 2].map(|()| queue.recv_timeout(TIMEOUT)), [Ok(1), Ok(3)]);
    assert!(producer.join().unwrap());
}

#[test]
fn a_woken_receive_that_is_dropped_or_forgotten_costs_others_nothing() {
    let (queue, clock) = build_queue(9);
    let pollers = [(); 3].map(|()| Poller::new());
    let mut receives = pollers.each_ref().map(|poller| {
        let mut receive = Box::pin(queue.recv_async());
        assert!(poller.poll(&mut receive).is_pending());
        Some(receive)
    });
    queue.insert(secs(1), 7).unwrap();
    clock.advance(secs(1));
    receives[0] = None;
    assert_eq!(pollers[2].wakes(), 1);
    assert_eq!(pollers[2].poll(receives[2].as_mut().unwrap()), Poll::Ready(Ok(7)));

    assert!(pollers[1].poll(receives[1].as_mut().unwrap()).is_pending());
    queue.insert(secs(1), 8).unwrap();
    clock.advance(secs(1));
    assert_eq!((pollers[1].wakes(), queue.len()), (2, 1));
}

#[test]
fn many_consumers_receive_each_value_once() {
    const COUNT: u64 = 50_000;
    let (queue, log) = (DelayQueue::new().unwrap(), Log::new());
    thread::scope(|scope| {
        for blocking in [true, true, false, false] {
            let (queue, log) = (&queue, &log);
            let recv = move || {
                if blocking {
                    queue.recv()
                } else {
                    futures::executor::block_on(queue.recv_async())
                }
            };
            scope.spawn(move || {
                std::iter::from_fn(|| recv().ok()).for_each(|value| log.push(value))
            });
        }
        let closer = queue.clone();
        let _close = OnDrop::new(move || drop(closer.close()));
        (0..COUNT).for_each(|value| _ = queue.insert(us(value % 20 * 1000), value).unwrap());
        let mut values = log.wait_for(COUNT as usize);
        values.sort_unstable();
        assert!(values.into_iter().eq(0..COUNT));
    });
}

#[test]
fn dropping_the_last_clone_drops_the_values() {
    let (queue, log) = (DelayQueue::new().unwrap(), Log::new());
    queue.insert(HOUR, OnDrop::new(panic_silently)).unwrap();
    queue.insert(HOUR, OnDrop::new(log.task(()))).unwrap();
    drop(queue.clone());
    assert!(log.take().is_empty());
    drop(queue);
    assert_eq!(log.take().len(), 1);
}
