//! `submit` and join handles.

use std::task::Poll;
use std::time::Duration;

use wheelwork::JoinError;

use crate::support::*;

#[test]
fn a_handle_survives_a_timeout_and_then_yields_the_result() {
    let (scheduler, clock) = manual();
    let answer = scheduler.submit(HOUR, || 42).unwrap();
    let answer = answer.join_timeout(ms(1)).unwrap_err();
    assert!(!answer.is_finished() && scheduler.reschedule(answer.id(), secs(1)));
    clock.advance(secs(1));
    assert!(answer.is_finished() && !answer.cancel());
    assert_eq!(answer.join_timeout(Duration::MAX).unwrap().unwrap(), 42);
}

#[test]
fn a_panic_arrives_with_its_message_and_payload() {
    let (scheduler, _) = manual();
    let throw = |payload: Box<dyn std::any::Any + Send>| {
        scheduler
            .submit(NOW, || -> () { std::panic::resume_unwind(payload) })
            .unwrap()
            .join()
            .unwrap_err()
    };
    assert_eq!(throw(Box::new("plain")).to_string(), "the task panicked: plain");
    assert_eq!(throw(Box::new("formatted".to_owned())).to_string(), "the task panicked: formatted");
    let JoinError::Panicked(panic) = throw(Box::new(7_u8)) else { panic!("it was not cancelled") };
    assert_eq!(panic.into_payload().downcast_ref(), Some(&7_u8));
}

#[test]
fn a_cancel_by_id_releases_a_blocked_joiner() {
    let (scheduler, _) = manual();
    let task = scheduler.submit(HOUR, || {}).unwrap();
    let id = task.id();
    let joiner = std::thread::spawn(|| task.join());
    assert!(scheduler.cancel(id));
    let error = run_with_timeout(|| joiner.join().unwrap().unwrap_err());
    assert!(error.is_cancelled() && !error.is_panic());
}

#[test]
fn as_a_future_it_wakes_only_its_latest_poller() {
    let (scheduler, clock) = manual();
    let (first, second) = (Poller::new(), Poller::new());
    let mut answer = scheduler.submit(secs(1), || 42).unwrap();
    assert!(first.poll(&mut answer).is_pending() && second.poll(&mut answer).is_pending());
    clock.advance(secs(1));
    assert_eq!((first.wakes(), second.wakes()), (0, 1));
    assert!(matches!(second.poll(&mut answer), Poll::Ready(Ok(42))));
}
