//! Memory follows live timers. The allocator's counts are the whole process's, so
//! one test makes all the measurements in turn.

#[expect(unused, reason = "other tests use the rest")]
mod support;

use std::alloc::System;
use std::hint::black_box;
use std::sync::Arc;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::interfaces::{Futures, Keys, Queue, Tasks, Timers};
use support::*;
use wheelwork::{ManualClock, Wheel, When};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn get_heap_size() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

/// What stays allocated after `work`, in bytes.
fn measure_growth(work: impl FnOnce()) -> isize {
    let before = get_heap_size();
    work();
    get_heap_size() - before
}

const FLAT: isize = 128 << 10;

#[test]
fn memory_follows_live_timers() {
    a_wheel_needs_at_most_40_bytes_for_a_timer();
    a_small_wheel_is_small_and_a_sized_one_does_not_grow();
    a_sparse_wheel_needs_at_most_50_bytes_for_a_timer();
    churn_wastes_little_room();
    a_wheel_gives_a_burst_back_whichever_timers_survive();
    small_closures_allocate_nothing_in_the_steady_state();
    replaced_tasks_reuse_the_memory_of_cancelled_ones();
    tasks_that_ran_leave_nothing();
    one_shrink_gives_back_what_tasks_that_ran_had_used();
    refusals_do_not_make_a_group_grow();
    a_limit_caps_memory_under_overload();
    check_interface::<Tasks>(1_000_000);
    check_interface::<Keys>(100_000);
    check_interface::<Queue>(100_000);
    check_interface::<Futures>(100_000);
}

fn check_interface<T: Timers>(count: usize) {
    cancelled_timers_leave_nothing::<T>(count);
    shrinking_gives_a_burst_back::<T>(|_| HOUR.into());
    shrinking_gives_a_burst_back::<T>(|clock| (clock.wall() + HOUR).into());
}

fn a_wheel_needs_at_most_40_bytes_for_a_timer() {
    let (mut wheel, mut random) = (Wheel::new(), fastrand::Rng::with_seed(1));
    let start = get_heap_size();
    for count in 1..=1_000_000 {
        wheel.insert(random.u64(..60_000), 0_u64);
        assert!(
            count < 300_000 || count % 1000 != 0 || get_heap_size() - start <= 40 * count,
            "at {count}"
        );
    }
}

fn a_small_wheel_is_small_and_a_sized_one_does_not_grow() {
    let mut wheel = Wheel::new();
    assert!(measure_growth(|| _ = wheel.insert(5, 0_u64)) < 10_000);

    assert!(
        (3_600_000..4_000_000).contains(&measure_growth(|| wheel = Wheel::with_capacity(100_000)))
    );
    assert!(
        measure_growth(|| (0..100_000).for_each(|value| _ = wheel.insert(value % 500, value)))
            < 10_000
    );
}

fn a_sparse_wheel_needs_at_most_50_bytes_for_a_timer() {
    let mut wheel = Wheel::new();
    let growth = measure_growth(|| wheel.extend((0..500).map(|slot| (slot * 256, slot))));
    assert!(growth <= 50 * 500, "{growth}");
}

fn churn_wastes_little_room() {
    const COUNT: usize = 100_000;
    let (mut ids, mut random) = (Vec::with_capacity(COUNT), fastrand::Rng::with_seed(1));
    let (start, mut wheel) = (get_heap_size(), Wheel::new());
    ids.extend((0..COUNT).map(|_| wheel.insert(5, 0_u64)));
    random.shuffle(&mut ids);
    for step in 0..3 * COUNT {
        wheel.cancel(ids[step % COUNT]);
        ids[step % COUNT] = wheel.insert(5, 0);
    }
    // An eighth more entries, and twice the blocks while the first ones thin out.
    assert!(get_heap_size() - start < 50 * COUNT as isize);
}

fn a_wheel_gives_a_burst_back_whichever_timers_survive() {
    for (count, one_in) in [(5_000_000, 5_000_000), (500_000, 1000), (500_000, 20)] {
        let mut ids = Vec::with_capacity(count);
        let (start, mut wheel) = (get_heap_size(), Wheel::new());
        ids.extend((0..count).map(|value| wheel.insert(1000 + value as u64 % 60_000, value)));
        let peak = get_heap_size() - start;
        for survivor_last in ids.chunks(one_in) {
            survivor_last[..one_in - 1].iter().for_each(|&id| _ = wheel.cancel(id));
        }
        wheel.shrink_to_fit();
        assert!(get_heap_size() - start < peak / 10, "one in {one_in}");
        assert!(
            (one_in - 1..count)
                .step_by(one_in)
                .all(|value| wheel.cancel(ids[value]) == Some(value))
        );
    }
}

fn small_closures_allocate_nothing_in_the_steady_state() {
    let (scheduler, clock) = manual();
    let round = || {
        for word in 0..100_usize {
            let two_words = [word, word];
            scheduler.schedule(ms(1), move || _ = black_box(two_words)).unwrap();
            let id =
                scheduler.schedule(clock.wall() + secs(5), move || _ = black_box(word)).unwrap();
            assert!(scheduler.reschedule(id, secs(6)) && scheduler.cancel(id));
        }
    };
    (0..100).for_each(|_| (round(), clock.advance(ms(1))).1);
    let before = ALLOCATOR.stats();
    round();
    assert_eq!(ALLOCATOR.stats(), before);
}

fn tasks_that_ran_leave_nothing() {
    let (scheduler, clock) = manual();
    let (group, keyed) = (scheduler.group(), scheduler.keyed(drop));
    group.schedule(std::time::Duration::MAX, || {}).unwrap();
    let rounds = |keys: std::ops::Range<u32>| {
        for key in keys {
            group.schedule(secs(1), || {}).unwrap();
            keyed.insert(key, secs(1), ()).unwrap();
            scheduler.retry(secs(1), [NOW], |_| Err::<(), ()>(())).unwrap();
            // How many batches get used depends on timing, so keep them all small.
            if key % 20 == 19 {
                clock.advance(secs(1));
            }
        }
    };
    rounds(0..10_000);
    assert!(measure_growth(|| rounds(10_000..60_000)) < FLAT);
}

fn one_shrink_gives_back_what_tasks_that_ran_had_used() {
    let (scheduler, clock) = manual();
    let burst = || {
        for _ in 0..4 {
            (0..20_000).for_each(|_| _ = scheduler.schedule(ms(1), || {}).unwrap());
            clock.advance(ms(1));
        }
        scheduler.shrink_to_fit();
    };
    assert!(measure_growth(burst) < FLAT / 8);
}

fn replaced_tasks_reuse_the_memory_of_cancelled_ones() {
    const LIVE_COUNT: usize = 32 * 16_384;
    let (scheduler, _) = manual();
    let (mut ids, schedule) =
        (Vec::with_capacity(LIVE_COUNT), || scheduler.schedule(HOUR, || {}).unwrap());
    let full_size = measure_growth(|| ids.resize_with(LIVE_COUNT, schedule));
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    let replace = |id: &mut _| assert!(scheduler.cancel(std::mem::replace(id, schedule())));
    let growth = measure_growth(|| ids[..LIVE_COUNT / 2].iter_mut().for_each(replace));
    // The first lap adds a quarter, before much is cancelled. Without reuse it would be a half.
    assert!(growth < full_size * 3 / 8, "it grew by {growth} bytes from {full_size}");
}

fn refusals_do_not_make_a_group_grow() {
    for lead in 0..2 {
        let (scheduler, _) = manual_with(wheelwork::Scheduler::builder().max_pending(1));
        let group = scheduler.group();
        (0..lead).for_each(|_| _ = scheduler.cancel(group.schedule(HOUR, || {}).unwrap()));
        let accepted_then_refused = |_| {
            let id = group.schedule(HOUR, || {}).unwrap();
            assert!(group.schedule(HOUR, || {}).is_err() && scheduler.cancel(id));
        };
        assert!(measure_growth(|| (0..50_000).for_each(accepted_then_refused)) < FLAT);
    }
}

fn a_limit_caps_memory_under_overload() {
    let (scheduler, _) = manual_with(wheelwork::Scheduler::builder().workers(1).max_pending(1000));
    let _latch = Latch::blocking(&scheduler, 1);
    let flood = || (0..100_000).for_each(|_| _ = scheduler.schedule(NOW, || {}));
    assert!(measure_growth(flood) < 4 * FLAT);
}

fn cancelled_timers_leave_nothing<T: Timers>(pairs: usize) {
    let ((timers, clock), shared) = (T::manual(), Arc::new(()));
    let mut ids = Vec::with_capacity(pairs + 5000);
    let mut pair = |number| {
        let capture = (Arc::clone(&shared), [0_u8; 1024]);
        let id = timers.add(HOUR, move || drop(capture));
        assert!(timers.cancel(id) && Arc::strong_count(&shared) == 1);
        ids.push(id);
        if number % 1000 == 0 {
            clock.advance(secs(10));
        }
    };
    (0..5000).for_each(&mut pair);
    assert!(measure_growth(|| (0..pairs).for_each(pair)) < FLAT);
}

fn shrinking_gives_a_burst_back<T: Timers>(when: fn(&ManualClock) -> When) {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let (mut ids, start) = (Vec::with_capacity(100_000), get_heap_size());
    ids.extend((0..100_000).map(|_| timers.add(when(&clock), log.task(()))));
    let peak = get_heap_size() - start;
    ids.chunks(1000)
        .flat_map(|survivor_last| &survivor_last[..999])
        .for_each(|&id| _ = timers.cancel(id));
    timers.shrink_to_fit();
    assert!(get_heap_size() - start < peak / 10);
    assert!(timers.cancel(ids[99_999]));
    timers.advance(&clock, HOUR);
    assert_eq!(log.take().len(), 99);
}
