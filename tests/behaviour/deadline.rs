//! `Handle::deadline`.

use std::time::Duration;

use wheelwork::Repeat;

use crate::support::*;

#[test]
fn a_pending_task_has_its_deadline_rounded_up_to_a_tick() {
    let (scheduler, clock) = manual();
    let start = clock.now();
    let ids = [us(1500), HOUR].map(|delay| scheduler.schedule(delay, || {}).unwrap());
    let expected = [Some(start + ms(2)), Some(start + HOUR)];
    assert_eq!(ids.map(|id| scheduler.deadline(id)), expected);
    clock.advance(ms(1));
    assert_eq!(ids.map(|id| scheduler.deadline(id)), expected);
}

#[test]
fn a_reschedule_replaces_the_deadline() {
    let (scheduler, clock) = manual();
    let id = scheduler.schedule(HOUR, || {}).unwrap();
    for kind in ClockKind::ALL {
        for delay in [2 * HOUR, secs(1), HOUR] {
            assert!(scheduler.reschedule(id, kind.create_deadline(&clock, delay)));
            assert_eq!(scheduler.deadline(id), Some(clock.now() + delay), "{kind:?}");
        }
    }
}

#[test]
fn only_a_wall_clock_deadline_follows_a_step() {
    let (scheduler, clock) = manual();
    let (start, wall_start) = (clock.now(), clock.wall());
    let ids = ClockKind::ALL
        .map(|kind| scheduler.schedule(kind.create_deadline(&clock, 3 * HOUR), || {}).unwrap());
    for (wall_time, remaining) in [(wall_start + HOUR, 2 * HOUR), (wall_start - HOUR, 4 * HOUR)] {
        clock.set_wall(wall_time);
        let expected = [Some(start + 3 * HOUR), Some(start + remaining)];
        assert_eq!(ids.map(|id| scheduler.deadline(id)), expected);
    }
}

#[test]
fn a_task_that_is_queued_for_a_worker_keeps_its_deadline() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let (handle, ids, deadlines) = (scheduler.handle(), Log::new(), log.clone());
    let queued_ids = ids.clone();
    // All three expire in one batch, so the others are queued while the first runs.
    let read =
        move || queued_ids.take().into_iter().for_each(|id| deadlines.push(handle.deadline(id)));
    scheduler.schedule(ms(5), read).unwrap();
    for kind in ClockKind::ALL {
        ids.push(scheduler.schedule(kind.create_deadline(&clock, ms(5)), || {}).unwrap());
    }
    clock.advance(ms(5));
    assert_eq!(log.take(), [Some(clock.now()); 2]);
}

#[test]
fn a_running_repeat_has_a_deadline_only_after_a_reschedule() {
    let ((scheduler, clock), latch) = (manual(), Latch::new());
    let (block, start) = (latch.task(), clock.now());
    let id = scheduler.repeat(Repeat::every(HOUR).starting(NOW), move |_| block()).unwrap();
    latch.wait_for(1);
    assert_eq!(scheduler.deadline(id), None);
    assert!(scheduler.reschedule(id, secs(5)));
    assert_eq!(scheduler.deadline(id), Some(start + secs(5)));
    drop(latch);
    clock.advance(NOW);
    assert_eq!(scheduler.deadline(id), Some(start + secs(5)));
    clock.advance(secs(5));
    assert_eq!(scheduler.deadline(id), Some(start + secs(5) + HOUR));
}

#[test]
fn a_task_that_is_never_due_has_no_deadline() {
    let (scheduler, clock) = manual();
    let id = scheduler.schedule(Duration::MAX, || {}).unwrap();
    assert_eq!(scheduler.deadline(id), None);
    assert!(scheduler.reschedule(id, HOUR));
    assert_eq!(scheduler.deadline(id), Some(clock.now() + HOUR));
}

#[test]
fn stale_and_foreign_ids_have_no_deadline() {
    let ((scheduler, clock), (other, _)) = (manual(), manual());
    let ran = scheduler.schedule(NOW, || {}).unwrap();
    clock.advance(NOW);
    let cancelled = scheduler.schedule(HOUR, || {}).unwrap();
    assert!(scheduler.cancel(cancelled));
    // It reuses the index of both.
    let live = scheduler.schedule(HOUR, || {}).unwrap();
    assert_eq!([ran, cancelled].map(|id| scheduler.deadline(id)), [None; 2]);
    // The ids cover indices that `scheduler` uses, and pages that it does not have.
    for _ in 0..3000 {
        assert_eq!(scheduler.deadline(other.schedule(HOUR, || {}).unwrap()), None);
    }
    assert_eq!(scheduler.deadline(live), Some(clock.now() + HOUR));
    assert_eq!(scheduler.shutdown().len(), 1);
    assert_eq!(scheduler.deadline(live), None);
}
