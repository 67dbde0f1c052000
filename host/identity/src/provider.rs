//! Fetches an identity provider's public documents, and lists the ways in which a provider can fail.

use std::sync::Arc;

use purser_egress::client::{ClientError, client_for, is_loopback, read_json};
use purser_files::SecretError;
use reqwest::StatusCode;
use serde_json::Value;
use url::Url;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ProviderError {
    #[error(transparent)]
    Http(#[from] ClientError),
    #[error("the provider answered {0}")]
    Status(StatusCode),
    #[error("the provider calls itself {0}, and oidc.issuer must be the same")]
    OtherIssuer(Value),
    #[error("the provider's {name} {url:?} is not an https URL")]
    InsecureUrl { name: &'static str, url: String },
    #[error("{0}; if the provider has no discovery document, set oidc.jwks_url")]
    KeysNotDiscovered(Box<Self>),
    #[error("the provider's key set has no `keys`")]
    MalformedKeySet,
    #[error("the provider publishes no signing key")]
    NoSigningKey,
    #[error("too many tokens are waiting for the provider's keys")]
    Busy,
    #[error("oidc.console.client_secret cannot be read: {0}")]
    ClientSecret(Arc<SecretError>),
    #[error("the provider refused the authorisation code with {0:?}")]
    CodeRefused(String),
    #[error("the provider answered {0}, with no ID token")]
    NoIdToken(StatusCode),
}

/// Parses an https URL, or an http URL of this machine. Keys that cross a network over plain HTTP
/// could be forged.
pub(crate) fn secure_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok();
    url.filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
}

/// Returns one of the URLs in an issuer's discovery document.
pub(crate) async fn discover(issuer: &str, endpoint: &'static str) -> Result<Url, ProviderError> {
    let parse = |name, url: &str| {
        secure_url(url).ok_or_else(|| ProviderError::InsecureUrl { name, url: url.into() })
    };
    let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
    let document = get_json(parse("discovery document", &url)?).await?;
    if document["issuer"] != issuer {
        return Err(ProviderError::OtherIssuer(document["issuer"].clone()));
    }
    parse(endpoint, document[endpoint].as_str().unwrap_or_default())
}

pub(crate) async fn get_json(url: Url) -> Result<Value, ProviderError> {
    let response = client_for(&url)?.get(url).send().await.map_err(ClientError::from)?;
    if !response.status().is_success() {
        return Err(ProviderError::Status(response.status()));
    }
    Ok(read_json(response).await?)
}
