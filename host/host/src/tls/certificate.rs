//! Reads the server's certificate and private key from their PEM files, and checks that they can be served.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use purser_core::Timestamp;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::{self, Decode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::time::Time;

use super::TlsFiles;
use super::names::Names;
use crate::home::Home;

/// Renewal tools begin a month before the end, so a certificate with less than this left was probably missed.
const EXPIRY_WARNING: Duration = Duration::from_hours(14 * 24);

/// The files that `server.tls` names cannot be served. An operator must replace them, or correct the setting.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {path}, which server.tls.{setting} names: {cause}")]
    Unreadable { setting: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{0} has no certificate; set server.tls.cert to a PEM file with the server's certificate, followed \
         by its chain"
    )]
    NoCertificate(PathBuf),
    #[error(
        "{0} has no private key; set server.tls.key to a PEM file with a key that has no passphrase"
    )]
    NoKey(PathBuf),
    /// The parser's own error is left out, because it may quote a line of the key.
    #[error("{path}, which server.tls.{setting} names, is damaged or only partly written")]
    Damaged { setting: &'static str, path: PathBuf },
    #[error("the first certificate in {path}, which server.tls.cert names, is malformed: {cause}")]
    Malformed { path: PathBuf, cause: der::Error },
    #[error(
        "the key in {key} does not belong to the first certificate in {cert}; correct server.tls, and put \
         the server's own certificate before its chain"
    )]
    Mismatch { cert: PathBuf, key: PathBuf },
    #[error(
        "the pair in server.tls cannot be used ({0}); it must be an X.509 version 3 certificate, with a key \
         that is RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519"
    )]
    Unsupported(rustls::Error),
    #[error("the certificate in server.tls expired at {0}; renew it")]
    Expired(Timestamp),
    #[error("the certificate in server.tls is not valid before {0}; check this machine's clock")]
    NotYetValid(Timestamp),
}

/// The content of both files at one moment. It has no `Debug`, since it holds the private key.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct PemPair {
    /// The paths are absolute.
    paths: TlsFiles,
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl PemPair {
    /// Follows symbolic links anew at each call, because certbot and Kubernetes renew by replacing a link.
    pub(super) fn read(home: &Home, files: &TlsFiles) -> Result<Self, TlsError> {
        let read = |setting, path: &PathBuf| {
            fs::read(path).map_err(|cause| TlsError::Unreadable {
                setting,
                path: path.clone(),
                cause,
            })
        };
        let paths =
            TlsFiles { cert: home.root().join(&files.cert), key: home.root().join(&files.key) };
        Ok(Self { cert: read("cert", &paths.cert)?, key: read("key", &paths.key)?, paths })
    }

    pub(super) fn parse(&self) -> Result<Certificate, TlsError> {
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(without_byte_order_mark(&self.cert)).collect();
        let chain = chain
            .map_err(|_| TlsError::Damaged { setting: "cert", path: self.paths.cert.clone() })?;
        let leaf = chain.first().ok_or_else(|| TlsError::NoCertificate(self.paths.cert.clone()))?;
        let malformed = |cause| TlsError::Malformed { path: self.paths.cert.clone(), cause };
        let leaf = x509_cert::Certificate::from_der(leaf).map_err(malformed)?.tbs_certificate;
        let alt_names = leaf.get::<SubjectAltName>().map_err(malformed)?;
        Ok(Certificate {
            acceptor: self.acceptor(chain)?,
            names: Names::new(&alt_names.map(|(_, names)| names.0).unwrap_or_default()),
            not_before: timestamp(leaf.validity.not_before),
            not_after: timestamp(leaf.validity.not_after),
        })
    }

    fn acceptor(&self, chain: Vec<CertificateDer<'static>>) -> Result<TlsAcceptor, TlsError> {
        let key = match PrivateKeyDer::from_pem_slice(without_byte_order_mark(&self.key)) {
            Ok(key) => key,
            Err(pem::Error::NoItemsFound) => return Err(TlsError::NoKey(self.paths.key.clone())),
            Err(_) => {
                return Err(TlsError::Damaged { setting: "key", path: self.paths.key.clone() });
            }
        };
        // The ring provider is deprecated for lacking post-quantum key exchange.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let mut config = config.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                TlsError::Mismatch { cert: self.paths.cert.clone(), key: self.paths.key.clone() }
            }
            error => TlsError::Unsupported(error),
        })?;
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        Ok(TlsAcceptor::from(Arc::new(config)))
    }
}

fn without_byte_order_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millis(0) + time.to_unix_duration()
}

/// A certificate with its private key, ready to be served.
#[derive(Clone)]
pub(crate) struct Certificate {
    pub(crate) acceptor: TlsAcceptor,
    pub(crate) names: Names,
    not_before: Timestamp,
    pub(crate) not_after: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Validity {
    Valid,
    ExpiresSoon,
}

impl Certificate {
    pub(crate) fn read(home: &Home, files: &TlsFiles) -> Result<Self, TlsError> {
        PemPair::read(home, files)?.parse()
    }

    /// Fails if clients would refuse the certificate for its dates.
    pub(crate) fn validity(&self, now: Timestamp) -> Result<Validity, TlsError> {
        if now < self.not_before {
            Err(TlsError::NotYetValid(self.not_before))
        } else if now > self.not_after {
            Err(TlsError::Expired(self.not_after))
        } else if now + EXPIRY_WARNING > self.not_after {
            Ok(Validity::ExpiresSoon)
        } else {
            Ok(Validity::Valid)
        }
    }

    pub(crate) fn expiry_warning(&self) -> String {
        format!("the certificate in server.tls expires at {}; renew it", self.not_after)
    }
}
