//! Delay queues: one producer fills, and once all is due the consumers drain.

use std::thread;
use std::time::Duration;

use super::measure::{
    compute_checksum, create_rng, repeat_small_run, time_on_threads, time_per_operation,
};
use super::scale::{Figure, M, OURS, Scale};

pub trait Queue: Sync {
    const NAME: &str;

    fn start() -> Self;
    fn insert(&self, delay: Duration, value: u64);
    fn recv(&self) -> u64;
}

pub type Ours = wheelwork::DelayQueue<u64>;

impl Queue for Ours {
    const NAME: &str = OURS;

    fn start() -> Self {
        Self::new().unwrap()
    }

    fn insert(&self, delay: Duration, value: u64) {
        self.insert(delay, value).unwrap();
    }

    fn recv(&self) -> u64 {
        self.recv().unwrap()
    }
}

pub fn measure_fill_and_drain<Q: Queue>(scale: Scale) -> Vec<Figure> {
    let Scale { timers, threads, .. } = scale;
    let spread = scale.scale_millis(if timers < M { 100 } else { 2000 });
    let queue = Q::start();
    let mut rng = create_rng();
    repeat_small_run(scale, 9, || {
        let insert = time_per_operation(timers, || {
            for value in 0..timers as u64 {
                queue.insert(Duration::from_nanos(rng.u64(..spread.as_nanos() as u64)), value);
            }
        });
        thread::sleep(spread + Duration::from_millis(2));
        let mut consumers: Vec<_> =
            (0..threads).map(|thread| (scale.get_partition(thread), 0)).collect();
        let recv = time_on_threads(timers, &mut consumers, |(partition, sum)| {
            *sum = partition.map(|_| queue.recv()).sum();
        });
        assert_eq!(consumers.iter().map(|(_, sum)| sum).sum::<u64>(), compute_checksum(timers));
        vec![("both, ns", insert + recv), ("insert, ns", insert), ("recv, ns", recv)]
    })
}

/// One thread inserts a value that is due and receives it, so the queue never holds another.
pub fn measure_lone_value<Q: Queue>(scale: Scale) -> Vec<Figure> {
    let (queue, round_count, mut sum) = (Q::start(), scale.count_passes(M), 0);
    let both = time_per_operation(round_count, || {
        for value in 0..round_count as u64 {
            queue.insert(Duration::ZERO, value);
            sum += queue.recv();
        }
    });
    assert_eq!(sum, compute_checksum(round_count));
    vec![("both, ns", both)]
}
