//! What only a file can do wrong.

use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{fs, thread};

use wheelwork_durable::{Error, Outcome, Timer, Timers};

use crate::database::{Database, HOUR, KIND, NOW, TEST_TIMEOUT};
use crate::manual_worker::build_worker;

#[test]
fn file_that_is_no_database_is_refused_and_left_alone() {
    let directory = tempfile::tempdir().unwrap();
    let (path, text) = (directory.path().join("notes.txt"), "buy milk\n".repeat(100));
    fs::write(&path, &text).unwrap();
    let error = Timers::open_sqlite(&path).unwrap_err();
    assert_eq!(error.to_string(), "not a wheelwork timer store: file is not a database");
    assert_eq!(fs::read_to_string(path).unwrap(), text);
}

#[test]
fn missing_directory_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let error = Timers::open_sqlite(directory.path().join("absent/timers.db")).unwrap_err();
    assert!(
        matches!(&error, Error::Unreachable(cause) if cause.contains("absent/timers.db")),
        "{error}"
    );
}

#[test]
fn database_that_would_vanish_at_exit_is_refused() {
    for name in [":memory:", ""] {
        assert!(matches!(Timers::open_sqlite(name), Err(Error::Invalid(_))), "{name:?}");
    }
}

#[test]
fn dropping_the_last_handle_leaves_one_complete_file() {
    let database = Database::new();
    database.open().schedule(KIND, "a", HOUR, "").unwrap();
    assert_eq!(fs::read_dir(database.directory.path()).unwrap().count(), 1);
    assert_eq!(database.count("true"), 1);
}

#[test]
fn last_handle_can_be_dropped_by_the_waker_of_its_own_call() {
    type Call = Pin<Box<dyn Future<Output = Result<bool, Error>> + Send>>;
    /// The task of an executor that has shut down: waking it drops its future.
    struct Orphan(Mutex<Option<Call>>, mpsc::Sender<()>);

    impl Wake for Orphan {
        fn wake(self: Arc<Self>) {
            drop(self.0.lock().unwrap().take());
            self.1.send(()).unwrap();
        }
    }

    let database = Database::new();
    let mut call: Call = Box::pin(database.open().cancel_async(KIND, "a"));
    let mut other = database.sql();
    other.execute("BEGIN IMMEDIATE");
    let (survived, has_survived) = mpsc::channel();
    let task = Arc::new(Orphan(Mutex::new(None), survived));
    assert!(call.as_mut().poll(&mut Context::from_waker(&Waker::from(task.clone()))).is_pending());
    *task.0.lock().unwrap() = Some(call);
    drop(task);
    other.execute("COMMIT");
    assert_eq!(has_survived.recv_timeout(TEST_TIMEOUT), Ok(()));
}

#[test]
fn path_that_looks_like_a_uri_is_only_a_path() {
    let directory = tempfile::tempdir().unwrap();
    // As a path it is relative, and starts in a directory named `file:` that does not exist.
    let opened = Timers::open_sqlite(format!("file:{}/a.db?nolock=0", directory.path().display()));
    assert!(matches!(opened, Err(Error::Unreachable(_))), "{opened:?}");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}

#[test]
fn write_fails_once_a_file_of_the_store_is_deleted_or_replaced() {
    for (suffix, is_replaced) in [("", false), ("-wal", false), ("-shm", false), ("", true)] {
        let database = Database::new();
        let timers = database.open();
        timers.schedule(KIND, "before", HOUR, "").unwrap();
        let path = format!("{}{suffix}", database.location);
        fs::remove_file(&path).unwrap();
        if is_replaced {
            fs::write(&path, "").unwrap();
        }
        let message = timers.schedule(KIND, "after", HOUR, "").unwrap_err().to_string();
        assert!(
            message.contains(&format!("timers.db{suffix} was deleted, moved or replaced")),
            "{message}"
        );
    }
}

#[test]
fn row_that_is_not_utf8_is_parked_and_stops_no_other() {
    let database = Database::new();
    let timers = database.open();
    for kind in [KIND, "other"] {
        timers.schedule_all(kind, (0..7).map(|n| (n.to_string(), NOW, ""))).unwrap();
    }
    database.sql().execute(
        "UPDATE timers SET payload = CAST(x'22ff22' AS TEXT) WHERE kind = 'job' AND key = '0';
         UPDATE timers SET key = CAST(x'ff' AS TEXT) WHERE kind = 'job' AND key = '1'",
    );
    let handler = |_: Timer<String>| Outcome::Done;
    let _worker = build_worker(&timers).on(KIND, handler).on("other", handler).start().unwrap();
    database.wait_for(0, "visible_at IS NOT NULL");
    let parked = timers.parked().map(Result::unwrap).map(|timer| (timer.key, timer.reason));
    let expected =
        ["0", "\u{fffd}"].map(|key| (key.into(), "the key or the payload is not UTF-8".into()));
    assert_eq!(parked.collect::<Vec<_>>(), expected);
}

#[test]
fn busy_writer_in_another_connection_starves_no_call() {
    let database = Database::new();
    let timers = database.open();
    let mut other = database.sql();
    let writer = thread::spawn(move || {
        (0..30).try_for_each(|n| timers.schedule(KIND, &n.to_string(), HOUR, ""))
    });
    while !writer.is_finished() {
        other.execute("BEGIN IMMEDIATE");
        thread::sleep(Duration::from_millis(50));
        other.execute("COMMIT");
        thread::sleep(Duration::from_micros(50));
    }
    assert_eq!(writer.join().unwrap(), Ok(()));
    assert_eq!(other.count("true"), 30);
}

#[test]
fn call_gives_up_on_a_file_that_stays_locked() {
    let database = Database::new();
    let (timers, mut holder) = (database.open(), database.sql());
    holder.execute("BEGIN IMMEDIATE");
    assert_eq!(timers.cancel(KIND, "a"), Err(Error::Database("database is locked".into())));
}
