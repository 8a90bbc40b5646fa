//! Setting up and starting the handlers of one process.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::event_loop::Message;
use super::service::Service;
use super::worker::{Running, Worker};
use crate::error::Error;
use crate::executor::{Executor, KindIndex, Report, Setup, ThreadExecutor};
use crate::handler::{BlockingHandler, Failure, IntoOutcome, Timer, decode_timer};
use crate::limits::check_kind;
use crate::notifier::NotifyingSender;
use crate::worker::{Coordinator, ExecutorIndex, KindSettings, Parts, Settings};

/// Handlers and settings for a [`Worker`]. Made by [`Timers::worker`](crate::Timers::worker).
#[must_use = "nothing runs until `start` is called"]
pub struct WorkerBuilder {
    service: Arc<Service>,
    settings: Settings,
    kind_concurrencies: BTreeMap<String, usize>,
    handlers: Handlers,
}

#[derive(Default)]
struct Handlers {
    blocking: Vec<(String, Arc<BlockingHandler>)>,
    #[cfg(feature = "tokio")]
    tasks: Vec<(String, Arc<crate::handler::AsyncHandler>)>,
}

impl WorkerBuilder {
    pub(super) fn new(service: Arc<Service>) -> Self {
        let (settings, handlers) = (Settings::default(), Handlers::default());
        Self { service, settings, kind_concurrencies: BTreeMap::new(), handlers }
    }

    /// Runs `handler` for each due timer of this kind. Other kinds are left for other workers.
    ///
    /// The handler must be idempotent, because a timer can run more than once. It runs on the
    /// worker's threads, may block, and may call [`Timers`](crate::Timers). An `Err`, a panic, or a
    /// payload that is not a `P` counts as a failure: see [`backoff`](Self::backoff).
    pub fn on<P: DeserializeOwned, R: IntoOutcome>(
        mut self,
        kind: &str,
        handler: impl Fn(Timer<P>) -> R + Send + Sync + 'static,
    ) -> Self {
        let run =
            move |timer| handler(decode_timer(timer)?).into_outcome().map_err(Failure::Handler);
        self.handlers.blocking.push((kind.to_owned(), Arc::new(run)));
        self
    }

    /// [`on`](Self::on) for an async handler, which runs in a task on the tokio runtime that calls
    /// [`start`](Self::start). Needs the `tokio` feature.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] tokio::runtime::Runtime::new()?.block_on(async {
    /// # use wheelwork_durable::{Timer, Timers};
    /// # async fn expire_if_unpaid(_: u64) -> anyhow::Result<()> { Ok(()) }
    /// # let directory = tempfile::tempdir()?;
    /// let timers = Timers::open_sqlite_async(directory.path().join("timers.db")).await?;
    /// let worker = timers
    ///     .worker()
    ///     .on_async("order-timeout", |timer: Timer<u64>| expire_if_unpaid(timer.payload))
    ///     .concurrency(500)
    ///     .start()?;
    /// worker.shutdown_async().await?;
    /// # anyhow::Ok(()) })?;
    /// # anyhow::Ok(())
    /// ```
    #[cfg(feature = "tokio")]
    pub fn on_async<P: DeserializeOwned, F>(
        mut self,
        kind: &str,
        handler: impl Fn(Timer<P>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output: IntoOutcome> + Send + 'static,
    {
        use futures_util::FutureExt;

        let run = move |timer| {
            let future = decode_timer(timer).map(&handler);
            async { future?.await.into_outcome().map_err(Failure::Handler) }.boxed()
        };
        self.handlers.tasks.push((kind.to_owned(), Arc::new(run)));
        self
    }

    /// How many blocking handlers run at once, from 1 to 1,000. The default is one for each core.
    pub fn threads(mut self, threads: usize) -> Self {
        self.settings.threads = threads;
        self
    }

    /// How many async handlers run at once, from 1 to 100,000. The default is 256. Needs the `tokio`
    /// feature.
    #[cfg(feature = "tokio")]
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// The most handlers of this kind that run at once in this worker, blocking or async.
    pub fn kind_concurrency(mut self, kind: &str, concurrency: usize) -> Self {
        self.kind_concurrencies.insert(kind.to_owned(), concurrency);
        self
    }

    /// How long a crashed process keeps its timers from others, from 100 ms to a day. The default
    /// is 30 s.
    ///
    /// A lease is renewed while its handler runs. Keep it well above the database's slowest commit:
    /// a timer whose claim took half a lease is given back, not run.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How often to look for timers that others have scheduled, from 1 ms to a day. The default is
    /// 250 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval;
        self
    }

    /// How many attempts a timer has before it is parked, at least 2.
    ///
    /// By default, retries and failures never park a timer. It is parked if its payload is still
    /// unreadable on the tenth attempt, or after ten crashes in a row.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.settings.max_attempts = Some(attempts);
        self
    }

    /// The delay after a first attempt fails, 1 s by default. It doubles with each attempt, ten
    /// times at most, and up to a quarter is added as jitter.
    pub fn backoff(mut self, first_delay: Duration) -> Self {
        self.settings.backoff = first_delay;
        self
    }

    /// How long after its start a handler counts as hung. The default is 5 minutes.
    ///
    /// An async handler is then dropped, and its attempt fails. A blocking one cannot be stopped: it
    /// keeps its lease, and its outcome counts when it returns. A new thread takes its place, up to
    /// 256 beyond [`threads`](Self::threads).
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.settings.handler_timeout = timeout;
        self
    }

    /// Starts to run timers.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, a kind is invalid or given twice, there is no handler, or there
    /// is an async one and no runtime.
    pub fn start(self) -> Result<Worker, Error> {
        self.settings.check()?;
        let kinds = self.collect_kinds()?;
        let (report_sender, reports) = self.service.notifier.create_channel();
        let (command_sender, commands) = self.service.notifier.create_channel();
        let timeouts =
            wheelwork::future::Timer::builder().name("durable").build().map_err(Error::thread)?;

        let mut executors: Vec<Box<dyn Executor>> = Vec::new();
        if !self.handlers.blocking.is_empty() {
            let setup = self.create_setup(&self.handlers.blocking, &kinds, &report_sender);
            executors.push(Box::new(ThreadExecutor::start(setup)?));
        }
        #[cfg(feature = "tokio")]
        let mut abort_tasks: Option<Box<dyn Fn() + Send + Sync>> = None;
        #[cfg(feature = "tokio")]
        if !self.handlers.tasks.is_empty() {
            let setup = self.create_setup(&self.handlers.tasks, &kinds, &report_sender);
            let setup = Setup { concurrency: self.settings.concurrency, ..setup };
            let executor = crate::executor::TaskExecutor::start(setup, timeouts.clone())?;
            abort_tasks = Some(Box::new(executor.create_abort()));
            executors.push(Box::new(executor));
        }

        let Self { service, settings, handlers, .. } = self;
        let parts =
            Parts { settings, kinds, executors, clock: service.clock.clone(), reports, commands };
        let coordinator = Box::new(Coordinator::new(parts));
        service.active_worker_count.fetch_add(1, SeqCst);
        service.send(Message::StartWorker(coordinator));
        Ok(Worker(Some(Running {
            _handlers: Box::new(handlers),
            service,
            commands: command_sender,
            #[cfg(feature = "tokio")]
            abort_tasks,
            timeouts,
            lease: settings.lease,
        })))
    }

    /// Sorted by name.
    fn collect_kinds(&self) -> Result<Vec<KindSettings>, Error> {
        let names = self.handlers.blocking.iter().map(|(name, _)| (name, false));
        #[cfg(feature = "tokio")]
        let names = names.chain(self.handlers.tasks.iter().map(|(name, _)| (name, true)));
        let mut kinds = BTreeMap::new();
        for (name, is_async) in names {
            let kind = KindSettings {
                name: check_kind(name)?,
                executor: ExecutorIndex(usize::from(
                    is_async && !self.handlers.blocking.is_empty(),
                )),
                is_async,
                concurrency: self.kind_concurrencies.get(name).copied(),
            };
            kind.check()?;
            if kinds.insert(name, kind).is_some() {
                return Err(Error::Invalid(format!("the kind {name:?} has two handlers")));
            }
        }
        if let Some(name) = self.kind_concurrencies.keys().find(|name| !kinds.contains_key(name)) {
            return Err(Error::Invalid(format!(
                "kind_concurrency names {name:?}, which has no handler"
            )));
        }
        if kinds.is_empty() {
            return Err(Error::Invalid("a worker needs a handler".into()));
        }
        Ok(kinds.into_values().collect())
    }

    fn create_setup<H: ?Sized>(
        &self,
        handlers: &[(String, Arc<H>)],
        kinds: &[KindSettings],
        reports: &NotifyingSender<Report>,
    ) -> Setup<H> {
        let index_handler = |(name, handler): &(String, Arc<H>)| -> (KindIndex, Weak<H>) {
            (KindIndex(kinds.partition_point(|kind| kind.name < *name)), Arc::downgrade(handler))
        };
        Setup {
            handlers: handlers.iter().map(index_handler).collect(),
            concurrency: self.settings.threads,
            handler_timeout: self.settings.handler_timeout,
            clock: self.service.clock.clone(),
            reports: reports.clone(),
        }
    }
}

impl fmt::Debug for WorkerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
