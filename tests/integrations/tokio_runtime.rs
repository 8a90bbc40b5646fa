//! `Builder::runtime`.

use std::sync::mpsc;
use std::time::Duration;

use wheelwork::{Listener, Scheduler, TaskInfo};

use crate::loopback::{TEST_TIMEOUT, create_runtime};

type Sender = mpsc::Sender<&'static str>;

fn send_from_tokio_task(sender: &Sender, message: &'static str) {
    let sender = sender.clone();
    tokio::spawn(async move { sender.send(message) });
}

struct SpawningListener(Sender);

impl Listener for SpawningListener {
    fn before(&self, _: &TaskInfo) {
        send_from_tokio_task(&self.0, "listener");
    }
}

struct SpawnOnDrop(Sender);

impl Drop for SpawnOnDrop {
    fn drop(&mut self) {
        // A second panic would abort the other tests.
        if !std::thread::panicking() {
            send_from_tokio_task(&self.0, "destructor");
        }
    }
}

#[test]
fn a_task_its_destructor_and_the_listener_can_spawn() {
    let (runtime, (sender, receiver)) = (create_runtime(), mpsc::channel());
    let scheduler = Scheduler::builder()
        .runtime(runtime.handle().clone())
        .listener(SpawningListener(sender.clone()))
        .build()
        .unwrap();
    let captured = SpawnOnDrop(sender);
    let deadline = tokio::time::Instant::now() + Duration::from_millis(2);
    scheduler.schedule(deadline, move || send_from_tokio_task(&captured.0, "task")).unwrap();

    let mut messages = [(); 3].map(|()| receiver.recv_timeout(TEST_TIMEOUT).unwrap());
    messages.sort_unstable();
    assert_eq!(messages, ["destructor", "listener", "task"]);
    assert!(tokio::time::Instant::now() >= deadline);
}
