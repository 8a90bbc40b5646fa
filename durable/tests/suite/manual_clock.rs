//! The store in memory, and the behaviour that takes hours or days to show.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime};

use wheelwork_durable::{Error, ManualClock, Outcome, Recurrence, State, Timer, Timers, Worker};

use crate::database::{HOUR, KIND, NOW};

const MINUTE: Duration = Duration::from_secs(60);

fn parse_time(text: &str) -> SystemTime {
    text.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

fn open_at(time: &str) -> (ManualClock, Timers) {
    let clock = ManualClock::new();
    clock.set_wall(parse_time(time));
    (clock.clone(), Timers::open_in_memory(clock).unwrap())
}

/// Reports the wall-clock time of each run.
fn start_worker(timers: &Timers, clock: &ManualClock) -> (Worker, Receiver<SystemTime>) {
    let (clock, (ran, runs)) = (clock.clone(), mpsc::channel());
    (timers.worker().on(KIND, move |_: Timer<()>| ran.send(clock.wall())).start().unwrap(), runs)
}

#[test]
fn advance_runs_each_timer_at_its_deadline_and_stores_its_outcome() {
    let clock = ManualClock::new();
    let (timers, start) = (Timers::open_in_memory(clock.clone()).unwrap(), clock.wall());
    timers.schedule(KIND, "now", NOW, &()).unwrap();
    let (_worker, runs) = start_worker(&timers, &clock);
    clock.advance(NOW);
    assert_eq!(runs.try_iter().collect::<Vec<_>>(), [start]);

    timers.schedule(KIND, "delay", HOUR, &()).unwrap();
    timers.schedule(KIND, "instant", clock.now() + HOUR * 2, &()).unwrap();
    timers.schedule(KIND, "wall", start + HOUR * 24 * 365, &()).unwrap();
    clock.advance(HOUR - Duration::from_micros(1));
    assert_eq!(runs.try_iter().count(), 0);
    clock.advance(HOUR * (24 * 365 - 1) + Duration::from_micros(1));
    assert_eq!(
        runs.try_iter().collect::<Vec<_>>(),
        [1, 2, 24 * 365].map(|hours| start + HOUR * hours)
    );
    assert_eq!(timers.stats().unwrap(), []);
}

#[test]
fn step_of_the_wall_clock_decides_what_is_due() {
    let (clock, timers) = open_at("2030-01-01T12:00Z");
    let (_worker, runs) = start_worker(&timers, &clock);
    timers.schedule(KIND, "a", HOUR, &()).unwrap();
    clock.set_wall(parse_time("2030-01-01T09:00Z"));
    clock.advance(HOUR * 2);
    assert_eq!(runs.try_iter().count(), 0);
    clock.set_wall(parse_time("2030-01-01T13:00Z"));
    assert_eq!(runs.try_iter().count(), 1);
}

#[tokio::test]
async fn advance_waits_for_async_handlers_and_for_what_they_schedule() {
    let (clock, timers) = open_at("2030-01-01T00:00Z");
    let shared = timers.clone();
    let handler = move |timer: Timer<u32>| {
        let timers = shared.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            timers.schedule_async(KIND, &timer.key, MINUTE, &(timer.payload + 1)).await
        }
    };
    let worker = timers.worker().on_async(KIND, handler).start().unwrap();
    timers.schedule_async(KIND, "a", MINUTE, &0).await.unwrap();
    clock.advance(HOUR);
    assert_eq!(timers.get_async(KIND, "a").await.unwrap().unwrap().payload, "60");
    worker.shutdown_async().await.unwrap();
}

#[test]
fn default_worker_outlasts_a_day_long_outage_and_parks_an_unreadable_payload() {
    let (clock, timers) = open_at("2030-01-01T00:00Z");
    let (shared, recovery) = (clock.clone(), clock.wall() + HOUR * 25);
    let handler = move |_: Timer<u8>| if shared.wall() < recovery { Err("down") } else { Ok(()) };
    let _worker = timers.worker().on(KIND, handler).start().unwrap();
    timers.schedule(KIND, "a", NOW, &1).unwrap();
    timers.schedule(KIND, "unreadable", NOW, "text").unwrap();
    clock.advance(HOUR * 24);
    assert_eq!(timers.get(KIND, "a").unwrap().unwrap().state, State::Waiting);
    let unreadable = timers.get(KIND, "unreadable").unwrap().unwrap();
    assert_eq!((unreadable.state, unreadable.attempts), (State::Parked, 10));
    clock.advance(HOUR * 2);
    assert_eq!(timers.get(KIND, "a").unwrap(), None);
}

#[test]
fn recurring_timer_runs_once_after_downtime_and_rejoins_its_schedule() {
    for recurrence in [Recurrence::every(HOUR), Recurrence::cron("0 * * * *", "UTC").unwrap()] {
        let (clock, timers) = open_at("2030-01-01T00:00Z");
        timers.schedule_recurring(KIND, "a", recurrence, &()).unwrap();
        clock.advance(HOUR * 5 + MINUTE * 30);
        let (_worker, runs) = start_worker(&timers, &clock);
        clock.advance(HOUR * 2);
        let expected =
            ["05:30", "06:00", "07:00"].map(|time| parse_time(&format!("2030-01-01T{time}Z")));
        assert_eq!(runs.try_iter().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn occurrence_that_keeps_failing_does_not_end_its_series() {
    for max_attempts in [None, Some(3)] {
        let (clock, timers) = open_at("2030-01-01T00:00Z");
        let (ran, runs) = mpsc::channel();
        let builder = timers.worker().on(KIND, move |timer: Timer<()>| {
            ran.send((timer.due, timer.attempt)).unwrap();
            Err::<(), _>("down")
        });
        let _worker =
            max_attempts.into_iter().fold(builder, |it, n| it.max_attempts(n)).start().unwrap();
        timers.schedule_recurring(KIND, "a", Recurrence::every(HOUR), &()).unwrap();
        let start = clock.wall();
        clock.advance(HOUR * 3);
        let runs: Vec<_> = runs.try_iter().collect();
        let first_attempts = runs.iter().filter(|(_, attempt)| *attempt == 1).map(|(due, _)| *due);
        assert_eq!(first_attempts.collect::<Vec<_>>(), [1, 2, 3].map(|hours| start + HOUR * hours));
        assert!(runs.contains(&(start + HOUR, 3)), "it is retried");
    }
}

#[test]
fn daylight_saving_change_skips_no_local_time_and_repeats_none() {
    // In Berlin, 02:00 becomes 03:00 at 01:00 UTC on 31 March 2030, and 03:00 becomes 02:00 at
    // 01:00 UTC on 27 October.
    let cases = [
        ("30 2 * * *", "03-30T22:00", 27, &["03-31T01:00", "04-01T00:30"][..]),
        ("30 2 * * *", "10-26T22:00", 28, &["10-27T00:30", "10-28T01:30"]),
        ("*/30 2 * * *", "03-30T22:00", 12, &["03-31T01:00"]),
        ("0,30 2 * * *", "10-26T22:00", 12, &["10-27T00:00", "10-27T00:30"]),
        ("0 * * * *", "10-26T23:30", 3, &["10-27T00:00", "10-27T01:00", "10-27T02:00"]),
    ];
    for (expression, start, hours, expected) in cases {
        let (clock, timers) = open_at(&format!("2030-{start}Z"));
        let (_worker, runs) = start_worker(&timers, &clock);
        let recurrence = Recurrence::cron(expression, "Europe/Berlin").unwrap();
        timers.schedule_recurring(KIND, "a", recurrence, &()).unwrap();
        clock.advance(HOUR * hours);
        let expected: Vec<_> =
            expected.iter().map(|time| parse_time(&format!("2030-{time}Z"))).collect();
        assert_eq!(runs.try_iter().collect::<Vec<_>>(), expected, "{expression} from {start}");
    }
}

#[test]
fn bad_recurrence_is_named_and_stores_nothing() {
    let (_, timers) = open_at("2030-01-01T00:00Z");
    let cases = [
        (Recurrence::cron("61 3 * * *", "UTC"), "the cron expression \"61 3 * * *\" is not valid"),
        (Recurrence::cron("", "UTC"), "the cron expression \"\" is not valid"),
        (Recurrence::cron("0 3 * * *", "Europe/Berlni"), "the time zone \"Europe/Berlni\" is not"),
        (Recurrence::cron("0 3 30 2 *", "UTC"), "\"cron UTC 0 3 30 2 *\" has no future run"),
        (Ok(Recurrence::every(NOW)), "period must be from 1 ms to 1,000 years, got 0ns"),
        (Ok(Recurrence::every(Duration::MAX)), "period must be from 1 ms to 1,000 years"),
    ];
    for (recurrence, cause) in cases {
        let result = recurrence.and_then(|it| timers.schedule_recurring(KIND, "a", it, &()));
        assert!(matches!(&result, Err(Error::Invalid(text)) if text.contains(cause)), "{result:?}");
    }
    assert_eq!(timers.stats().unwrap(), []);
}

#[test]
fn timer_that_a_shutdown_abandoned_runs_when_its_lease_ends() {
    let (clock, timers) = open_at("2030-01-01T00:00Z");
    let (started, starts) = mpsc::channel();
    let handler = move |_: Timer<()>| {
        started.send(()).unwrap();
        std::future::pending::<Outcome>()
    };
    let stuck = timers.worker().on_async(KIND, handler).start().unwrap();
    timers.schedule(KIND, "a", NOW, &()).unwrap();
    starts.recv().unwrap();
    assert!(stuck.shutdown_timeout(NOW).is_err());
    let ((_worker, runs), start) = (start_worker(&timers, &clock), clock.wall());
    clock.advance(HOUR);
    assert_eq!(runs.try_iter().collect::<Vec<_>>(), [start + Duration::from_secs(30)]);
}
