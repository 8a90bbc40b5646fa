//! Runs two real instances on one PostgreSQL.
//!
//! ```text
//! durable/tests/postgres.sh run cargo test -p order-service -- --include-ignored
//! ```

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use order_service::worker::EXPIRY_KIND;
use postgres::{Client, NoTls};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use wheelwork_durable::{State, Timers};

struct Instance {
    process: Child,
    log: Lines<BufReader<ChildStdout>>,
    base_url: String,
}

impl Instance {
    fn spawn(database_url: &str) -> Self {
        let mut process = Command::new(env!("CARGO_BIN_EXE_order-service"))
            .envs([("DATABASE_URL", database_url), ("PORT", "0"), ("RUST_LOG", "info")])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, log, base_url: String::new() }
    }

    fn wait_for_address(&mut self) {
        let parse_url = |line: String| line.strip_prefix("listening on ").map(str::to_owned);
        let base_url = self.log.by_ref().map(Result::unwrap).find_map(parse_url);
        self.base_url = base_url.expect("the instance exited before it listened");
    }

    /// Returns the status code, and the body if it is JSON.
    fn send_request(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let config = ureq::config::Config::builder().http_status_as_error(false).proxy(None);
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base_url))
            .header("content-type", "application/json");
        let mut response = config.build().new_agent().run(request.body(body).unwrap()).unwrap();
        let body = response.body_mut().read_to_string().unwrap();
        (response.status().as_u16(), serde_json::from_str(&body).unwrap_or_default())
    }

    fn create_order(&self) -> String {
        let (code, order) = self.send_request("POST", "/orders", r#"{"cents": 1250}"#);
        assert_eq!(code, 201);
        order["id"].to_string()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition did not hold within 60 s");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Returns the new database's URL, and two instances that started on it at the same time.
fn start_instances(database_name: &str) -> (String, [Instance; 2]) {
    let server_url = env::var("WHEELWORK_POSTGRES").unwrap();
    let mut server = Client::connect(&server_url, NoTls).unwrap();
    server.batch_execute(&format!("DROP DATABASE IF EXISTS {database_name} WITH (FORCE)")).unwrap();
    server.batch_execute(&format!("CREATE DATABASE {database_name}")).unwrap();
    let url = format!("{}/{database_name}", server_url.rsplit_once('/').unwrap().0);
    let mut instances = [Instance::spawn(&url), Instance::spawn(&url)];
    instances.iter_mut().for_each(Instance::wait_for_address);
    (url, instances)
}

/// Sends SIGTERM to one instance, and Ctrl-C's SIGINT to the other.
fn request_shutdown(instances: &[Instance; 2]) {
    for (instance, signal) in instances.iter().zip([Signal::TERM, Signal::INT]) {
        kill_process(Pid::from_child(&instance.process), signal).unwrap();
    }
}

/// Returns the rest of both logs.
fn wait_for_exit(instances: [Instance; 2]) -> Vec<String> {
    let mut lines = Vec::new();
    for mut instance in instances {
        wait_until(|| instance.process.try_wait().unwrap().is_some());
        assert_eq!(instance.process.wait().unwrap().code(), Some(0));
        lines.extend(instance.log.by_ref().map(Result::unwrap));
    }
    lines
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn an_order_is_paid_or_expires() {
    let (url, [first, second]) = start_instances("order_routes_test");
    let timers = Timers::connect(&url).unwrap();
    assert_eq!([first.create_order(), first.create_order()], ["1", "2"]);

    let (code, order) = second.send_request("GET", "/orders/1", "");
    assert_eq!((code, &order["status"]), (200, &json!("unpaid")));
    assert!((1500..=1800).contains(&order["seconds_left"].as_u64().unwrap()), "{order}");
    let paid = json!({ "id": 1, "status": "paid", "seconds_left": null });
    assert_eq!(second.send_request("POST", "/orders/1/pay", ""), (200, paid.clone()));
    assert_eq!(timers.get(EXPIRY_KIND, "1").unwrap(), None);

    // A run that the payment was too late to cancel leaves the order paid.
    timers.schedule(EXPIRY_KIND, "1", Duration::ZERO, &1).unwrap();
    assert!(timers.reschedule(EXPIRY_KIND, "2", Duration::ZERO).unwrap());
    wait_until(|| ["1", "2"].iter().all(|key| timers.get(EXPIRY_KIND, key).unwrap().is_none()));
    assert_eq!(first.send_request("GET", "/orders/1", ""), (200, paid));
    let expired = json!({ "id": 2, "status": "expired", "seconds_left": null });
    assert_eq!(first.send_request("POST", "/orders/2/pay", ""), (409, expired));

    assert_eq!(first.send_request("GET", "/orders/3", "").0, 404);
    assert_eq!(first.send_request("POST", "/orders/3/pay", "").0, 404);
    assert_eq!(first.send_request("POST", "/orders", r#"{"cents": 0}"#).0, 422);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn an_order_and_its_expiry_roll_back_together() {
    let (url, [instance, _]) = start_instances("order_rollback_test");
    let fail_at_commit = "CREATE TABLE prices (cents bigint PRIMARY KEY);
        ALTER TABLE orders ADD FOREIGN KEY (cents) REFERENCES prices DEFERRABLE INITIALLY DEFERRED";
    Client::connect(&url, NoTls).unwrap().batch_execute(fail_at_commit).unwrap();
    assert_eq!(instance.send_request("POST", "/orders", r#"{"cents": 1250}"#).0, 500);
    assert_eq!(Timers::connect(&url).unwrap().get(EXPIRY_KIND, "1").unwrap(), None);
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn each_report_runs_on_one_instance() {
    let (url, instances) = start_instances("order_report_test");
    let timers = Timers::connect(&url).unwrap();
    for _ in 0..5 {
        assert!(timers.reschedule("report", "nightly", Duration::ZERO).unwrap());
        wait_until(|| timers.get("report", "nightly").unwrap().unwrap().state == State::Waiting);
    }
    request_shutdown(&instances);
    let log = wait_for_exit(instances);

    // The table ignores a second run of an occurrence, and the log does not.
    let run_count = log.iter().filter(|line| line.contains("wrote the nightly report")).count();
    let reports = Client::connect(&url, NoTls).unwrap().query("SELECT FROM reports", &[]).unwrap();
    assert_eq!(run_count, reports.len(), "{log:#?}");
    // At 03:00 in Berlin there is a sixth occurrence.
    assert!((5..=6).contains(&run_count), "{log:#?}");
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn shutdown_waits_for_a_running_handler() {
    let (url, mut instances) = start_instances("order_shutdown_test");
    let timers = Timers::connect(&url).unwrap();
    let key = instances[0].create_order();

    let [mut locker, mut observer] = [(); 2].map(|()| Client::connect(&url, NoTls).unwrap());
    locker.batch_execute("BEGIN; SELECT FROM orders FOR UPDATE").unwrap();
    assert!(timers.reschedule(EXPIRY_KIND, &key, Duration::ZERO).unwrap());
    let select_blocked = "SELECT FROM pg_stat_activity WHERE datname = current_database()
        AND wait_event_type = 'Lock' AND query LIKE 'UPDATE orders%'";
    wait_until(|| !observer.query(select_blocked, &[]).unwrap().is_empty());

    request_shutdown(&instances);
    // The idle instance exits, and the other waits for its handler.
    wait_until(|| instances.iter_mut().any(|it| it.process.try_wait().unwrap().is_some()));
    locker.batch_execute("COMMIT").unwrap();
    wait_for_exit(instances);

    let status: String = observer.query_one("SELECT status FROM orders", &[]).unwrap().get(0);
    assert_eq!(status, "expired");
    assert_eq!(timers.get(EXPIRY_KIND, &key).unwrap(), None);
}
