//! The same code compiles and passes with `tokio::time` and with `wheelwork::future`.

macro_rules! define_test {
    ($name:ident, $($module:ident)::+) => {
        #[tokio::test]
        async fn $name() {
            use std::future::{pending, poll_fn, ready};
            use std::{fmt::Debug, io, pin::pin};

            use $($module)::+::MissedTickBehavior::Delay;
            use $($module)::+::error::Elapsed;
            use $($module)::+::{
                Duration, Instant, Interval, Sleep, Timeout, interval, interval_at, sleep,
                sleep_until, timeout, timeout_at,
            };

            fn require_traits<T: Send + Sync + Debug + 'static>(value: T) -> T {
                value
            }
            let (start, hour) = (Instant::now(), Duration::from_secs(3600));

            let mut idle = pin!(require_traits::<Sleep>(sleep_until(start + hour)));
            assert_eq!((idle.deadline(), idle.is_elapsed()), (start + hour, false));
            idle.as_mut().reset(start);
            idle.as_mut().await;
            assert!(idle.is_elapsed());

            let mut limited: Timeout<_> = require_traits(timeout(hour, ready(1)));
            *limited.get_mut() = ready(2);
            assert_eq!(limited.get_ref().clone().await + limited.into_inner().await, 4);
            assert_eq!(timeout(hour, sleep(Duration::ZERO)).await, Ok(()));
            let elapsed: Elapsed = timeout_at(start, pending::<()>()).await.unwrap_err();
            assert_eq!(elapsed.to_string(), "deadline has elapsed");
            assert_eq!(io::Error::from(require_traits(elapsed)).kind(), io::ErrorKind::TimedOut);

            let mut ticks: Interval = require_traits(interval_at(start, hour));
            assert_eq!((ticks.tick().await, ticks.deadline()), (start, start + hour));
            ticks.reset_at(start);
            assert_eq!(poll_fn(|context| ticks.poll_tick(context)).await, start);
            ticks.reset_after(2 * hour);
            assert!(ticks.deadline() >= start + 2 * hour);
            ticks.reset();
            assert!((start + hour..start + 2 * hour).contains(&ticks.deadline()));
            ticks.reset_immediately();
            assert!(ticks.tick().await < start + hour);
            ticks.set_missed_tick_behavior(Delay);
            assert_eq!((ticks.missed_tick_behavior(), interval(hour).period()), (Delay, hour));
        }
    };
}

define_test!(the_code_passes_with_tokio, tokio::time);
define_test!(the_code_passes_with_wheelwork, wheelwork::future);
