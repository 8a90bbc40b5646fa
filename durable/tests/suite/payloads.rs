//! A timer is stored with the value and the deadline that it was given, or refused.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize, Serializer};
use wheelwork_durable::{Error, MAX_PAYLOAD_BYTES, Outcome, Timer, When};

use crate::database::{Database, HOUR, KIND, NOW};
use crate::manual_worker::{ManualWorker, build_worker};
use crate::outcomes::wait_for_parked_timer;

#[test]
fn number_that_json_cannot_hold_is_refused_wherever_it_is() {
    #[derive(Serialize)]
    enum Nested {
        Newtype(f32),
        Tuple(u8, f64),
        Struct { values: Vec<Option<f64>> },
        Map(BTreeMap<u8, (f64,)>),
    }

    let database = Database::new();
    let timers = database.open();
    let nest = |value: f64| {
        [
            Nested::Newtype(value as f32),
            Nested::Tuple(1, value),
            Nested::Struct { values: vec![None, Some(value)] },
            Nested::Map([(1, (value,))].into()),
        ]
    };
    for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let expected = format!("the payload cannot be written as JSON: JSON has no {value}");
        assert_eq!(timers.schedule(KIND, "a", HOUR, &value), Err(Error::Invalid(expected.clone())));
        for payload in nest(value) {
            let refusal = timers.schedule_all(KIND, [("a", HOUR, payload)]);
            assert_eq!(refusal, Err(Error::Invalid(expected.clone())));
        }
    }
    assert_eq!(database.count("true"), 0);
    timers.schedule(KIND, "a", HOUR, &nest(0.5)).unwrap();
    let expected = serde_json::to_string(&nest(0.5)).unwrap();
    assert_eq!(database.sql().texts("SELECT payload FROM timers"), [expected]);
}

#[test]
fn serialisation_stops_at_a_limit() {
    struct Long(Cell<usize>);
    impl Serialize for Long {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq((0..1_000_000).map(|_| self.0.update(|count| count + 1)))
        }
    }

    let database = Database::new();
    let (timers, long) = (database.open(), Long(Cell::new(0)));
    assert!(matches!(timers.schedule(KIND, "a", HOUR, &long), Err(Error::TooLarge { .. })));
    assert!(long.0.get() <= MAX_PAYLOAD_BYTES / "null,".len() + 1);
    let refusal = timers.schedule(KIND, "a", HOUR, &"é".repeat(1_000_000));
    assert!(matches!(refusal, Err(Error::TooLarge { bytes: ..70_000, .. })), "{refusal:?}");
}

#[test]
fn deadline_does_not_move_while_its_call_waits() {
    const DELAY: Duration = Duration::from_millis(200);
    const WAIT: Duration = Duration::from_secs(2);
    let database = Database::new();
    let timers = database.open();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let earliest = SystemTime::now() + DELAY;
    let calls = [("instant", When::from(Instant::now() + DELAY)), ("delay", DELAY.into())]
        .map(|(key, when)| timers.schedule_async(KIND, key, when, ""));
    thread::sleep(WAIT);
    calls.into_iter().for_each(|call| runtime.block_on(call).unwrap());

    let manual = ManualWorker::start(build_worker(&timers));
    for run in [manual.next(), manual.next()] {
        assert!((earliest..earliest + WAIT / 2).contains(&run.due), "{}", run.key);
    }
}

#[test]
fn reason_for_an_unreadable_payload_has_its_type_and_position_and_not_its_value() {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "no payload fits")]
    struct Callback {
        token: u64,
    }

    for payload in [r#"{"token":"hunter2"}"#, r#"{"hunter2":1}"#] {
        let database = Database::new();
        let timers = database.open();
        let handler = |_: Timer<Callback>| Outcome::Done;
        let _worker = build_worker(&timers).max_attempts(2).on(KIND, handler).start().unwrap();
        let payload: serde_json::Value = payload.parse().unwrap();
        timers.schedule(KIND, "a", NOW, &payload).unwrap();
        let reason = wait_for_parked_timer(&database, &timers).reason;
        assert!(
            reason.contains("Callback` at line 1 column") && !reason.contains("hunter2"),
            "{reason}"
        );
    }
}

#[test]
fn failed_schedule_all_says_how_many_timers_it_stored() {
    let database = Database::new();
    let create_key = |n: usize| if n == 2500 { "\0".into() } else { n.to_string() };
    let error = database.open().schedule_all(KIND, (0..5000).map(|n| (create_key(n), HOUR, n)));
    assert_eq!(
        error.unwrap_err().to_string(),
        "the key contains a NUL character (the first 2000 timers were stored)"
    );
    assert_eq!(
        (database.count("true"), database.count("CAST(key AS integer) < 2000")),
        (2000, 2000)
    );
}
