//! Inputs that differ from the main workloads: other spreads, orders and sizes.

use std::hint::black_box;
use std::time::{Duration, Instant};

use super::measure::{
    compute_checksum, create_rng, repeat_small_run, time_on_threads, time_per_operation,
};
use super::scale::{Figure, M, Scale};
use super::schedulers::Scheduler;
use super::tally;
use super::wheels::Wheel;

const MINUTE: u64 = 60_000;
const MONTH: u64 = 30 * 24 * 60 * MINUTE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    /// From a millisecond to a month.
    LogUniform,
    FixedDelay,
    CancelInOrder,
    CancelInReverse,
    RescheduleEarlier,
    CancelElsewhere,
    BigCaptures,
    /// One in a hundred is never cancelled.
    Survivors,
}

impl Input {
    /// In milliseconds.
    fn draw_delay(self, rng: &mut fastrand::Rng) -> u64 {
        match self {
            Self::LogUniform => (MONTH as f64).powf(rng.f64()) as u64,
            Self::FixedDelay => MINUTE,
            _ => MINUTE + rng.u64(..MINUTE),
        }
    }

    fn order_cancels<T>(self, ids: &mut [T], rng: &mut fastrand::Rng) {
        match self {
            Self::CancelInOrder | Self::Survivors => {}
            Self::CancelInReverse => ids.reverse(),
            _ => rng.shuffle(ids),
        }
    }
}

/// Inserts all, cancels or moves half, and expires the rest in 2,000 steps.
pub fn measure_wheel<W: Wheel>(scale: Scale, input: Input) -> Vec<Figure> {
    let mut rng = create_rng();
    repeat_small_run(scale, 25, || {
        let deadlines: Vec<_> = (0..scale.timers).map(|_| input.draw_delay(&mut rng)).collect();
        let last = *deadlines.iter().max().unwrap();
        let mut wheel = W::with_capacity(scale.timers);
        let (mut ids, mut sum) = (Vec::with_capacity(scale.timers), 0);
        let insert = time_per_operation(scale.timers, || {
            ids.extend(
                deadlines.iter().zip(0..).map(|(&deadline, value)| wheel.insert(deadline, value)),
            );
        });
        input.order_cancels(&mut ids, &mut rng);
        let mut kept = ids.split_off(scale.timers / 2);
        let rest = time_per_operation(scale.timers, || {
            for id in ids {
                match input {
                    Input::RescheduleEarlier => kept.push(wheel.reschedule(id, rng.u64(1..MINUTE))),
                    _ => sum += wheel.cancel(id),
                }
            }
            (1..=2000)
                .for_each(|step| wheel.advance(step * last.div_ceil(2000), |value| sum += value));
            kept.into_iter().for_each(|id| wheel.release(id));
        });
        assert_eq!(sum, compute_checksum(scale.timers));
        vec![("timer, ns", insert + rest)]
    })
}

/// Timers lie hours apart, and time jumps by a day.
pub fn measure_sparse_jumps<W: Wheel>(scale: Scale) -> Vec<Figure> {
    let mut rng = create_rng();
    repeat_small_run(scale, 25, || {
        let (mut wheel, mut sum) = (W::with_capacity(scale.timers), 0);
        let timer = time_per_operation(scale.timers, || {
            let ids: Vec<_> = (0..scale.timers as u64)
                .map(|value| wheel.insert(rng.u64(1..MONTH), value))
                .collect();
            (1..=30).for_each(|day| wheel.advance(day * MONTH / 30, |value| sum += value));
            ids.into_iter().for_each(|id| wheel.release(id));
        });
        assert_eq!(sum, compute_checksum(scale.timers));
        vec![("timer, ns", timer)]
    })
}

/// Arms all and cancels all, in rounds of at least a million timers together. Dropping
/// the scheduler is timed too, as some leave their cancelled timers until then.
pub fn measure_arm_and_cancel<S: Scheduler>(scale: Scale, input: Input) -> Vec<Figure> {
    let scheduler = S::start();
    let timers_per_thread = scale.timers.div_ceil(scale.threads);
    let rounds = if scale.smoke { 1 } else { M.div_ceil(scale.timers) };
    let total = rounds * timers_per_thread * scale.threads;
    let mut rng = create_rng();
    let delays: Vec<_> =
        (0..timers_per_thread).map(|_| Duration::from_millis(input.draw_delay(&mut rng))).collect();
    let mut order: Vec<_> = (0..timers_per_thread).collect();
    input.order_cancels(&mut order, &mut rng);

    let arm = |delay, word: u64| match input {
        Input::BigCaptures => {
            let capture = [word; 25];
            scheduler.schedule(delay, move || _ = black_box(capture))
        }
        _ => scheduler.schedule(delay, move || _ = black_box(word)),
    };
    let (id_sender, id_receiver) = crossbeam_channel::unbounded();
    let work = time_on_threads(total, &mut Vec::from_iter(0..scale.threads), |&mut thread| {
        for round in 0..rounds {
            let mut ids: Vec<_> =
                delays.iter().zip(0..).map(|(&delay, word)| arm(delay, word)).collect();
            match input {
                Input::RescheduleEarlier => {
                    order.iter().for_each(|&index| {
                        scheduler.reschedule(&mut ids[index], delays[index] / 2, || {})
                    });
                }
                // Both threads of a pair arm, and the second cancels for both.
                Input::CancelElsewhere
                    if thread.is_multiple_of(2) && thread + 1 < scale.threads =>
                {
                    id_sender.send(ids).unwrap();
                    continue;
                }
                Input::CancelElsewhere if !thread.is_multiple_of(2) => {
                    let remote_ids: Vec<S::Id> = id_receiver.recv().unwrap();
                    order.iter().for_each(|&index| scheduler.cancel(&remote_ids[index]));
                }
                _ => {}
            }
            let survives = |index: usize| {
                input == Input::Survivors && (round * timers_per_thread + index).is_multiple_of(100)
            };
            order
                .iter()
                .filter(|&&index| !survives(index))
                .for_each(|&index| scheduler.cancel(&ids[index]));
        }
    });
    vec![("timer, ns", work + time_per_operation(total, || drop(scheduler)))]
}

/// Each task takes 10 µs, so two workers need 5 µs for one.
pub fn measure_slow_tasks<S: Scheduler>(Scale { timers, .. }: Scale) -> Vec<Figure> {
    let scheduler = S::start();
    tally::reset();
    let task = time_per_operation(timers, || {
        for word in 0..timers as u64 {
            scheduler.schedule(Duration::from_millis(word % 10), move || {
                let start = Instant::now();
                while start.elapsed() < Duration::from_micros(10) {}
                tally::record(word);
            });
        }
        tally::wait_for(timers);
    });
    tally::verify(timers);
    vec![("task, ns", task)]
}

/// From scheduling one task that is due to hearing from it.
pub fn measure_round_trip<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    let scheduler = S::start();
    repeat_small_run(scale, 499, || {
        let (reply, replied) = std::sync::mpsc::channel();
        let trip = time_per_operation(1000, || {
            let _id = scheduler.schedule(Duration::ZERO, move || reply.send(()).unwrap());
            replied.recv().unwrap();
        });
        vec![("task, µs", trip)]
    })
}

pub fn measure_create_and_drop<S: Scheduler>(scale: Scale) -> Vec<Figure> {
    repeat_small_run(scale, 99, || {
        vec![("scheduler, µs", time_per_operation(1000, || drop(S::start())))]
    })
}
