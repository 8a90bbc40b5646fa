//! Keyed timers.

use std::hash::{BuildHasherDefault, Hasher};
use std::thread;

use wheelwork::{Builder, Due, Keyed, ManualClock, Scheduler};

use crate::support::*;

/// Keeps each `Due` for the test to decide on.
struct Orders {
    keyed: Keyed<String, u32>,
    dues: Log<Due<String, u32>>,
    clock: ManualClock,
    scheduler: Scheduler,
}

impl Orders {
    fn new(builder: Builder) -> Self {
        let ((scheduler, clock), dues) = (manual_with(builder.workers(1)), Log::new());
        let log = dues.clone();
        Self { keyed: scheduler.keyed(move |due| log.push(due)), dues, clock, scheduler }
    }

    fn due_within(&self, seconds: u64) -> Vec<(String, u32)> {
        self.clock.advance(secs(seconds));
        self.dues.take().into_iter().map(Due::into_parts).collect()
    }

    fn come_due(&self, value: u32) -> Due<String, u32> {
        self.keyed.insert("a".into(), NOW, value).unwrap();
        self.dues.wait_for(1).pop().unwrap()
    }
}

#[test]
fn insert_replaces_and_try_insert_does_not_even_when_full() {
    let orders = Orders::new(Scheduler::builder().max_pending(1));
    let keyed = &orders.keyed;
    assert_eq!(keyed.try_insert("a".into(), secs(1), 1).unwrap(), None);
    assert_eq!(keyed.insert("a".into(), secs(3), 2).unwrap(), Some(1));
    assert_eq!(keyed.try_insert("a".into(), secs(1), 3).unwrap(), Some(3));
    assert_eq!(keyed.insert("b".into(), secs(1), 4).unwrap_err().into_inner(), ("b".into(), 4));
    assert!(keyed.contains_key("a") && !keyed.contains_key("b") && keyed.len() == 1);
    assert_eq!(orders.due_within(2), []);
    assert_eq!(orders.due_within(1), [("a".into(), 2)]);
    assert!(keyed.is_empty() && orders.scheduler.pending() == 0);
}

#[test]
fn a_due_holds_its_place_until_dropped_so_again_always_has_room() {
    let orders = Orders::new(Scheduler::builder().max_pending(1));
    let mut due = orders.come_due(1);
    assert!(
        !orders.keyed.contains_key("a")
            && !orders.keyed.reschedule("a", NOW)
            && orders.keyed.is_empty()
    );
    assert!(orders.scheduler.schedule(NOW, || {}).unwrap_err().is_full());
    *due.value_mut() += 1;
    assert!(due.again(secs(1)));
    assert_eq!((orders.keyed.len(), orders.scheduler.pending()), (1, 1));
    assert_eq!(orders.due_within(1), [("a".into(), 2)]);
    assert_eq!(orders.scheduler.pending(), 0);
}

#[test]
fn again_loses_to_a_cancel_or_insert_made_meanwhile() {
    let orders = Orders::new(Scheduler::builder());
    let due = orders.come_due(1);
    assert_eq!(orders.keyed.cancel("a"), None);
    assert!(!due.again(secs(1)));

    let due = orders.come_due(2);
    let newer = orders.come_due(3);
    assert!(!due.again(secs(1)) && newer.again(secs(2)));
    assert_eq!(orders.due_within(10), [("a".into(), 3)]);

    let due = orders.come_due(4);
    assert_eq!(orders.keyed.try_insert("a".into(), secs(1), 5).unwrap(), None);
    drop(due);
    assert_eq!(orders.due_within(10), [("a".into(), 5)]);
    assert_eq!(orders.scheduler.pending(), 0);
}

#[test]
fn values_stay_for_drain_after_shutdown() {
    let orders = Orders::new(Scheduler::builder());
    let due = orders.come_due(1);
    orders.keyed.insert("b".into(), HOUR, 2).unwrap();
    assert!(orders.scheduler.shutdown().is_empty());
    assert!(!due.again(NOW) && !orders.keyed.reschedule("b", NOW));
    assert!(orders.keyed.insert("b".into(), NOW, 3).unwrap_err().is_shut_down());
    let mut left = orders.keyed.drain();
    left.sort();
    assert_eq!(left, [("a".into(), 1), ("b".into(), 2)]);
}

#[test]
fn drain_cancels_every_timer() {
    let orders = Orders::new(Scheduler::builder());
    (0..1000).for_each(|value| _ = orders.keyed.insert(value.to_string(), secs(1), value).unwrap());
    assert_eq!(orders.keyed.drain().len(), 1000);
    assert_eq!(
        (orders.scheduler.stats().cancelled, orders.scheduler.check_invariants()),
        (1000, 0)
    );
}

#[test]
fn keys_that_all_collide_stay_apart() {
    #[derive(Default)]
    struct Constant;
    impl Hasher for Constant {
        fn finish(&self) -> u64 {
            0
        }
        fn write(&mut self, _: &[u8]) {}
    }
    let ((scheduler, clock), log) = (manual(), Log::new());
    let dues = log.clone();
    let keyed = scheduler.keyed_with_hasher(BuildHasherDefault::<Constant>::new(), move |due| {
        dues.push(due.into_parts())
    });
    (0..100).for_each(|key| _ = keyed.insert(key, ms(key + 1), key).unwrap());
    assert_eq!(keyed.cancel(&0), Some(0));
    clock.advance(secs(1));
    assert!(log.take().into_iter().eq((1..100).map(|key| (key, key))));
}

#[test]
fn each_value_comes_out_once_while_threads_fight_over_a_few_keys() {
    const EACH: u64 = 30_000;
    let (scheduler, out) = (Scheduler::builder().workers(2).build().unwrap(), Log::new());
    let log = out.clone();
    let keyed = scheduler.keyed(move |due| log.push(*due.value()));
    thread::scope(|scope| {
        for thread in 0..4 {
            let (keyed, out) = (&keyed, &out);
            scope.spawn(move || {
                for value in thread * EACH..(thread + 1) * EACH {
                    let replaced = keyed.insert(value % 61, us(value % 2 * 50), value).unwrap();
                    keyed.reschedule(&(value % 59), NOW);
                    let cancelled = (value % 5 == 0).then(|| keyed.cancel(&(value % 53))).flatten();
                    replaced.into_iter().chain(cancelled).for_each(|value| out.push(value));
                }
            });
        }
    });
    assert!(scheduler.wait_idle_timeout(NOW, TIMEOUT));
    let mut values = out.take();
    values.sort_unstable();
    assert!(values.into_iter().eq(0..4 * EACH));
}

#[test]
fn a_key_whose_clone_panics_still_comes_due() {
    #[derive(PartialEq, Eq, Hash)]
    struct Fragile;
    impl Clone for Fragile {
        fn clone(&self) -> Self {
            panic_silently();
            Self
        }
    }
    let ((scheduler, clock), again) = (manual(), Log::new());
    let log = again.clone();
    scheduler.keyed(move |due| log.push(due.again(HOUR))).insert(Fragile, NOW, ()).unwrap();
    clock.advance(NOW);
    assert_eq!(
        (again.take(), scheduler.pending(), scheduler.stats().panicked),
        (vec![false], 0, 1)
    );
}

#[test]
fn a_blocked_callback_strands_no_other_key_and_due_keys_count_as_backlog() {
    for workers in [1, 2] {
        let ((scheduler, _), latch, log) =
            (manual_with(Scheduler::builder().workers(workers)), Latch::new(), Log::new());
        let (block, delivered) = (latch.task(), log.clone());
        let keyed =
            scheduler.keyed(move |due| if *due.key() == 0 { block() } else { delivered.push(()) });
        keyed.insert(0, NOW, ()).unwrap();
        latch.wait_for(1);
        (1..=1000).for_each(|key| _ = keyed.insert(key, NOW, ()).unwrap());
        if workers == 1 {
            assert_eq!(keyed.cancel(&7), Some(()));
            assert_eq!(scheduler.stats().backlog, 999);
        } else {
            log.wait_for(1000);
        }
        drop(latch);
    }
}

#[test]
fn shutdown_delivers_every_due_key_and_shutdown_now_none() {
    type Shutdown = fn(&Scheduler) -> Vec<wheelwork::Task>;
    for (shutdown, expected) in
        [(Scheduler::shutdown as Shutdown, 1000), (Scheduler::shutdown_now, 1)]
    {
        let ((scheduler, _), latch) = (manual(), Latch::new());
        let block = latch.task();
        let keyed = scheduler.keyed(move |due: Due<u32, ()>| assert!(!(block(), due.again(NOW)).1));
        (0..1000).for_each(|key| _ = keyed.insert(key, NOW, ()).unwrap());
        latch.wait_for(1);
        thread::scope(|scope| {
            scope.spawn(|| shutdown(&scheduler));
            wait_until(|| keyed.try_insert(999, NOW, ()).is_err());
            drop(latch);
        });
        assert_eq!((scheduler.stats().ran, keyed.drain().len()), (expected, 1000));
    }
}

#[test]
fn during_shutdown_a_blocked_callback_strands_no_other_key() {
    let (scheduler, _) = manual_with(Scheduler::builder().workers(2));
    let (latch, log) = (Latch::blocking(&scheduler, 2), Log::new());
    let (barrier, finished) = (std::sync::Barrier::new(2), log.clone());
    let keyed = scheduler.keyed(move |_| finished.push(barrier.wait().is_leader()));
    (0..2).for_each(|key| _ = keyed.insert(key, NOW, ()).unwrap());
    thread::spawn(move || drop(scheduler));
    wait_until(|| keyed.try_insert(0, NOW, ()).is_err());
    drop(latch);
    assert_eq!(log.wait_for(2).len(), 2);
}

#[test]
fn an_empty_table_that_is_dropped_releases_its_callback() {
    let orders = Orders::new(Scheduler::builder());
    let (log, dues) = (Log::new(), Log::new());
    let (capture, sent) = (parking_lot::Mutex::new(OnDrop::new(log.task(()))), dues.clone());
    let keyed = orders.scheduler.keyed(move |due| (drop(capture.lock()), sent.push(due)).1);
    [NOW, HOUR].into_iter().for_each(|delay| _ = keyed.insert(delay, delay, ()).unwrap());
    orders.clock.advance(NOW);
    assert_eq!(keyed.cancel(&HOUR), Some(()));
    drop(keyed);
    assert!(dues.take().pop().unwrap().again(secs(1)));
    orders.clock.advance(secs(1));
    assert_eq!(dues.take().len(), 1);
    assert_eq!(log.take().len(), 1);

    let capture = parking_lot::Mutex::new(OnDrop::new(log.task(())));
    let keyed = orders.scheduler.keyed(move |_| drop(capture.lock()));
    keyed.insert((), HOUR, ()).unwrap();
    assert_eq!(keyed.cancel(&()), Some(()));
    drop(keyed);
    assert_eq!(log.take().len(), 1);
}
