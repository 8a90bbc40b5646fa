//! Never early, hardly late, at any duration and any uptime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use wheelwork::{Scheduler, When};

use crate::support::interfaces::{Timers, for_each_interface};
use crate::support::*;

for_each_interface!(
    a_deadline_between_ticks_rounds_up,
    what_is_already_due_waits_for_no_tick,
    none_of_many_is_early_by_its_own_clock,
    timers_go_on_firing_among_more_busy_callers_than_cores,
    a_delay_counts_from_the_call_while_the_ticker_is_blocked,
    every_insert_wakes_a_sleeping_ticker,
    an_earlier_timer_cuts_a_long_sleep_short,
    timers_at_the_edge_of_every_level_are_on_time,
    never_stays_never,
);

fn a_deadline_between_ticks_rounds_up<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    clock.advance(us(100_900));
    timers.add(ms(1), log.task("after"));
    timers.add(clock.now() + ms(1), log.task("at"));
    timers.add(clock.wall() + ms(1), log.task("wall"));
    timers.advance(&clock, us(900));
    assert!(log.take().is_empty());
    timers.advance(&clock, us(200));
    assert_eq!(log.take(), ["after", "at", "wall"]);
}

fn what_is_already_due_waits_for_no_tick<T: Timers>() {
    let before_start = Instant::now();
    let ((timers, clock), log) = (T::manual(), Log::new());
    clock.advance(us(100_300));
    let past: [When; 5] = [
        NOW.into(),
        clock.now().into(),
        before_start.into(),
        clock.wall().into(),
        (SystemTime::UNIX_EPOCH - HOUR).into(),
    ];
    for (number, when) in past.into_iter().enumerate() {
        timers.add(when, log.task(number));
    }
    timers.reschedule(timers.add(HOUR, log.task(5)), NOW);
    timers.advance(&clock, NOW);
    assert_eq!(log.take(), [0, 1, 2, 3, 4, 5]);
}

fn none_of_many_is_early_by_its_own_clock<T: Timers>() {
    const COUNT: usize = 100_000;
    let (timers, early) = (T::real(), Log::new());
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..COUNT {
        let (delay, early) = (us(random.u64(..50_000)), early.clone());
        let (deadline, wall) = (Instant::now() + delay, SystemTime::now() + delay);
        match number % 3 {
            0 => timers.add(delay, move || early.push(Instant::now() < deadline)),
            1 => timers.add(deadline, move || early.push(Instant::now() < deadline)),
            _ => timers.add(wall, move || early.push(SystemTime::now() < wall)),
        };
    }
    wait_until(|| timers.pending() == 0);
    assert!(!early.wait_for(COUNT).contains(&true));
}

fn a_delay_counts_from_the_call_while_the_ticker_is_blocked<T: Timers>() {
    let (timers, latch, ran_at) = (T::real(), Latch::new(), Log::new());
    let (block, test_thread) = (latch.task(), thread::current().id());
    // On a stalled machine a sleep may be over before its first poll.
    timers.add(ms(20), move || _ = (thread::current().id() != test_thread).then(block));
    // More ticks than there are batches, so that a scheduler's ticker stops too.
    (21..120).for_each(|delay| _ = timers.add(ms(delay), || {}));
    thread::sleep(ms(490));

    let (asked_at, log) = (Instant::now(), ran_at.clone());
    timers.add(ms(100), move || log.push(Instant::now()));
    thread::sleep(ms(10));
    drop(latch);
    assert!(ran_at.wait_for(1)[0] >= asked_at + ms(100));
}

fn every_insert_wakes_a_sleeping_ticker<T: Timers>() {
    let (timers, log) = (T::real(), Log::new());
    for round in 0..3000 {
        timers.add(if round % 30 == 0 { us(300) } else { NOW }, log.task(round));
        assert_eq!(log.wait_for(1), [round]);
    }
}

fn an_earlier_timer_cuts_a_long_sleep_short<T: Timers>() {
    let (timers, log) = (T::real(), Log::new());
    let moved = timers.add(HOUR, log.task("moved"));
    timers.add(ms(2), log.task("new"));
    assert_eq!(log.wait_for(1), ["new"]);
    assert!(timers.reschedule(moved, ms(2)));
    assert_eq!(log.wait_for(1), ["moved"]);
}

fn timers_at_the_edge_of_every_level_are_on_time<T: Timers>() {
    let edges = [8, 9, 16, 17, 24, 25, 32, 33, 40, 41];
    let delays = edges.map(|power| [(1_u64 << power) - 1, 1 << power, (1 << power) + 1]).concat();
    for uptime in [0, (1 << 30) - 100, (1 << 36) - 1] {
        let ((timers, clock), log) = (T::manual(), Log::new());
        let never = timers.add(Duration::MAX, log.task(0));
        clock.advance(ms(uptime));
        let start = clock.now();
        delays.iter().for_each(|&delay| _ = timers.add(ms(delay), log.task(delay)));
        for &delay in &delays {
            timers.advance(&clock, start + ms(delay) - us(1) - clock.now());
            assert_eq!(log.take(), []);
            timers.advance(&clock, us(1));
            assert_eq!(log.take(), [delay]);
        }
        assert!(timers.cancel(never));
    }
}

fn never_stays_never<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let millennium = secs(1000 * 366 * 86_400);
    let never = [
        timers.add(Duration::MAX, log.task("delay")),
        timers.add(clock.now() + millennium, log.task("instant")),
        timers.add(clock.wall() + millennium, log.task("wall")),
        timers.add(ms(5), log.task("moved")),
    ];
    assert!(timers.reschedule(never[3], Duration::MAX));
    timers.add(ms(10), log.task("neighbour"));
    timers.advance(&clock, ms(10));
    assert_eq!(log.take(), ["neighbour"]);

    timers.advance(&clock, Duration::MAX);
    timers.advance(&clock, Duration::MAX);
    assert!(log.take().is_empty());
    assert!(never.into_iter().all(|id| timers.cancel(id)));
}

/// The callers stop only once a timer has fired behind a second of theirs.
fn timers_go_on_firing_among_more_busy_callers_than_cores<T: Timers>() {
    let (timers, fired) = (T::real(), Arc::new(AtomicBool::new(false)));
    let (flag, give_up) = (Arc::clone(&fired), Instant::now() + TIMEOUT);
    timers.add(secs(1), move || flag.store(true, SeqCst));
    let call = || {
        let ids: Vec<_> = (0..100).map(|_| timers.add(HOUR, || {})).collect();
        (0..1000).for_each(|tick| _ = timers.add(ms(tick), || {}));
        while !fired.load(SeqCst) {
            assert!(Instant::now() < give_up, "expiry is starved");
            ids.iter().for_each(|&id| assert!(timers.reschedule(id, HOUR)));
        }
    };
    let callers = 8 * thread::available_parallelism().unwrap().get();
    thread::scope(|scope| (0..callers).for_each(|_| _ = scope.spawn(call)));
}

#[test]
fn any_tick_from_a_nanosecond_to_a_day_rounds_up() {
    for tick in [Duration::from_nanos(1), us(100), ms(7), secs(86_400)] {
        let (scheduler, clock) = manual_with(Scheduler::builder().tick(tick));
        let (start, handle) = (clock.now(), scheduler.handle());
        let delay = tick * 1000 + Duration::from_nanos(1);
        let ran_at = scheduler.submit(delay, move || handle.now()).unwrap();
        clock.advance(tick * 2000);
        assert_eq!(ran_at.join().unwrap() - start, tick * 1001);
    }
}

#[test]
fn a_fine_tick_works_on_the_real_clock() {
    let scheduler = Scheduler::builder().tick(us(100)).build().unwrap();
    let timer = wheelwork::future::Timer::builder().tick(us(100)).build().unwrap();
    for delay in (0..50).map(|step| us(step * 17)) {
        let start = Instant::now();
        assert!(scheduler.submit(delay, Instant::now).unwrap().join().unwrap() >= start + delay);
        let start = Instant::now();
        futures::executor::block_on(timer.sleep(delay));
        assert!(start.elapsed() >= delay);
    }
}
