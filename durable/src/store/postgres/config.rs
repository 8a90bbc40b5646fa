//! Reads a connection string, without letting its password into an error.

use std::error::Error as _;

use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::session::Connector;
use super::url::{TlsOptions, create_url_error, normalize_url};
use crate::error::Error;
use crate::store::OpenMode;

/// For a connector of the caller's, which does its own verification.
pub(crate) fn parse_with_tls<T>(url: &str, tls: T, mode: OpenMode) -> Result<Connector<T>, Error> {
    let (mut config, options) = parse_config(url)?;
    let unsupported = |option: &str| {
        create_url_error(&format!(
            "`{option}` needs `Timers::connect` and the feature `rustls`; a connector that is \
             passed to `open_postgres` has its own settings"
        ))
    };
    let TlsOptions { ssl_mode, root_certificate, client_certificate, client_key } = options;
    let files = [
        ("sslrootcert", root_certificate),
        ("sslcert", client_certificate),
        ("sslkey", client_key),
    ];
    if let Some((option, _)) = files.iter().find(|(_, path)| path.is_some()) {
        return Err(unsupported(option));
    }
    match ssl_mode.as_deref() {
        None => {}
        Some("disable") => _ = config.ssl_mode(SslMode::Disable),
        Some("allow" | "prefer") => _ = config.ssl_mode(SslMode::Prefer),
        Some("require") => _ = config.ssl_mode(SslMode::Require),
        Some(ssl_mode) => return Err(unsupported(&format!("sslmode={ssl_mode}"))),
    }
    Ok(Connector { config, tls, fallback_ssl_mode: None, mode })
}

pub(super) fn parse_config(url: &str) -> Result<(Config, TlsOptions), Error> {
    let (url, tls_options) = normalize_url(url)?;
    let mut config: Config = url.parse().map_err(|error| convert_parse_error(&error))?;
    refuse_stray_password(&config)?;
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        return Err(create_url_error("it has no `host`"));
    }
    // Timers cannot use a standby, wherever it is in the list of hosts.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    Ok((config, tls_options))
}

/// Keeps only the parser's message that names a known option. The others can quote a piece of a
/// badly escaped password.
fn convert_parse_error(error: &tokio_postgres::Error) -> Error {
    let cause = error
        .source()
        .map(ToString::to_string)
        .filter(|cause| cause.starts_with("invalid value for option"));
    create_url_error(cause.as_deref().unwrap_or("it has an unknown option or a stray character"))
}

/// In `user= password=x` or `/shop&password=x` the password is read as part of another value, which
/// the server could quote or log. These are all the options that take free text.
fn refuse_stray_password(config: &Config) -> Result<(), Error> {
    let hosts = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => ("host", Some(name.as_str())),
        #[cfg(unix)]
        Host::Unix(path) => ("host", path.to_str()),
    });
    let others = [
        ("user", config.get_user()),
        ("dbname", config.get_dbname()),
        ("options", config.get_options()),
        ("application_name", config.get_application_name()),
    ];
    match hosts.chain(others).find(|(_, value)| value.is_some_and(holds_password)) {
        Some((option, _)) => Err(create_url_error(&format!("`{option}` runs into the password"))),
        None => Ok(()),
    }
}

/// Looks for both spellings: `password=x`, and `://user:x@`.
fn holds_password(value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    let login = value.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':'))
        || value.split("password").skip(1).any(|rest| rest.trim_start().starts_with('='))
}
