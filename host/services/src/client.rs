//! An HTTP client that follows no redirect, and whose errors never quote a URL, which may be secret.

use std::error::Error as _;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, Response, redirect};
use serde_json::Value;
use url::{Host, Url};

const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_DOCUMENT: usize = 1 << 20;

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// It uses the system's roots and proxy settings, each only where the URL needs them.
pub(crate) fn client_for(url: &Url) -> Result<&'static Client, String> {
    static CLIENTS: [OnceLock<Result<Client, String>>; 4] = [const { OnceLock::new() }; 4];
    let (is_plain, is_local) = (url.scheme() == "http", is_loopback(url));
    let client = CLIENTS[usize::from(is_plain) * 2 + usize::from(is_local)].get_or_init(|| {
        let mut builder = Client::builder()
            .user_agent(concat!("purser/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .timeout(TIMEOUT);
        if is_plain {
            builder = builder.tls_certs_only([]);
        }
        if is_local {
            builder = builder.no_proxy();
        }
        builder.build().map_err(describe)
    });
    client.as_ref().map_err(Clone::clone)
}

pub(crate) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    cause.map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

pub(crate) async fn json_of(mut response: Response) -> Result<Value, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend(chunk);
        if body.len() > MAX_DOCUMENT {
            return Err("its answer is longer than 1 MiB".into());
        }
    }
    serde_json::from_slice(&body).map_err(|_| "its answer is not JSON".into())
}
