//! A sleep's reset, poll and drop against its expiry, under shuttle.
//!
//! No wait times out, so a lost wake-up shows as a deadlock or as a missing notification.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::thread;
use wheelwork::future::{Sleep, Timer};
use wheelwork::{ManualClock, When};

use crate::explore::explore_schedules;

const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
struct WakeFlag(AtomicBool);

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Returns whether `sleep` is ready.
fn poll_sleep(sleep: &mut Sleep, flag: &Arc<WakeFlag>) -> bool {
    Pin::new(sleep).poll(&mut Context::from_waker(&Waker::from(Arc::clone(flag)))).is_ready()
}

struct Fixture {
    clock: ManualClock,
    timer: Timer,
}

impl Fixture {
    fn new() -> Self {
        let clock = ManualClock::new();
        Self { timer: Timer::builder().clock(clock.clone()).build().unwrap(), clock }
    }

    /// On the monotonic or the wall clock, at random.
    fn create_deadline(&self, tick_count: u32) -> When {
        if thread_rng().gen_bool(0.5) {
            When::At(self.clock.now() + tick_count * TICK)
        } else {
            When::Wall(self.clock.wall() + tick_count * TICK)
        }
    }

    fn is_due(&self, deadline: When) -> bool {
        match deadline {
            When::At(instant) => instant <= self.clock.now(),
            When::Wall(time) => time <= self.clock.wall(),
            When::After(_) => unreachable!("deadlines are absolute"),
        }
    }

    fn create_linked_sleep(&self, tick_count: u32) -> (Sleep, Arc<WakeFlag>) {
        let (mut sleep, flag) =
            (self.timer.sleep(self.create_deadline(tick_count)), Arc::default());
        assert!(!poll_sleep(&mut sleep, &flag));
        (sleep, flag)
    }

    /// Runs `action` at a random point of a concurrent call of `move_clock`.
    fn race_with<T>(
        &self,
        move_clock: impl FnOnce(ManualClock) + Send + 'static,
        action: impl FnOnce() -> T,
    ) -> T {
        let clock = self.clock.clone();
        let clock_thread = thread::spawn(move || move_clock(clock));
        // The clock and the ticker take many steps before an expiry.
        (0..thread_rng().gen_range(0..150)).for_each(|_| thread::yield_now());
        let result = action();
        clock_thread.join().unwrap();
        result
    }

    fn race_with_advance<T>(&self, tick_count: u32, action: impl FnOnce() -> T) -> T {
        self.race_with(move |clock| clock.advance(tick_count * TICK), action)
    }

    /// Acts as an executor, which polls only after a wake-up. The sleep must complete exactly at
    /// `deadline`, or at once if that has passed.
    fn assert_completes_at(&self, mut sleep: Sleep, flag: &Arc<WakeFlag>, deadline: When) {
        self.clock.advance(Duration::ZERO);
        while !(flag.0.swap(false, SeqCst) && poll_sleep(&mut sleep, flag)) {
            assert!(!self.is_due(deadline), "the wake-up for {deadline:?} was lost");
            self.clock.advance(TICK);
        }
        assert!(self.is_due(deadline), "the sleep ended before {deadline:?}");
        assert_eq!(self.timer.pending(), 0);
    }
}

fn check_reset(old_tick_count: u32, new_tick_count: u32) {
    let fixture = Fixture::new();
    let (mut sleep, flag) = fixture.create_linked_sleep(old_tick_count);
    let deadline = fixture.create_deadline(new_tick_count);
    fixture.race_with_advance(2, || sleep.reset(deadline));
    fixture.assert_completes_at(sleep, &flag, deadline);
}

#[test]
fn a_reset_to_an_earlier_deadline_wakes_without_another_poll() {
    explore_schedules(|| check_reset(thread_rng().gen_range(2..6), 1));
}

#[test]
fn a_postponed_sleep_completes_at_its_new_deadline() {
    explore_schedules(|| check_reset(1, thread_rng().gen_range(1..5)));
}

#[test]
fn a_poll_after_a_reset_is_neither_early_nor_left_without_a_wakeup() {
    explore_schedules(|| {
        let fixture = Fixture::new();
        let (mut sleep, flag) = fixture.create_linked_sleep(1);
        let deadline = fixture.create_deadline(3);
        fixture.race_with_advance(2, || {
            sleep.reset(deadline);
            flag.0.store(false, SeqCst);
            assert!(!poll_sleep(&mut sleep, &flag), "the sleep ended before {deadline:?}");
        });
        fixture.assert_completes_at(sleep, &flag, deadline);
    });
}

#[test]
fn a_first_poll_during_expiry_is_woken() {
    explore_schedules(|| {
        let fixture = Fixture::new();
        // Makes the ticker run at the first tick.
        let _other_sleep = fixture.create_linked_sleep(1);
        let deadline = fixture.create_deadline(thread_rng().gen_range(1..3));
        let sleep = fixture.timer.sleep(deadline);
        fixture.race_with_advance(2, || {
            block_on(sleep);
            assert!(fixture.is_due(deadline), "the sleep ended before {deadline:?}");
        });
    });
}

#[test]
fn a_waker_that_changes_during_expiry_is_woken() {
    explore_schedules(|| {
        let fixture = Fixture::new();
        let ((mut sleep, old_flag), new_flag) = (fixture.create_linked_sleep(1), Arc::default());
        let deadline = fixture.clock.now() + TICK;
        fixture.race_with_advance(1, || {
            if poll_sleep(&mut sleep, &new_flag) {
                assert!(fixture.clock.now() >= deadline, "the sleep ended early");
                new_flag.wake_by_ref();
            }
        });
        fixture.assert_completes_at(sleep, &new_flag, deadline.into());
        assert_eq!(Arc::strong_count(&old_flag), 1);
    });
}

#[test]
fn a_drop_during_expiry_releases_its_waker_and_no_other() {
    explore_schedules(|| {
        let fixture = Fixture::new();
        let (dropped, dropped_flag) = fixture.create_linked_sleep(1);
        let (deadline, flag) = (fixture.create_deadline(2), Arc::default());
        let mut sleep = fixture.timer.sleep(deadline);
        fixture.race_with_advance(1, || {
            // It can reuse the wheel entry of the sleep that is expiring.
            assert!(!poll_sleep(&mut sleep, &flag));
            drop(dropped);
        });
        assert_eq!((fixture.timer.pending(), Arc::strong_count(&dropped_flag)), (1, 1));
        fixture.assert_completes_at(sleep, &flag, deadline);
    });
}

#[test]
fn a_wall_clock_step_during_a_poll_or_reset_loses_no_wakeup() {
    explore_schedules(|| {
        let fixture = Fixture::new();
        let (mut sleep, flag) = fixture.create_linked_sleep(4);
        let start = fixture.clock.wall();
        let deadline = When::Wall(start + 2 * TICK);
        let stepped = [start - TICK, start + TICK, start + 2 * TICK][thread_rng().gen_range(0..3)];
        let reset_and_poll = || {
            sleep.reset(deadline);
            if poll_sleep(&mut sleep, &flag) {
                assert!(fixture.is_due(deadline), "the sleep ended before {deadline:?}");
                flag.wake_by_ref();
            }
        };
        fixture.race_with(move |clock| clock.set_wall(stepped), reset_and_poll);
        fixture.assert_completes_at(sleep, &flag, deadline);
    });
}

#[test]
fn a_sleep_that_reuses_a_released_link_during_expiry_is_woken() {
    explore_schedules(|| {
        let fixture = Fixture::new();
        let ((first, first_flag), (second, second_flag)) =
            (fixture.create_linked_sleep(1), fixture.create_linked_sleep(1));
        // The last link is taken back by its own task, and the one before by any other.
        let flag = if thread_rng().gen_bool(0.5) { second_flag } else { Arc::default() };
        let deadline = fixture.create_deadline(2);
        let mut sleep = fixture.timer.sleep(deadline);
        fixture.race_with_advance(1, || {
            drop((first, second));
            assert!(!poll_sleep(&mut sleep, &flag));
        });
        fixture.assert_completes_at(sleep, &flag, deadline);
        assert_eq!(Arc::strong_count(&first_flag), 1);
    });
}
