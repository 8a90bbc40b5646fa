//! The label and the span that a task gets from its caller.

use std::sync::Arc;

#[cfg(feature = "tracing")]
use super::spans;

/// One word wide, so that a small labelled closure is still stored inline.
pub(super) type Label = Arc<Arc<str>>;

#[derive(Default)]
pub(crate) struct Context {
    pub(super) label: Option<Label>,
    #[cfg_attr(not(feature = "tracing"), expect(dead_code))]
    pub(super) origin: Origin,
}

/// The task's span, if it is linked to its caller's. Without `tracing` it is empty.
#[derive(Default)]
pub(crate) struct Origin(#[cfg(feature = "tracing")] Option<Box<tracing::Span>>);

impl Origin {
    /// It calls the subscriber, which is user code.
    #[inline]
    #[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
    pub(super) fn capture(label: Option<&Label>) -> Self {
        Self(
            #[cfg(feature = "tracing")]
            spans::create_linked_span(label.map(|label| &***label)).map(Box::new),
        )
    }
}

impl Context {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        cfg_select! {
            feature = "tracing" => self.label.is_none() && self.origin.0.is_none(),
            _ => self.label.is_none(),
        }
    }

    pub(super) fn get_label(&self) -> Option<&str> {
        self.label.as_deref().map(|label| &**label)
    }

    /// Runs `task`, which must not panic, in its span.
    #[inline]
    pub(super) fn run_in_span<T>(&self, task: impl FnOnce() -> T) -> T {
        #[cfg(feature = "tracing")]
        if !self.is_empty() {
            return spans::run_in_span(self.origin.0.as_deref(), self.get_label(), task);
        }
        task()
    }
}
