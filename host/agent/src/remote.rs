//! A Purser that is reached over HTTP, by MCP 2026-07-28 and `/tokens`.

use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::TraceParent;
use purser_core::token::Secret;
use reqwest::{Client, RequestBuilder, redirect};
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Host, Url};

use crate::{Caller, Minted, Purser};

const VERSION: &str = "2026-07-28";

/// It follows no redirect, which would take a key elsewhere.
pub(crate) fn http_client(url: &Url, time_limit: Duration) -> Result<Client, String> {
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
    builder.build().map_err(|error| cause_of(&error))
}

/// Without the URL, which may hold a secret.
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
    pub fn new(mcp_url: &str, own: Secret) -> Result<Self, String> {
        let wrong = || "write the URL as http://HOST:PORT/mcp".to_owned();
        let mcp = Url::parse(mcp_url.trim().trim_end_matches('/'))
            .ok()
            .filter(|it| it.scheme().starts_with("http"));
        let mcp = mcp.ok_or_else(wrong)?;
        let (client, tokens) =
            (http_client(&mcp, Duration::from_secs(40))?, mcp.join("tokens").map_err(|_| wrong())?);
        Ok(Self { client, mcp, tokens, own })
    }

    async fn send(&self, request: RequestBuilder, token: Option<&Secret>) -> Result<Value, String> {
        let response = request
            .bearer_auth(token.unwrap_or(&self.own).reveal())
            .send()
            .await
            .map_err(|it| cause_of(&it))?;
        let (status, body) =
            (response.status(), response.bytes().await.map_err(|it| cause_of(&it))?);
        match serde_json::from_slice::<Value>(&body) {
            Ok(answer) if status.is_success() && answer["error"].is_null() => Ok(answer),
            Ok(answer) => Err(answer["error"]["message"]
                .as_str()
                .map_or_else(|| status.to_string(), Into::into)),
            Err(_) => Err(format!("it answered {status}, and not as Purser does")),
        }
    }

    async fn rpc(
        &self,
        token: Option<&Secret>,
        method: &str,
        mut params: Value,
    ) -> Result<Value, String> {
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
    async fn caller(&self) -> Result<Caller, String> {
        Caller::deserialize(self.send(self.client.get(self.tokens.clone()), None).await?)
            .map_err(|it| it.to_string())
    }

    async fn tools(&self) -> Result<Vec<Value>, String> {
        let tools =
            Vec::<Value>::deserialize(&self.rpc(None, "tools/list", json!({})).await?["tools"])
                .unwrap_or_default();
        let has_three = tools.iter().any(|it| it["name"] == "execute");
        if has_three {
            Ok(tools)
        } else {
            Err("it does not offer discover, execute and inspect".into())
        }
    }

    async fn mint(&self, scopes: &[String]) -> Result<Minted, String> {
        let request =
            self.client.post(self.tokens.clone()).json(&json!({"scopes": scopes, "ttl": "15m"}));
        let minted = self.send(request, None).await?;
        let id = Deserialize::deserialize(&minted["id"]).map_err(|it| it.to_string())?;
        Ok(Minted { id, secret: Secret::presented(minted["token"].as_str().unwrap_or_default()) })
    }

    async fn call(
        &self,
        token: Option<&Secret>,
        tool: &str,
        arguments: &Value,
        trace: Option<TraceParent>,
    ) -> Result<Value, String> {
        let mut params = json!({"name": tool, "arguments": arguments});
        if let Some(trace) = trace {
            params["_meta"]["traceparent"] = json!(trace);
        }
        Ok(self.rpc(token, "tools/call", params).await?["structuredContent"].take())
    }
}
