//! Parses the database's URL and sets up TLS. No error quotes the URL, which may hold a password.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::error::describe;
use super::verifier::AnyHostName;

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("write the URL as postgres://USER:PASSWORD@HOST/DATABASE")]
    Scheme,
    #[error("{}", describe(.0))]
    Syntax(tokio_postgres::Error),
    #[error("the URL names no host")]
    NoHost,
    #[error("sslmode must be verify-full, verify-ca, require, prefer, allow or disable")]
    SslMode,
    #[error("sslrootcert, {}, cannot be used: {cause}", file.display())]
    UnreadableRoots { file: PathBuf, cause: pem::Error },
    #[error("sslrootcert, {}, cannot be used: it holds no certificate in PEM", .0.display())]
    NoRoots(PathBuf),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

#[derive(Debug, Clone)]
pub struct Address {
    pub(super) config: Config,
    /// The maximum number of connections that one process opens.
    pub(super) connections: NonZeroU16,
    /// A file of root certificates, which replace the system's.
    roots: Option<PathBuf>,
    /// True if the certificate must name the host.
    checks_name: bool,
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

impl Address {
    /// Parses a libpq-style URL. `password` is used if the URL has none, and a relative
    /// `sslrootcert` starts at `folder`.
    pub fn parse(
        url: &str,
        password: Option<String>,
        folder: &Path,
        connections: NonZeroU16,
    ) -> Result<Self, AddressError> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err(AddressError::Scheme);
        }
        // The driver does not support `sslmode` and `sslrootcert` as libpq does, so this code does.
        let value = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .find(|(key, _)| key == name)
                .map(|(_, value)| value.into_owned())
        };
        let is_for_driver =
            |pair: &&str| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert=");
        let rest = Vec::from_iter(query.split('&').filter(is_for_driver)).join("&");
        let mut config: Config = format!("{base}?{rest}").parse().map_err(AddressError::Syntax)?;
        if config.get_hosts().is_empty() {
            return Err(AddressError::NoHost);
        }
        let roots =
            value("sslrootcert").filter(|file| file != "system").map(|file| folder.join(file));
        let is_on_this_machine = config.get_hosts().iter().all(is_local)
            && config.get_hostaddrs().iter().all(|ip| ip.is_loopback());
        let (mode, checks_name) = match value("sslmode").as_deref() {
            Some("disable") => (SslMode::Disable, true),
            None | Some("allow") if is_on_this_machine && roots.is_none() => {
                (SslMode::Disable, true)
            }
            Some("prefer") if is_on_this_machine => (SslMode::Prefer, false),
            // Anyone can get a certificate from a public authority, so with the system's roots the
            // name is checked too.
            Some("verify-ca") => (SslMode::Require, roots.is_none()),
            // Across a network TLS is required, or an attacker could force a fallback to plaintext.
            None | Some("allow" | "prefer" | "require" | "verify-full") => (SslMode::Require, true),
            Some(_) => return Err(AddressError::SslMode),
        };
        config.ssl_mode(mode);
        if let Some(password) = password.filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("purser");
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(2));
        }
        // Only a primary is accepted, because a standby's view of a revocation or of the kill
        // switch could be stale.
        config
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .keepalives_idle(Duration::from_secs(30));
        Ok(Self { config, connections, roots, checks_name })
    }

    pub(super) fn tls(&self) -> Result<MakeRustlsConnect, AddressError> {
        // The `ring` provider is deprecated because it lacks post-quantum key exchange.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let any_name = |roots| Arc::new(AnyHostName { roots, algorithms });
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut roots = RootCertStore::empty();
        let builder = match &self.roots {
            _ if self.config.get_ssl_mode() == SslMode::Disable => {
                builder.with_root_certificates(roots)
            }
            Some(file) => {
                let found = CertificateDer::pem_file_iter(file)
                    .map_err(|cause| AddressError::UnreadableRoots { file: file.clone(), cause })?;
                if roots.add_parsable_certificates(found.flatten()).0 == 0 {
                    return Err(AddressError::NoRoots(file.clone()));
                }
                if self.checks_name {
                    builder.with_root_certificates(roots)
                } else {
                    builder.dangerous().with_custom_certificate_verifier(any_name(Some(roots)))
                }
            }
            None if !self.checks_name => {
                builder.dangerous().with_custom_certificate_verifier(any_name(None))
            }
            None => builder.with_platform_verifier()?,
        };
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<Config, AddressError> {
        Address::parse(url, Some("given".into()), Path::new("/"), NonZeroU16::MAX)
            .map(|address| address.config)
    }

    #[test]
    fn only_a_local_server_is_reached_without_tls_by_default() {
        for (url, mode) in [
            ("postgres://u@localhost/d", SslMode::Disable),
            ("postgresql://u@[::1]:5433/d", SslMode::Disable),
            ("postgres:///d?host=/run/postgresql&user=u", SslMode::Disable),
            ("postgres://u@db.example/d", SslMode::Require),
            ("postgres://u@localhost/d?sslmode=prefer", SslMode::Prefer),
            ("postgres://u@db.example/d?sslmode=prefer", SslMode::Require),
            ("postgres://u@db.example/d?sslmode=allow", SslMode::Require),
            ("postgres://u@localhost,db.example/d", SslMode::Require),
            ("postgres://u@localhost/d?sslrootcert=ca.pem", SslMode::Require),
            ("postgres://u@db.example/d?application_name=a&sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(parse(url).unwrap().get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_password_is_decoded_and_no_error_quotes_it() {
        assert_eq!(parse("postgres://u:a%40b@h/d").unwrap().get_password(), Some(&b"a@b"[..]));
        assert_eq!(parse("postgres://u@h/d").unwrap().get_password(), Some(&b"given"[..]));
        for url in [
            "mysql://u:s3cret@h/d",
            "postgres://u:s3cret@h/d?sslmode=maybe",
            "postgres://u:s3cret@h:x/d",
            "postgres://u:s3cret@h/d?typo=1",
        ] {
            assert!(!parse(url).unwrap_err().to_string().contains("s3cret"), "{url}");
        }
    }
}
