//! Planned times stay exact, keep their grid and follow the clock that they were given in.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use wheelwork::future::{Interval, Timer};
use wheelwork::{Due, Handle, ManualClock, Missed, Repeat, Scheduler, TimerId, When};

use crate::support::*;

const DAY: Duration = Duration::from_hours(24);
const POLICIES: [Missed; 3] = [Missed::Skip, Missed::Delay, Missed::Burst];

/// One point in time as a `Duration`, an `Instant` and a `SystemTime`.
const IN_FUTURE: [fn(&ManualClock, Duration) -> When; 3] = [
    |_, delay| delay.into(),
    |clock, delay| (clock.now() + delay).into(),
    |clock, delay| (clock.wall() + delay).into(),
];

const IN_PAST: [fn(&ManualClock, Duration) -> When; 2] =
    [|clock, age| (clock.now() - age).into(), |clock, age| (clock.wall() - age).into()];

/// A repeat or an interval, so that each case runs on both.
trait FixedRate: Sized {
    fn start(clock: &ManualClock, start: When, period: Duration, missed: Missed) -> Self;
    fn reschedule(&mut self, when: When);
    /// The planned times of the runs since the last call.
    fn take_runs(&mut self) -> Vec<Instant>;
}

struct Repeating {
    scheduler: Scheduler,
    clock: ManualClock,
    id: TimerId,
    runs: Log<Instant>,
}

impl FixedRate for Repeating {
    fn start(clock: &ManualClock, start: When, period: Duration, missed: Missed) -> Self {
        let scheduler = Scheduler::builder().workers(2).clock(clock.clone()).build().unwrap();
        let runs = Log::new();
        let (log, repeat) = (runs.clone(), Repeat::every(period).starting(start).missed(missed));
        let id = scheduler.repeat(repeat, move |run| log.push(run.planned())).unwrap();
        Self { scheduler, clock: clock.clone(), id, runs }
    }

    fn reschedule(&mut self, when: When) {
        assert!(self.scheduler.reschedule(self.id, when));
    }

    fn take_runs(&mut self) -> Vec<Instant> {
        self.clock.advance(NOW);
        self.runs.take()
    }
}

impl FixedRate for Interval {
    fn start(clock: &ManualClock, start: When, period: Duration, missed: Missed) -> Self {
        let timer = Timer::builder().clock(clock.clone()).build().unwrap();
        let mut interval = timer.interval_at(start, period);
        interval.set_missed_tick_behavior(missed);
        interval
    }

    fn reschedule(&mut self, when: When) {
        self.reset_at(when);
    }

    fn take_runs(&mut self) -> Vec<Instant> {
        iter::from_fn(|| self.tick().now_or_never()).collect()
    }
}

macro_rules! for_repeat_and_interval {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[test]
            fn repeat() {
                super::$test::<super::Repeating>();
            }

            #[test]
            fn interval() {
                super::$test::<super::Interval>();
            }
        })+
    };
}

for_repeat_and_interval!(
    a_rescheduled_time_is_not_rounded,
    rounding_to_a_tick_is_not_a_missed_run,
    a_past_start_keeps_its_grid,
    a_past_start_counts_from_its_late_run_under_delay,
    a_past_start_is_made_up_under_burst,
    a_wall_clock_schedule_follows_a_suspend_and_a_step_back,
    a_reschedule_selects_the_clock_of_later_runs,
);

/// The offsets, in units of `step`, at which runs occur during `step_count` steps.
fn find_run_steps(
    timer: &mut impl FixedRate,
    clock: &ManualClock,
    step: Duration,
    step_count: u32,
) -> Vec<u32> {
    let advance = |index| {
        clock.advance(step);
        vec![index; timer.take_runs().len()]
    };
    (1..=step_count).flat_map(advance).collect()
}

fn a_rescheduled_time_is_not_rounded<T: FixedRate>() {
    for when in IN_FUTURE {
        for delay in [NOW, us(50), us(700), secs(1) - us(1800)] {
            let clock = ManualClock::new();
            let mut timer = T::start(&clock, secs(1).into(), secs(1), Missed::Skip);
            clock.advance(us(1900));
            let planned = clock.now() + delay;
            timer.reschedule(when(&clock, delay));
            clock.advance(delay + ms(1));
            assert_eq!(timer.take_runs(), [planned]);
            clock.advance(planned + secs(1) - us(1) - clock.now());
            assert_eq!(timer.take_runs(), [], "delay={delay:?}");
            clock.advance(ms(1));
            assert_eq!(timer.take_runs(), [planned + secs(1)]);
        }
    }
}

fn rounding_to_a_tick_is_not_a_missed_run<T: FixedRate>() {
    for (when, missed) in IN_FUTURE.into_iter().flat_map(|when| POLICIES.map(|p| (when, p))) {
        for (phase, period) in [(us(50), ms(1)), (us(999), ms(1)), (us(50), us(300))] {
            let clock = ManualClock::new();
            let first = clock.now() + phase;
            let mut timer = T::start(&clock, when(&clock, phase), period, missed);
            clock.advance(us(100));
            let take_after_tick = |_| (clock.advance(ms(1)), timer.take_runs()).1;
            let runs: Vec<_> = (0..30).flat_map(take_after_tick).collect();
            let grid = (0..).map(|index| first + period * index);
            assert!(runs.iter().copied().eq(grid.take(runs.len())), "{missed:?}, {period:?}");
            assert!(first + period * runs.len() as u32 > clock.now() - us(100));
        }
    }
}

fn a_past_start_keeps_its_grid<T: FixedRate>() {
    for when in IN_PAST {
        for age in [20 * HOUR, 20 * HOUR + 400 * DAY] {
            let clock = ManualClock::new();
            clock.advance(500 * DAY);
            let mut timer = T::start(&clock, when(&clock, age), DAY, Missed::Skip);
            assert_eq!(timer.take_runs(), [clock.now() - age]);
            assert_eq!(find_run_steps(&mut timer, &clock, HOUR, 30), [4, 28]);
        }
    }
}

fn a_past_start_counts_from_its_late_run_under_delay<T: FixedRate>() {
    for when in IN_PAST {
        let clock = ManualClock::new();
        clock.advance(HOUR);
        let mut timer = T::start(&clock, when(&clock, ms(100_300)), secs(1), Missed::Delay);
        assert_eq!(timer.take_runs().len(), 1);
        assert_eq!(find_run_steps(&mut timer, &clock, ms(100), 25), [10, 20]);
    }
}

fn a_past_start_is_made_up_under_burst<T: FixedRate>() {
    for when in IN_PAST {
        let clock = ManualClock::new();
        clock.advance(HOUR);
        let mut timer = T::start(&clock, when(&clock, ms(2300)), secs(1), Missed::Burst);
        assert_eq!(timer.take_runs(), [2300, 1300, 300].map(|age| clock.now() - ms(age)));
        assert_eq!(find_run_steps(&mut timer, &clock, ms(100), 20), [7, 17]);
    }
}

fn a_wall_clock_schedule_follows_a_suspend_and_a_step_back<T: FixedRate>() {
    for missed in POLICIES {
        let clock = ManualClock::new();
        let midnight = clock.wall();
        let mut timer = T::start(&clock, (midnight + 3 * HOUR).into(), DAY, missed);
        assert_eq!(find_run_steps(&mut timer, &clock, HOUR, 4), [3]);
        clock.set_wall(midnight + 12 * HOUR);
        assert_eq!(find_run_steps(&mut timer, &clock, HOUR, 40), [27 - 12, 51 - 12]);
        clock.set_wall(midnight + 50 * HOUR);
        assert_eq!(find_run_steps(&mut timer, &clock, HOUR, 30), [75 - 50]);
    }
}

fn a_reschedule_selects_the_clock_of_later_runs<T: FixedRate>() {
    let [relative, _, wall] = IN_FUTURE;
    for (start, rescheduled, expected) in [(relative, wall, 16), (wall, relative, 24)] {
        let clock = ManualClock::new();
        let mut timer = T::start(&clock, start(&clock, DAY), DAY, Missed::Skip);
        timer.reschedule(rescheduled(&clock, HOUR));
        assert_eq!(find_run_steps(&mut timer, &clock, HOUR, 1), [1]);
        clock.set_wall(clock.wall() + 8 * HOUR);
        assert_eq!(find_run_steps(&mut timer, &clock, HOUR, 24), [expected]);
    }
}

#[test]
fn a_reschedule_during_a_run_is_not_rounded() {
    type Start = fn(&Handle, Box<dyn Fn(Instant) + Send>) -> TimerId;
    let repeat: Start = |handle, task| {
        let repeat = Repeat::every(HOUR).starting(us(1900));
        handle.repeat(repeat, move |run| task(run.planned())).unwrap()
    };
    let retry: Start = |handle, task| {
        let attempt = move |run: &mut wheelwork::Run| {
            task(run.planned());
            Err::<(), ()>(())
        };
        handle.retry(us(1900), [HOUR], attempt).unwrap().id()
    };
    for (start, when) in [repeat, retry].into_iter().flat_map(|s| IN_FUTURE.map(|when| (s, when))) {
        let ((scheduler, clock), runs) = (manual_with(Scheduler::builder().workers(2)), Log::new());
        let (origin, own_id) = (clock.now(), Arc::new(Mutex::new(None)));
        let (handle, id, log) = (scheduler.handle(), Arc::clone(&own_id), runs.clone());
        let own_clock = clock.clone();
        let task = move |planned| {
            log.push(planned - origin);
            if let Some(id) = id.lock().take() {
                assert!(handle.reschedule(id, when(&own_clock, us(300))));
            }
        };
        *own_id.lock() = Some(start(&scheduler, Box::new(task)));
        clock.advance(secs(1));
        assert_eq!(runs.take(), [us(1900), us(2300)]);
    }
}

#[test]
fn a_retry_reports_exact_planned_times() {
    for when in IN_FUTURE {
        let ((scheduler, clock), attempts) = (manual(), Log::new());
        let (origin, log) = (clock.now(), attempts.clone());
        let attempt = move |run: &mut wheelwork::Run| {
            log.push(run.planned() - origin);
            Err::<(), ()>(())
        };
        let call = scheduler.retry(when(&clock, us(1500)), [us(200), HOUR], attempt).unwrap();
        clock.advance(us(3900));
        assert!(scheduler.reschedule(call.id(), when(&clock, NOW)));
        clock.advance(NOW);
        assert_eq!(attempts.take(), [us(1500), us(2200), us(3900)]);
    }
}

#[test]
fn a_retry_reads_its_next_delay_after_the_attempt_has_failed() {
    let (scheduler, clock) = manual();
    let (end, delay_clock, task_clock) = (clock.now() + secs(3), clock.clone(), clock.clone());
    let delays = iter::repeat(secs(1)).take_while(move |_| delay_clock.now() < end);
    let call = scheduler.retry(NOW, delays, move |run| {
        task_clock.advance(secs(10));
        Err::<(), _>(run.number())
    });
    clock.advance(HOUR);
    assert_eq!(call.unwrap().join().unwrap(), Err(1));
}

#[test]
fn a_retry_reads_a_delay_only_when_it_is_needed_and_only_once() {
    type Attempt = fn(&mut wheelwork::Run) -> Result<(), ()>;
    let cases: [(Attempt, usize); 3] = [
        (|_| Ok(()), 0),
        (
            |run| {
                run.stop();
                assert!(run.is_last());
                Err(())
            },
            0,
        ),
        (|run| if run.is_last() || run.is_last() { Ok(()) } else { Err(()) }, 2),
    ];
    for (attempt, expected_reads) in cases {
        let ((scheduler, clock), reads) = (manual(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&reads);
        let delays = [secs(1); 2].into_iter().inspect(move |_| _ = counter.fetch_add(1, SeqCst));
        scheduler.retry(NOW, delays, attempt).unwrap();
        clock.advance(HOUR);
        assert_eq!(reads.load(SeqCst), expected_reads);
        assert_eq!(scheduler.stats().ran, expected_reads as u64 + 1);
    }
}

#[test]
fn a_key_that_is_put_back_is_never_early_and_follows_its_clock() {
    for (when, follows_wall_clock) in IN_FUTURE.into_iter().zip([false, false, true]) {
        let ((scheduler, clock), runs) = (manual(), Log::new());
        let (log, own_clock) = (runs.clone(), clock.clone());
        let keyed = scheduler.keyed(move |due: Due<(), ()>| {
            log.push(());
            due.again(when(&own_clock, secs(1)));
        });
        clock.advance(us(1900));
        keyed.insert((), NOW, ()).unwrap();
        clock.advance(secs(1) - us(1));
        assert_eq!(runs.take().len(), 1);
        clock.advance(ms(1));
        assert_eq!(runs.take().len(), 1);
        clock.set_wall(clock.wall() + HOUR);
        assert_eq!(runs.take().len(), usize::from(follows_wall_clock));
    }
}
