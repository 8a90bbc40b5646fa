//! Builders, errors and the traits that callers rely on.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Debug;
use std::hash::Hash;
use std::thread;
use std::time::Duration;

use wheelwork::future::{Elapsed, Interval, Sleep, Timer};
use wheelwork::*;

use crate::support::*;

#[test]
fn a_bad_setting_is_an_error_that_names_it() {
    let scheduler = |builder: Builder| builder.build().unwrap_err().to_string();
    let queue = DelayQueue::<()>::builder;
    let errors = [
        (scheduler(Scheduler::builder().tick(NOW)), "tick must be at least 1ns, got 0ns"),
        (scheduler(Scheduler::builder().workers(0)), "workers must be in 1..=4096, got 0"),
        (scheduler(Scheduler::builder().workers(5000)), "workers must be in 1..=4096, got 5000"),
        (scheduler(Scheduler::builder().max_pending(0)), "max_pending must be at least 1, got 0"),
        (
            scheduler(Scheduler::builder().name("a\0b")),
            r#"name must not contain a NUL byte, got "a\0b""#,
        ),
        (scheduler(Scheduler::builder().stack_size(1 << 60)), "could not start a thread"),
        (queue().tick(NOW).build().unwrap_err().to_string(), "tick"),
        (queue().max_pending(0).build().unwrap_err().to_string(), "max_pending"),
        (queue().name("\0").build().unwrap_err().to_string(), "NUL"),
        (Timer::builder().tick(NOW).build().unwrap_err().to_string(), "tick"),
        (Timer::builder().name("\0").build().unwrap_err().to_string(), "NUL"),
    ];
    for (message, cause) in errors {
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_failed_build_does_not_hang_its_clock() {
    let clock = ManualClock::new();
    assert!(Scheduler::builder().clock(clock.clone()).name("\0").build().is_err());
    run_with_timeout(move || clock.advance(HOUR));
}

#[test]
fn workers_carry_the_name_as_it_was_given() {
    for name in ["orders", "", "{} %s \u{23f0}\n, and longer than the system keeps"] {
        let scheduler = Scheduler::builder().name(name).workers(1).build().unwrap();
        let seen = scheduler.submit(NOW, || thread::current().name().map(str::to_owned));
        assert_eq!(seen.unwrap().join().unwrap(), Some(format!("{name}-0")));
    }
}

#[test]
fn the_longest_tick_still_runs_what_is_due() {
    let scheduler = Scheduler::builder().tick(Duration::MAX).build().unwrap();
    scheduler.schedule(ms(1), || {}).unwrap();
    assert_eq!(scheduler.submit(NOW, || 7).unwrap().join().unwrap(), 7);
    assert_eq!(scheduler.shutdown().len(), 1);
}

#[test]
fn a_refusal_reaches_anyhow_whatever_it_carries() {
    let queue = DelayQueue::new().unwrap();
    drop(queue.close());
    let insert = || -> anyhow::Result<TimerId> { Ok(queue.insert(NOW, Cell::new(7))?) };
    let error = insert().unwrap_err();
    assert_eq!(error.to_string(), "timer refused: already shut down");
    assert_eq!(error.downcast::<Rejected<Cell<i32>>>().unwrap().into_inner().get(), 7);
}

const _: () = {
    const fn id<T: Copy + Eq + Hash + Debug + Send + Sync>() {}
    const fn shared<T: Send + Sync + Debug>() {}
    const fn error<T: Error + Send + Sync + 'static>() {}
    type NotSync = Cell<u8>;

    id::<TimerId>();
    shared::<(Scheduler, Handle, TimerGuard, Group, ManualClock, Timer, Sleep, Interval)>();
    shared::<(JoinHandle<NotSync>, Keyed<u8, NotSync>, DelayQueue<NotSync>, Due<u8, u8>)>();
    error::<Rejected>();
    error::<BuildError>();
    error::<ScheduleError>();
    error::<JoinError>();
    error::<Closed>();
    error::<TryRecvError>();
    error::<RecvTimeoutError>();
    error::<Elapsed>();
};
