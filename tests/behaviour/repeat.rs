//! Repeating tasks.

use std::time::Duration;

use wheelwork::{ManualClock, Missed, Repeat, Run, Scheduler, TimerId};

use crate::support::*;

struct Watched {
    scheduler: Scheduler,
    clock: ManualClock,
    id: TimerId,
    /// When each run was planned and when it started, in milliseconds.
    runs: Log<(u128, u128)>,
}

fn watch(how: Repeat, mut task: impl FnMut(&mut Run, &ManualClock) + Send + 'static) -> Watched {
    let ((scheduler, clock), runs) = (manual_with(Scheduler::builder().workers(4)), Log::new());
    let (start, log, own) = (clock.now(), runs.clone(), clock.clone());
    let id = scheduler.repeat(how, move |run| {
        log.push(((run.planned() - start).as_millis(), (own.now() - start).as_millis()));
        task(run, &own);
    });
    Watched { scheduler, clock, id: id.unwrap(), runs }
}

impl Watched {
    fn starts_within(&self, time: Duration) -> Vec<u128> {
        self.clock.advance(time);
        self.runs.take().into_iter().map(|(_, started)| started).collect()
    }
}

#[test]
fn a_fixed_rate_does_not_drift_even_between_ticks() {
    let watched = watch(Repeat::every(us(1500)), |_, _| {});
    assert!(
        watched
            .starts_within(secs(3))
            .into_iter()
            .eq((1..=2000_u128).map(|run| (run * 3).div_ceil(2)))
    );
    let watched = watch(Repeat::every(us(1500)).missed(Missed::Delay), |_, _| {});
    assert_eq!(watched.starts_within(secs(3)).len(), 2000);
}

#[test]
fn a_rate_ignores_the_length_of_a_run_and_a_pause_does_not() {
    let slow = |_: &mut Run, clock: &ManualClock| clock.advance(ms(300));
    assert_eq!(
        watch(Repeat::every(secs(1)), slow).starts_within(secs(4)),
        [1000, 2000, 3000, 4000]
    );
    let pause = Repeat::with_pause(secs(1)).missed(Missed::Burst);
    assert_eq!(watch(pause, slow).starts_within(secs(4)), [1000, 2300, 3600]);
}

#[test]
fn each_policy_recovers_from_missed_runs_in_its_own_way() {
    let after_overrun = |how: Repeat| {
        let watched =
            watch(how, |run, clock| clock.advance(if run.number() == 1 { ms(9500) } else { NOW }));
        watched.clock.advance(secs(12));
        watched.runs.take().split_off(1)
    };
    let every = Repeat::every(secs(1));
    assert_eq!(after_overrun(every), [(2000, 10_500), (11_000, 11_000), (12_000, 12_000)]);
    assert_eq!(after_overrun(every.missed(Missed::Delay)), [(2000, 10_500), (11_500, 11_500)]);
    let replayed: Vec<_> =
        (2..=12).map(|second| (second * 1000, (second * 1000).max(10_500))).collect();
    assert_eq!(after_overrun(every.missed(Missed::Burst)), replayed);
}

#[test]
fn a_repeat_never_overlaps_itself() {
    let (scheduler, latch, runs) =
        (Scheduler::builder().workers(4).build().unwrap(), Latch::new(), Log::new());
    let (block, log) = (latch.task(), runs.clone());
    let how = Repeat::every(ms(1)).missed(Missed::Burst);
    let id = scheduler.repeat(how, move |run| (log.push(run.number()), block()).1).unwrap();
    latch.wait_for(1);
    assert!(scheduler.reschedule(id, NOW));
    scheduler.submit(ms(20), || {}).unwrap().join().unwrap();
    assert_eq!(runs.take(), [1]);
    drop(latch);
    assert_eq!(runs.wait_for(3)[..3], [2, 3, 4]);
}

#[test]
fn the_first_run_can_be_placed() {
    let every = Repeat::every(secs(1));
    assert_eq!(watch(every.starting(NOW), |_, _| {}).starts_within(secs(2)), [0, 1000, 2000]);
    assert_eq!(watch(every.starting(ms(1700)), |_, _| {}).starts_within(secs(3)), [1700, 2700]);
}

#[test]
fn a_zero_period_is_one_tick_and_the_longest_is_never() {
    for how in [Repeat::every, Repeat::with_pause] {
        assert_eq!(watch(how(NOW), |_, _| {}).starts_within(ms(3)), [1, 2, 3]);
        let once = watch(how(Duration::MAX).starting(ms(1)), |_, _| {});
        assert_eq!(once.starts_within(Duration::MAX), [1]);
        assert!(once.scheduler.cancel(once.id));
    }
}

#[test]
fn a_panic_keeps_the_schedule_and_stop_ends_it() {
    let watched = watch(Repeat::every(secs(1)), |run, _| {
        assert!(!run.is_last());
        if run.number() == 3 {
            run.stop();
        }
        panic_silently();
    });
    assert_eq!(watched.starts_within(HOUR), [1000, 2000, 3000]);
    assert_eq!((watched.scheduler.pending(), watched.scheduler.stats().panicked), (0, 3));
    assert!(!watched.scheduler.cancel(watched.id));
}

#[test]
fn one_id_moves_and_cancels_every_run() {
    let watched = watch(Repeat::every(secs(1)), |_, _| {});
    assert_eq!(watched.starts_within(secs(2)), [1000, 2000]);
    assert!(watched.scheduler.reschedule(watched.id, ms(2500)));
    assert_eq!(watched.starts_within(secs(4)), [4500, 5500]);
    assert_eq!(watched.scheduler.pending(), 1);
    assert!(watched.scheduler.cancel(watched.id));
    assert_eq!(watched.starts_within(HOUR), []);
}

fn in_mid_run(log: &Log<&'static str>) -> (Watched, Latch) {
    let (latch, capture) = (Latch::new(), OnDrop::new(log.task("dropped")));
    let block = latch.task();
    let watched =
        watch(Repeat::every(secs(1)).starting(NOW), move |_, _| (block(), _ = &capture).0);
    latch.wait_for(1);
    (watched, latch)
}

#[test]
fn a_cancel_in_mid_run_wins_and_the_capture_goes_when_the_run_ends() {
    let log = Log::new();
    let (watched, latch) = in_mid_run(&log);
    let cancels = [(); 2].map(|()| watched.scheduler.cancel(watched.id));
    let dropped_early = log.take();
    drop(latch);
    assert_eq!((cancels, dropped_early), ([true, false], vec![]));
    assert_eq!(watched.starts_within(HOUR), [0]);
    assert_eq!((log.take(), watched.scheduler.pending()), (vec!["dropped"], 0));
}

#[test]
fn a_reschedule_in_mid_run_moves_the_next_run() {
    let (watched, latch) = in_mid_run(&Log::new());
    let moves = [HOUR, ms(5500)].map(|delay| watched.scheduler.reschedule(watched.id, delay));
    drop(latch);
    assert_eq!(moves, [true, true]);
    assert_eq!(watched.starts_within(secs(7)), [0, 5500, 6500]);
}

#[test]
fn repeats_that_share_a_batch_may_cancel_or_move_themselves() {
    let (scheduler, clock) = manual_with(Scheduler::builder().workers(2));
    for number in 0..900 {
        let (handle, own_id) =
            (scheduler.handle(), std::sync::Arc::new(std::sync::OnceLock::new()));
        let id = std::sync::Arc::clone(&own_id);
        let meddle = move |_: &mut Run| match (number % 300, *id.get().unwrap()) {
            (100, id) => assert!(handle.cancel(id)),
            (101, id) => assert!(handle.reschedule(id, HOUR)),
            _ => {}
        };
        own_id.set(scheduler.repeat(Repeat::every(secs(1)), meddle).unwrap()).unwrap();
    }
    let entries = run_with_timeout(move || {
        (clock.advance(secs(3)), scheduler.check_invariants(), scheduler.stats())
    });
    assert_eq!((entries.1, entries.2.ran), (897, 6 + 3 * 894));
}
