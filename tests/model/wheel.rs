//! Drives a [`Wheel`] beside the model. A timer's value is its number.

use arbitrary::Arbitrary;
use wheelwork::{Progress, TimerId, Wheel};

use super::Span;
use super::agenda::Agenda;

/// Enough for several pages and a paced cascade, and still quick to check.
const MAX_TIMERS: usize = 6000;

#[derive(Arbitrary, Clone, Copy, Debug)]
pub enum Op {
    Insert(Span),
    InsertOverdue(Span),
    /// At another timer's deadline, which by now may be on another level.
    InsertBeside(u16),
    InsertMany {
        count: u16,
        delay: Span,
        spread: u8,
    },
    Cancel(u16),
    CancelAllBut {
        one_in: u8,
    },
    Reschedule(u16, Span),
    Advance(u16),
    Jump(Span),
    AdvanceLimited {
        by: Span,
        budget: u8,
    },
    AdvanceBackwards(Span),
    WakeUp {
        times: u8,
    },
    Shrink,
    /// Pops at most `count` timers, and replaces each if there is a `period`.
    PopExpired {
        by: Span,
        count: u8,
        period: Option<Span>,
    },
    Retain {
        all_but_one_in: u8,
    },
    Iterate,
    Clear {
        by_drain: bool,
    },
}

struct Pair {
    wheel: Wheel<usize>,
    agenda: Agenda,
    /// Every timer's id and latest deadline, also after it has ended.
    timers: Vec<(TimerId, u64)>,
}

/// The slots of a new wheel are lists, and those of one with a large capacity are blocks.
pub fn check(start: Span, ops: &[Op]) {
    check_wheel(Wheel::starting_at(start.get()), ops);
    let mut large = Wheel::with_capacity(MAX_TIMERS / 2);
    large.advance(start.get(), drop);
    check_wheel(large, ops);
}

fn check_wheel(wheel: Wheel<usize>, ops: &[Op]) {
    let mut pair = Pair { wheel, agenda: Agenda::default(), timers: Vec::new() };
    for &op in ops {
        pair.apply(op);
        pair.compare();
    }
    pair.apply(Op::Iterate);

    pair.advance(u64::MAX, usize::MAX);
    pair.compare();
    let never_expiring = pair.list_expected();
    assert_eq!(sort_by_timer(pair.wheel.into_iter()), never_expiring);
}

fn sort_by_timer(timers: impl Iterator<Item = (TimerId, usize)>) -> Vec<(TimerId, usize)> {
    let mut timers = Vec::from_iter(timers);
    timers.sort_unstable_by_key(|&(_, timer)| timer);
    timers
}

impl Pair {
    fn apply(&mut self, op: Op) {
        let now = self.wheel.now();
        let after = |span: Span| now.saturating_add(span.get());
        let pick = |index: u16| usize::from(index).checked_rem(self.timers.len());
        match op {
            Op::Insert(delay) => self.insert(after(delay)),
            Op::InsertOverdue(by) => self.insert(now.saturating_sub(by.get())),
            Op::InsertBeside(other) => {
                self.insert(pick(other).map_or(now, |other| self.timers[other].1))
            }
            Op::InsertMany { count, delay, spread } => {
                let count =
                    usize::from(count % 2500).min(MAX_TIMERS.saturating_sub(self.timers.len()));
                for step in 0..count as u64 {
                    self.insert(after(delay).saturating_add(step * 7 % (u64::from(spread) + 1)));
                }
            }
            Op::Cancel(timer) => pick(timer).into_iter().for_each(|timer| self.cancel(timer)),
            Op::CancelAllBut { one_in } => {
                let cancelled =
                    (0..self.timers.len()).filter(|timer| timer % (usize::from(one_in) + 1) != 0);
                cancelled.for_each(|timer| self.cancel(timer));
            }
            Op::Reschedule(timer, delay) => {
                pick(timer).into_iter().for_each(|timer| self.reschedule(timer, after(delay)));
            }
            Op::Advance(by) => self.advance(now.saturating_add(u64::from(by % 300)), usize::MAX),
            Op::Jump(by) => self.advance(after(by), usize::MAX),
            Op::AdvanceLimited { by, budget } => self.advance(after(by), budget.into()),
            Op::AdvanceBackwards(by) => {
                if let Some(past) = now.checked_sub(by.get().max(1)) {
                    self.wheel.advance(past, |_| panic!("expired while going backwards"));
                    assert_eq!(self.wheel.now(), now);
                }
            }
            Op::WakeUp { times } => (0..times % 8).for_each(|_| self.wake_up()),
            Op::Shrink => self.wheel.shrink_to_fit(),
            Op::PopExpired { by, count, period } => self.pop_expired(after(by), count, period),
            Op::Retain { all_but_one_in } => self.retain(usize::from(all_but_one_in) + 1),
            Op::Iterate => {
                let expected = self.list_expected();
                assert_eq!(
                    sort_by_timer(self.wheel.iter().map(|(id, &timer)| (id, timer))),
                    expected
                );
                assert_eq!(
                    sort_by_timer(self.wheel.iter_mut().map(|(id, timer)| (id, *timer))),
                    expected
                );
            }
            Op::Clear { by_drain } => {
                if by_drain {
                    let mut drained = Vec::from_iter(self.wheel.drain());
                    drained.sort_unstable();
                    assert_eq!(drained, self.agenda.timers());
                } else {
                    self.wheel.clear();
                }
                self.agenda = Agenda::default();
            }
        }
    }

    fn insert(&mut self, deadline: u64) {
        let timer = self.timers.len();
        self.timers.push((self.wheel.insert(deadline, timer), deadline));
        self.agenda.insert(timer, self.due_at(deadline));
    }

    /// Overdue counts as now, which at the very end of time is still not never.
    fn due_at(&self, deadline: u64) -> u64 {
        deadline.max(self.wheel.now().min(u64::MAX - 1))
    }

    fn cancel(&mut self, timer: usize) {
        let (id, deadline) = self.timers[timer];
        assert_eq!(self.wheel.contains(id), self.agenda.contains(timer));
        assert_eq!(self.wheel.deadline(id), self.agenda.contains(timer).then_some(deadline));
        assert_eq!(self.wheel.cancel(id), self.agenda.cancel(timer).then_some(timer));
    }

    fn reschedule(&mut self, timer: usize, deadline: u64) {
        let live = self.agenda.contains(timer);
        assert_eq!(self.wheel.reschedule(self.timers[timer].0, deadline), live);
        if live {
            self.timers[timer].1 = deadline;
            self.agenda.insert_anywhere_in_tick(timer, self.due_at(deadline));
        }
    }

    fn advance(&mut self, to: u64, budget: usize) {
        let mut expired = 0;
        let progress = self.wheel.advance_limited(to, budget, |timer| {
            assert!(self.agenda.expire(timer) <= to, "early");
            expired += 1;
        });
        assert!(expired <= budget.max(1));
        if progress == Progress::Done {
            self.check_arrival(to);
        }
    }

    fn pop_expired(&mut self, to: u64, count: u8, period: Option<Span>) {
        for _ in 0..count {
            let Some((id, timer)) = self.wheel.pop_expired(to) else {
                return self.check_arrival(to);
            };
            assert_eq!(id, self.timers[timer].0);
            assert!(
                self.agenda.expire(timer) <= self.wheel.now() && self.wheel.now() <= to,
                "early"
            );
            if let Some(period) = period {
                self.insert(self.wheel.now().saturating_add(period.get()));
            }
        }
    }

    fn check_arrival(&mut self, to: u64) {
        assert_eq!(self.wheel.now(), to);
        assert!(self.agenda.earliest().is_none_or(|earliest| earliest > to), "late");
    }

    /// Rejects the multiples of `divisor`.
    fn retain(&mut self, divisor: usize) {
        let (expected, mut visited) = (self.list_expected(), Vec::new());
        self.wheel.retain(|id, &mut timer| {
            visited.push((id, timer));
            timer % divisor != 0 || !self.agenda.cancel(timer)
        });
        assert_eq!(sort_by_timer(visited.into_iter()), expected);
    }

    fn list_expected(&self) -> Vec<(TimerId, usize)> {
        self.agenda.timers().into_iter().map(|timer| (self.timers[timer].0, timer)).collect()
    }

    fn wake_up(&mut self) {
        if let Some(wake) = self.wheel.next_wake() {
            self.advance(wake, usize::MAX);
            assert!(
                self.wheel.next_wake().is_none_or(|next| next > wake),
                "next_wake did not move"
            );
        }
    }

    fn compare(&mut self) {
        self.wheel.check_invariants();
        assert_eq!(self.wheel.len(), self.agenda.len());
        if let Some(earliest) = self.agenda.earliest() {
            let now = self.wheel.now();
            let wake = self.wheel.next_wake().expect("next_wake is None while a timer can expire");
            assert!((now..=earliest.max(now)).contains(&wake));
        }
    }
}
