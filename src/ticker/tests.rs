//! What the shards do for speed and bounded steps, which their users cannot see.

use std::time::{Duration, SystemTime};

use super::settings::Settings;
use super::shard::{STEP, Shard};
use super::shards::{Order, Shards};
use crate::clock::{Deadline, NEVER, Tick};

fn create_shards() -> Shards<Shard<usize>> {
    Shards::new(Settings::default().create_timeline().unwrap(), 2)
}

/// Inserts `index` into that shard, and returns whether that notified.
fn insert(shards: &Shards<Shard<usize>>, index: usize, tick: Tick) -> bool {
    let mut has_notified = false;
    let insert = |shard: &mut Shard<_>| shard.insert(None, Deadline::Tick(tick), index);
    shards.update(index, insert, || has_notified = true).unwrap();
    has_notified
}

fn expire_step(shards: &Shards<Shard<usize>>, now: Tick, first: usize) -> Vec<usize> {
    let mut expired = Vec::new();
    shards.expire(now, Order::StartAt(first), |shard, due| {
        (expired.extend(shard.remove(due.id)), true).1
    });
    expired
}

#[test]
fn only_an_insert_that_brings_work_forward_notifies() {
    let shards = create_shards();
    assert_eq!([50, 50, 60, 49].map(|tick| insert(&shards, 0, tick)), [true, false, false, true]);
    assert_eq!(shards.get_due_tick(), 49);
}

#[test]
fn a_step_is_bounded_and_spans_ticks_and_shards() {
    for get_timer in [|_| (0, 3), |number| (number % 2, number as Tick / 4)] {
        let shards = create_shards();
        (0..STEP + 8).map(get_timer).for_each(|(index, tick)| _ = insert(&shards, index, tick));
        let [first, second] = [(); 2].map(|()| expire_step(&shards, 500, 0).len());
        assert!((STEP..STEP + 4).contains(&first));
        assert_eq!((first + second, shards.get_due_tick()), (STEP + 8, NEVER));
    }
}

#[test]
fn shards_with_work_in_the_same_tick_take_turns() {
    for (first, expected) in [(0, [0, 1]), (1, [1, 0])] {
        let shards = create_shards();
        (0..2).for_each(|index| _ = insert(&shards, index, 3));
        assert_eq!(expire_step(&shards, 3, first), expected);
    }
}

#[test]
fn a_step_does_not_wait_for_a_locked_shard_once_it_has_expired_a_timer() {
    let shards = create_shards();
    (0..2).for_each(|index| _ = insert(&shards, index, index as Tick));
    let guard = shards.lock(1);
    assert_eq!(expire_step(&shards, 1, 0), [0]);
    drop(guard);
    assert_eq!(expire_step(&shards, 1, 0), [1]);
}

#[test]
fn a_wall_deadline_that_is_missed_by_less_than_the_noise_waits_one_tick() {
    let mut shard = Shard::new(0, create_shards().timeline);
    let deadline = Deadline::Wall((SystemTime::now() + Duration::from_mins(1)).into());
    let id = shard.insert(None, deadline, ()).unwrap();
    // The pass is at a tick beyond the deadline, which the wall clock has not reached.
    let mut pass = shard.begin_pass(100_000);
    assert_eq!(shard.expire_next(&mut pass, (NEVER, 0)), None);
    assert_eq!(shard.wheel.deadline(id), Some(100_001));
}
