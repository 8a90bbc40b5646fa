//! The data structure alone.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use wheelwork::{Progress, Wheel};

use crate::support::panic_silently;

const ORIGINS: [u64; 6] = [0, 1, 255, (1 << 30) - 100, (1 << 36) - 1, (1 << 56) - 2];

fn advance<T>(wheel: &mut Wheel<T>, now: u64) -> Vec<T> {
    let mut expired = Vec::new();
    wheel.advance(now, |value| expired.push(value));
    expired
}

/// Moves only to the ticks that the wheel asks for.
fn follow_wakes<T>(wheel: &mut Wheel<T>) -> Vec<(u64, T)> {
    let mut expired = Vec::new();
    while let Some(wake) = wheel.next_wake() {
        wheel.advance(wake, |value| expired.push((wake, value)));
        wheel.check_invariants();
    }
    expired
}

#[test]
fn delays_at_the_edge_of_every_level_expire_on_their_tick_in_steps_and_in_one_jump() {
    let edges = (8..64).flat_map(|power| [(1_u64 << power) - 1, 1 << power, (1 << power) + 1]);
    for origin in ORIGINS {
        let deadlines: Vec<_> = edges.clone().map(|delay| origin + delay).collect();
        let [mut stepped, mut jumped] = [(); 2].map(|()| Wheel::starting_at(origin));
        for &deadline in deadlines.iter().rev() {
            stepped.insert(deadline, deadline);
            jumped.insert(deadline, deadline);
        }
        let on_time: Vec<_> = deadlines.iter().map(|&deadline| (deadline, deadline)).collect();
        assert_eq!(follow_wakes(&mut stepped), on_time);
        assert_eq!(advance(&mut jumped, u64::MAX), deadlines);
    }
}

#[test]
fn a_short_timer_is_on_time_beside_one_that_never_expires() {
    for origin in ORIGINS {
        let mut wheel = Wheel::new();
        let never = wheel.insert(u64::MAX, "never");
        assert!(advance(&mut wheel, origin).is_empty());
        wheel.insert(origin + 333, "short");
        assert_eq!(follow_wakes(&mut wheel), [(origin + 333, "short")]);
        assert!(advance(&mut wheel, u64::MAX).is_empty());
        assert!(!wheel.is_empty());
        assert_eq!(wheel.cancel(never), Some("never"));
        assert!(wheel.is_empty());
    }
}

#[test]
fn an_overdue_timer_expires_without_time_moving_but_not_backwards() {
    let mut wheel = Wheel::starting_at(100);
    wheel.insert(100, "now");
    wheel.insert(3, "overdue");
    assert_eq!(wheel.next_wake(), Some(100));
    assert!(advance(&mut wheel, 99).is_empty());
    assert_eq!(advance(&mut wheel, 100), ["now", "overdue"]);
}

#[test]
fn one_tick_keeps_insertion_order_across_levels_and_cascades() {
    for origin in ORIGINS {
        let deadline = origin + 200_000;
        let mut wheel = Wheel::starting_at(origin);
        let mut count = 0;
        for now in (origin..deadline).step_by(13) {
            assert!(advance(&mut wheel, now).is_empty());
            wheel.insert(deadline, count);
            count += 1;
        }
        assert!(advance(&mut wheel, deadline).into_iter().eq(0..count));
    }
}

#[test]
fn the_cascade_of_a_large_slot_is_spread_over_many_ticks() {
    const TIMER_COUNT: usize = 400_000;
    let mut wheel = Wheel::new();
    (0..TIMER_COUNT).for_each(|_| _ = wheel.insert(200_000, ()));
    for now in 1..200_000 {
        assert_eq!(
            wheel.advance_limited(now, TIMER_COUNT / 200, |()| panic!("early")),
            Progress::Done,
            "at {now}"
        );
    }
    assert_eq!(advance(&mut wheel, 200_000).len(), TIMER_COUNT);
}

#[test]
fn a_due_timer_goes_ahead_of_a_cascade_that_has_fallen_behind() {
    let mut wheel = Wheel::new();
    (0..100_000).for_each(|_| _ = wheel.insert(1024, "cascading"));
    assert!(advance(&mut wheel, 800).is_empty());
    wheel.insert(1020, "due");

    let mut expired = Vec::new();
    assert_eq!(wheel.advance_limited(1020, 1, |value| expired.push(value)), Progress::Paused);
    assert_eq!(expired, ["due"]);
}

#[test]
fn a_distant_timer_needs_only_a_wake_up_for_each_level() {
    let mut wheel = Wheel::new();
    wheel.insert(3_600_000, ());
    let wakes = std::iter::from_fn(|| wheel.next_wake().map(|wake| advance(&mut wheel, wake)));
    assert_eq!(wakes.count(), 3);
}

#[test]
fn stale_and_foreign_ids_do_nothing() {
    let (mut wheel, mut other) = (Wheel::new(), Wheel::new());
    let foreign = other.insert(5, "other");
    let cancelled = wheel.insert(5, "a");
    wheel.cancel(cancelled);
    wheel.shrink_to_fit();
    let drained = wheel.insert(5, "b");
    assert_eq!(wheel.drain().collect::<Vec<_>>(), ["b"]);
    let live = wheel.insert(5, "c");

    for id in [foreign, cancelled, drained] {
        assert_eq!((wheel.get(id), wheel.deadline(id)), (None, None));
        assert_eq!(wheel.get_mut(id), None);
        assert!(!wheel.reschedule(id, 9));
        assert_eq!(wheel.cancel(id), None);
    }
    *wheel.get_mut(live).unwrap() = "changed";
    assert_eq!(advance(&mut wheel, 5), ["changed"]);
}

#[test]
fn a_panic_in_the_callback_loses_no_other_timer() {
    let mut wheel = Wheel::new();
    (0..100).for_each(|value| _ = wheel.insert(7, value));
    assert!(catch_unwind(AssertUnwindSafe(|| wheel.advance(7, |_| panic_silently()))).is_err());
    wheel.check_invariants();
    assert!(advance(&mut wheel, 7).into_iter().eq(1..100));
}

#[test]
#[should_panic(expected = "a wheel holds at most 2147483648 timers")]
fn an_impossible_capacity_is_refused_at_once() {
    Wheel::<u64>::with_capacity(Wheel::<u64>::MAX_TIMERS + 1);
}

#[test]
fn no_two_wheels_ever_share_an_id() {
    let ids = |_| {
        let mut wheel = Wheel::new();
        let arm_and_cancel = |_| Some(wheel.insert(5, ())).filter(|&id| wheel.cancel(id).is_some());
        (0..10_000).filter_map(arm_and_cancel).collect::<Vec<_>>()
    };
    assert_eq!((0..3).flat_map(ids).collect::<std::collections::HashSet<_>>().len(), 30_000);
}

#[test]
fn a_wheel_that_is_small_again_wakes_for_no_cancelled_timer() {
    let mut wheel = Wheel::new();
    let ids: Vec<_> = (0..2054).map(|tick| wheel.insert(tick / 10, ())).collect();
    ids[..10].iter().for_each(|&id| _ = wheel.cancel(id));
    assert_eq!(wheel.next_wake(), Some(1));
    ids[10..].iter().for_each(|&id| _ = wheel.cancel(id));
    assert_eq!(wheel.next_wake(), None);
}

#[test]
fn a_timer_that_skips_levels_stays_ahead_of_later_ones_for_its_tick() {
    for deadline in [200_000, 50_000_000, 20_000_000_000] {
        for ahead in (0..35).map(|bits| 1 << bits) {
            let mut wheel = Wheel::new();
            wheel.insert(deadline, "first");
            assert!(advance(&mut wheel, u64::saturating_sub(deadline, ahead)).is_empty());
            wheel.insert(deadline, "second");
            assert_eq!(advance(&mut wheel, u64::MAX), ["first", "second"]);
        }
    }
}

#[test]
fn a_lone_timer_moves_only_once_in_a_jump() {
    let mut wheel = Wheel::new();
    wheel.insert(1 << 40, ());
    let mut expired = 0;
    let progress = wheel.advance_limited(u64::MAX, 2, |()| expired += 1);
    assert_eq!((progress, expired), (wheelwork::Progress::Done, 1));
}

#[test]
fn pop_expired_lets_a_loop_insert_and_cancel_between_values() {
    let mut wheel = Wheel::new();
    let first = wheel.insert(300, "periodic");
    let cancelled = wheel.insert(300, "cancelled");
    assert_eq!(wheel.pop_expired(1000), Some((first, "periodic")));
    assert_eq!(wheel.cancel(cancelled), Some("cancelled"));

    let mut ticks = Vec::new();
    wheel.insert(wheel.now() + 300, "periodic");
    while let Some((id, value)) = wheel.pop_expired(1000) {
        assert!(!wheel.contains(id));
        ticks.push(wheel.now());
        wheel.insert(wheel.now() + 300, value);
    }
    assert_eq!((ticks, wheel.now(), wheel.len()), (vec![600, 900], 1000, 1));

    wheel.insert(0, "overdue");
    assert_eq!(wheel.pop_expired(999), None);
    assert_eq!(wheel.pop_expired(1000).unwrap().1, "overdue");
}

#[test]
fn iterators_have_an_exact_length_and_visit_packed_pages() {
    let mut wheel: Wheel<u64> = (0..5000).map(|value| (value, value)).collect();
    wheel.retain(|_, value| *value < 1500 || *value % 100 == 0);
    wheel.shrink_to_fit();
    let expected =
        Vec::from_iter((0..1500).chain((1500..5000).step_by(100)).map(|value| value + 1));

    for (_, value) in &mut wheel {
        *value += 1;
    }
    let borrowed = Vec::from_iter(wheel.iter().map(|(id, &value)| (id, value)));
    assert!(borrowed.iter().all(|(id, value)| wheel.get(*id) == Some(value)));
    assert_eq!((wheel.iter().len(), wheel.iter_mut().skip(35).len()), (1535, 1500));

    let owned = Vec::from_iter(wheel);
    assert_eq!(owned, borrowed);
    let mut values = Vec::from_iter(owned.into_iter().map(|(_, value)| value));
    values.sort_unstable();
    assert_eq!(values, expected);
}

#[test]
fn a_panic_in_retain_loses_no_other_timer() {
    let mut wheel: Wheel<u64> = (0..5000).map(|value| (7, value)).collect();
    let mut rejected_count = 0;
    let reject = |_, _: &mut u64| {
        if rejected_count == 100 {
            panic_silently();
        }
        rejected_count += 1;
        false
    };
    assert!(catch_unwind(AssertUnwindSafe(|| wheel.retain(reject))).is_err());
    wheel.check_invariants();
    assert_eq!(advance(&mut wheel, 7).len(), 4900);
}

#[test]
fn clear_drops_every_value_and_keeps_the_time() {
    let (mut wheel, value) = (Wheel::starting_at(50), Rc::new(()));
    wheel.extend((0..5000).chain([u64::MAX]).map(|deadline| (deadline, value.clone())));
    wheel.clear();
    assert_eq!((Rc::strong_count(&value), wheel.next_wake(), wheel.now()), (1, None, 50));
}

#[test]
fn ids_and_order_survive_growing_and_shrinking_at_any_size() {
    for count in [1, 300, 2047, 2048, 2049, 5000] {
        let mut wheel = Wheel::new();
        let get_deadline = |value: u64| [7, 900, 200_000][value as usize % 3];
        let ids = Vec::from_iter((0..count).map(|value| wheel.insert(get_deadline(value), value)));
        wheel.check_invariants();
        let mut expected = Vec::from_iter((0..count.min(2000)).step_by(2));
        for (id, value) in ids.into_iter().zip(0..).filter(|(_, value)| !expected.contains(value)) {
            assert_eq!(wheel.cancel(id), Some(value));
        }
        wheel.shrink_to_fit();
        wheel.check_invariants();

        wheel.extend((count..2 * count).map(|value| (get_deadline(value), value)));
        expected.extend(count..2 * count);
        expected.sort_by_key(|&value| get_deadline(value));
        assert_eq!(advance(&mut wheel, 200_000), expected);
    }
}
