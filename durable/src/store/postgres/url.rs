//! Rewrites a URL that libpq or sqlx accepts into one that `tokio-postgres` reads the same way.

use percent_encoding::percent_decode_str;

use crate::error::Error;

/// What `tokio-postgres` reads itself.
const CLIENT_OPTIONS: &str = "application_name channel_binding connect_timeout dbname host \
    hostaddr keepalives keepalives_idle keepalives_interval keepalives_retries load_balance_hosts \
    password port sslnegotiation target_session_attrs tcp_user_timeout user";
const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

/// One of [`CLIENT_OPTIONS`] or `options`, and its value, which is still percent-encoded.
type Parameter = (&'static str, String);

#[derive(Debug, Default, PartialEq)]
pub(super) struct TlsOptions {
    /// One of [`SSL_MODES`].
    pub ssl_mode: Option<String>,
    pub root_certificate: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
}

pub(super) fn create_url_error(cause: &str) -> Error {
    Error::Invalid(format!("the PostgreSQL connection string is not valid: {cause}"))
}

/// A `key=value` string is returned as it is.
pub(super) fn normalize_url(url: &str) -> Result<(String, TlsOptions), Error> {
    let Some(rest) = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://")) else {
        return Ok((url.to_owned(), TlsOptions::default()));
    };
    let (credentials, rest) = split_credentials(rest);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (mut address, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (mut parameters, tls_options) = parse_query(query)?;

    // The query overrides the host and the port, where the client would add a second host.
    let has_option =
        |parameters: &[(&str, String)], name| parameters.iter().any(|(n, _)| *n == name);
    if !address.contains(',')
        && (has_option(&parameters, "host") || has_option(&parameters, "port"))
    {
        let split = address.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (host, port) = split.unwrap_or((address, ""));
        for (name, value) in [("host", host.trim_matches(['[', ']'])), ("port", port)] {
            if !value.is_empty() && !has_option(&parameters, name) {
                parameters.push((name, value.to_owned()));
            }
        }
        address = "";
    }
    let query: Vec<_> = parameters.iter().map(|(name, value)| format!("{name}={value}")).collect();
    // The client takes the first `@` anywhere for the end of the credentials.
    let [credentials, rest] = [credentials, &format!("{address}/{database}?{}", query.join("&"))]
        .map(|part| part.replace('@', "%40"));
    let separator = if credentials.is_empty() { "" } else { "@" };
    Ok((format!("postgres://{credentials}{separator}{rest}"), tls_options))
}

/// A password may hold an unescaped `/`, `?` or `@`, and a query an unescaped `@`.
fn split_credentials(url: &str) -> (&str, &str) {
    let Some(first) = url.find('@') else { return ("", url) };
    let query = url[..first].split_once('/').and_then(|(_, path)| path.split_once('?'));
    if query.is_some_and(|(_, query)| query.contains('=')) {
        return ("", url);
    }
    let end = url[first..].find(['/', '?']).map_or(url.len(), |length| first + length);
    let last = url[..end].rfind('@').unwrap_or(first);
    (&url[..last], &url[last + 1..])
}

fn parse_query(query: &str) -> Result<(Vec<Parameter>, TlsOptions), Error> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (mut parameters, mut settings, mut tls) = (Vec::new(), Vec::new(), TlsOptions::default());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = decode(name);
        if let Some(name) = CLIENT_OPTIONS.split(' ').find(|known| *known == name) {
            parameters.push((name, value.to_owned()));
        } else if let Some(setting) =
            name.strip_prefix("options[").and_then(|n| n.strip_suffix(']'))
        {
            settings.push(format!("-c%20{setting}={}", value.replace("%20", "%5C%20")));
        } else {
            match name.as_str() {
                "options" => settings.push(value.to_owned()),
                "sslmode" | "ssl-mode" => tls.ssl_mode = Some(value.to_ascii_lowercase()),
                "sslrootcert" | "ssl-root-cert" | "ssl-ca" => {
                    tls.root_certificate = Some(decode(value));
                }
                "sslcert" | "ssl-cert" => tls.client_certificate = Some(decode(value)),
                "sslkey" | "ssl-key" => tls.client_key = Some(decode(value)),
                // We prepare no statements.
                "statement-cache-capacity" => {}
                // It may be the rest of a password that has an unescaped `?` or `&`.
                _ if query.contains('@')
                    || parameters.iter().any(|(name, _)| *name == "password") =>
                {
                    return Err(create_url_error(
                        "it has an unknown option, or a stray character in the password",
                    ));
                }
                _ => {
                    let name = name.escape_debug();
                    return Err(create_url_error(&format!("it has an unknown option `{name}`")));
                }
            }
        }
    }
    if tls.ssl_mode.as_deref().is_some_and(|ssl_mode| !SSL_MODES.contains(&ssl_mode)) {
        let cause = format!("`sslmode` must be one of {}", SSL_MODES.join(", "));
        return Err(create_url_error(&cause));
    }
    parameters.extend((!settings.is_empty()).then(|| ("options", settings.join("%20"))));
    Ok((parameters, tls))
}

#[cfg(test)]
mod tests {
    use tokio_postgres::Config;

    use super::*;

    #[test]
    fn url_means_what_it_does_to_sqlx() {
        let cases = [
            ("u:p@db/shop?statement-cache-capacity=0", "user=u password=p host=db port=5432"),
            ("u:p@ss@db:7/shop", "user=u password=p@ss host=db port=7"),
            ("u:p?s/s@db:7/shop", "user=u password=p?s/s host=db port=7"),
            ("db:7/shop?user=me@example", "user=me@example host=db port=7"),
            ("u@localhost:7/shop?host=/run/postgresql", "user=u host=/run/postgresql port=7"),
            ("u@[::1]/shop?port=7", "user=u host=::1 port=7"),
            ("a:1,b:2/shop?options[x]=1&options=-cy=2", "host=a,b port=1,2 options='-c x=1 -cy=2'"),
        ];
        for (url, expected) in cases {
            let (url, _) = normalize_url(&format!("postgres://{url}")).unwrap();
            let expected: Config = format!("dbname=shop {expected}").parse().unwrap();
            assert_eq!(url.parse::<Config>().unwrap(), expected, "{url}");
        }
    }

    #[test]
    fn unknown_option_is_named_unless_it_may_be_part_of_the_password() {
        let refuse = |query| normalize_url(&format!("postgres://db/shop?{query}")).unwrap_err();
        assert!(refuse("pool_size=5").to_string().ends_with("unknown option `pool_size`"));
        assert!(!refuse("password=a&secret=b").to_string().contains("secret"));
        assert!(!refuse("secret=c@db/shop").to_string().contains("secret"));
        assert!(refuse("sslmode=always").to_string().contains("`sslmode` must be one of"));
    }
}
