//! HTTPS for the server: the `server.tls` setting, its certificate, and when plain HTTP is allowed in its place.

mod certificate;
mod names;
mod renewal;

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Deserialize;

pub use self::certificate::TlsError;
pub(crate) use self::certificate::{Certificate, Validity};
pub(crate) use self::renewal::Renewal;
use crate::config::Config;
use crate::home::Home;

/// The `server.tls` setting. A relative path starts at the home (Purser's data directory).
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { cert = "PATH", key = "PATH" }"#)]
pub(crate) struct TlsFiles {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

/// What keeps the tokens that are sent to a listener from being read on the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protection {
    Tls,
    Loopback,
    /// The operator has said that a proxy in front serves HTTPS.
    Proxy,
    /// Nothing is known to. The home was made by release 0.1.0, whose servers must keep starting.
    Unknown,
    /// Nothing does, so the server must not start.
    Missing,
}

impl Protection {
    pub(crate) fn of(home: &Home, config: &Config, address: SocketAddr) -> Self {
        let server = &config.server;
        if server.tls.is_some() {
            Self::Tls
        } else if address.ip().to_canonical().is_loopback() {
            Self::Loopback
        } else if server.behind_proxy || server.has_https_url() {
            Self::Proxy
        } else if home.tls_marker().exists() {
            Self::Missing
        } else {
            Self::Unknown
        }
    }
}
