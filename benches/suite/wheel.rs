//! Workloads for the data structure alone. Each timer's value is its index.

use std::time::{Duration, Instant};

use super::measure::{
    allocate_prefaulted, compute_checksum, create_rng, get_resident_bytes, repeat_small_run,
    time_per_operation, to_millis,
};
use super::scale::{Figure, Scale};
use super::wheels::Wheel;

const MINUTE: u64 = 60_000;

/// Insert, cancel all, refill, postpone all and expire all, on one wheel.
pub fn measure_life<W: Wheel>(scale: Scale) -> Vec<Figure> {
    let timers = scale.timers;
    let mut rng = create_rng();
    repeat_small_run(scale, 25, || {
        let deadlines: Vec<u32> = (0..timers).map(|_| rng.u32(1..=MINUTE as u32)).collect();
        let mut ids: Vec<(W::Id, u32)> = allocate_prefaulted(timers);
        let fill = |wheel: &mut W, ids: &mut Vec<_>| {
            let numbered = deadlines.iter().zip(0..);
            ids.extend(
                numbered.map(|(&deadline, value)| (wheel.insert(deadline.into(), value), deadline)),
            );
        };

        // A virtual machine is slow to fault in a page that it has not used recently.
        drop(allocate_prefaulted::<[u8; 64]>(timers));
        let baseline_bytes = get_resident_bytes();
        let mut wheel = None;
        let insert =
            time_per_operation(timers, || fill(wheel.insert(W::with_capacity(timers)), &mut ids));
        let bytes = (get_resident_bytes() - baseline_bytes) / timers as f64;
        let wheel = &mut wheel.unwrap();

        rng.shuffle(&mut ids);
        let mut sum = 0;
        let cancel = time_per_operation(timers, || {
            ids.drain(..).for_each(|(id, _)| sum += wheel.cancel(id))
        });
        assert_eq!(sum, compute_checksum(timers));

        let refill = time_per_operation(timers, || fill(wheel, &mut ids));

        rng.shuffle(&mut ids);
        let mut moved = allocate_prefaulted(timers);
        let postpone = time_per_operation(timers, || {
            let later = |(id, deadline)| wheel.reschedule(id, u64::from(deadline) + MINUTE);
            moved.extend(ids.drain(..).map(later));
        });

        let expire = time_per_operation(timers, || {
            expire_all(wheel, 1..=2 * MINUTE, timers, |_| {});
            moved.drain(..).for_each(|id| wheel.release(id));
        });

        let life = insert + cancel + refill + postpone + expire;
        vec![
            ("life, ns", life),
            ("insert, ns", insert),
            ("cancel, ns", cancel),
            ("refill, ns", refill),
            ("postpone, ns", postpone),
            ("expire, ns", expire),
            ("memory, bytes", scale.filter_memory(bytes)),
        ]
    })
}

/// Advances to each of `ticks`, and checks that every timer expired once.
pub fn expire_all<W: Wheel>(
    wheel: &mut W,
    ticks: impl Iterator<Item = u64>,
    timers: usize,
    mut after_tick: impl FnMut(u64),
) {
    let (mut count, mut sum) = (0, 0);
    for tick in ticks {
        wheel.advance(tick, |value| (count, sum) = (count + 1, sum + value));
        after_tick(tick);
    }
    assert_eq!((count, sum), (timers, compute_checksum(timers)));
}

/// Each timer in turn, in random order, is cancelled and replaced by one of 30 s.
/// There are two passes, while 20 s pass.
pub fn measure_churn<W: Wheel>(Scale { timers, .. }: Scale) -> Vec<Figure> {
    let mut rng = create_rng();
    let mut wheel = W::with_capacity(timers);
    let arm = |value| Some(wheel.insert(rng.u64(MINUTE / 2..MINUTE), value));
    let mut ids: Vec<_> = (0..timers as u64).map(arm).collect();
    rng.shuffle(&mut ids);

    let (mut now, mut sum) = (0, 0);
    let churn = time_per_operation(2 * timers, || {
        for _ in 0..2 {
            for batch in ids.chunks_mut(timers.div_ceil(10_000)) {
                now += 1;
                wheel.advance(now, |_| unreachable!("every timer is replaced before its deadline"));
                for id in batch {
                    let value = wheel.cancel(id.take().unwrap());
                    sum += value;
                    *id = Some(wheel.insert(now + MINUTE / 2, value));
                }
            }
        }
    });
    assert_eq!(sum, 2 * compute_checksum(timers));
    ids.into_iter().flatten().for_each(|id| wheel.release(id));
    vec![("cancel and arm, ns", churn)]
}

/// Every timer is due within the same 10 s, an hour away.
pub fn measure_longest_tick<W: Wheel>(scale: Scale) -> Vec<Figure> {
    let hour = if scale.smoke { MINUTE } else { 60 * MINUTE };
    let mut rng = create_rng();
    let mut wheel = W::with_capacity(scale.timers);
    let arm = |value| wheel.insert(hour + rng.u64(..10_000), value);
    let ids: Vec<_> = (0..scale.timers as u64).map(arm).collect();

    let (mut longest, mut last) = (Duration::ZERO, Instant::now());
    expire_all(&mut wheel, 1..=hour + 10_000, scale.timers, |_| {
        let now = Instant::now();
        longest = longest.max(now - last);
        last = now;
    });
    ids.into_iter().for_each(|id| wheel.release(id));
    vec![("longest tick, ms", to_millis(longest))]
}
