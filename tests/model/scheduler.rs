//! Drives a one-worker [`Scheduler`] on the manual clock beside the model. Times
//! are in microseconds, so most deadlines fall between ticks.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use arbitrary::Arbitrary;
use wheelwork::{Due, Keyed, ManualClock, Missed, Rejected, Repeat, Scheduler, TimerId, When};

use super::Span;
use super::agenda::Agenda;

const TICK: u64 = 1000;
const KEYS: u8 = 6;

/// In microseconds: 51 days, so that many jumps stay within the clock's life.
const LONGEST: u64 = 1 << 42;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Time {
    After(Span),
    AfterTicks(Span),
    Wall(Span),
    PastInstant(Span),
    PastWall(Span),
    Never,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Spacing {
    Skip,
    Delay,
    Burst,
    Pause,
}

/// An exact time, by the wall clock or since the scheduler was built.
#[derive(Clone, Copy)]
enum Planned {
    Monotonic(i64),
    Wall(u64),
    Never,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    Schedule(Time),
    Repeat { start: Option<Time>, period: Span, spacing: Spacing, runs: u8 },
    Cancel(u8),
    Reschedule(u8, Time),
    Put { key: u8, time: Time, replace: bool, again: Option<Span> },
    Touch(u8, Time),
    CancelKey(u8),
    Advance(Span),
    AdvanceTicks(Span),
    StepWall { by: Span, forward: bool },
    Shrink,
}

/// A keyed timer's value: its number, and the delay with which it re-arms once.
type Value = (usize, Option<u64>);

/// What follows a timer's run.
enum Sequel {
    Repeat { period: u64, spacing: Spacing, runs_left: u8 },
    Key { key: u8, again: Option<u64> },
}

/// Where timers report their runs.
#[derive(Clone)]
struct Log {
    clock: ManualClock,
    runs: Sender<(usize, Instant)>,
}

impl Log {
    fn ran(&self, timer: usize) {
        // The model is gone if it has found a fault.
        let _ = self.runs.send((timer, self.clock.now()));
    }
}

struct Pair {
    scheduler: Scheduler,
    keyed: Keyed<u8, Value>,
    log: Log,
    runs: Receiver<(usize, Instant)>,
    origin: Instant,
    limit: usize,

    agenda: Agenda,
    now: u64,
    /// The wall clock, less `now`.
    skew: u64,
    timers: usize,
    ids: Vec<(usize, TimerId)>,
    sequels: HashMap<usize, Sequel>,
    keys: HashMap<u8, usize>,
    plans: HashMap<usize, Planned>,
}

pub fn check(limit: Option<u8>, ops: &[Op]) {
    let mut pair = Pair::new(limit.map(|limit| usize::from(limit % 16) + 1));
    for &op in ops.iter().take(200) {
        let began = pair.now;
        pair.apply(op);
        pair.log.clock.advance(Duration::from_micros(pair.now - began));
        pair.compare(began);
    }

    let timer_of = |id| pair.ids.iter().find(|known| Some(known.1) == id).expect("an unknown id").0;
    let mut left: Vec<_> =
        pair.scheduler.shutdown().iter().map(|task| timer_of(task.id())).collect();
    left.extend(pair.keyed.drain().iter().map(|(_, (timer, _))| timer));
    left.sort_unstable();
    assert_eq!(left, pair.agenda.timers());
    assert!(pair.runs.try_recv().is_err(), "shutdown ran a task that was not due");
}

fn micros(span: Span) -> u64 {
    span.get() % LONGEST
}

fn wall(micros: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(micros)
}

impl Pair {
    fn new(limit: Option<usize>) -> Self {
        let clock = ManualClock::new();
        // So that an `Instant` can lie before the scheduler's origin.
        clock.advance(Duration::from_micros(LONGEST));
        let skew = 400 * LONGEST;
        clock.set_wall(wall(skew));
        let builder = Scheduler::builder().workers(1).clock(clock.clone());
        let scheduler =
            limit.into_iter().fold(builder, |builder, limit| builder.max_pending(limit));
        let scheduler = scheduler.build().unwrap();
        let (sender, runs) = mpsc::channel();
        let log = Log { clock, runs: sender };
        let key_log = log.clone();
        let keyed = scheduler.keyed(move |mut due: Due<u8, Value>| {
            key_log.ran(due.value().0);
            if let Some(delay) = due.value_mut().1.take() {
                due.again(Duration::from_micros(delay));
            }
        });
        Self {
            origin: scheduler.now(),
            scheduler,
            keyed,
            log,
            runs,
            limit: limit.unwrap_or(usize::MAX),
            agenda: Agenda::default(),
            now: 0,
            skew,
            timers: 0,
            ids: Vec::new(),
            sequels: HashMap::new(),
            keys: HashMap::new(),
            plans: HashMap::new(),
        }
    }

    fn apply(&mut self, op: Op) {
        let pick =
            |index: u8| usize::from(index).checked_rem(self.ids.len()).map(|index| self.ids[index]);
        let (timer, log) = (self.timers, self.log.clone());
        match op {
            Op::Schedule(time) => {
                let result = self.scheduler.schedule(self.when(time), move || log.ran(timer));
                self.admit_task(result, time);
            }
            Op::Repeat { start, period, spacing, runs } => {
                let (period, runs) = (micros(period).max(1), runs % 5 + 1);
                let length = Duration::from_micros(period);
                let repeat = match spacing {
                    Spacing::Skip => Repeat::every(length),
                    Spacing::Delay => Repeat::every(length).missed(Missed::Delay),
                    Spacing::Burst => Repeat::every(length).missed(Missed::Burst),
                    Spacing::Pause => Repeat::with_pause(length),
                };
                let repeat = start.map_or(repeat, |start| repeat.starting(self.when(start)));
                let result = self.scheduler.repeat(repeat, move |run| {
                    log.ran(timer);
                    if run.number() == u64::from(runs) {
                        run.stop();
                    }
                });
                self.sequels.insert(timer, Sequel::Repeat { period, spacing, runs_left: runs });
                let after_period = Time::After(Span::Any { bits: period, shift: 0 });
                self.admit_task(result, start.unwrap_or(after_period));
            }
            Op::Cancel(index) => {
                if let Some((timer, id)) = pick(index) {
                    assert_eq!(self.scheduler.cancel(id), self.agenda.cancel(timer));
                }
            }
            Op::Reschedule(index, time) => {
                if let Some((timer, id)) = pick(index) {
                    assert_eq!(
                        self.scheduler.reschedule(id, self.when(time)),
                        self.agenda.contains(timer)
                    );
                    self.move_if_live(timer, time);
                }
            }
            Op::Put { key, time, replace, again } => {
                self.put(key % KEYS, time, replace, again.map(micros))
            }
            Op::Touch(key, time) => {
                let timer = self.keys.get(&(key % KEYS)).copied();
                assert_eq!(self.keyed.reschedule(&(key % KEYS), self.when(time)), timer.is_some());
                timer.into_iter().for_each(|timer| self.move_if_live(timer, time));
            }
            Op::CancelKey(key) => {
                let timer =
                    self.keys.remove(&(key % KEYS)).filter(|&timer| self.agenda.cancel(timer));
                assert_eq!(self.keyed.cancel(&(key % KEYS)).map(|value| value.0), timer);
            }
            Op::Advance(by) => self.now += micros(by),
            Op::AdvanceTicks(by) => self.now += micros(by) * TICK % LONGEST,
            Op::StepWall { by, forward } => self.step_wall(micros(by), forward),
            Op::Shrink => self.scheduler.shrink_to_fit(),
        }
    }

    fn plan(&self, time: Time) -> Planned {
        let (now, wall_now) = (self.now as i64, self.skew + self.now);
        match time {
            Time::After(span) => Planned::Monotonic(now + micros(span) as i64),
            Time::AfterTicks(span) => {
                Planned::Monotonic(now + (micros(span) * TICK % LONGEST) as i64)
            }
            Time::PastInstant(span) => Planned::Monotonic(now - micros(span) as i64),
            Time::Wall(span) => Planned::Wall(wall_now + micros(span)),
            Time::PastWall(span) => Planned::Wall(wall_now - micros(span)),
            Time::Never => Planned::Never,
        }
    }

    fn when(&self, time: Time) -> When {
        match (time, self.plan(time)) {
            (Time::PastInstant(span), _) => {
                (self.scheduler.now() - Duration::from_micros(micros(span))).into()
            }
            (_, Planned::Monotonic(time)) => Duration::from_micros(time as u64 - self.now).into(),
            (_, Planned::Wall(time)) => wall(time).into(),
            (_, Planned::Never) => Duration::MAX.into(),
        }
    }

    fn to_monotonic(&self, planned: Planned) -> Option<i64> {
        match planned {
            Planned::Monotonic(time) => Some(time),
            Planned::Wall(time) => Some(time as i64 - self.skew as i64),
            Planned::Never => None,
        }
    }

    /// Records a timer's planned time, and returns when it will run.
    fn record_plan(&mut self, timer: usize, planned: Planned, now: u64) -> u64 {
        self.plans.insert(timer, planned);
        match self.to_monotonic(planned) {
            None => u64::MAX,
            // What is already due does not wait for a tick.
            Some(time) if time <= now as i64 => now,
            Some(time) => round_up(time) as u64,
        }
    }

    fn admit<T, R>(&mut self, result: Result<T, Rejected<R>>, time: Time) -> Option<T> {
        assert_eq!(
            result.as_ref().err().map(Rejected::is_full),
            (self.agenda.len() == self.limit).then_some(true)
        );
        let timer = self.timers;
        self.timers += 1;
        let accepted = result.ok()?;
        let at = self.record_plan(timer, self.plan(time), self.now);
        self.agenda.insert(timer, at);
        Some(accepted)
    }

    fn admit_task(&mut self, result: Result<TimerId, Rejected>, time: Time) {
        let timer = self.timers;
        let id = self.admit(result, time);
        self.ids.extend(id.map(|id| (timer, id)));
    }

    fn move_if_live(&mut self, timer: usize, time: Time) {
        if self.agenda.contains(timer) {
            let at = self.record_plan(timer, self.plan(time), self.now);
            self.agenda.insert_anywhere_in_tick(timer, at);
        }
    }

    fn put(&mut self, key: u8, time: Time, replace: bool, again: Option<u64>) {
        let timer = self.timers;
        let put = if replace { Keyed::insert } else { Keyed::try_insert };
        let result = put(&self.keyed, key, self.when(time), (timer, again));
        self.sequels.insert(timer, Sequel::Key { key, again });
        match self.keys.get(&key).copied() {
            Some(old) if replace => {
                assert_eq!(result.unwrap().map(|value| value.0), Some(old));
                self.timers += 1;
                self.agenda.cancel(old);
                self.agenda.insert(timer, 0);
                self.move_if_live(timer, time);
                self.keys.insert(key, timer);
            }
            Some(_) => {
                assert_eq!(result.unwrap(), Some((timer, again)));
                self.timers += 1;
            }
            None => {
                if let Some(replaced) = self.admit(result, time) {
                    assert_eq!(replaced, None);
                    self.keys.insert(key, timer);
                    // Keys keep their order among themselves, but not among tasks.
                    self.move_if_live(timer, time);
                }
            }
        }
    }

    fn step_wall(&mut self, by: u64, forward: bool) {
        self.skew = if forward { self.skew + by } else { self.skew - by };
        for (&timer, &planned) in &self.plans {
            if let Planned::Wall(deadline) = planned
                && self.agenda.contains(timer)
            {
                let at = deadline.saturating_sub(self.skew).next_multiple_of(TICK).max(self.now);
                self.agenda.insert_anywhere_in_tick(timer, at);
            }
        }
        self.log.clock.set_wall(wall(self.skew + self.now));
    }

    fn compare(&mut self, began: u64) {
        while let Ok((timer, at)) = self.runs.try_recv() {
            let expected = self.agenda.expire(timer);
            assert!((began..=self.now).contains(&expected), "early");
            assert_eq!(at - self.origin, Duration::from_micros(expected));
            self.follow_up(timer, expected);
        }
        assert!(self.agenda.earliest().is_none_or(|earliest| earliest > self.now), "late");
        assert_eq!(self.scheduler.pending(), self.agenda.len());
        assert_eq!(self.keyed.len(), self.keys.len());
        assert!((0..KEYS).all(|key| self.keyed.contains_key(&key) == self.keys.contains_key(&key)));
        assert_eq!(self.scheduler.check_invariants(), self.agenda.len() - self.keys.len());
    }

    fn follow_up(&mut self, timer: usize, ran_at: u64) {
        let after = |delay| Planned::Monotonic((ran_at + delay) as i64);
        let next = match self.sequels.get_mut(&timer) {
            Some(Sequel::Repeat { runs_left: 1, .. }) | None => None,
            Some(Sequel::Repeat { period, spacing, runs_left }) => {
                *runs_left -= 1;
                match (*spacing, *period) {
                    (Spacing::Pause, gap) => Some(after(gap)),
                    (spacing, period) => Some(self.plan_next_run(timer, spacing, period, ran_at)),
                }
            }
            Some(Sequel::Key { key, again }) => {
                if again.is_none() {
                    self.keys.remove(key);
                }
                again.take().map(after)
            }
        };
        if let Some(planned) = next {
            let run_time = self.record_plan(timer, planned, ran_at);
            self.agenda.insert_anywhere_in_tick(timer, run_time);
        }
    }

    /// The table in the docs of [`Missed`].
    fn plan_next_run(&self, timer: usize, spacing: Spacing, period: u64, ran_at: u64) -> Planned {
        let planned = self.plans[&timer];
        let time = self.to_monotonic(planned).expect("a run has a planned time");
        let behind = (ran_at as i64 - time) as u64;
        let is_late = ran_at as i64 - round_up(time) >= period.clamp(TICK, 5000) as i64;
        let step = match spacing {
            Spacing::Skip if is_late => (behind + 1).next_multiple_of(period),
            Spacing::Delay if is_late => behind + period,
            _ => period,
        };
        match planned {
            Planned::Wall(time) => Planned::Wall(time + step),
            _ => Planned::Monotonic(time + step as i64),
        }
    }
}

/// There are no ticks before the scheduler's origin.
fn round_up(time: i64) -> i64 {
    u64::try_from(time).map_or(time, |time| time.next_multiple_of(TICK) as i64)
}
