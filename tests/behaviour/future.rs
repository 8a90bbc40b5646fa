//! Async timers, polled by hand on the manual clock.

use std::future::{pending, ready};
use std::task::Poll;
use std::time::{Duration, Instant, UNIX_EPOCH};

use futures::FutureExt;
use wheelwork::future::{Interval, Timer};
use wheelwork::{ManualClock, Missed};

use crate::support::*;

fn timer() -> (Timer, ManualClock, Poller) {
    let clock = ManualClock::new();
    (Timer::builder().clock(clock.clone()).build().unwrap(), clock, Poller::new())
}

#[test]
fn a_future_arms_nothing_until_it_must_wait() {
    let (timer, clock, poller) = timer();
    let (mut unpolled, mut waiting) = (timer.sleep(secs(2)), timer.sleep(secs(1)));
    assert_eq!(poller.poll(&mut timer.timeout(HOUR, ready(7))), Poll::Ready(Ok(7)));
    assert!(poller.poll(&mut timer.sleep(NOW)).is_ready());
    assert_eq!(timer.pending(), 0);

    assert!(poller.poll(&mut waiting).is_pending() && poller.poll(&mut waiting).is_pending());
    assert_eq!(timer.pending(), 1);
    drop(waiting);
    assert_eq!(timer.pending(), 0);

    clock.advance(secs(2));
    assert!(unpolled.is_elapsed() && poller.poll(&mut unpolled).is_ready());
    assert_eq!(poller.wakes(), 0);
}

#[test]
fn a_sleep_that_is_first_polled_after_its_deadline_is_ready() {
    let timer = Timer::new().unwrap();
    let sleep = timer.sleep(ms(1));
    std::thread::sleep(ms(3));
    assert_eq!(sleep.now_or_never(), Some(()));
}

#[test]
fn a_sleep_wakes_only_its_latest_poller_and_outlives_its_timer() {
    let (timer, clock, first) = timer();
    let (mut sleep, second) = (timer.sleep(secs(1)), Poller::new());
    drop(timer);
    assert!(first.poll(&mut sleep).is_pending() && second.poll(&mut sleep).is_pending());
    assert!(!sleep.is_elapsed());
    clock.advance(secs(1));
    assert_eq!((first.wakes(), second.wakes()), (0, 1));
    assert!(second.poll(&mut sleep).is_ready() && second.poll(&mut sleep).is_ready());
}

#[test]
fn reset_works_before_and_after_expiry() {
    let (timer, clock, poller) = timer();
    let mut sleep = timer.sleep(us(1500));
    assert_eq!(sleep.deadline(), timer.now() + us(1500));
    for poll_after_wake in [true, false] {
        assert!(poller.poll(&mut sleep).is_pending());
        clock.advance(secs(1));
        assert!(!poll_after_wake || poller.poll(&mut sleep).is_ready());
        sleep.reset(clock.wall() + secs(1));
        assert_eq!(sleep.deadline(), clock.now() + secs(1));
    }
    assert!(poller.poll(&mut sleep).is_pending());
    sleep.reset(NOW);
    assert!(poller.poll(&mut sleep).is_ready());
    assert_eq!(timer.pending(), 0);
}

#[test]
fn a_timeout_prefers_the_result_and_otherwise_ends_on_time() {
    let (timer, clock, poller) = timer();
    let mut tie = timer.timeout(secs(1), timer.sleep(secs(1)));
    let mut late = timer.timeout(secs(1), pending::<()>());
    let mut endless = timer.timeout(Duration::MAX, pending::<()>());
    clock.advance(secs(1) - ms(1));
    assert!(poller.poll(&mut tie).is_pending() && poller.poll(&mut late).is_pending());
    clock.advance(ms(1));
    assert_eq!(poller.poll(&mut tie), Poll::Ready(Ok(())));
    assert!(matches!(poller.poll(&mut late), Poll::Ready(Err(_))));
    clock.advance(Duration::MAX);
    assert!(poller.poll(&mut endless).is_pending());
}

/// The ticks that are ready now, in milliseconds since `start`.
fn ready_ticks(interval: &mut Interval, start: Instant) -> Vec<u128> {
    std::iter::from_fn(|| interval.tick().now_or_never())
        .map(|tick| (tick - start).as_millis())
        .collect()
}

#[test]
fn an_interval_ticks_at_once_and_recovers_by_its_policy() {
    let expected: [(_, &[u128], u128); 3] = [
        (None, &[1000], 4000),
        (Some(Missed::Delay), &[1000], 4500),
        (Some(Missed::Burst), &[1000, 2000, 3000], 4000),
    ];
    for (policy, late_ticks, next) in expected {
        let (timer, clock, _) = timer();
        let (start, mut interval) = (clock.now(), timer.interval(secs(1)));
        policy.into_iter().for_each(|policy| interval.set_missed_tick_behavior(policy));
        assert_eq!(ready_ticks(&mut interval, start), [0]);
        clock.advance(ms(3500));
        assert_eq!(ready_ticks(&mut interval, start), late_ticks);
        clock.advance(secs(1));
        assert_eq!(ready_ticks(&mut interval, start), [next]);
    }
}

#[test]
fn an_interval_keeps_a_grid_that_began_before_its_timer() {
    let clock = ManualClock::new();
    let start = clock.now();
    clock.advance(ms(2300));
    let timer = Timer::builder().clock(clock.clone()).build().unwrap();
    let mut interval = timer.interval_at(start, secs(1));
    assert_eq!(ready_ticks(&mut interval, start), [0]);
    clock.advance(ms(700));
    assert_eq!(ready_ticks(&mut interval, start), [3000]);
}

#[test]
fn an_interval_can_be_reset() {
    let (timer, clock, _) = timer();
    let (start, mut interval) = (clock.now(), timer.interval(secs(1)));
    clock.advance(ms(300));
    interval.reset();
    clock.advance(secs(1));
    assert_eq!(ready_ticks(&mut interval, start), [1300]);
    interval.reset_immediately();
    assert_eq!(ready_ticks(&mut interval, start), [1300]);
    interval.reset_after(ms(10));
    clock.advance(ms(10));
    assert_eq!(ready_ticks(&mut interval, start), [1310]);
}

#[test]
fn a_zero_period_is_one_tick_and_the_longest_is_never() {
    let (timer, clock, _) = timer();
    let (start, mut zero, mut longest) =
        (clock.now(), timer.interval(NOW), timer.interval(Duration::MAX));
    assert_eq!(
        (ready_ticks(&mut zero, start), ready_ticks(&mut longest, start)),
        (vec![0], vec![0])
    );
    clock.advance(ms(1));
    assert_eq!(ready_ticks(&mut zero, start), [1]);
    clock.advance(Duration::MAX);
    assert_eq!(ready_ticks(&mut longest, start), []);
}

#[test]
fn a_timeout_gives_a_future_that_yields_one_more_poll() {
    let (timer, _, poller) = timer();
    let spin = async {
        loop {
            timer.sleep(NOW).await;
        }
    };
    let mut limited = Box::pin(timer.timeout(NOW, spin));
    assert!(poller.poll(&mut limited).is_pending());
    assert!(matches!(poller.poll(&mut limited), Poll::Ready(Err(_))));
    let finish_sleep = |_| futures::executor::block_on(timer.timeout(NOW, timer.sleep(NOW)));
    assert!((0..1000).map(finish_sleep).all(|result| result.is_ok()));
}

#[test]
fn elapsed_sleeps_that_are_dropped_when_they_yield_do_not_starve() {
    let (timer, _, poller) = timer();
    let ready_count = (0..1000).filter(|_| poller.poll(&mut timer.sleep(NOW)).is_ready()).count();
    assert!((400..1000).contains(&ready_count), "{ready_count}");
    assert!((0..1000).all(|_| timer.sleep(NOW).now_or_never().is_some()));
}

#[test]
fn a_sleep_that_is_postponed_without_end_keeps_one_timer() {
    let (timer, poller) = (Timer::new().unwrap(), Poller::new());
    let mut sleep = timer.sleep(HOUR);
    for step in 0..1000 {
        assert!(poller.poll(&mut sleep).is_pending());
        sleep.reset(HOUR + secs(step));
    }
    assert_eq!((timer.pending(), poller.wakes()), (1, 0));
}

#[test]
fn the_wakers_of_dropped_sleeps_are_released_unasked() {
    let (timer, witness) = (Timer::new().unwrap(), std::sync::Arc::new(()));
    let mut sleeps: Vec<_> = (0..20_003).map(|_| timer.sleep(HOUR)).collect();
    let captured = std::sync::Arc::clone(&witness);
    let shared_waker = waker(move || drop(std::sync::Arc::clone(&captured)));
    assert!(sleeps.iter_mut().all(|sleep| poll_with(sleep, &shared_waker).is_pending()));
    drop((sleeps, shared_waker));
    wait_until(|| std::sync::Arc::strong_count(&witness) == 1);
}

#[test]
fn an_interval_reports_its_next_deadline() {
    let (timer, clock, _) = timer();
    let start = clock.now() + secs(1);
    let mut interval = timer.interval_at(start, secs(5));
    assert_eq!(interval.deadline(), start);
    clock.advance(secs(1));
    assert_eq!(interval.tick().now_or_never(), Some(start));
    assert_eq!(interval.deadline(), start + secs(5));
}

#[test]
fn a_start_before_the_timer_or_before_1970_keeps_its_grid() {
    let clock = ManualClock::new();
    let start = clock.now();
    clock.advance(secs(7));
    let timer = Timer::builder().clock(clock.clone()).build().unwrap();
    let mut interval = timer.interval_at(start, secs(5));
    assert_eq!(interval.tick().now_or_never(), Some(start));
    assert_eq!(interval.deadline(), start + secs(10));

    let since_epoch = clock.wall().duration_since(UNIX_EPOCH).unwrap();
    let period = since_epoch + HOUR;
    let mut interval = timer.interval_at(UNIX_EPOCH - secs(60), period);
    assert!(interval.tick().now_or_never().is_some());
    assert_eq!(interval.deadline(), clock.now() + HOUR - secs(60));
}

#[test]
fn a_wall_clock_sleep_that_was_woken_waits_again_after_a_step_back() {
    let (timer, clock, poller) = timer();
    let deadline = clock.wall() + HOUR;
    let mut sleep = timer.sleep(deadline);
    assert!(poller.poll(&mut sleep).is_pending());
    [deadline, deadline - HOUR].into_iter().for_each(|time| clock.set_wall(time));
    assert!(poller.poll(&mut sleep).is_pending());
    clock.advance(HOUR);
    assert!(poller.wakes() == 2 && poller.poll(&mut sleep).is_ready());
}

/// After so many dropped sleeps, a timer keeps their links for reuse.
fn drop_many_sleeps(timer: &Timer, delay: Duration, poller: &Poller) {
    let mut sleeps: Vec<_> = (0..300).map(|_| timer.sleep(delay)).collect();
    assert!(sleeps.iter_mut().all(|sleep| poller.poll(sleep).is_pending()));
}

#[test]
fn a_sleep_that_reuses_a_dropped_sleeps_link_wakes_its_own_task_on_time() {
    for (old_delay, delay) in [(HOUR, ms(30)), (ms(280), ms(300))] {
        for is_same_task in [true, false] {
            let (timer, old_poller, new_poller) =
                (Timer::new().unwrap(), Poller::new(), Poller::new());
            let poller = if is_same_task { &old_poller } else { &new_poller };
            drop_many_sleeps(&timer, old_delay, &old_poller);
            let (start, mut sleep, mut wake_count) = (Instant::now(), timer.sleep(delay), 0);
            while poller.poll(&mut sleep).is_pending() {
                wait_until(|| poller.wakes() > wake_count);
                wake_count += 1;
            }
            assert!(start.elapsed() >= delay && wake_count <= 2);
            assert!(is_same_task || old_poller.wakes() == 0);
        }
    }
}

#[test]
fn a_task_is_not_woken_for_a_sleep_that_it_dropped_or_postponed_far() {
    let (timer, poller) = (Timer::new().unwrap(), Poller::new());
    drop_many_sleeps(&timer, ms(300), &poller);
    let (mut next, mut postponed) = (timer.sleep(HOUR), timer.sleep(ms(300)));
    assert!(poller.poll(&mut next).is_pending() && poller.poll(&mut postponed).is_pending());
    postponed.reset(HOUR);
    futures::executor::block_on(timer.sleep(ms(320)));
    assert_eq!((poller.wakes(), timer.pending()), (0, 2));
}
