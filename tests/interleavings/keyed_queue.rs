//! A replace, a postponement and a cancel against a consumer that receives the key.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::iter;

use shuttle::future::block_on;
use shuttle::thread;
use wheelwork::{KeyedQueue, ManualClock};

use crate::explore::explore_schedules;
use crate::{NOW, TICK};

#[test]
fn each_value_is_returned_or_received_once_and_never_early() {
    explore_schedules(|| {
        let (clock, hasher) = (ManualClock::new(), BuildHasherDefault::<DefaultHasher>::new());
        let queue = KeyedQueue::builder().hasher(hasher).clock(clock.clone()).build().unwrap();
        let (origin, consumer_queue) = (clock.now(), queue.clone());
        let consumer = thread::spawn(move || {
            let received = iter::from_fn(|| block_on(consumer_queue.recv_async()).ok());
            let timed = received.map(|(_, value)| (value, consumer_queue.now() - origin));
            timed.take_while(|&(value, _)| value != 0).collect::<Vec<_>>()
        });
        queue.insert('a', NOW, 1).unwrap();
        queue.insert('b', NOW, 2).unwrap();
        let returned = [queue.insert('a', TICK, 3).unwrap(), queue.cancel(&'b')];
        assert!(queue.reschedule(&'a', 2 * TICK));
        queue.insert('z', 3 * TICK, 0).unwrap();
        clock.advance(3 * TICK);

        let received = consumer.join().unwrap();
        assert!(received.iter().all(|&(value, time)| value != 3 || time >= 2 * TICK));
        let mut values: Vec<_> =
            received.iter().map(|pair| pair.0).chain(returned.into_iter().flatten()).collect();
        values.sort_unstable();
        assert_eq!(values, [1, 2, 3]);
    });
}
