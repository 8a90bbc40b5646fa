//! Checking the settings and starting the threads.

use std::fmt;
use std::sync::Arc;

use super::counters::Counters;
use super::engine::Engine;
use super::handle::Handle;
use super::listener::Listener;
use super::owner::Scheduler;
use super::table::TaskTable;
use crate::error::{BuildError, MAX_WORKERS};
use crate::pool::Pool;
use crate::sync::{AtomicBool, AtomicUsize, Limit, Mutex, Signal};
use crate::ticker::{CORES, Settings, setters};

impl Scheduler {
    /// A scheduler with a 1 ms tick, a worker per core and no limit.
    ///
    /// # Errors
    ///
    /// If a thread does not start.
    pub fn new() -> Result<Self, BuildError> {
        Self::builder().build()
    }

    /// Settings for another kind of scheduler.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

/// Settings for a [`Scheduler`].
///
/// ```
/// use std::time::Duration;
///
/// let scheduler = wheelwork::Scheduler::builder()
///     .name("orders")
///     .workers(4)
///     .tick(Duration::from_millis(10))
///     .max_pending(1_000_000)
///     .build()?;
/// # Ok::<(), wheelwork::BuildError>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    workers: Option<usize>,
    stack_size: Option<usize>,
    max_pending: Option<usize>,
    listener: Option<Box<dyn Listener>>,
    #[cfg(feature = "tokio")]
    runtime: Option<tokio::runtime::Handle>,
}

impl Builder {
    setters!();

    /// Sets how many threads run tasks, from 1 to 4,096. The default is one per core.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = Some(workers);
        self
    }

    /// Sets each worker's stack size in bytes. The default is the standard library's.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.stack_size = Some(bytes);
        self
    }

    /// Refuses timers while exactly so many are [pending](crate::Handle::pending).
    /// By default there is no limit.
    pub fn max_pending(mut self, limit: usize) -> Self {
        self.max_pending = Some(limit);
        self
    }

    /// Tells `listener` before and after each run.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.listener = Some(Box::new(listener));
        self
    }

    /// Enters `runtime` on each worker, so that tasks, their destructors and the listener can call
    /// `tokio::spawn` there. Needs the `tokio` feature.
    ///
    /// A task that never runs is dropped by the thread that cancels it or shuts down, in that
    /// thread's context.
    #[cfg(feature = "tokio")]
    pub fn runtime(mut self, runtime: tokio::runtime::Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// Starts the threads: `NAME-tick`, and the workers from `NAME-0` on.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or a thread does not start.
    pub fn build(mut self) -> Result<Scheduler, BuildError> {
        let workers = match self.workers.unwrap_or(*CORES) {
            0 => return Err(BuildError::ZeroWorkers),
            workers @ 1..=MAX_WORKERS => workers,
            requested => return Err(BuildError::TooManyWorkers { most: MAX_WORKERS, requested }),
        };
        let timeline = self.settings.create_timeline()?;
        let engine = Arc::new(Engine {
            table: TaskTable::new(timeline),
            pool: Pool::new(workers),
            limit: Limit::new(self.max_pending)?,
            counters: Counters::new(&self.settings.name, workers),
            listener: self.listener.take(),
            idle: Signal::default(),
            is_finished: AtomicBool::new(false),
            unfinished_tasks: Mutex::new(Some(Vec::new())),
            shutdown_call_count: AtomicUsize::new(0),
            backlog_sources: Mutex::default(),
        });
        if let Some(clock) = &self.settings.clock {
            clock.attach_wall_observer(Arc::<Engine>::downgrade(&engine));
        }
        let ticker = engine.table.ticker.spawn(&self.settings, Arc::clone(&engine))?;
        // If a worker does not start, dropping this ends the threads that have.
        let scheduler = Scheduler {
            handle: Handle::new(Arc::clone(&engine)),
            threads: Mutex::new(vec![ticker]),
        };
        for index in 0..workers {
            let mut thread = self.settings.create_thread(index);
            if let Some(bytes) = self.stack_size {
                thread = thread.stack_size(bytes);
            }
            let engine = Arc::clone(&engine);
            #[cfg(feature = "tokio")]
            let runtime = self.runtime.clone();
            let run_worker = move || {
                #[cfg(feature = "tokio")]
                let _context = runtime.as_ref().map(tokio::runtime::Handle::enter);
                engine.run_worker(index);
            };
            let worker = thread.spawn(run_worker).map_err(BuildError::Spawn)?;
            scheduler.threads.lock().push(worker);
        }
        Ok(scheduler)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("settings", &self.settings)
            .field("workers", &self.workers)
            .field("max_pending", &self.max_pending)
            .finish_non_exhaustive()
    }
}
