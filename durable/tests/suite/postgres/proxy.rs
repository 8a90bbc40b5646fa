//! A TCP proxy to the test's server, which delays, drops and cuts.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::database::wait_until;

const COMMIT: &str = "COMMIT\0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The connection breaks before the server has the request.
    Cut,
    /// The connection stays open and carries nothing more.
    Silence,
    /// The request arrives late.
    Delay(Duration),
    /// The client's connection breaks, and the request arrives this much later all the same.
    DeliverLate(Duration),
    /// The same for the `COMMIT` that follows the request.
    CommitLate(Duration),
    /// The server commits, and the connection breaks before the client hears of it.
    LoseReply,
    /// The server commits, and the client hears of it late.
    DelayReply(Duration),
}

#[derive(Default)]
struct State {
    /// Each is applied once, to the next request that contains its text.
    faults: Vec<(&'static str, Fault)>,
    late_request_count: usize,
}

pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let server = url.rsplit_once('@').unwrap().1.split_once('/').unwrap().0.to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let proxy = Self { url, state: Arc::default() };
        let state = proxy.state.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                // While the server is down, the client is dropped.
                if let Ok(server) = TcpStream::connect(&server) {
                    let (client, state) = (client.unwrap(), state.clone());
                    let link = Arc::new(Link { client, server, state, fault: Mutex::default() });
                    let replies = link.clone();
                    thread::spawn(move || link.forward_requests());
                    thread::spawn(move || replies.forward_replies());
                }
            }
        });
        proxy
    }

    pub fn inject(&self, text: &'static str, fault: Fault) {
        self.state.lock().unwrap().faults.push((text, fault));
    }

    pub fn has_injected(&self) -> bool {
        self.state.lock().unwrap().faults.is_empty()
    }

    /// Drops the faults that no request has met.
    pub fn clear_faults(&self) {
        self.state.lock().unwrap().faults.clear();
    }

    /// Waits until the server has had time to run each request that was held up.
    pub fn wait_for_late_requests(&self) {
        wait_until("the late requests arrive", || {
            self.state.lock().unwrap().late_request_count == 0
        });
    }
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    state: Arc<Mutex<State>>,
    /// One that waits for the transaction's end.
    fault: Mutex<Option<Fault>>,
}

impl Link {
    fn forward_requests(&self) {
        let (mut buffer, mut is_silent) = (vec![0; 1 << 16], false);
        self.server.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = (&self.client).read(&mut buffer) {
            let request = &buffer[..length];
            match self.select_fault(request) {
                Some(Fault::Cut) => break,
                Some(Fault::Silence) => is_silent = true,
                Some(Fault::Delay(delay)) => thread::sleep(delay),
                Some(Fault::DeliverLate(delay)) => {
                    self.deliver_late(request.to_vec(), delay);
                    break;
                }
                Some(fault) => *self.fault.lock().unwrap() = Some(fault),
                None => {}
            }
            if !is_silent {
                _ = (&self.server).write_all(request);
            }
        }
        _ = self.server.shutdown(Shutdown::Both);
    }

    fn select_fault(&self, request: &[u8]) -> Option<Fault> {
        let mut state = self.state.lock().unwrap();
        let new = state.faults.extract_if(.., |(text, _)| contains(request, text)).next();
        let mut pending = self.fault.lock().unwrap();
        match new.map(|(_, fault)| fault).or(*pending) {
            Some(Fault::CommitLate(delay)) if contains(request, COMMIT) => {
                *pending = None;
                Some(Fault::DeliverLate(delay))
            }
            _ => new.map(|(_, fault)| fault),
        }
    }

    fn deliver_late(&self, mut request: Vec<u8>, delay: Duration) {
        self.state.lock().unwrap().late_request_count += 1;
        // Whatever else the client sends without waiting for a reply is held up too.
        self.client.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
        _ = (&self.client).read_to_end(&mut request);
        _ = self.client.shutdown(Shutdown::Both);
        thread::sleep(delay);
        _ = (&self.server).write_all(&request);
        thread::sleep(Duration::from_millis(200));
        self.state.lock().unwrap().late_request_count -= 1;
    }

    fn forward_replies(&self) {
        let mut buffer = vec![0; 1 << 16];
        self.client.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = (&self.server).read(&mut buffer) {
            let reply = &buffer[..length];
            let fault = self.fault.lock().unwrap().take_if(|_| contains(reply, COMMIT));
            match fault {
                Some(Fault::LoseReply) => break,
                Some(Fault::DelayReply(delay)) => thread::sleep(delay),
                _ => {}
            }
            _ = (&self.client).write_all(reply);
        }
        _ = self.client.shutdown(Shutdown::Both);
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}
