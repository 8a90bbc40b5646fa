//! Why a call failed. No message holds a connection string or any part of one's password.

/// Why a call failed.
///
/// After [`Unreachable`](Self::Unreachable), [`Database`](Self::Database) or
/// [`Thread`](Self::Thread), a write may or may not have happened: make the call again. It cannot
/// take effect after a later call on the same [`Timers`](crate::Timers).
/// [`Incomplete`](Self::Incomplete) says how much was written, and the other errors mean that
/// nothing was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database could not be opened, or the connection broke. The next call tries again.
    #[error("cannot reach the timer database: {0}")]
    Unreachable(String),
    /// The server refused the role or its password.
    #[error("authentication with the timer database failed: {0}")]
    Authentication(String),
    /// The database reported a fault, such as a full disk or a missing privilege.
    #[error("the timer database failed: {0}")]
    Database(String),
    /// Another PostgreSQL transaction held this timer, or the whole table, for too long.
    #[error("the timer is locked by another transaction")]
    Locked,
    /// The file or the `wheelwork` schema belongs to something else, and was left as it is.
    #[error("not a wheelwork timer store: {0}")]
    NotATimerStore(String),
    /// A later release of this crate wrote the database, which was left as it is.
    #[error(
        "the timer database has schema version {found}, and this program knows versions up to \
         {supported}: upgrade wheelwork-durable"
    )]
    NewerSchema {
        /// The database's version.
        found: u32,
        /// The newest version that this release can open.
        supported: u32,
    },
    /// A kind, key or payload is over its limit.
    #[error(
        "the {what} is {}{bytes} bytes long, and the limit is {limit}",
        if *what == "payload" { "at least " } else { "" }
    )]
    TooLarge {
        /// `"kind"`, `"key"` or `"payload"`.
        what: &'static str,
        /// Its size. For a payload, the size at which serialisation stopped.
        bytes: usize,
        /// The most that is allowed.
        limit: usize,
    },
    /// An argument or a setting cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// [`schedule_all`](crate::Timers::schedule_all) failed after it had stored some timers.
    #[error("{cause} (the first {stored} timers were stored)")]
    Incomplete {
        /// How many timers, from the start of the iterator, are on disk.
        stored: usize,
        /// Why the rest were not stored.
        cause: Box<Error>,
    },
    /// Shutdown stopped waiting for this many handlers. Their timers run again when their leases
    /// end.
    #[error("{0} handlers were still running at shutdown")]
    StillRunning(usize),
    /// One of this crate's threads could not be started, or has ended.
    #[error("a timer thread is not running: {0}")]
    Thread(String),
}

impl Error {
    pub(crate) fn thread(cause: impl ToString) -> Self {
        Self::Thread(cause.to_string())
    }
}
