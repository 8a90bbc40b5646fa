//! Any kind of task, with its type erased. Two words of it are stored inline.

use std::mem;

use super::context::Context;
use super::run_context::RunContext;
use crate::clock::{Deadline, PlannedTime};
use crate::task::Plain;

/// Recurring work that goes on, and when.
pub(crate) type NextRun<W> = Option<(W, Deadline)>;

/// One kind of task: a closure, a retry and so on.
pub(crate) trait Work: Send + Sized + 'static {
    const KIND: Kind = Kind::Once;

    /// Calls the user's code through [`RunContext::run_task`].
    fn run(self, context: &mut RunContext<'_>) -> NextRun<Self>;

    /// Its next run has been moved. Recurring work counts its later runs from `planned`.
    fn set_planned_time(&mut self, _planned: PlannedTime) {}

    /// What its owner gets instead of a run. Whoever waits for it is released.
    /// `is_refused` means that it was never accepted.
    fn into_plain(self, is_refused: bool) -> Plain;
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(usize)]
pub(crate) enum Kind {
    /// Gives up its id and its permit when it starts.
    Once,
    /// Keeps both until a run returns no next one.
    Recurring,
    /// Runs once, has no permit, is not counted and is never returned by shutdown.
    Internal,
}

enum Call<'a, 'worker> {
    Run(&'a mut RunContext<'worker>, &'a mut NextRun<Job>),
    SetPlannedTime(PlannedTime, &'a mut Option<Job>),
    IntoPlain(bool, &'a mut Option<Plain>),
}

tiny_fn::tiny_fn! {
    struct InlineFn = <'a, 'worker> FnOnce(call: Call<'a, 'worker>) | + Send;
}

/// Drops the 16-byte alignment of `InlineFn`, which would pad each task.
#[repr(Rust, packed(8))]
struct Body(InlineFn<'static, { 2 * size_of::<usize>() }>);

/// In this order, so that it is always copied in the same pieces. Odd ones stall the processor.
#[repr(C)]
pub(crate) struct Job {
    body: Body,
    pub(super) kind: Kind,
}

impl Job {
    #[inline]
    pub(crate) fn new<W: Work>(work: W, context: Context) -> Self {
        if context.is_empty() { Self::erase(work) } else { Self::erase(InContext(work, context)) }
    }

    #[inline]
    fn erase<W: Work>(mut work: W) -> Self {
        let body = Body(InlineFn::new(move |call: Call<'_, '_>| match call {
            Call::Run(context, next) => {
                if let Some((work, deadline)) = work.run(context) {
                    *next = Some((Self::erase(work), deadline));
                }
            }
            Call::SetPlannedTime(planned, job) => {
                work.set_planned_time(planned);
                *job = Some(Self::erase(work));
            }
            Call::IntoPlain(is_refused, plain) => *plain = Some(work.into_plain(is_refused)),
        }));
        Self { body, kind: W::KIND }
    }

    #[inline]
    pub(super) fn run(self, context: &mut RunContext<'_>, next: &mut NextRun<Self>) {
        { self.body.0 }.call(Call::Run(context, next));
    }

    /// It runs no user code.
    pub(super) fn with_planned_time(self, planned: PlannedTime) -> Self {
        let mut job = None;
        { self.body.0 }.call(Call::SetPlannedTime(planned, &mut job));
        job.expect("every body handles every call")
    }

    pub(super) fn into_plain(self, is_refused: bool) -> Plain {
        let mut plain = None;
        { self.body.0 }.call(Call::IntoPlain(is_refused, &mut plain));
        plain.expect("every body handles every call")
    }
}

struct InContext<W>(W, Context);

impl<W: Work> Work for InContext<W> {
    const KIND: Kind = W::KIND;

    fn run(self, context: &mut RunContext<'_>) -> NextRun<Self> {
        context.context = self.1;
        let (work, deadline) = self.0.run(context)?;
        Some((Self(work, mem::take(&mut context.context)), deadline))
    }

    fn set_planned_time(&mut self, planned: PlannedTime) {
        self.0.set_planned_time(planned);
    }

    fn into_plain(self, is_refused: bool) -> Plain {
        self.0.into_plain(is_refused)
    }
}

/// What [`Handle::schedule`](crate::Handle::schedule) takes.
pub(super) struct Closure<F>(pub(super) F);

impl<F: FnOnce() + Send + 'static> Work for Closure<F> {
    #[inline]
    fn run(self, context: &mut RunContext<'_>) -> NextRun<Self> {
        context.run_detached_task(self.0);
        None
    }

    fn into_plain(self, _: bool) -> Plain {
        Plain::new(self.0)
    }
}
