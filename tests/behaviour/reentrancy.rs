//! No user code runs under an internal lock, so it may call anything.

use std::sync::Arc;

use parking_lot::Mutex;
use wheelwork::{Due, Handle, Keyed, Listener, Repeat, Scheduler, TaskInfo};

use crate::support::interfaces::{Timers, for_each_interface};
use crate::support::*;

for_each_interface!(a_destructor_or_action_may_use_its_own_timers);

fn a_destructor_or_action_may_use_its_own_timers<T: Timers>() {
    run_with_timeout(|| {
        let ((timers, clock), log) = (T::manual(), Log::new());
        let timers = Arc::new(timers);
        let create_reentrant_value = |name| {
            let (own, done, victim) =
                (Arc::clone(&timers), log.task(name), timers.add(HOUR, || {}));
            OnDrop::new(move || {
                assert!(own.cancel(victim));
                own.add(secs(1), done);
                own.shrink_to_fit();
            })
        };
        assert!(timers.cancel(timers.add(HOUR, create_reentrant_value("cancelled").task())));
        timers.add(ms(1), create_reentrant_value("ran").task());
        timers.advance(&clock, ms(1));
        timers.advance(&clock, secs(1));
        assert_eq!(log.take(), ["cancelled", "ran"]);
    });
}

/// When dropped, it takes every lock that the scheduler has, and logs that it could.
fn create_reentrant_value(handle: &Handle, log: &Log<()>) -> OnDrop {
    let (handle, done) = (handle.clone(), log.task(()));
    OnDrop::new(move || {
        if let Ok(id) = handle.schedule(HOUR, || {}) {
            handle.cancel(id);
        }
        handle.stats();
        done();
    })
}

#[test]
fn a_destructor_may_meddle_however_its_task_ends() {
    run_with_timeout(|| {
        let ((scheduler, _), log) =
            (manual_with(Scheduler::builder().workers(1).max_pending(2)), Log::new());
        let task = || create_reentrant_value(&scheduler, &log).task();

        let latch = Latch::blocking(&scheduler, 1);
        assert!(scheduler.cancel(scheduler.schedule(NOW, task()).unwrap()));
        drop(latch);

        let group = scheduler.group();
        group.schedule(HOUR, task()).unwrap();
        assert_eq!(group.cancel_all(), 1);

        let (latch, retained) = (Latch::new(), create_reentrant_value(&scheduler, &log));
        let block = latch.task();
        let running = scheduler
            .repeat(Repeat::every(HOUR).starting(NOW), move |_| (block(), _ = &retained).0);
        latch.wait_for(1);
        assert!(scheduler.cancel(running.unwrap()));
        drop(latch);
        log.wait_for(3);

        (0..2).for_each(|_| _ = scheduler.schedule(HOUR, task()).unwrap());
        assert!(scheduler.schedule(HOUR, task()).is_err_and(|refusal| refusal.is_full()));
        let late = (scheduler.handle(), task());
        drop(scheduler);
        assert!(late.0.schedule(HOUR, late.1).is_err_and(|refusal| refusal.is_shut_down()));
        assert_eq!(log.take().len(), 4);
    });
}

/// Equal to every other, and with a destructor.
#[derive(Clone)]
struct Key(#[expect(dead_code, reason = "held for its destructor")] Arc<Mutex<OnDrop>>);

impl PartialEq for Key {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Key {}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

#[test]
fn a_key_or_value_may_use_its_own_table_when_it_is_dropped() {
    run_with_timeout(|| {
        let ((scheduler, clock), log, dues) = (manual(), Log::new(), Log::new());
        let came_due = dues.clone();
        let keyed: Keyed<Key, OnDrop> = scheduler.keyed(move |due: Due<_, _>| came_due.push(due));
        let create_reentrant_value = || {
            let (keyed, done) = (keyed.clone(), log.task(()));
            OnDrop::new(move || (keyed.len(), done()).1)
        };
        let key = || Key(Arc::new(Mutex::new(create_reentrant_value())));
        let put = |when| keyed.insert(key(), when, create_reentrant_value()).is_ok();

        assert!(put(HOUR) && put(HOUR));
        assert!(keyed.try_insert(key(), HOUR, create_reentrant_value()).is_ok());
        assert!(keyed.cancel(&key()).is_some());
        for replace_meanwhile in [false, true] {
            assert!(put(NOW));
            clock.advance(NOW);
            let due = dues.take().pop().unwrap();
            assert!(!replace_meanwhile || (put(HOUR) && !due.again(HOUR)));
        }
        assert!(scheduler.shutdown().is_empty() && !put(HOUR));
        assert_eq!(keyed.drain().len(), 1);
        assert_eq!(log.take().len(), 15);
    });
}

#[test]
fn a_listener_may_use_its_scheduler() {
    struct Meddles(Mutex<Option<OnDrop>>);
    impl Listener for Meddles {
        fn before(&self, _: &TaskInfo) {
            self.0.lock().take();
        }
    }
    let (listener, log) = (Arc::new(Meddles(Mutex::new(None))), Log::new());
    let scheduler = Scheduler::builder().listener(Arc::clone(&listener)).build().unwrap();
    *listener.0.lock() = Some(create_reentrant_value(&scheduler, &log));
    scheduler.schedule(NOW, || {}).unwrap();
    log.wait_for(1);
}

#[test]
fn a_task_may_shut_its_scheduler_down() {
    let (scheduler, log) = (Arc::new(manual().0), Log::new());
    let latch = Latch::blocking(&scheduler, 1);
    let own = Arc::clone(&scheduler);
    let left = scheduler.submit(NOW, move || own.shutdown().len()).unwrap();
    scheduler.schedule(NOW, log.task("due")).unwrap();
    scheduler.schedule(HOUR, log.task("future")).unwrap();
    drop(latch);
    assert_eq!(run_with_timeout(|| left.join().unwrap()), 1);
    assert!(run_with_timeout(move || scheduler.shutdown()).is_empty());
    assert_eq!(log.take(), ["due"]);
}

#[test]
fn a_task_does_not_wait_for_itself() {
    let (scheduler, _) = manual_with(Scheduler::builder().workers(1).max_pending(1));
    let handle = scheduler.blocking(std::time::Duration::MAX);
    let task = scheduler.submit(NOW, move || {
        handle.wait_idle(NOW);
        handle.schedule(HOUR, || {}).unwrap();
        (handle.schedule(HOUR, || {}).unwrap_err().is_full(), handle.wait_idle_timeout(NOW, HOUR))
    });
    assert_eq!(run_with_timeout(|| task.unwrap().join().unwrap()), (true, false));
}

#[test]
fn a_destructor_may_wait_for_the_other_tasks_of_a_bulk_cancel() {
    run_with_timeout(|| {
        let (scheduler, _) = manual();
        let (group, handle) = (scheduler.group(), scheduler.handle());
        group.schedule(HOUR, OnDrop::new(move || handle.wait_idle(NOW)).task()).unwrap();
        group.schedule(HOUR, || {}).unwrap();
        assert_eq!(group.cancel_all(), 2);

        let (sender, receiver) = std::sync::mpsc::channel::<wheelwork::JoinHandle<()>>();
        let join_other = move || assert!(receiver.recv().unwrap().join().is_err());
        scheduler.schedule(HOUR, OnDrop::new(join_other).task()).unwrap();
        sender.send(scheduler.submit(HOUR, || {}).unwrap()).unwrap();
    });
}
