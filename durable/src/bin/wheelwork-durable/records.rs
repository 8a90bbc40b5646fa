//! The fields that each subcommand prints.

use std::time::SystemTime;

use serde_json::{Value, json};
use wheelwork_durable::{KindStats, TimerInfo};

use crate::output::Record;

pub fn describe_kind(stats: &KindStats) -> Record {
    vec![
        ("kind", json!(stats.kind)),
        ("waiting", json!(stats.waiting)),
        ("due", json!(stats.due)),
        ("running", json!(stats.running)),
        ("parked", json!(stats.parked)),
        ("oldest_due", stats.oldest_due.map_or(Value::Null, format_time)),
    ]
}

/// The fields that fit a table's row.
pub fn summarize_timer(timer: &TimerInfo) -> Record {
    vec![
        ("kind", json!(timer.kind)),
        ("key", json!(timer.key)),
        ("state", json!(timer.state.to_string())),
        ("due", format_time(timer.due)),
        ("attempts", json!(timer.attempts)),
        ("last_error", json!(timer.last_error)),
    ]
}

pub fn describe_timer(timer: &TimerInfo) -> Record {
    let mut record = summarize_timer(timer);
    record.extend([
        ("seconds_left", json!(timer.time_left.as_secs())),
        ("recurrence", json!(timer.recurrence)),
        // As text, which is exact, and also holds a payload that a worker could not parse.
        ("payload", json!(timer.payload)),
    ]);
    record
}

pub fn describe_change(kind: &str, key: &str, result: &str) -> Record {
    vec![("kind", json!(kind)), ("key", json!(key)), ("result", json!(result))]
}

/// RFC 3339 in UTC, or null beyond the year 9999.
fn format_time(time: SystemTime) -> Value {
    jiff::Timestamp::try_from(time).map_or(Value::Null, |time| json!(format!("{time:.3}")))
}
