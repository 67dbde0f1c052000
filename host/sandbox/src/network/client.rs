//! Sends one request, once, to an address that has been checked. Nothing is followed or retried.

use std::error::Error as _;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::{Client, Request, Response, redirect, retry};
use url::Url;

use crate::grant::{is_private, names_private};

pub(super) const MAX_RESPONSE: usize = 16 << 20;
const CONNECT_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("its address is on this machine or a private network")]
    Private,
    /// Nothing left the process.
    #[error("{0}")]
    Unsent(String),
    /// The request may have arrived.
    #[error("{0}")]
    Broken(String),
    #[error("its response is longer than {} MiB", MAX_RESPONSE >> 20)]
    TooLarge,
}

/// Each way has a pool of its own, so a connection to a private address is never lent to a
/// connector that may not have one.
#[derive(Clone, Copy)]
enum Way {
    PublicOnly,
    Anywhere,
    Proxied,
}

pub(crate) struct Clients {
    resolver: Arc<dyn Resolve>,
    proxies: Matcher,
    /// By way, and by whether they speak TLS. Loading the system's roots is left until it is needed.
    made: [[OnceLock<Result<Client, String>>; 2]; 3],
}

struct System;

impl Resolve for System {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(found.into_iter()) as _)
        })
    }
}

/// The addresses that it checks are the ones that are dialled, so a name cannot change in between.
struct PublicOnly(Arc<dyn Resolve>);

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        let resolving = self.0.resolve(name);
        Box::pin(async move {
            let found: Vec<SocketAddr> = resolving.await?.collect();
            if found.iter().any(|address| is_private(address.ip())) {
                return Err(Failure::Private.into());
            }
            Ok(Box::new(found.into_iter()) as _)
        })
    }
}

impl Clients {
    pub(crate) fn new() -> Self {
        Self { resolver: Arc::new(System), proxies: Matcher::from_env(), made: Default::default() }
    }

    /// Gives the whole response.
    pub(super) async fn send(
        &self,
        request: Request,
        may_be_private: bool,
    ) -> Result<http::Response<Bytes>, Failure> {
        whole(self.open(request, may_be_private).await?).await
    }

    /// Gives the response once its head has come.
    pub(super) async fn open(
        &self,
        request: Request,
        may_be_private: bool,
    ) -> Result<Response, Failure> {
        let way = self.way(request.url(), may_be_private).await?;
        let client =
            self.client(way, request.url().scheme() == "https").map_err(Failure::Unsent)?;
        client.execute(request).await.map_err(classify)
    }

    async fn way(&self, url: &Url, may_be_private: bool) -> Result<Way, Failure> {
        if names_private(url) {
            return if may_be_private { Ok(Way::Anywhere) } else { Err(Failure::Private) };
        }
        if url.as_str().parse().ok().and_then(|uri| self.proxies.intercept(&uri)).is_none() {
            return Ok(if may_be_private { Way::Anywhere } else { Way::PublicOnly });
        }
        // The proxy does the dialling. What this machine makes of the name is all that can be checked.
        if let Some(name) =
            url.domain().and_then(|name| name.parse().ok()).filter(|_| !may_be_private)
            && let Err(error) = PublicOnly(Arc::clone(&self.resolver)).resolve(name).await
            && error.is::<Failure>()
        {
            return Err(Failure::Private);
        }
        Ok(Way::Proxied)
    }

    fn client(&self, way: Way, has_tls: bool) -> Result<&Client, String> {
        let client = self.made[way as usize][usize::from(has_tls)].get_or_init(|| {
            let builder = Client::builder()
                .user_agent(concat!("purser/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .retry(retry::never())
                // A body is decompressed before it is measured against its limit and scrubbed of secrets.
                .gzip(true)
                .http1_only()
                .connect_timeout(CONNECT_WITHIN)
                .pool_idle_timeout(Duration::from_secs(30));
            let builder = if has_tls { builder } else { builder.tls_certs_only([]) };
            let builder = match way {
                Way::PublicOnly => {
                    builder.no_proxy().dns_resolver(PublicOnly(Arc::clone(&self.resolver)))
                }
                Way::Anywhere => builder.no_proxy().dns_resolver(Arc::clone(&self.resolver)),
                Way::Proxied => builder,
            };
            builder.build().map_err(|error| describe(&error))
        });
        client.as_ref().map_err(Clone::clone)
    }
}

pub(super) async fn whole(mut response: Response) -> Result<http::Response<Bytes>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|it| Failure::Broken(describe(&it)))? {
        if body.len() + chunk.len() > MAX_RESPONSE {
            return Err(Failure::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(head_of(&mut response).map(|_| body.into()))
}

/// With an empty body.
pub(super) fn head_of(response: &mut Response) -> http::Response<Bytes> {
    let mut head = http::Response::default();
    (*head.status_mut(), *head.headers_mut()) =
        (response.status(), std::mem::take(response.headers_mut()));
    head
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |cause| (*cause).source())
}

/// The innermost cause, which quotes no URL.
fn describe(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "the request failed".into(), ToString::to_string)
}

fn classify(error: reqwest::Error) -> Failure {
    if causes(&error).any(|cause| cause.is::<Failure>()) {
        Failure::Private
    } else if error.is_connect() || error.is_builder() {
        Failure::Unsent(describe(&error))
    } else {
        Failure::Broken(describe(&error))
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    /// Gives every name the address of a listener of the test's own.
    struct Pointing(SocketAddr);

    impl Resolve for Pointing {
        fn resolve(&self, _: Name) -> Resolving {
            Box::pin(std::future::ready(Ok(Box::new(std::iter::once(self.0)) as _)))
        }
    }

    #[tokio::test]
    async fn a_public_name_with_a_private_address_is_dialled_only_with_leave() {
        #[allow(deprecated)]
        rustls::crypto::ring::default_provider().install_default().ok();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let clients = |proxies| Clients {
            resolver: Arc::new(Pointing(address)),
            proxies,
            made: Default::default(),
        };
        let get = |host: &str| {
            Request::new(
                http::Method::GET,
                format!("http://{host}:{}/", address.port()).parse().unwrap(),
            )
        };

        let (direct, proxied) = (
            Matcher::builder().build(),
            Matcher::builder().all(format!("http://{address}")).build(),
        );
        let (direct, proxied) = (clients(direct), clients(proxied));
        for (clients, host) in
            [(&direct, "vendor.example"), (&direct, "127.0.0.1"), (&proxied, "vendor.example")]
        {
            assert!(
                matches!(clients.send(get(host), false).await, Err(Failure::Private)),
                "{host}"
            );
        }
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());

        listener.set_nonblocking(false).unwrap();
        let hang_up = std::thread::spawn(move || listener.accept().is_ok());
        assert!(matches!(direct.send(get("vendor.example"), true).await, Err(Failure::Broken(_))));
        assert!(hang_up.join().unwrap());
    }
}
