//! The one thread that talks to the store, taking turns between writes, reads and the workers.
//!
//! Writes and claims never overlap within a process, so a timer that arrives is either seen by a
//! claim or told to the workers after it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::wakeup_timer::WakeupTimer;
use super::writer::{CALL_TIMEOUT, Writer};
use crate::clock::Clock;
use crate::error::Error;
use crate::reply::Reply;
use crate::store::Store;
use crate::worker::Coordinator;
use crate::write::Write;

/// How long reads run before the writes and the workers get their turn.
const READ_SLICE: Duration = Duration::from_millis(2);

/// It is given an error if it has waited too long.
pub(super) type Read = Box<dyn FnOnce(Result<&mut dyn Store, Error>) + Send>;

pub(super) enum Message {
    Write(Vec<Write>, Reply<bool>),
    Read(Read),
    StartWorker(Box<Coordinator>),
    /// The thread ends once its workers have stopped.
    Close,
}

/// The fields are dropped in order, and the wake-up timer waits for tasks that wait for replies.
pub(super) struct EventLoop {
    clock: Clock,
    messages: Receiver<Message>,
    notifications: Receiver<()>,
    writer: Writer,
    reads: VecDeque<(Read, Instant)>,
    workers: Vec<Coordinator>,
    is_closed: bool,
    idle_requests: Receiver<Reply<()>>,
    idle_waiters: Vec<Reply<()>>,
    /// When the leases that workers abandoned run out. Nothing polls on a manual clock.
    lease_ends: Vec<Instant>,
    wakeup_timer: Option<WakeupTimer>,
}

impl EventLoop {
    pub fn new(
        clock: Clock,
        messages: Receiver<Message>,
        notifications: Receiver<()>,
        idle_requests: Receiver<Reply<()>>,
        wakeup_timer: Option<WakeupTimer>,
    ) -> Self {
        Self {
            clock,
            messages,
            notifications,
            writer: Writer::default(),
            reads: VecDeque::new(),
            workers: Vec::new(),
            is_closed: false,
            idle_requests,
            idle_waiters: Vec::new(),
            lease_ends: Vec::new(),
            wakeup_timer,
        }
    }

    pub fn run(mut self, store: &mut dyn Store) {
        loop {
            self.receive_messages();
            self.writer.step(store, |write, reading| {
                self.workers.iter_mut().for_each(|worker| worker.record_write(write, reading));
            });
            self.run_reads(store);
            self.step_workers(store);
            if self.is_closed && self.workers.is_empty() {
                return;
            }
            self.wait_for_work();
        }
    }

    fn receive_messages(&mut self) {
        _ = self.notifications.try_recv();
        // Before the messages, so that a request comes with every message that preceded it.
        for reply in self.idle_requests.try_iter() {
            self.idle_waiters.push(reply);
            let now = self.clock.get_instant();
            self.workers.iter_mut().for_each(|worker| worker.request_poll(now));
        }
        for message in self.messages.try_iter() {
            match message {
                Message::Write(writes, reply) => self.writer.push(writes, reply),
                Message::Read(read) => self.reads.push_back((read, Instant::now())),
                Message::StartWorker(worker) => self.workers.push(*worker),
                Message::Close => self.is_closed = true,
            }
        }
    }

    fn run_reads(&mut self, store: &mut dyn Store) {
        let mut slice_end = None;
        while let Some((read, queued_at)) = self.reads.pop_front() {
            let now = Instant::now();
            read(if now - queued_at < CALL_TIMEOUT {
                Ok(store)
            } else {
                Err(Error::Unreachable(format!("earlier calls took more than {CALL_TIMEOUT:?}")))
            });
            if now >= *slice_end.get_or_insert(now + READ_SLICE) {
                break;
            }
        }
    }

    fn step_workers(&mut self, store: &mut dyn Store) {
        let stopped: Vec<_> = self.workers.extract_if(.., |worker| worker.step(store)).collect();
        for worker in stopped {
            let now = self.clock.get_instant();
            // The others may take what it gave back.
            self.workers.iter_mut().for_each(|other| other.request_poll(now));
            if self.clock.is_manual() && worker.has_claims() {
                self.lease_ends.push(now + worker.get_lease());
            }
            worker.finish();
        }
    }

    fn wait_for_work(&mut self) {
        let (now, write_time) = (self.clock.get_instant(), self.writer.get_next_time());
        let worker_time = self.workers.iter().filter_map(Coordinator::get_next_time).min();
        if !self.reads.is_empty()
            || worker_time.is_some_and(|time| time <= now)
            || write_time.is_some_and(|time| time <= Instant::now())
        {
            return;
        }
        let deadline = match &mut self.wakeup_timer {
            None => worker_time.into_iter().chain(write_time).min(),
            Some(wakeup_timer) => {
                if !self.workers.iter().any(Coordinator::has_claims) && self.messages.is_empty() {
                    self.lease_ends.retain(|end| *end > now);
                    wakeup_timer.set(self.lease_ends.iter().copied().chain(worker_time).min());
                    self.idle_waiters.drain(..).for_each(|reply| reply.send(Ok(())));
                }
                None
            }
        };
        match deadline {
            Some(deadline) => _ = self.notifications.recv_deadline(deadline),
            None => _ = self.notifications.recv(),
        }
    }
}
