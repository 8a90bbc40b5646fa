//! The free functions in a runtime whose clock is paused.

use std::future::pending;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use futures::poll;
use tokio::runtime::Builder;
use tokio::time::Instant;
use wheelwork::Missed;
use wheelwork::future::{advance, interval, interval_at, pause, sleep, sleep_until, timeout};

use crate::loopback::create_manual_timer;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test(start_paused = true)]
async fn auto_advance_stops_at_the_first_deadline_of_either_crate() {
    let start = Instant::now();
    assert!(timeout(SECOND, tokio::time::sleep(HOUR)).await.is_err());
    assert_eq!(start.elapsed(), SECOND);
    assert!(tokio::time::timeout(SECOND, sleep(HOUR)).await.is_err());
    assert_eq!(start.elapsed(), 2 * SECOND);
    assert_eq!(tokio::time::timeout(2 * HOUR, sleep(HOUR)).await, Ok(()));
    assert_eq!(timeout(Duration::MAX, tokio::time::sleep(HOUR)).await, Ok(()));
    assert_eq!(start.elapsed(), 2 * (SECOND + HOUR));
}

#[tokio::test]
async fn reset_and_deadline_use_the_paused_clock() {
    pause();
    advance(HOUR).await;
    let start = Instant::now();
    let mut idle = sleep(SECOND);
    assert_eq!(idle.deadline(), (start + SECOND).into_std());
    assert_eq!(poll!(&mut idle), Poll::Pending);
    idle.reset(start + 3 * SECOND);
    advance(2 * SECOND).await;
    assert!(!idle.is_elapsed() && poll!(&mut idle).is_pending());
    advance(SECOND).await;
    assert!(idle.is_elapsed() && poll!(&mut idle).is_ready());
    idle.reset(SECOND);
    assert_eq!(idle.deadline(), (start + 4 * SECOND).into_std());
    assert_eq!(poll!(&mut idle), Poll::Pending);
}

#[tokio::test(start_paused = true)]
async fn missed_ticks_are_measured_on_the_paused_clock() {
    for (policy, expected_seconds) in [(Missed::Burst, 20), (Missed::Skip, 40), (Missed::Delay, 45)]
    {
        let (start, mut ticks) = (Instant::now(), interval(10 * SECOND));
        ticks.set_missed_tick_behavior(policy);
        assert_eq!(ticks.tick().await, start.into_std());
        advance(35 * SECOND).await;
        assert_eq!(ticks.tick().await, (start + 10 * SECOND).into_std());
        assert_eq!(ticks.deadline(), (start + expected_seconds * SECOND).into_std());
        ticks.tick().await;
        assert_eq!(start.elapsed(), expected_seconds.max(35) * SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn an_interval_from_a_system_time_keeps_its_period() {
    let mut ticks = interval_at(SystemTime::now() + HOUR, HOUR);
    let first = tokio::time::timeout(2 * HOUR, ticks.tick()).await.unwrap();
    assert_eq!([ticks.tick().await, ticks.tick().await], [first + HOUR, first + 2 * HOUR]);
}

#[tokio::test(start_paused = true)]
async fn a_timer_with_its_own_clock_ignores_the_paused_clock() {
    let (timer, _clock) = create_manual_timer();
    assert!(tokio::time::timeout(HOUR, timer.sleep(SECOND)).await.is_err());
}

#[test]
fn a_sleep_in_a_running_runtime_does_not_depend_on_it() {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let deadline = Instant::now() + SECOND / 20;
    let sleep = {
        let _context = runtime.enter();
        sleep_until(deadline)
    };
    drop(runtime);
    futures::executor::block_on(sleep);
    assert!(Instant::now() >= deadline);
}

#[test]
fn a_paused_runtime_without_a_timer_uses_the_system_clock() {
    let runtime = Builder::new_current_thread().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let start = Instant::now();
        for _ in 0..2 {
            assert!(timeout(SECOND / 100, pending::<()>()).await.is_err());
        }
        assert_eq!(Instant::now(), start);
    });
}
