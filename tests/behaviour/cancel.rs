//! Cancel and reschedule, and the ids that they take.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::thread;

use wheelwork::Scheduler;

use crate::support::interfaces::{Keys, Queue, Tasks, Timers, for_each_interface};
use crate::support::*;

for_each_interface!(
    cancel_works_once_and_drops_the_capture_at_once,
    reschedule_moves_either_way,
    stale_and_foreign_ids_do_nothing,
    another_thread_can_cancel_and_reschedule,
);

fn cancel_works_once_and_drops_the_capture_at_once<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let (capture, ran) = (OnDrop::new(log.task("dropped")), log.task("ran"));
    let id = timers.add(secs(1), move || (ran(), drop(capture)).0);
    assert_eq!(timers.pending(), 1);
    assert!(timers.cancel(id));
    assert_eq!((log.take(), timers.pending()), (vec!["dropped"], 0));
    assert!(!timers.cancel(id));
    timers.advance(&clock, HOUR);
    assert!(log.take().is_empty());
}

fn reschedule_moves_either_way<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let (later, sooner) =
        (timers.add(secs(1), log.task("later")), timers.add(HOUR, log.task("sooner")));
    assert!(timers.reschedule(later, secs(3)) && timers.reschedule(sooner, secs(2)));
    for expected in [vec![], vec!["sooner"], vec!["later"]] {
        timers.advance(&clock, secs(1));
        assert_eq!(log.take(), expected);
    }
    assert!(!timers.reschedule(later, secs(1)));
}

fn stale_and_foreign_ids_do_nothing<T: Timers>() {
    let ((timers, clock), (other, _), log) = (T::manual(), T::manual(), Log::new());
    let foreign = other.add(HOUR, || {});
    let ran = timers.add(ms(1), || {});
    timers.advance(&clock, ms(1));
    let shrunk = timers.add(HOUR, || {});
    timers.cancel(shrunk);
    timers.shrink_to_fit();
    let cancelled = timers.add(HOUR, || {});
    timers.cancel(cancelled);

    timers.add(secs(1), log.task("b"));
    for id in [foreign, ran, shrunk, cancelled] {
        assert!(!timers.reschedule(id, HOUR) && !timers.cancel(id));
    }
    timers.advance(&clock, secs(1));
    assert_eq!(log.take(), ["b"]);
}

fn another_thread_can_cancel_and_reschedule<T: Timers>() {
    let ((timers, clock), log) = (T::manual(), Log::new());
    let [cancelled, moved] = ["cancelled", "moved"].map(|name| timers.add(HOUR, log.task(name)));
    thread::scope(|scope| {
        scope.spawn(|| assert!(timers.cancel(cancelled) && timers.reschedule(moved, secs(1))));
    });
    timers.advance(&clock, secs(1));
    assert_eq!((log.take(), timers.pending()), (vec!["moved"], 0));
}

/// So many that some wait in the channel, and the rest behind it in the wheel.
#[test]
fn cancel_and_reschedule_win_while_a_task_waits_for_a_worker() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    let ids: Vec<_> =
        (0..30_000).map(|number| scheduler.schedule(NOW, log.task(number)).unwrap()).collect();
    // Lets the ticker fill the channel. The test holds either way.
    thread::sleep(ms(20));
    for trio in ids.chunks(3) {
        assert!(scheduler.cancel(trio[0]) && !scheduler.cancel(trio[0]));
        assert!(scheduler.reschedule(trio[1], HOUR));
    }
    drop(latch);
    clock.advance(NOW);
    assert!(log.take().into_iter().eq((2..30_000).step_by(3)));
    clock.advance(HOUR);
    assert_eq!((log.take().len(), scheduler.check_invariants()), (10_000, 0));
}

#[test]
fn cancel_wins_against_a_later_task_of_the_batch_being_run() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    let (victims, handle, seen) = (Log::new(), scheduler.handle(), log.clone());
    let ids = victims.clone();
    let first = move || {
        let [cancelled, moved] = ids.take()[..] else { panic!("two ids") };
        seen.push(if handle.cancel(cancelled) && handle.reschedule(moved, secs(1)) {
            "won"
        } else {
            "lost"
        });
    };
    scheduler.schedule(ms(1), first).unwrap();
    victims.push(scheduler.schedule(ms(1), log.task("cancelled")).unwrap());
    victims.push(scheduler.schedule(ms(1), log.task("moved")).unwrap());
    clock.advance(ms(1));
    assert_eq!(log.take(), ["won"]);
    clock.advance(secs(1));
    assert_eq!(log.take(), ["moved"]);
}

#[test]
fn cancel_and_reschedule_lose_once_a_task_has_started() {
    let ((scheduler, _), latch) = (manual(), Latch::new());
    let id = scheduler.schedule(NOW, latch.task()).unwrap();
    latch.wait_for(1);
    let won = (scheduler.reschedule(id, HOUR), scheduler.cancel(id));
    drop(latch);
    assert_eq!(won, (false, false));
}

/// Cancels each timer just as it comes due, a varying number of inserts later.
fn race_cancel_against_expiry<T: Timers>(races: usize) {
    let timers = T::real();
    let outcomes: Arc<[AtomicU8]> = (0..races).map(|_| AtomicU8::new(0)).collect();
    let mut racing = VecDeque::new();
    for race in 0..races {
        let ran = Arc::clone(&outcomes);
        racing.push_back((race, timers.add(NOW, move || _ = ran[race].fetch_add(1, SeqCst))));
        while racing.len() > race / 64 % 200 {
            let (race, id) = racing.pop_front().unwrap();
            if race % 4 == 0 {
                timers.reschedule(id, NOW);
            }
            outcomes[race].fetch_add(timers.cancel(id).into(), SeqCst);
        }
    }
    wait_until(|| outcomes.iter().all(|outcome| outcome.load(SeqCst) > 0));
    drop(timers);
    assert!(outcomes.iter().all(|outcome| outcome.load(SeqCst) == 1));
}

#[test]
fn a_task_either_runs_or_is_cancelled_in_a_million_races() {
    race_cancel_against_expiry::<Tasks>(1_000_000);
}

#[test]
fn a_key_either_comes_due_or_is_cancelled() {
    race_cancel_against_expiry::<Keys>(200_000);
}

#[test]
fn a_value_is_either_received_or_cancelled() {
    race_cancel_against_expiry::<Queue>(200_000);
}

#[test]
fn dropping_a_handle_of_any_kind_cancels_nothing() {
    let ((scheduler, clock), log) = (manual(), Log::new());
    scheduler.handle().schedule(ms(1), log.task("handle")).unwrap();
    scheduler.submit(ms(1), log.task("join handle")).unwrap();
    scheduler.group().schedule(ms(1), log.task("group")).unwrap();
    let due = log.clone();
    scheduler.keyed(move |key| due.push(*key.key())).insert("keyed", ms(1), ()).unwrap();
    clock.advance(ms(1));
    assert_eq!(log.take(), ["handle", "join handle", "group", "keyed"]);
}

#[test]
fn a_guard_cancels_unless_it_is_disarmed() {
    let ((scheduler, clock), log) = (manual_with(Scheduler::builder()), Log::new());
    let [dropped, disarmed] = ["dropped", "disarmed"]
        .map(|name| scheduler.guard(scheduler.schedule(secs(1), log.task(name)).unwrap()));
    assert!(disarmed.reschedule(secs(2)));
    assert_eq!(disarmed.id(), disarmed.disarm());
    drop(dropped);
    clock.advance(secs(1));
    assert!(log.take().is_empty());
    clock.advance(secs(1));
    assert_eq!(log.take(), ["disarmed"]);
}
