//! Retries.

use std::iter;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use wheelwork::{Run, Scheduler};

use crate::support::*;

fn fail(run: &mut Run) -> Result<(), u64> {
    Err(run.number())
}

#[test]
fn attempts_follow_the_delays_and_the_last_error_is_the_result() {
    let ((scheduler, clock), attempts) = (manual(), Log::new());
    let (start, log, own) = (clock.now(), attempts.clone(), clock.clone());
    let backoff = ExponentialBuilder::new().with_min_delay(secs(1)).with_max_times(3).build();
    let call = scheduler.retry(secs(10), backoff, move |run| {
        assert_eq!(run.planned(), own.now());
        log.push(((own.now() - start).as_secs(), run.is_last()));
        own.advance(secs(1));
        fail(run)
    });
    clock.advance(HOUR);
    assert_eq!(attempts.take(), [(10, false), (12, false), (15, false), (20, true)]);
    assert_eq!(call.unwrap().join().unwrap(), Err(4));
}

#[test]
fn success_a_stop_or_a_panic_ends_it() {
    let (scheduler, clock) = manual();
    let on_second = |then: fn(&mut Run) -> Result<(), u64>| {
        scheduler.retry(NOW, iter::repeat(secs(1)), move |run| {
            if run.number() == 2 { then(run) } else { fail(run) }
        })
    };
    let succeeded = on_second(|_| Ok(())).unwrap();
    let stopped = on_second(|run| (run.stop(), fail(run)).1).unwrap();
    let panicked = on_second(|run| (panic_silently(), fail(run)).1).unwrap();
    let bad_delays =
        scheduler.retry(NOW, iter::from_fn(|| (panic_silently(), None).1), fail).unwrap();
    clock.advance(secs(5));
    assert_eq!(scheduler.pending(), 0);
    assert!(!succeeded.cancel());
    assert_eq!((succeeded.join().unwrap(), stopped.join().unwrap()), (Ok(()), Err(2)));
    assert!(panicked.join().unwrap_err().is_panic() && bad_delays.join().unwrap_err().is_panic());
}

#[test]
fn between_attempts_it_holds_its_place_but_no_worker() {
    let (scheduler, clock) = manual_with(Scheduler::builder().workers(1).max_pending(2));
    let call = scheduler.retry(NOW, [HOUR], fail).unwrap();
    assert_eq!(scheduler.submit(NOW, || 7).unwrap().join().unwrap(), 7);
    scheduler.schedule(2 * HOUR, || {}).unwrap();
    assert!(scheduler.schedule(NOW, || {}).unwrap_err().is_full());
    clock.advance(HOUR);
    assert_eq!((call.join().unwrap(), scheduler.pending()), (Err(2), 1));
}

#[test]
fn two_thousand_doublings_end_in_never_and_it_can_still_be_cancelled() {
    let (scheduler, clock) = manual();
    let many = scheduler.retry(NOW, iter::repeat_n(ms(1), 2000), fail).unwrap();
    let doubling = iter::successors(Some(ms(1)), |delay| Some(delay.saturating_mul(2))).take(2000);
    let doubled = scheduler.retry(NOW, doubling, fail).unwrap();
    let never = scheduler.retry(NOW, [Duration::MAX], fail).unwrap();
    clock.advance(Duration::MAX);
    assert_eq!(many.join().unwrap(), Err(2001));
    for call in [doubled, never] {
        assert!(call.cancel() && call.join().unwrap_err().is_cancelled());
    }
}

#[test]
fn a_cancel_during_an_attempt_stops_the_next_but_hides_no_success() {
    for succeeds in [true, false] {
        let ((scheduler, clock), latch) = (manual(), Latch::new());
        let block = latch.task();
        let call = scheduler
            .retry(NOW, [NOW], move |_| (block(), succeeds.then_some(()).ok_or(())).1)
            .unwrap();
        latch.wait_for(1);
        let cancelled = call.cancel();
        drop(latch);
        clock.advance(HOUR);
        assert!(cancelled);
        assert_eq!(call.join().ok(), succeeds.then_some(Ok(())));
        assert_eq!((scheduler.stats().ran, scheduler.pending()), (1, 0));
    }
}
