//! The handle of a running worker, and its shutdown.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::service::Service;
use crate::error::Error;
use crate::executor::is_in_handler;
use crate::notifier::NotifyingSender;
use crate::reply::{block_on, create_reply};
use crate::worker::Command;

/// How long after its timeout a shutdown waits for the last commit.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_millis(250);

/// Runs due timers until it is shut down. Dropping it is [`shutdown`](Self::shutdown).
#[must_use = "dropping a worker shuts it down"]
pub struct Worker(pub(super) Option<Running>);

pub(super) struct Running {
    /// Their only owner between runs. Dropped first, as they may hold the store open.
    pub _handlers: Box<dyn Send + Sync>,
    pub service: Arc<Service>,
    pub commands: NotifyingSender<Command>,
    /// For when the store's thread is waiting for a silent server.
    #[cfg(feature = "tokio")]
    pub abort_tasks: Option<Box<dyn Fn() + Send + Sync>>,
    /// Always in real time.
    pub timeouts: wheelwork::future::Timer,
    pub lease: Duration,
}

impl Worker {
    /// [`shutdown_timeout`](Self::shutdown_timeout), waiting for as long as one lease.
    pub fn shutdown(mut self) -> Result<(), Error> {
        self.stop_blocking(None)
    }

    /// [`shutdown`](Self::shutdown) as a future. If it is dropped, the shutdown goes on behind it.
    pub fn shutdown_async(mut self) -> impl Future<Output = Result<(), Error>> + Send {
        self.stop(None, true)
    }

    /// Stops claiming, gives back the timers that have not started, and waits up to `timeout` for
    /// running handlers and for their outcomes to be stored. It returns within 250 ms of that,
    /// whatever the database does.
    ///
    /// Called from a handler, it returns at once and the rest happens behind it. Nor can it wait for
    /// async handlers on their runtime's only thread: use the `_async` form there.
    ///
    /// # Errors
    ///
    /// [`Error::StillRunning`], or the store's error, if time ran out. Async handlers are then
    /// dropped. Nothing is lost: those timers run again when their leases end.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Result<(), Error> {
        self.stop_blocking(Some(timeout))
    }

    /// [`shutdown_timeout`](Self::shutdown_timeout) as a future.
    pub fn shutdown_timeout_async(
        mut self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        self.stop(Some(timeout), true)
    }

    fn stop_blocking(&mut self, timeout: Option<Duration>) -> Result<(), Error> {
        let waits_for_tasks = cfg_select! {
            feature = "tokio" => !crate::executor::is_only_task_thread(),
            _ => true,
        };
        block_on(self.stop(timeout, waits_for_tasks))
    }

    /// Sends the command at once.
    fn stop(
        &mut self,
        timeout: Option<Duration>,
        waits_for_tasks: bool,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<> {
        let (running, (reply, mut stopped)) = (self.0.take(), create_reply());
        if let Some(running) = &running {
            running.commands.send(Command::Stop { reply, waits_for_tasks });
        }
        // The handler would wait for itself.
        let running = running.filter(|_| !is_in_handler());
        async move {
            let Some(Running { timeouts, commands, service, lease, .. }) = &running else {
                return Ok(());
            };
            let mut result = timeouts.timeout(timeout.unwrap_or(*lease), &mut stopped).await;
            if result.is_err() {
                commands.send(Command::Abandon);
                result = timeouts.timeout(FINAL_COMMIT_TIMEOUT, stopped).await;
            }
            result.unwrap_or_else(|_| {
                #[cfg(feature = "tokio")]
                running.iter().flat_map(|running| &running.abort_tasks).for_each(|abort| abort());
                Err(Error::Unreachable("it did not answer within the shutdown's timeout".into()))
            })?;
            service.active_worker_count.fetch_sub(1, SeqCst);
            Ok(())
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.0.is_some()
            && let Err(error) = self.stop_blocking(None)
        {
            tracing::warn!(%error, "a timer worker did not shut down cleanly");
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
