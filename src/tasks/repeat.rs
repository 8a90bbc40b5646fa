//! Tasks that run again and again. The next run is linked only when the last has
//! ended, so a task never overlaps itself.

use std::time::Duration;

use super::run::Run;
use crate::clock::{Missed, PlannedTime, RunStart, When};
use crate::error::Rejected;
use crate::scheduler::{Handle, Kind, NextRun, RunContext, Work};
use crate::task::Plain;
use crate::wheel::TimerId;

/// How a task [repeats](Handle::repeat). A period or gap of zero counts as one tick.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[must_use]
pub struct Repeat {
    period: Duration,
    spacing: Spacing,
    start: Option<When>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Spacing {
    Rate(Missed),
    Pause,
}

impl Repeat {
    /// At a fixed rate, without drift. The first run comes after one `period`.
    pub fn every(period: Duration) -> Self {
        Self { period, spacing: Spacing::Rate(Missed::default()), start: None }
    }

    /// With `gap` from the end of one run to the next, and before the first.
    pub fn with_pause(gap: Duration) -> Self {
        Self { period: gap, spacing: Spacing::Pause, start: None }
    }

    /// Sets the first run. A fixed rate counts from it, also if it is in the past (see
    /// [`Missed`]), and from a `SystemTime` every run follows the wall clock.
    pub fn starting(self, when: impl Into<When>) -> Self {
        Self { start: Some(when.into()), ..self }
    }

    /// Sets what a fixed rate does after it has fallen behind. A pause never does.
    pub fn missed(mut self, policy: Missed) -> Self {
        if let Spacing::Rate(missed) = &mut self.spacing {
            *missed = policy;
        }
        self
    }
}

impl Handle {
    /// Runs `task` until it is cancelled or [stops](Run::stop) itself.
    ///
    /// It has one id and holds one permit throughout, never overlaps itself, and
    /// keeps its schedule after a panic. Rescheduling it is like a new
    /// [start](Repeat::starting), and so moves the later runs too.
    ///
    /// # Errors
    ///
    /// Gives the task back if the scheduler is full or shut down.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use wheelwork::Repeat;
    /// # let scheduler = wheelwork::Scheduler::new()?;
    /// scheduler.repeat(Repeat::every(Duration::from_millis(2)), |run| {
    ///     println!("heartbeat {}", run.number());
    ///     if run.number() == 3 {
    ///         run.stop();
    ///     }
    /// })?;
    /// scheduler.wait_idle(Duration::ZERO);
    /// assert_eq!(scheduler.stats().ran, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn repeat(
        &self,
        schedule: Repeat,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TimerId, Rejected> {
        let timeline = self.get_timeline();
        let period = timeline.period(schedule.period);
        let start = timeline.resolve(schedule.start.unwrap_or(When::After(period)));
        let planned = PlannedTime::new(start, timeline);
        let repeating = Repeating { task, period, spacing: schedule.spacing, runs: 0, planned };
        self.start(start.deadline, Box::new(repeating))
    }
}

struct Repeating<F> {
    task: F,
    period: Duration,
    spacing: Spacing,
    runs: u64,
    planned: PlannedTime,
}

impl<F: FnMut(&mut Run) + Send + 'static> Work for Box<Repeating<F>> {
    const KIND: Kind = Kind::Recurring;

    fn run(mut self, context: &mut RunContext<'_>) -> NextRun<Self> {
        let timeline = context.get_timeline();
        let start = RunStart::measure(self.planned, timeline);
        self.runs += 1;
        let mut run = Run::new(self.runs, start.planned_instant, None);
        context.run_detached_task(|| (self.task)(&mut run));
        if run.is_last() {
            context.complete_job();
            return None;
        }

        let deadline = match self.spacing {
            Spacing::Rate(missed) => {
                self.planned = start.plan_next(self.period, missed, timeline);
                start.get_deadline(self.planned, timeline)
            }
            Spacing::Pause => {
                let next = timeline.resolve(self.period.into());
                self.planned = PlannedTime::new(next, timeline);
                next.deadline
            }
        };
        Some((self, deadline))
    }

    fn set_planned_time(&mut self, planned: PlannedTime) {
        self.planned = planned;
    }

    fn into_plain(mut self, _: bool) -> Plain {
        Plain::new(move || (self.task)(&mut Run::detached(self.runs + 1)))
    }
}
