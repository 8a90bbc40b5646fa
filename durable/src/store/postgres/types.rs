//! Column types for which the client has none that fits.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Buf, BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

type Result<T> = std::result::Result<T, Box<dyn Error + Sync + Send>>;

/// A page number of four bytes and a slot of two.
const ADDRESS_BYTES: usize = 6;
/// From 1970 to 2000, which is PostgreSQL's epoch.
const EPOCH_OFFSET_MICROS: i64 = 946_684_800_000_000;

/// A `tid`: a row's position in its table.
#[derive(Debug)]
pub(super) struct Address(pub i64);

impl Address {
    pub fn from_page(page: i64) -> Self {
        Self(page << 16)
    }
}

impl FromSql<'_> for Address {
    fn from_sql(_: &Type, mut raw: &[u8]) -> Result<Self> {
        Ok(Self(raw.try_get_uint(ADDRESS_BYTES)? as i64))
    }

    accepts!(TID);
}

impl ToSql for Address {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull> {
        out.put_uint(self.0 as u64, ADDRESS_BYTES);
        Ok(IsNull::No)
    }

    accepts!(TID);
    to_sql_checked!();
}

/// Any `timestamptz`, the infinities included. A time before 1970 reads as 1970.
pub(super) struct Time(pub SystemTime);

impl FromSql<'_> for Time {
    fn from_sql(_: &Type, mut raw: &[u8]) -> Result<Self> {
        let micros = raw.try_get_i64()?.saturating_add(EPOCH_OFFSET_MICROS).max(0);
        Ok(Self(UNIX_EPOCH + Duration::from_micros(micros as u64)))
    }

    accepts!(TIMESTAMPTZ);
}
