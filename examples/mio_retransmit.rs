//! An event loop on `mio` that retransmits UDP requests until they are acknowledged, with one
//! timer per request in an `InstantWheel`. It checks that no timer fires before its deadline.
//!
//! Both sockets are on loopback. The server ignores the first copies of most requests.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::ensure;
use mio::net::UdpSocket;
use mio::{Events, Interest, Poll, Token};
use wheelwork::InstantWheel;

const REQUEST_COUNT: u16 = 300;
const TICK: Duration = Duration::from_millis(1);
const MAX_ATTEMPTS: u32 = 10;
const CLIENT: Token = Token(0);
const SERVER: Token = Token(1);

struct Request {
    number: u16,
    attempt_count: u32,
    /// Kept only to check the wheel.
    deadline: Instant,
}

/// Exponential backoff with jitter, so that deadlines fall between tick boundaries.
fn compute_timeout(attempt_count: u32) -> Duration {
    Duration::from_micros(fastrand::u64(5_000..10_000) << attempt_count)
}

/// Treats a full send buffer as packet loss.
fn send_number(socket: &UdpSocket, number: u16) -> io::Result<()> {
    match socket.send(&number.to_be_bytes()) {
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(()),
    }
}

fn receive_number(socket: &UdpSocket) -> io::Result<Option<u16>> {
    let mut datagram = [0; 2];
    match socket.recv(&mut datagram) {
        Ok(_) => Ok(Some(u16::from_be_bytes(datagram))),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        Err(error) => Err(error),
    }
}

fn main() -> anyhow::Result<()> {
    let mut client = UdpSocket::bind("127.0.0.1:0".parse()?)?;
    let mut server = UdpSocket::bind("127.0.0.1:0".parse()?)?;
    client.connect(server.local_addr()?)?;
    server.connect(client.local_addr()?)?;
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(2));
    poll.registry().register(&mut client, CLIENT, Interest::READABLE)?;
    poll.registry().register(&mut server, SERVER, Interest::READABLE)?;

    // A request's first timer sends its first copy.
    let mut wheel = InstantWheel::new(Instant::now(), TICK);
    let mut timer_ids = HashMap::new();
    for number in 0..REQUEST_COUNT {
        let deadline = Instant::now() + compute_timeout(0);
        timer_ids
            .insert(number, wheel.insert(deadline, Request { number, attempt_count: 0, deadline }));
    }

    let mut received_counts = HashMap::<u16, u16>::new();
    let (mut fired_count, mut early_count, mut max_lateness) = (0, 0, Duration::ZERO);
    while let Some(wake) = wheel.next_wake() {
        match poll.poll(&mut events, Some(wake.saturating_duration_since(Instant::now()))) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            if event.token() == SERVER {
                while let Some(number) = receive_number(&server)? {
                    let received_count = received_counts.entry(number).or_default();
                    *received_count += 1;
                    if *received_count > number % 3 {
                        send_number(&server, number)?;
                    }
                }
            } else {
                while let Some(number) = receive_number(&client)? {
                    if let Some(id) = timer_ids.remove(&number) {
                        wheel.cancel(id);
                    }
                }
            }
        }

        let now = Instant::now();
        while let Some((_, mut request)) = wheel.pop_expired(now) {
            fired_count += 1;
            early_count += u32::from(now < request.deadline);
            max_lateness = max_lateness.max(now.saturating_duration_since(request.deadline));

            ensure!(
                request.attempt_count < MAX_ATTEMPTS,
                "request {} is unacknowledged after {MAX_ATTEMPTS} attempts",
                request.number
            );
            send_number(&client, request.number)?;
            request.attempt_count += 1;
            request.deadline = now + compute_timeout(request.attempt_count);
            timer_ids.insert(request.number, wheel.insert(request.deadline, request));
        }
    }

    println!("{fired_count} timers fired: {early_count} early, the latest by {max_lateness:.1?}");
    ensure!(early_count == 0, "{early_count} of {fired_count} timers fired early");
    ensure!(timer_ids.is_empty(), "{} requests lost their timer", timer_ids.len());
    println!("all {REQUEST_COUNT} requests were acknowledged");
    Ok(())
}
