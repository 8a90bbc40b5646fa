//! The `tracing` feature. A subscriber is user code, whose panic must cost no task.
//!
//! A task's span is a root that follows from the caller's. As a child it would keep the
//! caller's span open, and a task that schedules its successor would build an endless chain.

use tracing::Span;

use crate::sync::suppress_panic;

fn create_span(label: Option<&str>) -> Span {
    tracing::info_span!(parent: None, "task", label)
}

/// The link is made now, as the caller's span may have closed by the time the task runs.
pub(super) fn create_linked_span(label: Option<&str>) -> Option<Span> {
    let mut linked = None;
    suppress_panic(|| {
        if let Some(caller) = Span::current().id() {
            linked.insert(create_span(label)).follows_from(caller);
        }
    });
    linked
}

/// Runs `task`, which must not panic, in the `linked` span or else in a new one.
pub(super) fn run_in_span<T>(
    linked: Option<&Span>,
    label: Option<&str>,
    task: impl FnOnce() -> T,
) -> T {
    let (get_span, mut entered) = (|| linked.cloned().unwrap_or_else(|| create_span(label)), None);
    suppress_panic(|| entered = Some(get_span().entered()));
    let result = task();
    suppress_panic(|| drop(entered));
    result
}
