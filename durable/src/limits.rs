//! What a timer may hold. `wheelwork.schedule` in `schema/` enforces the same limits.

use crate::error::Error;

/// The longest kind, in bytes.
pub const MAX_KIND_BYTES: usize = 128;
/// The longest key, in bytes.
pub const MAX_KEY_BYTES: usize = 512;
/// The largest payload, in bytes of JSON.
pub const MAX_PAYLOAD_BYTES: usize = 64 * 1024;
/// The deepest nesting of arrays and objects that `serde_json` reads.
pub(crate) const MAX_PAYLOAD_DEPTH: usize = 127;
const MAX_REASON_CHARS: usize = 1000;

pub(crate) fn check_kind(kind: &str) -> Result<String, Error> {
    if kind.is_empty() {
        return Err(Error::Invalid("the kind is empty".into()));
    }
    check_name("kind", kind, MAX_KIND_BYTES)
}

pub(crate) fn check_key(key: &str) -> Result<String, Error> {
    check_name("key", key, MAX_KEY_BYTES)
}

/// Makes any text fit to store as the reason for a failure, since there is nobody to refuse it to.
pub(crate) fn truncate_reason(reason: &str) -> String {
    let replace_nul = |c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c };
    reason.chars().take(MAX_REASON_CHARS).map(replace_nul).collect()
}

fn check_name(what: &'static str, name: &str, limit: usize) -> Result<String, Error> {
    if name.len() > limit {
        return Err(Error::TooLarge { what, bytes: name.len(), limit });
    }
    // PostgreSQL's text cannot hold it, and both stores accept the same timers.
    if name.contains('\0') {
        return Err(Error::Invalid(format!("the {what} contains a NUL character")));
    }
    Ok(name.to_owned())
}
