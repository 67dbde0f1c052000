//! The HTTP client for Purser's own requests. It follows no redirect, and its errors never quote a
//! URL, which may be secret.

use std::error::Error as _;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Response, redirect};
use serde_json::Value;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_DOCUMENT: usize = 1 << 20;

#[derive(Debug, Clone, thiserror::Error)]
pub enum ClientError {
    #[error("{0}")]
    Request(String),
    #[error("the response is longer than {} MiB", MAX_DOCUMENT >> 20)]
    TooLarge,
    #[error("the response is not JSON")]
    NotJson,
}

impl From<reqwest::Error> for ClientError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        Self::Request(cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")))
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The client loads the system's root certificates and proxy settings only if the URL needs them.
pub fn client_for(url: &Url) -> Result<&'static Client, ClientError> {
    static CLIENTS: [OnceLock<Result<Client, ClientError>>; 4] = [const { OnceLock::new() }; 4];
    let is_http = url.scheme() == "http";
    let is_local = is_loopback(url);
    let client = CLIENTS[usize::from(is_http) * 2 + usize::from(is_local)].get_or_init(|| {
        let mut builder = Client::builder()
            .user_agent(concat!("purser/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        if is_http {
            builder = builder.tls_certs_only([]);
        }
        if is_local {
            builder = builder.no_proxy();
        }
        Ok(builder.build()?)
    });
    client.as_ref().map_err(Clone::clone)
}

pub async fn read_json(mut response: Response) -> Result<Value, ClientError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > MAX_DOCUMENT {
            return Err(ClientError::TooLarge);
        }
    }
    serde_json::from_slice(&body).map_err(|_| ClientError::NotJson)
}
