//! The client's errors as ours.

use std::error::Error as _;

use tokio_postgres::error::{Severity, SqlState};

use crate::error::Error;

fn describe_error(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        // Without the detail, which can quote a row.
        (Some(report), _) => match report.hint() {
            Some(hint) => format!("{} ({hint})", report.message()),
            None => report.message().to_owned(),
        },
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// A statement's error, by its SQLSTATE. A caller's transaction may need the code to retry.
pub(crate) fn convert_statement_error(code: &str, message: &str) -> Error {
    match SqlState::from_code(code) {
        SqlState::LOCK_NOT_AVAILABLE | SqlState::T_R_DEADLOCK_DETECTED => Error::Locked,
        SqlState::INVALID_SCHEMA_NAME | SqlState::UNDEFINED_FUNCTION => Error::NotATimerStore(
            format!("{message}: open the store once, which creates or migrates its schema"),
        ),
        _ => Error::Database(format!("{message} (SQLSTATE {code})")),
    }
}

pub(super) fn convert_connect_error(error: &tokio_postgres::Error) -> Error {
    let message = describe_error(error);
    let is_authentication = match error.code() {
        // PgBouncer reports a wrong password as a protocol violation.
        Some(code) => code.code().starts_with("28") || message.contains("authentication failed"),
        None => message.ends_with("password missing"),
    };
    if is_authentication { Error::Authentication(message) } else { Error::Unreachable(message) }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(report) if report.parsed_severity() == Some(Severity::Error) => {
                convert_statement_error(report.code().code(), &describe_error(&error))
            }
            _ => Self::Unreachable(describe_error(&error)),
        }
    }
}
