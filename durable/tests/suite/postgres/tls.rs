//! TLS from the URL, against a server whose certificate is for `localhost`.

use wheelwork_durable::Timers;

use crate::database::{Database, HOUR, KIND, build_url};

/// Whether the connection is encrypted, or the error's text. `DIR` in `query` holds the certificates.
fn connect(database: &Database, host: &str, query: &str) -> Result<bool, String> {
    let url = build_url("WHEELWORK_POSTGRES", database.name.as_ref().unwrap());
    let (directory, name) = (std::env::var("WHEELWORK_CLUSTER").unwrap(), fastrand::u64(..));
    let url = format!("{}?application_name={name}&{query}", url.replace("127.0.0.1", host));
    let timers = Timers::connect(&url.replace("DIR", &directory)).map_err(|it| it.to_string())?;
    timers.schedule(KIND, "a", HOUR, "").unwrap();
    let is_encrypted = database.sql().texts(&format!(
        "SELECT ssl::text FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'"
    ));
    Ok(is_encrypted == ["true"])
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn sslmode_means_what_it_does_to_libpq() {
    const WRONG_NAME: &str = "certificate not valid for name";
    let database = Database::new();
    let cases = [
        ("localhost", "sslmode=verify-full&sslrootcert=DIR/authority.crt", Ok(true)),
        ("localhost", "ssl-mode=VERIFY-FULL&ssl-ca=DIR/authority.crt", Ok(true)),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=DIR/authority.crt", Err(WRONG_NAME)),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=DIR/authority.crt", Ok(true)),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=DIR/other-authority.crt",
            Err("UnknownIssuer"),
        ),
        (
            "localhost",
            "sslmode=verify-ca&sslrootcert=DIR/other-authority.crt",
            Err("UnknownIssuer"),
        ),
        ("localhost", "sslmode=require&sslrootcert=DIR/other-authority.crt", Err("UnknownIssuer")),
        ("localhost", "sslmode=verify-full", Err("UnknownIssuer")),
        ("localhost", "sslrootcert=system", Err("UnknownIssuer")),
        ("localhost", "sslrootcert=system&sslmode=require", Err("needs `sslmode=verify-full`")),
        ("localhost", "sslmode=verify-ca", Err("needs a file in `sslrootcert`")),
        (
            "localhost",
            "sslmode=verify-ca&sslrootcert=DIR/absent",
            Err("`sslrootcert` cannot be used"),
        ),
        ("127.0.0.1", "sslmode=require", Ok(true)),
        ("127.0.0.1", "", Ok(true)),
        ("127.0.0.1", "sslmode=prefer&sslrootcert=DIR/other-authority.crt", Ok(false)),
        ("127.0.0.1", "sslmode=allow", Ok(false)),
        ("127.0.0.1", "sslmode=disable", Ok(false)),
    ];
    for (host, query, expected) in cases {
        match (connect(&database, host, query), expected) {
            (Err(message), Err(cause)) => assert!(message.contains(cause), "{query}: {message}"),
            (actual, expected) => assert_eq!(actual, expected.map_err(String::from), "{query}"),
        }
    }
}

#[test]
#[ignore = "needs tests/postgres.sh"]
fn role_that_needs_tls_and_a_certificate_can_connect() {
    let database = Database::new();
    database.sql().execute("DROP ROLE IF EXISTS certified; CREATE ROLE certified LOGIN SUPERUSER");
    database.open();
    let query = "user=certified&sslmode=allow&sslcert=DIR/client.crt&sslkey=DIR/client.key";
    assert_eq!(connect(&database, "127.0.0.1", query), Ok(true));
    let refusal = connect(&database, "127.0.0.1", "user=certified&sslmode=require").unwrap_err();
    assert!(refusal.starts_with("authentication"), "{refusal}");
}
