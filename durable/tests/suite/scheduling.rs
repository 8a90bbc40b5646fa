//! Scheduling, replacing and cancelling, and when timers run.

use std::collections::{BTreeMap, HashSet};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use wheelwork_durable::{
    Error, MAX_KEY_BYTES, MAX_KIND_BYTES, MAX_PAYLOAD_BYTES, Outcome, Timer, When,
};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT, scale_count};
use crate::manual_worker::{ManualWorker, build_worker};

#[test]
fn timer_outlives_the_instance_that_scheduled_it() {
    let database = Database::new();
    let due = UNIX_EPOCH + Duration::from_micros(1_700_000_000_123_456);
    database.open().schedule(KIND, "a", due, "payload").unwrap();

    let manual = ManualWorker::start(build_worker(&database.open()));
    let run = manual.next();
    assert_eq!((&*run.key, &*run.payload, run.due, run.attempt), ("a", "payload", due, 1));
    run.complete(Outcome::Done);
    database.wait_for(0, "true");
}

#[test]
fn no_timer_runs_early_whichever_way_its_deadline_is_given() {
    let database = Database::new();
    let timers = database.open();
    let (ran, runs) = mpsc::channel();
    let handler = move |timer: Timer<SystemTime>| {
        ran.send(SystemTime::now() >= timer.payload).unwrap();
        Outcome::Done
    };
    let _worker = build_worker(&timers).on(KIND, handler).start().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    for n in 0..150 {
        let delay = Duration::from_nanos(random.u64(..300_000_000));
        let not_before = SystemTime::now() + delay;
        let when: When = [delay.into(), (Instant::now() + delay).into(), not_before.into()][n % 3];
        timers.schedule(KIND, &n.to_string(), when, &not_before).unwrap();
    }
    assert!((0..150).all(|_| runs.recv_timeout(TEST_TIMEOUT).unwrap()));
}

#[test]
fn extreme_deadlines_mean_never_and_at_once() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "never", Duration::MAX, "").unwrap();
    timers.schedule(KIND, "far", UNIX_EPOCH + Duration::from_secs(1 << 60), "").unwrap();
    timers.schedule(KIND, "ancient", UNIX_EPOCH - Duration::from_secs(1 << 40), "").unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    let run = manual.next();
    assert_eq!(run.key, "ancient");
    run.complete(Outcome::Retry(Duration::MAX));
    manual.finish();
    assert_eq!(database.count("token IS NULL AND visible_at IS NOT NULL"), 3);
}

#[test]
fn schedule_replaces_try_schedule_does_not_and_cancel_removes() {
    let database = Database::new();
    let timers = database.open();
    assert!(timers.try_schedule(KIND, "a", HOUR, "first").unwrap());
    timers.schedule(KIND, "a", NOW, "second").unwrap();
    assert!(!timers.try_schedule(KIND, "a", NOW, "third").unwrap());
    timers.schedule(KIND, "b", NOW, "").unwrap();
    assert!(!timers.cancel("another kind", "b").unwrap());
    assert!(timers.cancel(KIND, "b").unwrap());
    assert!(!timers.cancel(KIND, "b").unwrap());

    let manual = ManualWorker::start(build_worker(&timers));
    assert_eq!(manual.next().payload, "second");
    manual.finish();
    assert_eq!(database.count("true"), 0);
}

#[test]
fn callers_that_share_a_commit_each_get_their_own_answer() {
    let database = Database::new();
    let timers = database.open();
    let wins = |call: &(dyn Fn(&str) -> bool + Sync)| {
        let contend = || (0..40).filter(|key| call(&key.to_string())).collect::<Vec<_>>();
        let mut won: Vec<i32> = thread::scope(|scope| {
            let threads: Vec<_> = (0..16).map(|_| scope.spawn(contend)).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        won.sort();
        won
    };
    assert_eq!(
        wins(&|key| timers.try_schedule(KIND, key, HOUR, "").unwrap()),
        Vec::from_iter(0..40)
    );
    assert_eq!(wins(&|key| timers.cancel(KIND, key).unwrap()), Vec::from_iter(0..40));
}

#[test]
fn last_write_of_a_key_wins_in_bulk() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, (0..2500).map(|n| ((n % 50).to_string(), HOUR, n))).unwrap();
    assert_eq!(database.count("true"), 50);
    assert_eq!(database.count("CAST(payload AS integer) = 2450 + CAST(key AS integer)"), 50);

    let too_long = "k".repeat(MAX_KEY_BYTES + 1);
    let refused = timers.schedule_all(KIND, [("fine", HOUR, 0), (&too_long, HOUR, 0)]);
    assert!(matches!(refused, Err(Error::TooLarge { what: "key", .. })));
}

#[test]
fn earlier_timer_wakes_a_worker_that_is_about_to_wait() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "later", HOUR, "").unwrap();
    let manual = ManualWorker::start(build_worker(&timers).poll_interval(HOUR));
    let mut random = fastrand::Rng::with_seed(3);
    for n in 0..150 {
        let when: When = match n % 3 {
            0 => (SystemTime::now() - HOUR).into(),
            _ => Duration::from_micros(random.u64(..3000)).into(),
        };
        timers.schedule(KIND, &n.to_string(), when, "").unwrap();
        assert_eq!(manual.next().key, n.to_string());
    }
}

#[test]
fn overdue_timer_from_another_instance_is_found_behind_those_already_run() {
    let database = Database::new();
    let (here, elsewhere) = (database.open(), database.open());
    let manual = ManualWorker::start(build_worker(&here));
    elsewhere.schedule(KIND, "recent", NOW, "").unwrap();
    assert_eq!(manual.next().key, "recent");
    elsewhere.schedule(KIND, "overdue", SystemTime::now() - HOUR, "").unwrap();
    assert_eq!(manual.next().key, "overdue");
}

#[test]
fn unknown_kinds_are_left_for_an_instance_that_knows_them() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule("newer", "a", UNIX_EPOCH, "").unwrap();
    timers.schedule(KIND, "a", NOW, "known").unwrap();
    let manual = ManualWorker::start(build_worker(&timers));
    assert_eq!(manual.next().payload, "known");
    manual.finish();
    assert_eq!(database.count("kind = 'newer' AND attempts = 0"), 1);

    let _newer =
        build_worker(&timers).on("newer", |_: Timer<String>| Outcome::Done).start().unwrap();
    database.wait_for(0, "true");
}

#[test]
fn huge_backlog_is_claimed_a_little_at_a_time_and_starves_no_other_kind() {
    let backlog = scale_count(1_000_000);
    let database = Database::new();
    let timers = database.open();
    timers
        .schedule_all("backlog", (0..backlog).map(|n| (format!("{n:07}"), UNIX_EPOCH, n)))
        .unwrap();
    timers.schedule(KIND, "urgent", NOW, "").unwrap();

    // Handlers wait until the test takes their number.
    let (ran, runs) = mpsc::sync_channel(100);
    let handler = move |timer: Timer<usize>| {
        _ = ran.send(timer.payload);
        Outcome::Done
    };
    let manual = ManualWorker::start(build_worker(&timers).on("backlog", handler));
    // Dropped before the worker if the test fails, which frees the handlers.
    let runs = { runs };
    assert_eq!(manual.next().key, "urgent");
    let mut seen = HashSet::new();
    while seen.len() < backlog {
        assert!(seen.insert(runs.recv_timeout(TEST_TIMEOUT).unwrap()), "a timer ran twice");
        if seen.len() == backlog / 4 {
            assert!(database.count("token IS NOT NULL") <= 4100);
        }
    }
    manual.finish();
    assert_eq!(database.count("true"), 0);
}

#[test]
fn text_is_stored_as_it_is_given() {
    let database = Database::new();
    let timers = database.open();
    let texts =
        ["", "'); DROP TABLE timers; --", "{\"a\",NULL}\\", "NULL", "$1 ?1 %s\n", "żółw 🐢"];
    let manual = ManualWorker::start(build_worker(&timers));
    for text in texts {
        let payload = format!("{text}\0");
        timers.schedule(KIND, text, NOW, &payload).unwrap();
        let run = manual.next();
        assert_eq!((&*run.key, &run.payload), (text, &payload));
        run.complete(Outcome::Park(payload));
    }
    manual.finish();
    let reasons: BTreeMap<_, _> =
        timers.parked().map(Result::unwrap).map(|timer| (timer.key, timer.reason)).collect();
    assert_eq!(reasons, texts.map(|text| (text.to_owned(), format!("{text}\u{fffd}"))).into());
}

#[test]
fn limits_are_exact_and_a_refusal_leaves_the_stored_timer() {
    let database = Database::new();
    let timers = database.open();
    let (kind, key) = ("k".repeat(MAX_KIND_BYTES), "k".repeat(MAX_KEY_BYTES));
    let payload = "p".repeat(MAX_PAYLOAD_BYTES - "\"\"".len());
    timers.schedule(&kind, &key, HOUR, &payload).unwrap();

    let refusal = |kind: &str, key: &str, payload: &str| {
        timers.schedule(kind, key, NOW, payload).unwrap_err().to_string()
    };
    assert_eq!(
        refusal(&kind, &key, &format!("{payload}p")),
        "the payload is at least 65537 bytes long, and the limit is 65536"
    );
    assert_eq!(
        refusal(&kind, &format!("{key}k"), ""),
        "the key is 513 bytes long, and the limit is 512"
    );
    assert_eq!(
        refusal(&format!("{kind}k"), &key, ""),
        "the kind is 129 bytes long, and the limit is 128"
    );
    assert_eq!(refusal("", &key, ""), "the kind is empty");
    assert_eq!(refusal(&kind, "a\0b", ""), "the key contains a NUL character");
    let not_json = timers.schedule(&kind, &key, NOW, &BTreeMap::from([((1, 2), 3)])).unwrap_err();
    assert!(not_json.to_string().starts_with("the payload cannot be written as JSON"));
    assert_eq!(database.sql().texts("SELECT payload FROM timers"), [format!("\"{payload}\"")]);
}

#[test]
fn every_call_works_inside_a_tokio_runtime() {
    let database = Database::new();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let timers = database.open();
        let manual = ManualWorker::start(build_worker(&timers));
        timers.schedule(KIND, "blocking", HOUR, "").unwrap();
        assert!(!timers.try_schedule_async(KIND, "blocking", NOW, "").await.unwrap());
        assert!(tokio::spawn(timers.cancel_async(KIND, "blocking")).await.unwrap().unwrap());
        timers.schedule_async(KIND, "async", NOW, "").await.unwrap();
        assert_eq!(manual.next().key, "async");
        manual.finish();
        assert_eq!(timers.parked().count(), 0);
    });
    assert_eq!(database.count("true"), 0);
}

#[test]
fn payload_is_refused_exactly_when_it_is_too_deep_to_read_back() {
    use serde_json::{Value, json};

    let database = Database::new();
    let timers = database.open();
    let wrap = |inner, level| if level % 2 == 0 { json!([inner]) } else { json!({ "\\": inner }) };
    let nested = |depth| (0..depth).fold(json!("\"[{".repeat(200)), wrap);
    for accepted in [json!(vec![json!([{}]); 200]), nested(127)] {
        timers.schedule(KIND, "a", HOUR, &accepted).unwrap();
        let stored = database.sql().texts("SELECT payload FROM timers").remove(0);
        assert_eq!(serde_json::from_str::<Value>(&stored).unwrap(), accepted);
    }
    assert!(serde_json::from_str::<Value>(&nested(128).to_string()).is_err());
    assert_eq!(
        timers.schedule(KIND, "a", HOUR, &nested(128)).unwrap_err().to_string(),
        "the payload nests arrays and objects more than 127 deep"
    );
}
