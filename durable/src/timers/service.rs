//! Starts the store's thread, and sends it calls.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::event_loop::{EventLoop, Message};
use super::wakeup_timer::{IdleBarrier, WakeupTimer};
use crate::clock::Clock;
use crate::error::Error;
use crate::notifier::{Notifier, NotifyingSender};
use crate::reply::{IS_STORE_THREAD, create_reply};
use crate::store::Store;
use crate::write::Write;

pub(super) struct Opened {
    pub store: Box<dyn Store>,
    /// A file is complete, without its log, only once it is closed.
    pub is_file: bool,
}

/// Dropping it closes the store.
pub(super) struct Service {
    pub clock: Clock,
    pub notifier: Notifier,
    /// Workers that are not known to have stopped cleanly. The thread may go on for them.
    pub active_worker_count: AtomicUsize,
    messages: NotifyingSender<Message>,
    idle_barrier: Option<IdleBarrier>,
    thread_to_join: Option<JoinHandle<()>>,
}

impl Service {
    /// Opens the store on the new thread, where a client's runtime cannot clash with the caller's.
    pub async fn start(
        clock: Clock,
        open: impl FnOnce() -> Result<Opened, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (notifier, notifications) = Notifier::new();
        let (messages, message_receiver) = notifier.create_channel();
        let (idle_requests, idle_receiver) = notifier.create_channel();
        let wakeup_timer = match &clock {
            Clock::System => None,
            Clock::Manual(clock) => Some(WakeupTimer::new(clock.clone(), idle_requests)?),
        };
        let mut service = Self {
            clock: clock.clone(),
            notifier,
            active_worker_count: AtomicUsize::new(0),
            messages,
            idle_barrier: wakeup_timer.as_ref().map(|timer| timer.barrier.clone()),
            thread_to_join: None,
        };
        let event_loop =
            EventLoop::new(clock, message_receiver, notifications, idle_receiver, wakeup_timer);
        let (reply, opened) = create_reply();
        let run = move || {
            IS_STORE_THREAD.set(true);
            match open() {
                Ok(Opened { mut store, is_file }) => {
                    reply.send(Ok(is_file));
                    event_loop.run(&mut *store);
                }
                Err(error) => reply.send(Err(error)),
            }
        };
        let thread = thread::Builder::new().name("durable-store".into()).spawn(run);
        let thread = thread.map_err(Error::thread)?;
        service.thread_to_join = opened.await?.then_some(thread);
        Ok(service)
    }

    pub fn send(&self, message: Message) {
        self.messages.send(message);
        self.idle_barrier.as_ref().map(|barrier| barrier.schedule(Duration::ZERO));
    }

    /// Sends at once. The future says whether any of the writes changed a row.
    pub fn send_writes(
        &self,
        writes: Vec<Write>,
    ) -> impl Future<Output = Result<bool, Error>> + use<> {
        let (reply, response) = create_reply();
        self.send(Message::Write(writes, reply));
        response
    }

    pub async fn send_read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut dyn Store) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, response) = create_reply();
        self.send(Message::Read(Box::new(move |store| {
            if !reply.is_closed() {
                reply.send(store.and_then(read));
            }
        })));
        response.await
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.messages.send(Message::Close);
        // A reply's waker runs on the store's thread, and may drop the future with the last handle.
        if !IS_STORE_THREAD.get() && self.active_worker_count.load(SeqCst) == 0 {
            _ = self.thread_to_join.take().map(JoinHandle::join);
        }
    }
}
