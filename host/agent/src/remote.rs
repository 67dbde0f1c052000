//! A client of a remote Purser, over MCP 2026-07-28 and the `/tokens` endpoint.

use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::token::Secret;
use purser_core::{Problem, TraceParent};
use reqwest::{Client, RequestBuilder, redirect};
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Host, Url};

use crate::{Caller, Minted, Purser, PurserError, SetupError};

const VERSION: &str = "2026-07-28";

/// Builds a client that follows no redirect, which could leak an API key or access token.
pub(crate) fn http_client(url: &Url, time_limit: Duration) -> Result<Client, SetupError> {
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let builder = Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(time_limit);
    let builder = if is_local { builder.no_proxy() } else { builder };
    let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
    builder.build().map_err(|error| SetupError::HttpClient { cause: cause_of(&error) })
}

/// Returns the innermost cause of an error. That leaves out the URL, which may hold a secret.
pub(crate) fn cause_of(error: &reqwest::Error) -> String {
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    cause.map_or_else(|| "the request failed".into(), ToString::to_string)
}

pub struct Remote {
    client: Client,
    mcp: Url,
    tokens: Url,
    own: Secret,
}

impl Remote {
    pub fn new(mcp_url: &str, own: Secret) -> Result<Self, SetupError> {
        let mcp = Url::parse(mcp_url.trim().trim_end_matches('/')).ok();
        let mcp =
            mcp.filter(|url| url.scheme().starts_with("http")).ok_or(SetupError::BadMcpUrl)?;
        let client = http_client(&mcp, Duration::from_secs(40))?;
        let tokens = mcp.join("tokens").map_err(|_| SetupError::BadMcpUrl)?;
        Ok(Self { client, mcp, tokens, own })
    }

    async fn send(
        &self,
        request: RequestBuilder,
        token: Option<&Secret>,
    ) -> Result<Value, PurserError> {
        let unreachable = |error| PurserError::Unreachable { cause: cause_of(&error) };
        let request = request.bearer_auth(token.unwrap_or(&self.own).reveal());
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unreachable)?;
        let answer: Value =
            serde_json::from_slice(&body).map_err(|_| PurserError::NotJson(status))?;
        let error = &answer["error"];
        if status.is_success() && error.is_null() {
            return Ok(answer);
        }
        let message = error["message"].as_str().map_or_else(|| status.to_string(), Into::into);
        Err(Problem::new(error["code"].as_str().unwrap_or_default(), message).into())
    }

    async fn rpc(
        &self,
        token: Option<&Secret>,
        method: &str,
        mut params: Value,
    ) -> Result<Value, PurserError> {
        params["_meta"]["io.modelcontextprotocol/protocolVersion"] = VERSION.into();
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        let mut request = self
            .client
            .post(self.mcp.clone())
            .header("mcp-protocol-version", VERSION)
            .header("mcp-method", method);
        if let Some(name) = params["name"].as_str() {
            request = request.header("mcp-name", name);
        }
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        Ok(self.send(request.json(&message), token).await?["result"].take())
    }
}

#[async_trait]
impl Purser for Remote {
    async fn caller(&self) -> Result<Caller, PurserError> {
        Ok(Caller::deserialize(self.send(self.client.get(self.tokens.clone()), None).await?)?)
    }

    async fn tools(&self) -> Result<Vec<Value>, PurserError> {
        let tools =
            Vec::<Value>::deserialize(&self.rpc(None, "tools/list", json!({})).await?["tools"])
                .unwrap_or_default();
        let has_execute = tools.iter().any(|tool| tool["name"] == "execute");
        has_execute.then_some(tools).ok_or(PurserError::MissingTools)
    }

    async fn mint(&self, scopes: &[String]) -> Result<Minted, PurserError> {
        let request =
            self.client.post(self.tokens.clone()).json(&json!({"scopes": scopes, "ttl": "15m"}));
        let minted = self.send(request, None).await?;
        let id = Deserialize::deserialize(&minted["id"])?;
        Ok(Minted { id, secret: Secret::presented(minted["token"].as_str().unwrap_or_default()) })
    }

    async fn call(
        &self,
        token: Option<&Secret>,
        tool: &str,
        arguments: &Value,
        trace: Option<TraceParent>,
    ) -> Result<Value, PurserError> {
        let mut params = json!({"name": tool, "arguments": arguments});
        if let Some(trace) = trace {
            params["_meta"]["traceparent"] = json!(trace);
        }
        Ok(self.rpc(token, "tools/call", params).await?["structuredContent"].take())
    }
}
