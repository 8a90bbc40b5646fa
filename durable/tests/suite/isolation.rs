//! No timer, kind or caller stops the others.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use wheelwork_durable::{Outcome, Timer};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT, is_on_postgres, wait_until};
use crate::manual_worker::{ManualWorker, build_worker};

#[test]
fn row_with_extreme_values_stops_no_other_timer() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all(KIND, ["a", "b", "c", "good"].map(|key| (key, NOW, ""))).unwrap();
    let (first, last) =
        if is_on_postgres() { ("'-infinity'", "'infinity'") } else { ("-5", "9e18") };
    database.sql().execute(&format!(
        "UPDATE timers SET attempts = 2147483647 WHERE key = 'a';
         UPDATE timers SET attempts = -7 WHERE key = 'b';
         UPDATE timers SET visible_at = {first}, due_at = {last} WHERE key = 'c'"
    ));
    let _worker = build_worker(&timers).on(KIND, |_: Timer<String>| Outcome::Done).start().unwrap();
    database.wait_for(0, "true");
}

#[test]
fn timer_of_another_kind_starts_within_one_lookahead_of_a_backlog() {
    let database = Database::new();
    let timers = database.open();
    timers.schedule_all("backlog", (0..5000).map(|n| (n.to_string(), UNIX_EPOCH, ()))).unwrap();
    let (run_count, (ran, runs)) = (Arc::new(AtomicUsize::new(0)), mpsc::channel());
    let counts = [run_count.clone(), run_count.clone()];
    let [for_backlog, for_urgent] = counts;
    let run_backlog = move |_: Timer<()>| {
        for_backlog.fetch_add(1, SeqCst);
        thread::sleep(Duration::from_millis(2));
        Outcome::Done
    };
    let run_urgent = move |_: Timer<()>| {
        ran.send(for_urgent.load(SeqCst)).unwrap();
        Outcome::Done
    };
    let builder = build_worker(&timers).on("backlog", run_backlog).on(KIND, run_urgent);
    let _worker = builder.start().unwrap();
    for round in 1..=5 {
        wait_until("the backlog is under way", || run_count.load(SeqCst) > 100 * round);
        timers.schedule(KIND, "urgent", NOW, &()).unwrap();
        let before = run_count.load(SeqCst);
        let overtaking_count = runs.recv_timeout(TEST_TIMEOUT).unwrap().saturating_sub(before);
        assert!(overtaking_count <= 40, "{overtaking_count} timers overtook it");
    }
}

#[test]
fn hundreds_of_kinds_all_start_before_any_backlog_ends() {
    const KIND_COUNT: usize = 300;
    let database = Database::new();
    let timers = database.open();
    let ((ran, runs), mut builder) = (mpsc::channel(), build_worker(&timers));
    database.sql().execute(&format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 5999)
         INSERT INTO timers (kind, key, due_at, visible_at, payload)
         SELECT 'kind-' || (n % {KIND_COUNT}), n, {0}, {0}, 'null' FROM numbers",
        if is_on_postgres() { "now()" } else { "1" }
    ));
    for kind in 0..KIND_COUNT {
        let ran = ran.clone();
        builder = builder.on(&format!("kind-{kind}"), move |_: Timer<()>| {
            ran.send(kind).unwrap();
            Outcome::Done
        });
    }
    let _worker = builder.start().unwrap();
    let order: Vec<usize> = (0..6000).map(|_| runs.recv_timeout(TEST_TIMEOUT).unwrap()).collect();
    assert!((0..KIND_COUNT).all(|kind| order[..3000].contains(&kind)));
    database.wait_for(0, "true");
}

#[test]
fn claims_are_bounded_in_bytes() {
    let database = Database::new();
    let timers = database.open();
    // Small ones come first, which make the worker claim far ahead.
    timers.schedule_all(KIND, (0..10).map(|n| (format!("small-{n}"), UNIX_EPOCH, ""))).unwrap();
    let large = "x".repeat(60_000);
    timers.schedule_all(KIND, (0..300).map(|n| (n.to_string(), NOW, &large))).unwrap();
    // The rows of one claim share the end of their lease.
    let mut sql = database.sql();
    sql.execute("CREATE TABLE claims (lease_end text)");
    sql.execute(if is_on_postgres() {
        "CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN INSERT INTO wheelwork.claims VALUES (NEW.lease_end); RETURN NULL; END';
         CREATE TRIGGER record AFTER UPDATE ON timers FOR EACH ROW EXECUTE FUNCTION record()"
    } else {
        "CREATE TRIGGER record AFTER UPDATE ON timers BEGIN INSERT INTO claims VALUES (NEW.lease_end); END"
    });
    let handler = |_: Timer<serde::de::IgnoredAny>| Outcome::Done;
    let _worker = build_worker(&timers).threads(100).on(KIND, handler).start().unwrap();
    database.wait_for(0, "true");
    let sizes = sql.texts("SELECT CAST(count(lease_end) AS text) FROM claims GROUP BY lease_end");
    let largest = sizes.iter().map(|size| size.parse::<usize>().unwrap()).max().unwrap();
    assert!((2..=10 + 18).contains(&largest), "{largest} rows in one claim");
}

#[test]
fn waker_that_panics_or_calls_the_store_does_not_end_its_thread() {
    struct Hostile(wheelwork_durable::Timers, mpsc::Sender<bool>);
    impl Wake for Hostile {
        fn wake(self: Arc<Self>) {
            self.1.send(self.0.cancel(KIND, "absent").is_err()).unwrap();
            panic!("the waker panics");
        }
    }

    let database = Database::new();
    let timers = database.open();
    timers.schedule(KIND, "a", HOUR, "").unwrap();
    let (woken, wakeups) = mpsc::channel();
    let waker = Waker::from(Arc::new(Hostile(timers.clone(), woken)));
    let mut holder = database.sql();
    holder.execute("BEGIN; UPDATE timers SET attempts = 0");
    let mut call = pin!(timers.schedule_async(KIND, "a", NOW, "new"));
    assert!(call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    holder.execute("COMMIT");
    assert_eq!(wakeups.recv_timeout(TEST_TIMEOUT), Ok(true), "a blocking call there is refused");
    assert_eq!(ManualWorker::start(build_worker(&timers)).next().payload, "new");
}
