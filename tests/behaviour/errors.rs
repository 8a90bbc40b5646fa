//! The messages and sources of errors.

use std::error::Error;
use std::io;

use wheelwork::{BuildError, DelayQueue, Panic, Repeat, ScheduleError, Scheduler};

use crate::support::*;

#[test]
#[cfg(target_pointer_width = "64")]
fn a_spawn_error_has_the_io_error_as_its_source() {
    let error = Scheduler::builder().stack_size(1 << 60).build().unwrap_err();
    assert!(matches!(error, BuildError::Spawn(_)));
    assert_eq!(error.to_string(), "could not start a thread");
    assert!(error.source().unwrap().is::<io::Error>());
}

#[test]
fn a_join_error_has_the_panic_as_its_source() {
    let (scheduler, _) = manual();
    let error = scheduler.submit(NOW, panic_silently).unwrap().join().unwrap_err();
    assert_eq!(error.to_string(), "the task panicked: boom");
    let source = error.source().unwrap();
    assert_eq!(source.to_string(), "boom");
    assert_eq!(source.downcast_ref::<Box<Panic>>().unwrap().message(), "boom");

    let task = scheduler.submit(HOUR, || {}).unwrap();
    assert!(task.cancel());
    let error = task.join().unwrap_err();
    assert_eq!(error.to_string(), "the task was cancelled");
    assert!(error.source().is_none());
}

#[test]
fn a_rejection_names_max_pending_or_shutdown_and_has_the_reason_as_its_source() {
    let (scheduler, _) = manual_with(Scheduler::builder().max_pending(3));
    let queue = DelayQueue::builder().max_pending(3).build().unwrap();
    for _ in 0..3 {
        scheduler.schedule(HOUR, || {}).unwrap();
        queue.insert(HOUR, ()).unwrap();
    }
    let assert_rejections = |message: &str, reason: ScheduleError| {
        let errors: [Box<dyn Error>; _] = [
            scheduler.schedule(HOUR, || {}).unwrap_err().into(),
            scheduler.blocking(ms(1)).schedule(HOUR, || {}).unwrap_err().into(),
            scheduler.submit(HOUR, || {}).unwrap_err().into(),
            scheduler.repeat(Repeat::every(HOUR), |_| {}).unwrap_err().into(),
            scheduler.retry(HOUR, [], |_| Ok::<(), ()>(())).unwrap_err().into(),
            scheduler.group().schedule(HOUR, || {}).unwrap_err().into(),
            scheduler.keyed(drop).insert((), HOUR, ()).unwrap_err().into(),
            queue.insert(HOUR, ()).unwrap_err().into(),
        ];
        for (index, error) in errors.iter().enumerate() {
            assert_eq!(error.to_string(), message, "error {index}");
            assert_eq!(error.source().unwrap().downcast_ref(), Some(&reason), "error {index}");
        }
    };
    let message = "timer refused: max_pending is 3, and that many timers are pending";
    assert_rejections(message, ScheduleError::Full);
    drop((scheduler.shutdown(), queue.close()));
    assert_rejections("timer refused: already shut down", ScheduleError::ShutDown);
}
