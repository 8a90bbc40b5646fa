//! Opening a SQLite file: checks, settings and migrations.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use file_id::{FileId, get_file_id};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::error::Error;
use crate::store::{OpenMode, select_migrations};

const MIGRATIONS: &[&str] =
    &[include_str!("../../../schema/sqlite-1.sql"), include_str!("../../../schema/sqlite-2.sql")];
/// Marks the file's header as ours.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"WhWk");
/// 3.51.3 fixed a race in the write-ahead log that could corrupt a file with several writers.
const MIN_SQLITE_VERSION: i32 = 3_051_003;
/// How long opening waits for another connection's write lock.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// Later waits poll the lock this often, to catch the gap between a busy writer's transactions.
/// SQLite's own handler backs off to 100 ms, and such a writer starves it.
const BUSY_POLL_INTERVAL: Duration = Duration::from_micros(100);
/// After this many polls the store's thread serves its other callers, and then tries again.
const MAX_BUSY_POLLS: i32 = 200;

pub(super) fn open_file(path: &Path, mode: OpenMode) -> Result<(Connection, OpenFiles), Error> {
    // Cargo's range ensures this, unless the build links the system's SQLite.
    if rusqlite::version_number() < MIN_SQLITE_VERSION {
        return Err(Error::Invalid(format!(
            "SQLite must be 3.51.3 or later, as earlier versions can corrupt the file, got {}",
            rusqlite::version()
        )));
    }
    // The bundled SQLite reads a name that starts with `file:` as a URI, whatever the flags.
    let looks_like_uri = path.as_os_str().as_encoded_bytes().starts_with(b"file:");
    let path = if looks_like_uri { &Path::new(".").join(path) } else { path };
    let mut flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, mode == OpenMode::Migrate);
    let mut connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(OPEN_TIMEOUT)?;
    // Before anything is written, so that a file that we refuse stays as it was.
    let is_current = find_migrations(&connection, mode)?.is_empty();
    // For a new file. With scattered keys each timer rewrites a page of the index, twice.
    connection.execute_batch("PRAGMA page_size = 2048")?;
    enable_write_ahead_log(&connection)?;
    // On macOS only `fullfsync` reaches the disk. The size limit gives back a log that a long
    // reader made grow. A long log is checkpointed with one write of each page that it repeats.
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 67108864; PRAGMA wal_autocheckpoint = 15000",
    )?;
    if !is_current {
        migrate(&mut connection)?;
    }
    // A read creates the log and its index.
    find_migrations(&connection, mode)?;
    connection.busy_handler(Some(|poll_count| {
        thread::sleep(BUSY_POLL_INTERVAL);
        poll_count < MAX_BUSY_POLLS
    }))?;
    let files = OpenFiles::identify(path).map_err(|cause| {
        Error::Unreachable(format!("the files of {} cannot be read: {cause}", path.display()))
    })?;
    Ok((connection, files))
}

pub(super) fn open_in_memory() -> Result<(Connection, OpenFiles), Error> {
    let mut connection = Connection::open_in_memory()?;
    migrate(&mut connection)?;
    Ok((connection, OpenFiles(Vec::new())))
}

/// The database, its log and the log's index. SQLite goes on writing to them if they are deleted.
pub(super) struct OpenFiles(Vec<(PathBuf, FileId)>);

impl OpenFiles {
    fn identify(path: &Path) -> std::io::Result<Self> {
        let database = fs::canonicalize(path)?.into_os_string();
        let identify = |suffix| {
            let mut path = database.clone();
            path.push(suffix);
            get_file_id(&path).map(|id| (path.into(), id))
        };
        ["", "-wal", "-shm"].into_iter().map(identify).collect::<Result<_, _>>().map(Self)
    }

    pub fn check_unmoved(&self) -> Result<(), Error> {
        match self.0.iter().find(|(path, id)| get_file_id(path).ok() != Some(*id)) {
            None => Ok(()),
            Some((path, _)) => Err(Error::Database(format!(
                "{} was deleted, moved or replaced while the store was open: open it again",
                path.display()
            ))),
        }
    }
}

fn enable_write_ahead_log(connection: &Connection) -> Result<(), Error> {
    let deadline = Instant::now() + OPEN_TIMEOUT;
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0)) {
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => {
                return Err(Error::Invalid("durable timers need a file on a local disk".into()));
            }
            // The switch upgrades a read lock, for which SQLite skips the busy timeout.
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(5));
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn migrate(connection: &mut Connection) -> Result<(), Error> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Read again under the lock: another process may have got here first.
    for script in find_migrations(&transaction, OpenMode::Migrate)? {
        transaction.execute_batch(script)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    Ok(transaction.commit()?)
}

fn find_migrations(
    connection: &Connection,
    mode: OpenMode,
) -> Result<&'static [&'static str], Error> {
    let header = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                  FROM pragma_application_id, pragma_user_version";
    match connection.query_row(header, [], |row| <(i32, i32, i64)>::try_from(row))? {
        (0, 0, 0) => select_migrations(MIGRATIONS, 0, mode),
        (APPLICATION_ID, version @ 1.., _) => select_migrations(MIGRATIONS, version as u32, mode),
        _ => Err(Error::NotATimerStore("the file is another application's SQLite database".into())),
    }
}
