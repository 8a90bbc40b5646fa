//! Small events cost little, however many timers are pending. Each test compares the process's
//! CPU time with that of a reference workload, so the speed of the machine does not matter.

#[expect(unused, reason = "other tests use the rest")]
mod support;

use std::sync::Arc;
use std::time::Duration;

use cpu_time::ProcessTime;
use parking_lot::Mutex;
use support::interfaces::{Timers, for_each_measured_interface};
use support::*;

const TIMER_COUNT: u64 = 50_000;

/// Held by each test, as CPU time is measured for the whole process.
static MEASUREMENT_LOCK: Mutex<()> = Mutex::new(());

for_each_measured_interface!(
    small_wall_clock_steps_cost_less_than_a_quarter_of_the_inserts,
    no_cascade_is_left_for_the_first_expiry_of_a_slot,
    clearing_from_destructors_takes_linear_time,
);

fn measure_cpu_time(operation: impl FnOnce()) -> Duration {
    let start = ProcessTime::now();
    operation();
    start.elapsed()
}

fn small_wall_clock_steps_cost_less_than_a_quarter_of_the_inserts<T: Timers>() {
    let _guard = MEASUREMENT_LOCK.lock();
    let (timers, clock) = T::manual();
    let insert_time = measure_cpu_time(|| {
        (0..TIMER_COUNT).for_each(|index| _ = timers.add(clock.wall() + HOUR + ms(index), || {}));
        timers.advance(&clock, NOW);
    });
    for is_forward in [true, false] {
        let step_time = measure_cpu_time(|| {
            for _ in 0..10 {
                clock.set_wall(if is_forward {
                    clock.wall() + us(30)
                } else {
                    clock.wall() - us(30)
                });
                timers.advance(&clock, secs(1));
            }
        });
        assert!(
            step_time < insert_time / 4,
            "is_forward = {is_forward}: steps {step_time:?}, inserts {insert_time:?}"
        );
    }
}

/// In a queue, the first value stays unreceived for the whole half hour.
fn no_cascade_is_left_for_the_first_expiry_of_a_slot<T: Timers>() {
    let _guard = MEASUREMENT_LOCK.lock();
    for kind in ClockKind::ALL {
        let ((timers, clock), log) = (T::manual(), Log::new());
        timers.add(kind.create_deadline(&clock, ms(1)), log.task("overdue"));
        timers.add(kind.create_deadline(&clock, HOUR / 2), log.task("first"));
        let deadline = kind.create_deadline(&clock, HOUR / 2 + ms(1));
        let insert_time = measure_cpu_time(|| {
            (0..TIMER_COUNT).for_each(|_| _ = timers.add(deadline, || {}));
            clock.advance(NOW);
        });
        clock.advance(HOUR / 2 - ms(1));
        let expiry_time = measure_cpu_time(|| timers.advance(&clock, ms(1)));
        assert_eq!(log.take(), ["overdue", "first"]);
        assert!(
            expiry_time < insert_time / 10,
            "{kind:?}: expiry {expiry_time:?}, inserts {insert_time:?}"
        );
    }
}

fn clearing_from_destructors_takes_linear_time<T: Timers>() {
    const TOTAL_COUNT: usize = 8000;
    let _guard = MEASUREMENT_LOCK.lock();
    let insert_and_clear = |timer_count| {
        let timers = Arc::new(T::manual().0);
        for _ in 0..timer_count {
            let shared = Arc::clone(&timers);
            timers.add(HOUR, OnDrop::new(move || shared.clear()).task());
        }
        timers.clear();
        assert_eq!(Arc::strong_count(&timers), 1);
    };
    let split_time = measure_cpu_time(|| (0..16).for_each(|_| insert_and_clear(TOTAL_COUNT / 16)));
    let whole_time = measure_cpu_time(|| insert_and_clear(TOTAL_COUNT));
    assert!(whole_time < 4 * split_time, "at once {whole_time:?}, in 16 parts {split_time:?}");
}
