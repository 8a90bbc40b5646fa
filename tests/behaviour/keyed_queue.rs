//! `KeyedQueue`, and the methods that it shares with `DelayQueue`.

use std::task::Poll;

use futures::StreamExt;
use wheelwork::{DelayQueue, KeyedQueue, ManualClock, TryRecvError};

use crate::support::*;

fn create_queue(max_pending: usize) -> (KeyedQueue<u32, u32>, ManualClock) {
    let clock = ManualClock::new();
    (KeyedQueue::builder().clock(clock.clone()).max_pending(max_pending).build().unwrap(), clock)
}

#[test]
fn a_key_that_is_renewed_after_its_consumer_was_woken_is_not_received() {
    let ((queue, clock), poller) = (create_queue(9), Poller::new());
    let mut receive = Box::pin(queue.recv_async());
    assert!(poller.poll(&mut receive).is_pending());
    queue.insert(1, secs(1), 10).unwrap();
    clock.advance(secs(1));
    assert_eq!(poller.wakes(), 1);

    assert!(queue.reschedule(&1, secs(1)) && poller.poll(&mut receive).is_pending());
    clock.advance(secs(1));
    assert_eq!(poller.wakes(), 2);
    drop(receive);
    assert_eq!(queue.try_recv(), Ok((1, 10)));
}

#[test]
fn a_full_queue_refuses_new_keys_only_until_one_leaves() {
    let (queue, _) = create_queue(1);
    queue.insert(1, HOUR, 10).unwrap();
    assert_eq!(queue.insert(1, NOW, 11).unwrap(), Some(10));
    assert_eq!(queue.insert(2, NOW, 20).unwrap_err().into_inner(), (2, 20));
    let producer = queue.blocking(TIMEOUT);
    let producer = std::thread::spawn(move || producer.insert(2, NOW, 21).is_ok());
    assert_eq!([(); 2].map(|()| queue.recv_timeout(TIMEOUT)), [Ok((1, 11)), Ok((2, 21))]);
    assert!(producer.join().unwrap());

    queue.insert(3, HOUR, 30).unwrap();
    queue.clear();
    assert_eq!((queue.insert(4, HOUR, 40).unwrap(), queue.close()), (None, vec![(4, 40)]));
    assert!(queue.insert(5, NOW, 50).unwrap_err().is_shut_down());
}

#[test]
fn every_key_of_a_table_that_has_split_and_shrunk_is_found() {
    const KEY_COUNT: u32 = 250_000;
    let (queue, clock) = create_queue(usize::MAX);
    (0..KEY_COUNT).for_each(|key| assert_eq!(queue.insert(key, secs(1), !key).unwrap(), None));
    for key in 0..KEY_COUNT {
        assert!(if key % 100 == 0 {
            queue.reschedule(&key, HOUR)
        } else {
            queue.cancel(&key) == Some(!key)
        });
    }
    clock.advance(secs(1));
    assert_eq!(queue.try_recv(), Err(TryRecvError::Empty));
    let mut left = queue.close();
    left.sort_unstable();
    assert!(left.into_iter().eq((0..KEY_COUNT).step_by(100).map(|key| (key, !key))));
}

#[test]
fn a_stream_is_pending_while_its_queue_is_empty_and_ends_when_it_closes() {
    let ((keyed, clock), poller) = (create_queue(9), Poller::new());
    let plain = DelayQueue::builder().clock(clock.clone()).build().unwrap();
    let mut stream = keyed.stream().zip(plain.stream());
    assert!(poller.poll(&mut stream.next()).is_pending());
    keyed.insert(1, secs(1), 10).unwrap();
    plain.insert(secs(1), 7).unwrap();
    drop(keyed);
    clock.advance(secs(1));
    assert_eq!(poller.poll(&mut stream.next()), Poll::Ready(Some(((1, 10), 7))));
    assert!(poller.poll(&mut stream.next()).is_pending() && plain.close().is_empty());
    assert_eq!(poller.poll(&mut stream.next()), Poll::Ready(None));
}

#[test]
fn a_delay_queue_tells_deadlines_and_can_be_cleared() {
    let clock = ManualClock::new();
    let queue = DelayQueue::builder().clock(clock.clone()).max_pending(2).build().unwrap();
    let ids = [queue.insert(us(1500), 1).unwrap(), queue.insert(clock.wall() + HOUR, 2).unwrap()];
    clock.set_wall(clock.wall() + secs(1));
    let expected = [ms(2), HOUR - secs(1)].map(|delay| Some(clock.now() + delay));
    assert_eq!(ids.map(|id| queue.deadline(id)), expected);
    queue.clear();
    (3..5).for_each(|value| _ = queue.insert(NOW, value).unwrap());
    assert_eq!((ids.map(|id| queue.deadline(id)), queue.close()), ([None; 2], vec![3, 4]));
}

#[test]
fn postponed_keys_keep_the_order_of_ticks_while_nobody_receives() {
    let (queue, clock) = create_queue(usize::MAX);
    (100..300).for_each(|key| _ = queue.insert(key, secs(10), 0).unwrap());
    [(1, 10), (2, 30), (3, 10), (4, 15_000)]
        .into_iter()
        .for_each(|(key, millis)| _ = queue.insert(key, ms(millis), 0).unwrap());
    (300..500).for_each(|key| _ = queue.insert(key, secs(20), 0).unwrap());
    assert!(queue.reschedule(&1, ms(20)));
    clock.advance(secs(10));
    assert!(queue.reschedule(&3, secs(1)));
    clock.advance(secs(10));
    let keys = std::iter::from_fn(|| queue.try_recv().ok()).map(|(key, _)| key);
    assert!(keys.filter(|&key| key < 100).eq([1, 2, 3, 4]));
}
