//! Builds the exporter's HTTP client, with the certificate authority and client certificate that
//! the standard environment variables name.

use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Certificate, Identity};

use crate::env::{SettingError, otlp};

/// The default in OpenTelemetry's specification.
const DEFAULT_TIMEOUT_MS: u64 = 10_000;

/// Returns the name of the variable that holds `setting`, and the content of the file it names.
fn file(setting: &str, ignored: &mut Vec<SettingError>) -> Option<(String, Vec<u8>)> {
    let (name, _) = otlp(setting)?;
    match std::fs::read(std::env::var_os(&name)?) {
        Ok(content) => Some((name, content)),
        Err(cause) => {
            ignored.push(SettingError::UnreadableFile { name, cause });
            None
        }
    }
}

/// Returns `None` if no certificate is configured, so that the exporter uses its default client.
/// Unusable settings are added to `ignored`.
pub(crate) fn client(ignored: &mut Vec<SettingError>) -> Option<Client> {
    let roots = file("CERTIFICATE", ignored).and_then(|(name, pem)| {
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        ignored.extend(roots.is_none().then_some(SettingError::Roots { name }));
        roots
    });
    let parts = [file("CLIENT_KEY", ignored), file("CLIENT_CERTIFICATE", ignored)];
    let pems = Vec::from_iter(parts.into_iter().flatten().map(|(_, pem)| pem));
    let identity = Identity::from_pem(&pems.join(&b'\n')).ok();
    if identity.is_none() && !pems.is_empty() {
        ignored.push(SettingError::Identity);
    }
    if roots.is_none() && identity.is_none() {
        return None;
    }
    let timeout_ms = otlp("TIMEOUT").and_then(|(_, millis)| millis.parse().ok());
    let mut builder =
        Client::builder().timeout(Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS)));
    if let Some(roots) = roots {
        builder = builder.tls_certs_only(roots);
    }
    if let Some(identity) = identity {
        builder = builder.identity(identity);
    }
    builder.build().map_err(|error| ignored.push(SettingError::Tls(error))).ok()
}
