//! Cooperative yielding, on any runtime.
//!
//! A loop over futures that are always ready would never return to its executor, and no
//! enclosing `timeout` would be polled. So each thread has a budget of results that did not
//! wait, limited by count and by time. Once it is spent, a future wakes itself and returns
//! `Pending` once.
//!
//! Nothing tells us when the executor has had its turn. So the budget is renewed when a future
//! that yielded is polled again, when another task waits, or after 64 yields, in case all of
//! those futures were dropped.

use std::cell::Cell;
use std::mem;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::primitives::thread_local;

const MAX_READY_COUNT: u32 = 64;
const MAX_READY_TIME: Duration = Duration::from_millis(1);

/// Enough for every branch of a `select!` to yield, so that the task does.
const MAX_YIELD_COUNT: u32 = 64;

#[derive(Clone, Copy)]
struct Budget {
    ready_count: u32,
    started_at: Option<Instant>,
    yield_count: u32,
    /// The address of the waker that spent it last.
    task: usize,
}

const UNUSED: Budget = Budget { ready_count: 0, started_at: None, yield_count: 0, task: 0 };

thread_local!(static BUDGET: Cell<Budget> = const { Cell::new(UNUSED) });

/// What one future remembers between polls.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(crate) enum Cooperation {
    #[default]
    HasNotWaited,
    Waited,
    Yielded,
}

impl Cooperation {
    /// Call it when the future is about to be ready. Without `uses_time`, it is deterministic.
    #[inline]
    pub(crate) fn poll_proceed(&mut self, context: &Context<'_>, uses_time: bool) -> Poll<()> {
        match mem::take(self) {
            Self::Waited => {}
            Self::Yielded => set_budget(UNUSED),
            // A waker without data, as of `now_or_never`, has no task to yield to.
            Self::HasNotWaited if context.waker().data().is_null() => {}
            Self::HasNotWaited if spend_budget(context.waker(), uses_time) => {}
            Self::HasNotWaited => {
                *self = Self::Yielded;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// Call it when the future returns `Pending` to wait.
    #[inline]
    pub(crate) fn record_wait(&mut self, waker: &Waker) {
        *self = Self::Waited;
        let budget = BUDGET.with(Cell::get);
        if budget.ready_count > 0 && budget.task != waker.data().addr() {
            set_budget(UNUSED);
        }
    }
}

fn set_budget(budget: Budget) {
    BUDGET.with(|cell| cell.set(budget));
}

/// Returns `false` if the future must yield.
fn spend_budget(waker: &Waker, uses_time: bool) -> bool {
    let mut budget = BUDGET.with(Cell::get);
    if budget.yield_count == MAX_YIELD_COUNT {
        budget = UNUSED;
    }
    if mem::replace(&mut budget.task, waker.data().addr()) != budget.task {
        budget.started_at = None;
    }
    let is_out_of_time = uses_time && {
        let now = Instant::now();
        now >= *budget.started_at.get_or_insert(now) + MAX_READY_TIME
    };
    let is_spent =
        budget.yield_count > 0 || budget.ready_count == MAX_READY_COUNT || is_out_of_time;
    *if is_spent { &mut budget.yield_count } else { &mut budget.ready_count } += 1;
    set_budget(budget);
    !is_spent
}
