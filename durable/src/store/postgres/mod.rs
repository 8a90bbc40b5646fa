//! The PostgreSQL store: each batch travels as arrays, and claims skip what others have locked.

pub(crate) mod config;
mod connection;
pub(crate) mod errors;
mod exchange;
mod hosts;
mod schema;
mod session;
pub(crate) mod sql;
mod statement;
#[cfg(feature = "rustls")]
pub(crate) mod tls;
mod types;
mod url;
pub(crate) mod writes;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use self::connection::{Access, Committed, Connection};
use self::exchange::{build_first_visible, read_first_visible, run_exchange};
use self::session::Connector;
pub use self::session::Tls;
use self::statement::Statement;
use self::types::{Address, Time};
use self::writes::{build_write, group_writes, read_changed};
use super::{
    Counts, Earliest, Exchange, Exchanged, Page, PageQuery, RowGroup, Store, StoreError, StoredRow,
};
use crate::clock::StoreReading;
use crate::error::Error;
use crate::info::State;
use crate::write::Write;

/// Up to about 30,000 rows.
const PAGES_PER_COUNT: i64 = 500;

pub(crate) struct Postgres(Connection);

impl Postgres {
    pub fn open(connector: Connector<impl Tls>) -> Result<Self, Error> {
        Connection::open(connector).map(Self)
    }

    fn read(&mut self, statements: Vec<Statement>) -> Result<Committed, Error> {
        self.0.transact(Access::Read, |_| statements).map_err(StoreError::into_error)
    }
}

impl Store for Postgres {
    fn write(&mut self, writes: &[&Write]) -> Result<(StoreReading, Vec<bool>), StoreError> {
        let groups = group_writes(writes);
        let committed = self.0.transact(Access::Write, |now| {
            let select =
                |indices: &Vec<usize>| indices.iter().map(|&i| writes[i]).collect::<Vec<_>>();
            groups.iter().map(|indices| build_write(&select(indices), now)).collect()
        })?;
        Ok((committed.reading, read_changed(writes, &groups, &committed.results)))
    }

    fn exchange(&mut self, request: &Exchange) -> Result<Exchanged, StoreError> {
        run_exchange(&mut self.0, request)
    }

    fn find_earliest(&mut self, kinds: &[&str]) -> Result<Earliest, Error> {
        let committed = self.read(vec![build_first_visible(kinds.iter().copied(), false)])?;
        Ok((committed.reading, read_first_visible(&committed.results[0]).collect()))
    }

    fn read_page(&mut self, query: &PageQuery) -> Result<Page, Error> {
        let is_parked = query.state == Some(State::Parked);
        let select = Statement::new(if is_parked { sql::READ_PARKED_PAGE } else { sql::READ_PAGE })
            .bind(Type::TEXT, String::from_utf8_lossy(&query.start.0))
            .bind(Type::TEXT, String::from_utf8_lossy(&query.start.1))
            .bind(Type::TEXT, query.state.map(|state| state.to_string()))
            .bind(Type::INT8, query.scan_limit)
            .bind(Type::INT8, query.row_limit as i64);
        let read_row = |row: &Row| StoredRow {
            name: (row.get::<_, String>(0).into(), row.get::<_, String>(1).into()),
            state: row.get(2),
            due: row.get::<_, Time>(3).0,
            visible: row.get::<_, Option<Time>>(4).map(|time| time.0),
            attempts: row.get::<_, i32>(5).max(0) as u32,
            last_error: row.get(6),
            payload: row.get(7),
            recurrence: row.get(8),
        };
        let Committed { reading, results, .. } = self.read(vec![select])?;
        Ok(Page { now: reading.store, rows: results[0].iter().map(read_row).collect() })
    }

    fn count_rows(&mut self, first_page: i64) -> Result<Counts, Error> {
        let end_page = first_page + PAGES_PER_COUNT;
        let count = Statement::new(sql::COUNT_ROWS)
            .bind(Type::TID, Address::from_page(first_page))
            .bind(Type::TID, Address::from_page(end_page));
        let results = self.read(vec![count, Statement::new(sql::COUNT_PAGES)])?.results;
        let read_group = |row: &Row| RowGroup {
            kind: row.get(0),
            state: row.get(1),
            row_count: row.get::<_, i64>(2) as u64,
            first_visible: row.get::<_, Option<Time>>(3).map(|time| time.0),
        };
        Ok(Counts {
            groups: results[0].iter().map(read_group).collect(),
            next_position: (end_page < results[1][0].get::<_, i64>(0)).then_some(end_page),
        })
    }

    #[cfg(feature = "metrics")]
    fn list_kinds(&mut self) -> Result<Vec<String>, Error> {
        let select = Statement::new(sql::LIST_KINDS).bind(Type::INT8, super::MAX_LISTED_KINDS);
        Ok(self.read(vec![select])?.results[0].iter().map(|row| row.get(0)).collect())
    }
}
