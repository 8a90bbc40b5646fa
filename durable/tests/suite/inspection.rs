//! Reading and moving timers, as an operator does.

use std::time::UNIX_EPOCH;

use wheelwork_durable::{Error, Filter, Outcome, State, Timers};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT};
use crate::manual_worker::{ManualWorker, build_worker};
use crate::overlap::assert_nothing_starts;

fn list_keys(timers: &Timers, filter: Filter) -> Vec<String> {
    timers.list(filter).map(|timer| timer.unwrap().key).collect()
}

#[test]
fn get_list_and_stats_agree_on_every_state() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers).threads(1));
    timers.schedule(KIND, "parked", NOW, "").unwrap();
    manual.next().complete(Outcome::Park("no stock".into()));
    timers.schedule(KIND, "running", NOW, "").unwrap();
    let _run = manual.next();
    timers.schedule(KIND, "waiting", HOUR, &[1, 2]).unwrap();
    timers.schedule(KIND, "due", UNIX_EPOCH + HOUR * 2, "").unwrap();
    timers.schedule_all("jbo", [1, 3].map(|n| (n.to_string(), UNIX_EPOCH + HOUR * n, ()))).unwrap();
    database.wait_for(1, "token IS NOT NULL");

    for state in [State::Waiting, State::Due, State::Running, State::Parked] {
        assert_eq!(timers.get(KIND, &state.to_string()).unwrap().unwrap().state, state);
        assert_eq!(list_keys(&timers, Filter::kind(KIND).state(state)), [state.to_string()]);
    }
    let waiting = timers.get(KIND, "waiting").unwrap().unwrap();
    assert!((HOUR - TEST_TIMEOUT..HOUR + TEST_TIMEOUT).contains(&waiting.time_left));
    assert_eq!((&*waiting.payload, waiting.attempts, waiting.recurrence), ("[1,2]", 0, None));
    assert_eq!(timers.get(KIND, "parked").unwrap().unwrap().last_error.unwrap(), "no stock");
    assert_eq!(timers.get(KIND, "wait").unwrap(), None);
    assert_eq!(list_keys(&timers, Filter::all().overdue()), ["1", "3", "due"]);

    let stats = timers.stats().unwrap();
    let stats = stats
        .iter()
        .map(|it| (&*it.kind, [it.waiting, it.due, it.running, it.parked], it.oldest_due));
    assert_eq!(
        stats.collect::<Vec<_>>(),
        [
            ("jbo", [0, 2, 0, 0], Some(UNIX_EPOCH + HOUR)),
            (KIND, [1; 4], Some(UNIX_EPOCH + HOUR * 2))
        ]
    );
}

#[test]
fn list_and_stats_cover_a_store_of_many_pages() {
    const COUNT: usize = 25_000;
    let database = Database::new();
    let timers = database.open();
    let is_due = |n: &usize| [0, 5000, 5001, COUNT - 1].contains(n);
    let create_timer = |n| (format!("{n:05}"), if is_due(&n) { NOW } else { HOUR }, "x".repeat(50));
    timers.schedule_all(KIND, (0..COUNT).map(create_timer)).unwrap();
    timers.schedule("later kind", "a", NOW, &()).unwrap();

    let all = list_keys(&timers, Filter::kind(KIND));
    assert!(all.into_iter().eq((0..COUNT).map(|n| format!("{n:05}"))));
    assert_eq!(
        list_keys(&timers, Filter::kind(KIND).overdue()),
        ["00000", "05000", "05001", "24999"]
    );
    let stats = &timers.stats().unwrap()[0];
    assert_eq!((stats.waiting, stats.due), (COUNT as u64 - 4, 4));
    let refusals: Vec<_> = timers.list(Filter::kind("a\0")).collect();
    assert!(matches!(refusals[..], [Err(Error::Invalid(_))]));
}

#[test]
fn reschedule_keeps_the_payload_and_waits_for_a_run() {
    let database = Database::new();
    let timers = database.open();
    let manual = ManualWorker::start(build_worker(&timers).poll_interval(HOUR));
    assert!(!timers.reschedule(KIND, "a", NOW).unwrap());
    timers.schedule(KIND, "a", HOUR, "body").unwrap();
    assert!(timers.reschedule(KIND, "a", UNIX_EPOCH + HOUR).unwrap());
    let run = manual.next();
    assert_eq!((&*run.payload, run.due), ("body", UNIX_EPOCH + HOUR));

    assert!(timers.reschedule(KIND, "a", NOW).unwrap());
    assert_nothing_starts(&timers, &manual);
    run.complete(Outcome::Done);
    let run = manual.next();
    assert_eq!((&*run.payload, run.attempt), ("body", 1));
}

#[test]
fn connect_opens_a_url_or_a_path_and_connect_existing_creates_nothing() {
    let database = Database::new();
    for _ in 0..2 {
        assert!(Timers::connect_existing(&database.location).is_err());
    }
    Timers::connect(&database.location).unwrap().schedule(KIND, "a", HOUR, "").unwrap();
    assert!(Timers::connect_existing(&database.location).unwrap().cancel(KIND, "a").unwrap());
    for location in ["postgress://u:hunter2@db/shop", "host=db password=hunter2", "sqlite:a.db"] {
        let message = Timers::connect(location).unwrap_err().to_string();
        assert!(message.starts_with("the location must be") && !message.contains("hunter2"));
    }
}

#[test]
#[cfg(feature = "metrics")]
fn metrics_show_outcomes_lateness_and_a_kind_that_no_worker_handles() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    use wheelwork_durable::Timer;

    let recorder = DebuggingRecorder::new();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    let database = Database::new();
    let (timers, due) = (database.open(), std::time::SystemTime::now() - HOUR);
    timers.schedule_all("measured", (0..5).map(|n| (n.to_string(), due, n))).unwrap();
    timers.schedule("mesaured", "a", due, &0).unwrap();
    let handler = |timer: Timer<u8>| match timer.payload {
        0 => Err("down"),
        1 => Ok(Outcome::Retry(HOUR)),
        2 => Ok(Outcome::Park(String::new())),
        _ => Ok(Outcome::Done),
    };
    let worker = build_worker(&timers).backoff(HOUR).on("measured", handler).start().unwrap();
    database.wait_for(0, "kind = 'measured' AND attempts = 0");
    database.wait_for(4, "true");
    worker.shutdown().unwrap();

    let snapshot = snapshotter.snapshot().into_vec();
    let find = |name: &str, labels: &[&str]| {
        let is_match = |key: &metrics::Key| {
            key.name() == name && key.labels().map(|label| label.value()).eq(labels.iter().copied())
        };
        &snapshot.iter().find(|(key, ..)| is_match(key.key())).unwrap().3
    };
    for (outcome, count) in [("done", 2), ("retry", 1), ("failed", 1), ("parked", 1)] {
        let counter = find("wheelwork_durable_outcomes_total", &["measured", outcome]);
        assert_eq!(*counter, DebugValue::Counter(count), "{outcome}");
    }
    let is_an_hour = |seconds: f64| (3600.0..3800.0).contains(&seconds);
    let lateness = find("wheelwork_durable_lateness_seconds", &["measured"]);
    assert!(
        matches!(lateness, DebugValue::Histogram(all) if all.len() == 5 && is_an_hour(*all[0]))
    );
    let oldest = find("wheelwork_durable_oldest_due_seconds", &["mesaured"]);
    assert!(matches!(oldest, DebugValue::Gauge(age) if is_an_hour(**age)));
}
