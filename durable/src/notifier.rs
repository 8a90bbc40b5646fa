//! Channels that wake the store's thread.

use crossbeam_channel::{Receiver, Sender};

/// A notification is kept until it is received, so one that comes just before the wait is not lost.
#[derive(Clone)]
pub(crate) struct Notifier(Sender<()>);

impl Notifier {
    pub fn new() -> (Self, Receiver<()>) {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        (Self(sender), receiver)
    }

    pub fn create_channel<T>(&self) -> (NotifyingSender<T>, Receiver<T>) {
        let (sender, receiver) = crossbeam_channel::unbounded();
        (NotifyingSender { sender, notifier: self.clone() }, receiver)
    }
}

pub(crate) struct NotifyingSender<T> {
    sender: Sender<T>,
    notifier: Notifier,
}

impl<T> NotifyingSender<T> {
    /// If the receiver is gone the value is dropped, which a reply in it shows.
    pub fn send(&self, value: T) {
        _ = self.sender.send(value);
        _ = self.notifier.0.try_send(());
    }
}

impl<T> Clone for NotifyingSender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), notifier: self.notifier.clone() }
    }
}
