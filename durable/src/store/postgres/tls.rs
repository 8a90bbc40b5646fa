//! A rustls connector that does what a URL's `sslmode` means to libpq.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::config::parse_config;
use super::session::Connector;
use super::url::{TlsOptions, create_url_error};
use crate::error::Error;
use crate::store::OpenMode;

pub(crate) fn parse_with_rustls(
    url: &str,
    mode: OpenMode,
) -> Result<Connector<MakeRustlsConnect>, Error> {
    let (mut config, options) = parse_config(url)?;
    let has_system_roots = options.root_certificate.as_deref() == Some("system");
    let default_ssl_mode = if has_system_roots { "verify-full" } else { "prefer" };
    let ssl_mode = options.ssl_mode.as_deref().unwrap_or(default_ssl_mode);
    if has_system_roots && ssl_mode != "verify-full" {
        return Err(create_url_error("`sslrootcert=system` needs `sslmode=verify-full`"));
    }
    let (first, fallback_ssl_mode) = match ssl_mode {
        "disable" => (SslMode::Disable, None),
        "allow" => (SslMode::Disable, Some(SslMode::Require)),
        "prefer" => (SslMode::Prefer, Some(SslMode::Disable)),
        _ => (SslMode::Require, None),
    };
    config.ssl_mode(first);
    let tls = MakeRustlsConnect::new(create_client_config(ssl_mode, &options)?);
    Ok(Connector { config, tls, fallback_ssl_mode, mode })
}

fn create_client_config(ssl_mode: &str, options: &TlsOptions) -> Result<ClientConfig, Error> {
    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = Verifier {
        roots: load_roots(ssl_mode, options.root_certificate.as_deref())?,
        checks_host_name: ssl_mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (&options.client_certificate, &options.client_key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let chain = load_certificates("sslcert", certificate.into())?;
            let key = PrivateKeyDer::from_pem_file(key).map_err(convert_file_error("sslkey"))?;
            builder.with_client_auth_cert(chain, key).map_err(convert_file_error("sslkey"))?
        }
        _ => return Err(create_url_error("`sslcert` and `sslkey` must be given together")),
    };
    // `sslnegotiation=direct` requires it.
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(config)
}

/// `None` means that the server's certificate is not verified.
fn load_roots(ssl_mode: &str, path: Option<&str>) -> Result<Option<RootCertStore>, Error> {
    let default_path = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
    let path = path.map(PathBuf::from).or(default_path.filter(|path| path.exists()));
    let certificates = match (ssl_mode, path.filter(|path| path != "system")) {
        ("disable", _) => return Ok(None),
        (_, Some(path)) => load_certificates("sslrootcert", path)?,
        ("verify-full", None) => rustls_native_certs::load_native_certs().certs,
        // Anybody can get a certificate from a public authority, for a name of their own.
        ("verify-ca", None) => {
            return Err(create_url_error("`sslmode=verify-ca` needs a file in `sslrootcert`"));
        }
        _ => return Ok(None),
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err(create_url_error("`sslrootcert`, or the system, has no root certificate"));
    }
    Ok(Some(roots))
}

fn load_certificates(option: &str, path: PathBuf) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    certificates.map_err(convert_file_error(option))
}

fn convert_file_error<E: Display>(option: &str) -> impl FnOnce(E) -> Error {
    move |cause| create_url_error(&format!("the file in `{option}` cannot be used: {cause}"))
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_host_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, algorithms) =
                (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            if self.checks_host_name {
                verify_server_name(&parsed, host_name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
