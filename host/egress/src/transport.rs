//! Sends one request, once, to an address that has been checked. It follows no redirect.

use std::error::Error as _;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::{Client, Request, Response, redirect, retry};
use url::Url;

use crate::origin::{has_private_host, is_private};

const MAX_RESPONSE: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum TransportError {
    #[error("its address is on this machine or a private network")]
    Private,
    #[error("{0}")]
    NotSent(String),
    /// The request may have arrived.
    #[error("{0}")]
    Interrupted(String),
    #[error("its response is longer than {} MiB", MAX_RESPONSE >> 20)]
    TooLarge,
}

/// Each route has its own connection pool, so that a connection to a private address is never
/// reused by a connector whose grant forbids one.
#[derive(Clone, Copy)]
enum Route {
    PublicOnly,
    Anywhere,
    Proxied,
}

pub(crate) struct Transport {
    resolver: Arc<dyn Resolve>,
    proxies: Matcher,
    /// Indexed by route, and by whether TLS is used, so that root certificates load only when needed.
    clients: [[OnceLock<Result<Client, TransportError>>; 2]; 3],
}

struct SystemResolver;

impl Resolve for SystemResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(found.into_iter()) as _)
        })
    }
}

/// A resolver that refuses private addresses. The connection is made to the very addresses that it
/// checked, which defeats DNS rebinding.
struct PublicOnly(Arc<dyn Resolve>);

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        let resolving = self.0.resolve(name);
        Box::pin(async move {
            let found: Vec<SocketAddr> = resolving.await?.collect();
            if found.iter().any(|address| is_private(address.ip())) {
                return Err(TransportError::Private.into());
            }
            Ok(Box::new(found.into_iter()) as _)
        })
    }
}

impl Transport {
    pub(crate) fn new() -> Self {
        Self {
            resolver: Arc::new(SystemResolver),
            proxies: Matcher::from_env(),
            clients: Default::default(),
        }
    }

    #[cfg(test)]
    pub(crate) fn with_resolver(resolver: Arc<dyn Resolve>) -> Self {
        Self { resolver, proxies: Matcher::builder().build(), clients: Default::default() }
    }

    /// Sends the request, and returns once the head of the response has arrived.
    pub(crate) async fn open(
        &self,
        request: Request,
        may_be_private: bool,
    ) -> Result<Response, TransportError> {
        let route = self.route(request.url(), may_be_private).await?;
        let client = self.client(route, request.url().scheme() == "https")?;
        client.execute(request).await.map_err(classify)
    }

    async fn route(&self, url: &Url, may_be_private: bool) -> Result<Route, TransportError> {
        if has_private_host(url) {
            return if may_be_private { Ok(Route::Anywhere) } else { Err(TransportError::Private) };
        }
        if url.as_str().parse().ok().and_then(|uri| self.proxies.intercept(&uri)).is_none() {
            return Ok(if may_be_private { Route::Anywhere } else { Route::PublicOnly });
        }
        // The proxy resolves the name itself. Purser can check only what it resolves to here.
        if let Some(name) =
            url.domain().and_then(|name| name.parse().ok()).filter(|_| !may_be_private)
            && let Err(error) = PublicOnly(Arc::clone(&self.resolver)).resolve(name).await
            && error.is::<TransportError>()
        {
            return Err(TransportError::Private);
        }
        Ok(Route::Proxied)
    }

    fn client(&self, route: Route, has_tls: bool) -> Result<&Client, TransportError> {
        let client = self.clients[route as usize][usize::from(has_tls)].get_or_init(|| {
            let builder = Client::builder()
                .user_agent(concat!("purser/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .retry(retry::never())
                // A body is decompressed before it is measured against its limit and scrubbed of secrets.
                .gzip(true)
                .http1_only()
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_idle_timeout(Duration::from_secs(30));
            let builder = if has_tls { builder } else { builder.tls_certs_only([]) };
            let builder = match route {
                Route::PublicOnly => {
                    builder.no_proxy().dns_resolver(PublicOnly(Arc::clone(&self.resolver)))
                }
                Route::Anywhere => builder.no_proxy().dns_resolver(Arc::clone(&self.resolver)),
                Route::Proxied => builder,
            };
            builder.build().map_err(|error| TransportError::NotSent(describe(&error)))
        });
        client.as_ref().map_err(Clone::clone)
    }
}

/// Reads the whole body into memory.
pub(crate) async fn buffer(
    mut response: Response,
) -> Result<http::Response<Bytes>, TransportError> {
    let mut body = Vec::new();
    while let Some(chunk) =
        response.chunk().await.map_err(|error| TransportError::Interrupted(describe(&error)))?
    {
        if body.len() + chunk.len() > MAX_RESPONSE {
            return Err(TransportError::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(take_head(&mut response).map(|_| body.into()))
}

/// Moves the status and headers into a response with an empty body.
pub(crate) fn take_head(response: &mut Response) -> http::Response<Bytes> {
    let mut head = http::Response::default();
    *head.status_mut() = response.status();
    *head.headers_mut() = std::mem::take(response.headers_mut());
    head
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |cause| (*cause).source())
}

/// Returns the innermost cause, which quotes no URL.
fn describe(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "the request failed".into(), ToString::to_string)
}

fn classify(error: reqwest::Error) -> TransportError {
    if causes(&error).any(|cause| cause.is::<TransportError>()) {
        TransportError::Private
    } else if error.is_connect() || error.is_builder() {
        TransportError::NotSent(describe(&error))
    } else {
        TransportError::Interrupted(describe(&error))
    }
}

/// Resolves every name to a test's own listener.
#[cfg(test)]
pub(crate) struct FixedResolver(pub(crate) SocketAddr);

#[cfg(test)]
impl Resolve for FixedResolver {
    fn resolve(&self, _: Name) -> Resolving {
        Box::pin(std::future::ready(Ok(Box::new(std::iter::once(self.0)) as _)))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_public_name_with_a_private_address_is_reached_only_if_the_grant_allows_it() {
        #[allow(deprecated)]
        rustls::crypto::ring::default_provider().install_default().ok();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let transport = |proxies| Transport {
            resolver: Arc::new(FixedResolver(address)),
            proxies,
            clients: Default::default(),
        };
        let get = |host: &str| {
            Request::new(
                http::Method::GET,
                format!("http://{host}:{}/", address.port()).parse().unwrap(),
            )
        };

        let direct = transport(Matcher::builder().build());
        let proxied = transport(Matcher::builder().all(format!("http://{address}")).build());
        for (transport, host) in
            [(&direct, "vendor.example"), (&direct, "127.0.0.1"), (&proxied, "vendor.example")]
        {
            assert!(
                matches!(transport.open(get(host), false).await, Err(TransportError::Private)),
                "{host}"
            );
        }
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());

        listener.set_nonblocking(false).unwrap();
        let hang_up = std::thread::spawn(move || listener.accept().is_ok());
        assert!(matches!(
            direct.open(get("vendor.example"), true).await,
            Err(TransportError::Interrupted(_))
        ));
        assert!(hang_up.join().unwrap());
    }
}
