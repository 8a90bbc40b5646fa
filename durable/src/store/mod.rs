//! What the timer logic asks of a database. A store moves rows and decides nothing.
//!
//! A row can be claimed once its *visible time* has come, unless its key is under a lease. Claiming
//! sets the lease's end and stamps the row with a token, so a lease that runs out is simply due
//! again. A parked row has no visible time. Every change that a claimant makes names its token.
//!
//! Replacing or cancelling a claimed row clears the token, so an old run can never touch a newer
//! timer, and moves the lease to the table of *detached leases*, so the two never run at once.

mod exchange;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod reads;
mod sql;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;

use std::time::SystemTime;

pub(crate) use self::exchange::*;
pub(crate) use self::reads::*;
use crate::clock::StoreReading;
use crate::error::Error;
use crate::write::Write;

/// Each call is one transaction, which is on disk when it returns `Ok`. A transaction that failed
/// never commits after a later one has begun.
pub(crate) trait Store {
    /// Applies the writes as if in order, and says for each whether it changed a row.
    fn write(&mut self, writes: &[&Write]) -> Result<(StoreReading, Vec<bool>), StoreError>;

    /// Applies a worker's updates, then makes its claims.
    fn exchange(&mut self, request: &Exchange) -> Result<Exchanged, StoreError>;

    /// Reads each kind's earliest visible time outside a lease.
    fn find_earliest(&mut self, kinds: &[&str]) -> Result<Earliest, Error>;

    /// Reads rows in the order of kind and key.
    fn read_page(&mut self, query: &PageQuery) -> Result<Page, Error>;

    /// Counts the rows in one part of the table. The first part is at position 0.
    fn count_rows(&mut self, position: i64) -> Result<Counts, Error>;

    /// Lists up to [`MAX_LISTED_KINDS`] kinds that have a row which is not parked.
    #[cfg(feature = "metrics")]
    fn list_kinds(&mut self) -> Result<Vec<String>, Error>;
}

pub(crate) type Earliest = (StoreReading, Vec<Option<SystemTime>>);

pub(crate) enum StoreError {
    /// Nothing can be written just now, and nothing was. The error is for a caller that gives up.
    Busy(Error),
    Failed(Error),
}

impl StoreError {
    pub fn into_error(self) -> Error {
        let (Self::Busy(error) | Self::Failed(error)) = self;
        error
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Whether opening may create or migrate the schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenMode {
    Migrate,
    Existing,
}

/// The scripts that bring a database at version `found` up to date. Script `n` makes version `n +
/// 1`, and version 0 is an empty database.
fn select_migrations(
    scripts: &'static [&'static str],
    found: u32,
    mode: OpenMode,
) -> Result<&'static [&'static str], Error> {
    let supported = scripts.len() as u32;
    match (scripts.get(found as usize..), mode) {
        (None, _) => Err(Error::NewerSchema { found, supported }),
        (Some(missing), OpenMode::Migrate) | (Some(missing @ []), _) => Ok(missing),
        _ if found == 0 => Err(Error::NotATimerStore("the database has no timer schema".into())),
        _ => Err(Error::Invalid(format!(
            "the timer database has schema version {found}, and this program needs version \
             {supported}: start a service of this release, which migrates it"
        ))),
    }
}
