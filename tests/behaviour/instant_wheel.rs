//! The conversion between `Instant`s and ticks. No test waits for the clock.

use std::time::{Duration, Instant};

use wheelwork::{InstantWheel, Progress};

use crate::support::{ms, secs};

const NANOSECOND: Duration = Duration::from_nanos(1);

fn find_last_instant() -> Instant {
    let steps = (0..94).rev().map(|power| Duration::from_nanos_u128(1 << power));
    steps.fold(Instant::now(), |last, step| last.checked_add(step).unwrap_or(last))
}

#[test]
fn a_timer_expires_at_the_first_tick_boundary_from_its_deadline() {
    let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
    for tick in [NANOSECOND, 7 * NANOSECOND, ms(1), secs(1) / 60, secs(1 << 35)] {
        let mut wheel = InstantWheel::new(start, tick);
        for _ in 0..300 {
            let boundary = start + tick * random.u32(1..200_000);
            let offset = Duration::from_nanos_u128(random.u128(..tick.as_nanos()));
            for deadline in [boundary, boundary - offset, boundary - tick + NANOSECOND] {
                let id = wheel.insert(deadline, boundary);
                assert_eq!(wheel.deadline(id), Some(boundary));
            }
        }
        let mut expired_count = 0;
        while let Some(wake) = wheel.next_wake() {
            assert_eq!(wheel.pop_expired(wake - NANOSECOND), None);
            wheel.advance(wake - NANOSECOND, |_| panic!("expired early"));
            wheel.advance(wake, |boundary| {
                assert_eq!(boundary, wake);
                expired_count += 1;
            });
            assert_eq!(wheel.now(), wake);
        }
        assert_eq!(expired_count, 900);
    }
}

#[test]
fn reschedule_try_insert_and_extend_round_up() {
    let start = Instant::now();
    let mut wheel = InstantWheel::with_capacity(start, ms(10), 3);
    let id = wheel.try_insert(start + ms(1), "rescheduled").unwrap();
    assert_eq!(wheel.deadline(id), Some(start + ms(10)));
    assert!(wheel.reschedule(id, start + ms(21)));
    wheel.extend([(start + ms(11), "extended")]);

    assert_eq!(wheel.pop_expired(start + ms(19)), None);
    assert_eq!(wheel.now(), start + ms(10));
    assert_eq!(wheel.pop_expired(start + ms(29)).unwrap().1, "extended");
    assert_eq!(wheel.pop_expired(start + ms(29)), None);
    assert_eq!(wheel.pop_expired(start + ms(30)), Some((id, "rescheduled")));
}

#[test]
fn nothing_expires_before_the_start() {
    let earlier = Instant::now();
    let start = earlier + secs(60);
    let mut wheel = InstantWheel::new(start, ms(1));
    wheel.extend([(start, "at the start"), (earlier, "before the start")]);

    assert_eq!(wheel.pop_expired(start - NANOSECOND), None);
    assert_eq!(wheel.advance_limited(earlier, 1, |_| panic!("expired early")), Progress::Done);
    assert_eq!(wheel.next_wake(), Some(start));
    assert_eq!(wheel.advance_limited(start, 1, drop), Progress::Paused);
    assert_eq!(wheel.pop_expired(start).unwrap().1, "before the start");
}

#[test]
fn a_deadline_out_of_range_never_expires() {
    let (start, last) = (Instant::now(), find_last_instant());
    let between_boundaries = (last - start) / 2 + secs(1);
    for tick in [NANOSECOND, between_boundaries, Duration::MAX] {
        let mut wheel = InstantWheel::new(start, tick);
        let id = wheel.insert(last, "never");
        wheel.insert(start, "at the start");
        let mut expired = Vec::new();
        wheel.advance(last, |value| expired.push(value));

        assert_eq!((expired, wheel.next_wake()), (vec!["at the start"], None));
        assert_eq!((wheel.deadline(id), wheel.tick()), (Some(wheel.now()), tick));
        assert_eq!(wheel.cancel(id), Some("never"));
    }
}

#[test]
#[should_panic(expected = "tick must be at least 1ns, got 0ns")]
fn a_zero_tick_is_refused() {
    InstantWheel::<()>::new(Instant::now(), Duration::ZERO);
}

#[test]
fn collection_methods_reach_every_timer() {
    let start = Instant::now();
    let mut wheel = InstantWheel::new(start, ms(1));
    let ids = [1, 2, 3].map(|value| wheel.insert(start + ms(value), value));
    (&mut wheel).into_iter().for_each(|(_, value)| *value *= 10);
    *wheel.get_mut(ids[0]).unwrap() += 1;
    wheel.retain(|id, _| id != ids[1]);
    wheel.shrink_to_fit();
    assert_eq!(ids.map(|id| wheel.contains(id)), [true, false, true]);
    assert_eq!((wheel.len(), wheel.get(ids[0])), (2, Some(&11)));
    assert_eq!((&wheel).into_iter().map(|(_, value)| value).sum::<u64>(), 41);
    assert_eq!(wheel.drain().sum::<u64>(), 41);

    wheel.insert(start, 4);
    wheel.clear();
    assert!(wheel.is_empty());
    let id = wheel.insert(start, 5);
    assert_eq!(Vec::from_iter(wheel), [(id, 5)]);
}
