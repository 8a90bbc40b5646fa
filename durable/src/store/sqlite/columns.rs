//! Reads columns so that no value which another program stored can fail a whole query.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Result, Row};

pub(super) fn get_bytes<'a>(row: &'a Row, index: usize) -> Result<&'a [u8]> {
    Ok(row.get_ref(index)?.as_bytes()?)
}

pub(super) fn get_text(row: &Row, index: usize) -> Result<Option<String>> {
    let bytes = row.get_ref(index)?.as_bytes_or_null()?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

pub(super) fn get_time(row: &Row, index: usize) -> Result<Option<SystemTime>> {
    let micros: Option<i64> = row.get(index)?;
    Ok(micros.map(|micros| UNIX_EPOCH + Duration::from_micros(micros.max(0) as u64)))
}

pub(super) fn get_count(row: &Row, index: usize) -> Result<u32> {
    Ok(row.get::<_, i64>(index)?.clamp(0, i32::MAX.into()) as u32)
}
