//! A session cache in one `select!` loop: requests renew a session, an idle one is evicted, and
//! changes are saved once they pause.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::mpsc;
use wheelwork::KeyedQueue;
use wheelwork::future::sleep;

const IDLE_TIMEOUT: Duration = Duration::from_millis(400);
const SAVE_DELAY: Duration = Duration::from_millis(100);

/// One client sends a burst of requests and stays. The other sends one and leaves.
async fn send_requests(requests: mpsc::Sender<&'static str>) -> anyhow::Result<()> {
    requests.send("guest").await?;
    for delay in [10, 10, 10, 250, 250] {
        sleep(Duration::from_millis(delay)).await;
        requests.send("member").await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (sender, mut requests) = mpsc::channel(16);
    let clients = tokio::spawn(send_requests(sender));

    let mut request_counts = HashMap::new();
    let (idle, unsaved) = (KeyedQueue::new()?, KeyedQueue::new()?);
    while !(requests.is_closed() && requests.is_empty() && idle.is_empty()) {
        tokio::select! {
            Some(session) = requests.recv() => {
                if let Some(deadline) = idle.deadline(session) {
                    println!("{session}: renewed with {:.0?} left", deadline - idle.now());
                }
                let request_count = request_counts.entry(session).or_insert(0);
                *request_count += 1;
                idle.insert(session, IDLE_TIMEOUT, ())?;
                // Each insert replaces the last, so a burst is saved once.
                unsaved.insert(session, SAVE_DELAY, *request_count)?;
            }
            Ok((session, request_count)) = unsaved.recv_async() => {
                println!("{session}: saved at {request_count} requests");
            }
            // A key can be renewed until it is received, so this never evicts a live session.
            Ok((session, ())) = idle.recv_async() => {
                request_counts.remove(session);
                println!("{session}: evicted");
            }
        }
    }
    anyhow::ensure!(request_counts.is_empty(), "sessions were not evicted: {request_counts:?}");
    clients.await?
}
