//! Runs the real `wheelwork-durable` binary.

use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;
use wheelwork_durable::{NoTls, Outcome, Recurrence, State, Timer, Timers};

const HOUR: Duration = Duration::from_secs(3600);
/// C0, DEL, C1, a bidirectional override and an isolate, then printable text.
const CONTROLS: &str = "\x1b[2J\t\r\n\x7f\u{9b}\u{202e}\u{2066}é";
const ESCAPED_CONTROLS: &str = r"\u001b[2J\u0009\u000d\u000a\u007f\u009b\u202e\u2066é";

fn create_command(location: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wheelwork-durable"));
    command.env("WHEELWORK_STORE", location).args(arguments);
    command
}

/// Returns stdout for the exit code 0, and stderr for any other.
#[track_caller]
fn run_command(location: &str, arguments: &[&str], expected_code: i32) -> String {
    let Output { status, stdout, stderr } = create_command(location, arguments).output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(status.code(), Some(expected_code), "{arguments:?}: {stderr}");
    let (text, other_stream) = if status.success() { (stdout, stderr) } else { (stderr, stdout) };
    assert_eq!(other_stream, "", "{arguments:?}");
    let is_unescaped = |it: char| it != '\n' && it.is_control() || "\u{202e}\u{2066}".contains(it);
    assert!(!text.contains(is_unescaped), "{arguments:?} printed {text:?}");
    text
}

#[track_caller]
fn read_json(location: &str, arguments: &[&str]) -> Value {
    serde_json::from_str(&run_command(location, &[&["--json"], arguments].concat(), 0)).unwrap()
}

#[track_caller]
fn list_keys(location: &str, filter: &[&str]) -> Value {
    let timers = read_json(location, &[&["list"], filter].concat());
    timers.as_array().unwrap().iter().map(|timer| timer["key"].clone()).collect()
}

fn create_sqlite_location() -> (TempDir, String) {
    let directory = TempDir::new().unwrap();
    let location = directory.path().join("timers.db").to_str().unwrap().to_owned();
    (directory, location)
}

fn park_timer(timers: &Timers, kind: &str, key: &str, text: &'static str) {
    timers.schedule(kind, key, Duration::ZERO, text).unwrap();
    let (sender, runs) = mpsc::channel();
    let park = move |_: Timer<String>| {
        sender.send(()).unwrap();
        Outcome::Park(text.to_owned())
    };
    let worker = timers.worker().on(kind, park).start().unwrap();
    runs.recv_timeout(Duration::from_secs(60)).unwrap();
    worker.shutdown().unwrap();
}

fn check_subcommands(location: &str) {
    let timers = Timers::connect(location).unwrap();
    assert_eq!(read_json(location, &["stats"]), json!([]));
    park_timer(&timers, "email", "parked", "no mailbox");
    timers.schedule("email", "waiting", HOUR, &1).unwrap();
    let past = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    timers.schedule("emial", "overdue", past, &json!({ "id": 2 })).unwrap();
    timers.schedule_recurring("sync", "hourly", Recurrence::every(HOUR), &()).unwrap();

    assert_eq!(
        run_command(location, &["stats"], 0),
        "KIND   WAITING  DUE  RUNNING  PARKED  OLDEST_DUE\n\
         email  1        0    0        1       -\n\
         emial  0        1    0        0       2023-11-14T22:13:20.000Z\n\
         sync   1        0    0        0       -\n"
    );
    assert_eq!(read_json(location, &["stats"])[1]["due"], 1);

    assert_eq!(list_keys(location, &[]), json!(["parked", "waiting", "overdue", "hourly"]));
    assert_eq!(list_keys(location, &["--kind", "email"]), json!(["parked", "waiting"]));
    assert_eq!(list_keys(location, &["--state", "waiting"]), json!(["waiting", "hourly"]));
    assert_eq!(list_keys(location, &["--kind", "email", "--state", "parked"]), json!(["parked"]));
    assert_eq!(list_keys(location, &["--state", "running"]), json!([]));
    assert_eq!(
        run_command(location, &["list", "--state", "due"], 0),
        "KIND   KEY      STATE  DUE                       ATTEMPTS  LAST_ERROR\n\
         emial  overdue  due    2023-11-14T22:13:20.000Z  0         -\n"
    );

    assert_eq!(
        read_json(location, &["show", "emial", "overdue"]),
        json!({
            "kind": "emial", "key": "overdue", "state": "due", "due": "2023-11-14T22:13:20.000Z",
            "attempts": 0, "last_error": null, "seconds_left": 0, "recurrence": null,
            "payload": r#"{"id":2}"#,
        })
    );
    let shown = run_command(location, &["show", "sync", "hourly"], 0);
    assert!(shown.contains("recurrence    every 3600.000000 s\n"), "{shown}");

    let get_state = |key| timers.get("email", key).unwrap().map(|timer| timer.state);
    let message = run_command(location, &["revive", "email", "waiting"], 1);
    assert!(message.contains("no parked timer"), "{message}");
    assert_eq!(get_state("waiting"), Some(State::Waiting));
    for (subcommand, key, result, expected_state) in [
        ("revive", "parked", "revived", Some(State::Due)),
        ("run-now", "waiting", "rescheduled", Some(State::Due)),
        ("cancel", "waiting", "cancelled", None),
    ] {
        let expected = json!({ "kind": "email", "key": key, "result": result });
        assert_eq!(read_json(location, &[subcommand, "email", key]), expected);
        assert_eq!(get_state(key), expected_state, "{subcommand}");
    }
    for subcommand in ["show", "cancel", "revive", "run-now"] {
        let message = run_command(location, &[subcommand, "email", "absent"], 1);
        assert!(message.contains(r#"timer of kind "email" with key "absent""#), "{message}");
    }
}

#[test]
fn every_subcommand_works_on_sqlite() {
    let (_directory, location) = create_sqlite_location();
    check_subcommands(&location);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn every_subcommand_works_on_postgres_and_none_creates_the_schema() {
    let server_url = env::var("WHEELWORK_POSTGRES").unwrap();
    let mut server = postgres::Client::connect(&server_url, NoTls).unwrap();
    server.batch_execute("DROP DATABASE IF EXISTS command_test WITH (FORCE)").unwrap();
    server.batch_execute("CREATE DATABASE command_test").unwrap();
    let url = format!("{}/command_test", server_url.rsplit_once('/').unwrap().0);

    run_command(&url, &["stats"], 1);
    let mut database = postgres::Client::connect(&url, NoTls).unwrap();
    let schemas = database.query("SELECT FROM pg_namespace WHERE nspname = 'wheelwork'", &[]);
    assert_eq!(schemas.unwrap().len(), 0);

    check_subcommands(&url);
}

#[test]
fn a_store_is_never_created_or_migrated() {
    let (directory, location) = create_sqlite_location();
    run_command(&location, &["stats"], 1);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);

    let version_1 = include_bytes!("fixtures/version-1.db");
    fs::write(&location, version_1).unwrap();
    let message = run_command(&location, &["stats"], 1);
    assert!(message.contains("version 1"), "{message}");
    assert!(fs::read(&location).unwrap() == version_1, "the file changed");
}

#[test]
fn the_store_option_overrides_the_variable_and_one_is_required() {
    let (_directory, location) = create_sqlite_location();
    Timers::connect(&location).unwrap();
    let absent = format!("{location}.absent");
    assert_eq!(read_json(&absent, &["stats", "--store", &location]), json!([]));
    assert!(run_command("", &["stats"], 1).contains("WHEELWORK_STORE"));
}

#[test]
fn help_omits_the_value_of_the_variable() {
    for arguments in [&["--help"][..], &["-h"], &["list", "--help"], &["help", "show"]] {
        let help = run_command("postgres://shop:secret@db.invalid/shop", arguments, 0);
        assert!(help.contains("WHEELWORK_STORE") && !help.contains("secret"), "{help}");
    }
}

#[test]
fn control_characters_are_escaped_in_tables_and_json() {
    let (_directory, location) = create_sqlite_location();
    park_timer(&Timers::connect(&location).unwrap(), CONTROLS, CONTROLS, CONTROLS);
    let show = ["show", CONTROLS, CONTROLS];
    for (arguments, expected_count) in [(&["stats"][..], 1), (&["list"], 3), (&show, 3)] {
        let table = run_command(&location, arguments, 0);
        assert_eq!(table.matches(ESCAPED_CONTROLS).count(), expected_count, "{table}");
    }
    assert_eq!(read_json(&location, &["stats"])[0]["kind"], CONTROLS);
    let timer = read_json(&location, &show);
    assert_eq!(read_json(&location, &["list"]), json!([timer]));
    assert_eq!([&timer["kind"], &timer["key"], &timer["last_error"]], [CONTROLS; 3]);
    assert_eq!(timer["payload"], json!(CONTROLS).to_string());
    assert!(run_command(&location, &["cancel", CONTROLS, CONTROLS], 0).contains(ESCAPED_CONTROLS));
}

#[test]
fn control_characters_are_escaped_in_error_messages() {
    let (_directory, location) = create_sqlite_location();
    Timers::connect(&location).unwrap();
    for (arguments, expected_code) in [
        (&["show", "email", CONTROLS][..], 1),
        (&["list", "--state", CONTROLS], 2),
        (&[CONTROLS], 2),
    ] {
        let message = run_command(&location, arguments, expected_code);
        assert!(message.contains(ESCAPED_CONTROLS), "{message}");
    }
    run_command(&format!("{location}{CONTROLS}"), &["stats"], 1);
}

#[test]
fn a_key_may_start_with_a_dash() {
    let (_directory, location) = create_sqlite_location();
    let timers = Timers::connect(&location).unwrap();
    for key in ["-17", "-hx", "--order", "--json"] {
        timers.schedule("email", key, HOUR, &()).unwrap();
    }
    for key in ["-17", "-hx", "--order"] {
        assert_eq!(read_json(&location, &["cancel", "email", key])["key"], key);
    }
    assert_eq!(read_json(&location, &["cancel", "--", "email", "--json"])["key"], "--json");
}

#[test]
fn a_list_of_many_pages_is_complete() {
    let (_directory, location) = create_sqlite_location();
    let keys: Vec<_> = (0..2500).map(|index| format!("{index:04}")).collect();
    let timers = Timers::connect(&location).unwrap();
    timers.schedule_all("email", keys.iter().map(|key| (key, HOUR, ()))).unwrap();
    assert_eq!(list_keys(&location, &[]), json!(keys));
    let table = run_command(&location, &["list"], 0);
    let rows = table.lines().skip(1);
    assert_eq!(rows.map(|row| row.split_whitespace().nth(1).unwrap()).collect::<Vec<_>>(), keys);
}

#[test]
fn a_closed_pipe_does_not_panic() {
    let (_directory, location) = create_sqlite_location();
    Timers::connect(&location).unwrap().schedule("email", "17", HOUR, &()).unwrap();
    for (arguments, expected_code) in [
        (&["list"][..], 0),
        (&["list", "--json"], 0),
        (&["show", "email", "17"], 0),
        (&["show", "email", "absent"], 1),
    ] {
        let create_closed_pipe = || Stdio::from(io::pipe().unwrap().1);
        let mut command = create_command(&location, arguments);
        let status = command.stdout(create_closed_pipe()).stderr(create_closed_pipe()).status();
        assert_eq!(status.unwrap().code(), Some(expected_code), "{arguments:?}");
    }
}
