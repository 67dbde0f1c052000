//! Finds the authorisation server of an upstream: from the connector's declaration, or else from the
//! upstream's metadata (RFC 9728, then RFC 8414 or OpenID Connect). Every URL in metadata is untrusted.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::challenge::{Challenge, scope_set};
use super::{SignInError, UpstreamAccount};
use crate::client::is_loopback;
use crate::http_url;
use crate::origin::has_private_host;
use crate::transport::{self, Transport, TransportError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REDIRECTS: usize = 3;
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";
const OPENID_METADATA: &str = "/.well-known/openid-configuration";

pub(super) struct AuthorizationServer {
    /// Absent if the connector declares the endpoints.
    pub(super) issuer: Option<String>,
    pub(super) authorize_url: Url,
    pub(super) token_url: Url,
    pub(super) registration_url: Option<Url>,
    pub(super) revocation_url: Option<Url>,
    /// The server's metadata, which is null if it has none.
    pub(super) metadata: Value,
    /// The upstream's name for itself (RFC 8707).
    pub(super) resource: Option<String>,
    /// The scopes that the upstream asks for.
    pub(super) scopes: BTreeSet<String>,
}

impl AuthorizationServer {
    /// Returns true if the list of this name in the server's metadata has `item`.
    pub(super) fn lists(&self, list: &str, item: &str) -> bool {
        texts(&self.metadata[list]).any(|listed| listed == item)
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Sends requests that carry no credential.
#[derive(Clone, Copy)]
pub(super) struct Fetcher<'a> {
    pub(super) transport: &'a Transport,
    pub(super) may_be_private: bool,
}

impl Fetcher<'_> {
    async fn open(&self, mut request: reqwest::Request) -> Result<reqwest::Response, SignInError> {
        let url = request.url().clone();
        *request.timeout_mut() = Some(REQUEST_TIMEOUT);
        self.transport.open(request, self.may_be_private).await.map_err(|error| failed(&url, error))
    }

    /// Sends a GET, or a POST if there is a body.
    pub(super) async fn json(
        &self,
        url: &Url,
        body: Option<&Value>,
    ) -> Result<http::Response<Bytes>, SignInError> {
        let response = self.open(request(url, "application/json", body)).await?;
        transport::buffer(response).await.map_err(|error| failed(url, error))
    }
}

fn request(url: &Url, accept: &'static str, body: Option<&Value>) -> reqwest::Request {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let mut request = reqwest::Request::new(method, url.clone());
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static(accept));
    if let Some(body) = body {
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(body.to_string().into());
    }
    request
}

fn failed(url: &Url, error: TransportError) -> SignInError {
    let url = format!("{}{}", url.origin().ascii_serialization(), url.path());
    match error {
        TransportError::Private => SignInError::PrivateUrl(url),
        error => SignInError::Unreachable { url, cause: error.to_string() },
    }
}

impl UpstreamAccount {
    pub(super) fn fetcher(&self) -> Fetcher<'_> {
        Fetcher { transport: &self.secrets().egress.transport, may_be_private: self.may_be_private }
    }

    pub(super) async fn authorization_server(&self) -> Result<AuthorizationServer, SignInError> {
        let parse = |text: &Option<String>, name: &'static str| {
            let text = text.as_deref().ok_or(SignInError::Incomplete(name))?;
            http_url(text).map_err(|_| SignInError::InsecureUrl(text.into()))
        };
        if self.flow.resource.is_some() {
            let upstream = parse(&self.flow.resource, "resource")?;
            return Discovery { fetcher: self.fetcher(), upstream }.run().await;
        }
        Ok(AuthorizationServer {
            issuer: None,
            authorize_url: parse(&self.flow.authorize_url, "authorize_url")?,
            token_url: parse(&self.flow.token_url, "token_url")?,
            registration_url: None,
            revocation_url: None,
            metadata: Value::Null,
            resource: None,
            scopes: BTreeSet::new(),
        })
    }
}

struct Discovery<'a> {
    fetcher: Fetcher<'a>,
    upstream: Url,
}

impl Discovery<'_> {
    async fn run(self) -> Result<AuthorizationServer, SignInError> {
        let challenge = self.challenge().await?;
        let named = challenge.resource_metadata.as_deref().map(|url| self.checked(url));
        let mut places = Vec::from_iter(named.transpose()?);
        places.push(well_known(&self.upstream, RESOURCE_METADATA));
        places.push(at_path(&self.upstream, RESOURCE_METADATA));
        let Some(protected) = self.first_document(places, "resource").await? else {
            return self.at_upstreams_origin(challenge.scopes).await;
        };
        let resource = protected["resource"].as_str().unwrap_or_default();
        if !covers(resource, &self.upstream) {
            let actual = at_path(&self.upstream, self.upstream.path()).into();
            return Err(SignInError::OtherResource { named: resource.into(), actual });
        }
        let mut scopes = challenge.scopes;
        if scopes.is_empty() {
            scopes = texts(&protected["scopes_supported"]).flat_map(scope_set).collect();
        }
        let issuer = texts(&protected["authorization_servers"]).next();
        let issuer = issuer.ok_or(SignInError::Incomplete("authorization_servers"))?;
        let metadata = self.server_metadata(issuer).await?;
        let metadata = metadata.ok_or_else(|| SignInError::NoMetadata(issuer.into()))?;
        self.server(metadata, resource.into(), scopes)
    }

    /// Asks without a token. A server may let anyone initialise, and one on HTTP with SSE takes only a GET.
    async fn challenge(&self) -> Result<Challenge, SignInError> {
        let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {}});
        for body in [Some(&list), None] {
            let request = request(&self.upstream, "application/json, text/event-stream", body);
            let response = self.fetcher.open(request).await?;
            if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                return Ok(Challenge::of(response.headers()));
            }
        }
        Ok(Challenge::default())
    }

    /// MCP 2025-03-26 has the authorisation server at the upstream's origin, and default paths for its endpoints.
    async fn at_upstreams_origin(
        &self,
        scopes: BTreeSet<String>,
    ) -> Result<AuthorizationServer, SignInError> {
        let issuer = self.upstream.origin().ascii_serialization();
        let resource = format!("{issuer}{}", self.upstream.path().trim_end_matches('/'));
        if let Some(metadata) = self.server_metadata(&issuer).await? {
            return self.server(metadata, resource, scopes);
        }
        Ok(AuthorizationServer {
            issuer: Some(issuer),
            authorize_url: at_path(&self.upstream, "/authorize"),
            token_url: at_path(&self.upstream, "/token"),
            registration_url: Some(at_path(&self.upstream, "/register")),
            revocation_url: None,
            metadata: Value::Null,
            resource: Some(resource),
            scopes,
        })
    }

    async fn server_metadata(&self, issuer: &str) -> Result<Option<Value>, SignInError> {
        let url = self.checked(issuer)?;
        let appended = format!("{}{OPENID_METADATA}", url.path().trim_end_matches('/'));
        let places = vec![
            well_known(&url, SERVER_METADATA),
            well_known(&url, OPENID_METADATA),
            at_path(&url, &appended),
        ];
        let Some(metadata) = self.first_document(places, "authorization_endpoint").await? else {
            return Ok(None);
        };
        let named = metadata["issuer"].as_str().unwrap_or_default();
        // Both spellings have their metadata at the same URL, and servers mix them.
        if named.trim_end_matches('/') != issuer.trim_end_matches('/') {
            return Err(SignInError::OtherIssuer { named: named.into(), expected: issuer.into() });
        }
        Ok(Some(metadata))
    }

    fn server(
        &self,
        metadata: Value,
        resource: String,
        scopes: BTreeSet<String>,
    ) -> Result<AuthorizationServer, SignInError> {
        // Entra ID supports S256 and lists no methods, so only a list without it is refused.
        let methods = &metadata["code_challenge_methods_supported"];
        if methods.is_array() && !texts(methods).any(|method| method == "S256") {
            return Err(SignInError::NoPkce);
        }
        let optional = |name: &str| {
            let url = metadata[name].as_str().filter(|url| !url.is_empty());
            url.map(|url| self.checked(url)).transpose()
        };
        let required = |name: &'static str| optional(name)?.ok_or(SignInError::Incomplete(name));
        let authorize_url = required("authorization_endpoint")?;
        let token_url = required("token_endpoint")?;
        let registration_url = optional("registration_endpoint")?;
        let revocation_url = optional("revocation_endpoint")?;
        Ok(AuthorizationServer {
            issuer: metadata["issuer"].as_str().map(str::to_owned),
            authorize_url,
            token_url,
            registration_url,
            revocation_url,
            metadata,
            resource: Some(resource),
            scopes,
        })
    }

    /// Returns the first document that has the field `marker`. Many servers answer any path with a page.
    async fn first_document(
        &self,
        mut places: Vec<Url>,
        marker: &str,
    ) -> Result<Option<Value>, SignInError> {
        places.dedup();
        for place in places {
            let document = self.document(place).await?;
            if document[marker].is_string() {
                return Ok(Some(document));
            }
        }
        Ok(None)
    }

    /// Returns null if there is no JSON at the URL.
    async fn document(&self, mut url: Url) -> Result<Value, SignInError> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.fetcher.json(&url, None).await?;
            if response.status().is_success() {
                return Ok(serde_json::from_slice(response.body()).unwrap_or_default());
            }
            let location = response.headers().get(http::header::LOCATION);
            let next = location.and_then(|location| url.join(location.to_str().ok()?).ok());
            let Some(next) = next.filter(|_| response.status().is_redirection()) else { break };
            url = self.checked(next.as_str())?;
        }
        Ok(Value::Null)
    }

    fn checked(&self, text: &str) -> Result<Url, SignInError> {
        checked(text, &self.upstream, self.fetcher.may_be_private)
    }
}

/// Parses a URL that `upstream` has named. It may lack TLS only where the operator has accepted that already.
fn checked(text: &str, upstream: &Url, may_be_private: bool) -> Result<Url, SignInError> {
    let url = http_url(text).map_err(|_| SignInError::InsecureUrl(text.into()))?;
    if has_private_host(&url) && !may_be_private {
        return Err(SignInError::PrivateUrl(url.into()));
    }
    let may_be_plain =
        is_loopback(&url) || (upstream.scheme() == "http" && upstream.host() == url.host());
    if url.scheme() == "https" || may_be_plain {
        Ok(url)
    } else {
        Err(SignInError::InsecureUrl(url.into()))
    }
}

fn at_path(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

/// Puts a well-known path between the host and the path of `base`.
fn well_known(base: &Url, path: &str) -> Url {
    at_path(base, &format!("{path}{}", base.path().trim_end_matches('/')))
}

/// Returns true if `resource` is the upstream's URL or one above it. Otherwise a server could obtain tokens
/// that are meant for another.
fn covers(resource: &str, upstream: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == upstream.origin() && folder(upstream).starts_with(&folder(&resource))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upstream() -> Url {
        "https://mcp.example/v1/mcp?team=1".parse().unwrap()
    }

    #[test]
    fn a_resource_is_the_upstreams_url_or_one_above_it() {
        for resource in
            ["https://mcp.example", "https://MCP.example/v1", "https://mcp.example/v1/mcp/"]
        {
            assert!(covers(resource, &upstream()), "{resource}");
        }
        for resource in
            ["https://other.example/v1/mcp", "https://mcp.example/v1/m", "http://mcp.example", ""]
        {
            assert!(!covers(resource, &upstream()), "{resource}");
        }
    }

    #[test]
    fn metadata_may_name_only_https_urls_and_private_ones_only_if_the_grant_allows_them() {
        let is_allowed =
            |url: &str, may_be_private: bool| checked(url, &upstream(), may_be_private).is_ok();
        assert!(is_allowed("https://id.example/authorize", false));
        for url in ["https://10.0.0.1/token", "http://localhost:1/token"] {
            assert!(!is_allowed(url, false) && is_allowed(url, true), "{url}");
        }
        for url in [
            "http://mcp.example/token",
            "http://10.0.0.1/",
            "javascript:alert(1)",
            "file:///a",
            "-flag",
        ] {
            assert!(!is_allowed(url, true), "{url}");
        }
    }
}
