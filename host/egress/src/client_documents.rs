//! Fetches the metadata document at an OAuth client's id. A stranger chooses that URL, so the request
//! reaches no private address, follows no redirect, and is limited in size and time.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use http::header::{ACCEPT, CACHE_CONTROL};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use purser_core::Problem;
use purser_ports::ClientDocuments;
use reqwest::Request;
use tokio::time::timeout;
use url::Url;

use crate::origin::{Origin, http_url};
use crate::transport::{Transport, TransportError};

const MAX_DOCUMENT: usize = 32 << 10;
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_CACHED: usize = 128;
const MAX_AGE: Duration = Duration::from_mins(5);

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error(
        "its address is on this machine or a private network; if it can be trusted, an operator can add \
         its origin to oauth.private_client_origins in purser.toml"
    )]
    Private,
    #[error(transparent)]
    Transport(TransportError),
    #[error("its server answered {0}")]
    Status(StatusCode),
    #[error("it is longer than {} KiB", MAX_DOCUMENT >> 10)]
    TooLarge,
    #[error("it did not arrive whole within {} seconds", TIMEOUT.as_secs())]
    Incomplete,
}

struct Cached {
    url: Url,
    body: Vec<u8>,
    fresh_until: Instant,
}

pub struct ClientDocumentCache {
    transport: Transport,
    /// The origins that an operator allows to have a private address.
    private_origins: BTreeSet<Origin>,
    /// The oldest is first.
    cached: Mutex<VecDeque<Cached>>,
}

impl ClientDocumentCache {
    pub fn new(private_origins: BTreeSet<Origin>) -> Self {
        Self { transport: Transport::new(), private_origins, cached: Mutex::default() }
    }

    fn fresh(&self, url: &Url) -> Option<Vec<u8>> {
        let mut cached = self.cached.lock();
        cached.retain(|entry| entry.fresh_until > Instant::now());
        cached.iter().find(|entry| entry.url == *url).map(|entry| entry.body.clone())
    }

    fn remember(&self, entry: Cached) {
        let mut cached = self.cached.lock();
        if cached.len() == MAX_CACHED {
            cached.pop_front();
        }
        cached.push_back(entry);
    }

    async fn download(&self, url: &Url) -> Result<Vec<u8>, FetchError> {
        let mut request = Request::new(Method::GET, url.clone());
        request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
        let may_be_private = self.private_origins.contains(&Origin::of(url));
        let opened = self.transport.open(request, may_be_private).await;
        let mut response = opened.map_err(|error| match error {
            TransportError::Private => FetchError::Private,
            other => FetchError::Transport(other),
        })?;
        if response.status() != StatusCode::OK {
            return Err(FetchError::Status(response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| FetchError::Incomplete)? {
            if body.len() + chunk.len() > MAX_DOCUMENT {
                return Err(FetchError::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        let fresh_until = Instant::now() + max_age(response.headers());
        self.remember(Cached { url: url.clone(), body: body.clone(), fresh_until });
        Ok(body)
    }
}

/// Returns how long a response may be reused, which is never longer than [`MAX_AGE`].
fn max_age(headers: &HeaderMap) -> Duration {
    let values = headers.get_all(CACHE_CONTROL).into_iter().filter_map(|value| value.to_str().ok());
    let directives = values.flat_map(|value| value.split(','));
    let limits = directives.filter_map(|directive| match directive.trim() {
        "no-store" | "no-cache" => Some(0),
        other => other.strip_prefix("max-age=")?.parse::<u64>().ok(),
    });
    limits.map(Duration::from_secs).fold(MAX_AGE, Duration::min)
}

#[async_trait]
impl ClientDocuments for ClientDocumentCache {
    async fn fetch(&self, url: &str) -> Result<Vec<u8>, Problem> {
        let url =
            http_url(url).map_err(|error| Problem::new("invalid_client", error.to_string()))?;
        if let Some(body) = self.fresh(&url) {
            return Ok(body);
        }
        let downloaded = timeout(TIMEOUT, self.download(&url)).await;
        downloaded.unwrap_or(Err(FetchError::Incomplete)).map_err(|error| {
            let origin = Origin::of(&url);
            let message =
                format!("The client's metadata document at {origin} cannot be fetched: {error}.");
            Problem::new("invalid_client", message)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::sync::Arc;

    use super::*;
    use crate::transport::FixedResolver;

    #[tokio::test]
    async fn a_document_whose_host_resolves_to_a_private_address_is_not_dialled() {
        #[allow(deprecated)]
        rustls::crypto::ring::default_provider().install_default().ok();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let port = address.port();
        let trusted = Origin::try_from(format!("https://trusted.example:{port}")).unwrap();
        let documents = ClientDocumentCache {
            transport: Transport::with_resolver(Arc::new(FixedResolver(address))),
            ..ClientDocumentCache::new([trusted].into())
        };
        for host in ["client.example", "127.0.0.1"] {
            let refused = documents.fetch(&format!("https://{host}:{port}/client.json")).await;
            let message = refused.unwrap_err().message;
            assert!(message.contains("oauth.private_client_origins"), "{message}");
        }
        assert!(listener.accept().is_err());
    }

    #[test]
    fn a_document_is_cached_no_longer_than_its_server_allows() {
        let seconds = |value: &'static str| {
            let header = (CACHE_CONTROL, HeaderValue::from_static(value));
            max_age(&HeaderMap::from_iter([header])).as_secs()
        };
        let values = ["public", "public, max-age=60", "max-age=86400", "max-age=60, no-store"];
        assert_eq!(values.map(seconds), [300, 60, 300, 0]);
    }
}
