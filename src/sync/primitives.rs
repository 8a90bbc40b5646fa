//! Every lock, atomic, channel and thread that the crate's threads share comes from
//! here. With `--cfg wheelwork_shuttle`, a model checker stands in for them.

cfg_select! {
    wheelwork_shuttle => { pub(crate) use checked::*; }
    _ => { pub(crate) use real::*; }
}

#[cfg(not(wheelwork_shuttle))]
mod real {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
    use std::time::{Duration, Instant};
    pub(crate) use std::{thread, thread_local};

    pub(crate) use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
    use crossbeam_channel::{never, select_biased};
    pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

    /// How often to try a lock before its holder counts as preempted: some 20 µs.
    pub(crate) const SPINS: usize = 20;

    /// Sleeps until there is a message, or until `deadline`.
    ///
    /// `recv` would first yield several times, and on a busy machine each yield
    /// gives away a whole time slice. A selection among two does not.
    pub(crate) fn receive<T>(receiver: &Receiver<T>, deadline: Option<Instant>) -> Option<T> {
        let wait =
            deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        select_biased! {
            recv(receiver) -> message => message.ok(),
            recv(never::<()>()) -> _ => None,
            default(wait) => None,
        }
    }

    /// Each thread calls it once, and gets the next number.
    pub(crate) fn get_thread_number() -> usize {
        static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
        THREAD_COUNT.fetch_add(1, Ordering::Relaxed)
    }
}

/// Shuttle's primitives in the shapes above. No wait times out, so a lost wake-up
/// shows as a deadlock.
#[cfg(wheelwork_shuttle)]
mod checked {
    use std::collections::VecDeque;
    use std::ops::{Deref, DerefMut};
    use std::sync::Arc;
    use std::time::{Duration, Instant};

    pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
    pub(crate) use shuttle::{thread, thread_local};

    pub(crate) const SPINS: usize = 0;

    pub(crate) fn get_thread_number() -> usize {
        thread::current().id().into()
    }

    #[derive(Default)]
    pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

    /// Empty only during a wait.
    pub(crate) struct MutexGuard<'a, T>(Option<shuttle::sync::MutexGuard<'a, T>>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(shuttle::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            MutexGuard(self.0.lock().ok())
        }

        pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
            Some(MutexGuard(Some(self.0.try_lock().ok()?)))
        }

        pub(crate) fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
            Some(self.lock())
        }

        pub(crate) fn is_locked(&self) -> bool {
            self.try_lock().is_none()
        }
    }

    impl<T> Deref for MutexGuard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for MutexGuard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    #[derive(Default)]
    pub(crate) struct Condvar(shuttle::sync::Condvar);

    impl Condvar {
        pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
            guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
        }

        pub(crate) fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, _: Instant) {
            self.wait(guard);
        }

        pub(crate) fn notify_one(&self) {
            self.0.notify_one();
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }

    pub(crate) struct Channel<T> {
        messages: Mutex<VecDeque<T>>,
        sent: Condvar,
        capacity: usize,
    }

    pub(crate) type Sender<T> = Arc<Channel<T>>;
    pub(crate) type Receiver<T> = Arc<Channel<T>>;

    pub(crate) fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
        let channel =
            Arc::new(Channel { messages: Mutex::default(), sent: Condvar::default(), capacity });
        (Arc::clone(&channel), channel)
    }

    pub(crate) fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
        bounded(usize::MAX)
    }

    impl<T> Channel<T> {
        pub(crate) fn try_send(&self, message: T) -> Result<(), T> {
            let mut messages = self.messages.lock();
            if messages.len() == self.capacity {
                return Err(message);
            }
            messages.push_back(message);
            self.sent.notify_one();
            Ok(())
        }
    }

    pub(crate) fn receive<T>(channel: &Receiver<T>, _: Option<Instant>) -> Option<T> {
        let mut messages = channel.messages.lock();
        while messages.is_empty() {
            channel.sent.wait(&mut messages);
        }
        messages.pop_front()
    }
}
