//! The client of the server that `PURSER_URL` names: its operator API, and its MCP endpoint.

use std::env::{self, VarError};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use purser_api::{Operation, PREFIX};
use purser_core::media::{CONTENT, EmbeddedText, detach};
use purser_core::token::Secret;
use purser_mcp::{Reply, Tool};
use reqwest::{Client, RequestBuilder, redirect};
use serde_json::{Map, Value, json};
use url::{Host, Url};

use crate::context::token;

const MCP_VERSION: &str = "2026-07-28";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Deciding a hundred requests checks the facts of each, which can take over a minute.
const TIMEOUT: Duration = Duration::from_secs(180);

pub(crate) struct Remote {
    client: Client,
    /// The server's URL, with no slash at its end.
    base: String,
    token: Secret,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The errors do not quote the text, which may hold a password.
fn server_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("PURSER_URL is not a URL such as https://purser.example.com")?;
    ensure!(
        url.scheme() == "https" || is_loopback(&url),
        "PURSER_URL must start with https:// unless it names this machine, because plain HTTP would expose PURSER_TOKEN"
    );
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    ensure!(
        !has_credentials && url.query().is_none() && url.fragment().is_none(),
        "PURSER_URL must have no user, password, query or fragment"
    );
    Ok(url)
}

impl Remote {
    /// Returns `None` unless `PURSER_URL` is set. `audience` is the kind of token that the command needs.
    pub(crate) fn from_env(audience: &str) -> Result<Option<Self>> {
        let text = match env::var("PURSER_URL") {
            Ok(text) if !text.trim().is_empty() => text,
            Err(VarError::NotUnicode(_)) => bail!("PURSER_URL is not valid UTF-8"),
            _ => return Ok(None),
        };
        let url = server_url(&text)?;
        // A redirect could send the token to another server.
        let builder = Client::builder()
            .user_agent(concat!("purser/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        let builder = if is_loopback(&url) { builder.no_proxy() } else { builder };
        let builder = if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        let base = url.as_str().trim_end_matches('/').to_owned();
        Ok(Some(Self { client: builder.build()?, base, token: token(audience)? }))
    }

    pub(crate) fn mcp_url(&self) -> String {
        format!("{}/mcp", self.base)
    }

    /// Runs an operation on the server, and returns its output as JSON text.
    pub(crate) async fn run<O: Operation>(&self, operation: &O) -> Result<String> {
        let mut fields: Map<String, Value> = serde_json::from_value(json!(operation))?;
        fields.retain(|_, value| !value.is_null());
        let id = fields.remove("id").unwrap_or_default();
        let path = O::ROUTE.path.replace("{id}", id.as_str().unwrap_or_default());
        let mut url = Url::parse(&format!("{}{PREFIX}{path}", self.base))?;
        if O::ROUTE.is_post {
            return self.send(self.client.post(url).json(&fields)).await;
        }
        for (name, value) in &fields {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            url.query_pairs_mut().append_pair(name, &text);
        }
        self.send(self.client.get(url)).await
    }

    /// Calls one of the server's MCP tools.
    pub(crate) async fn call_tool(&self, tool: Tool, arguments: &Value) -> Result<Reply> {
        let name = tool.name();
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": MCP_VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let params = json!({"name": name, "arguments": arguments, "_meta": meta});
        let request = self
            .client
            .post(self.mcp_url())
            .header("mcp-protocol-version", MCP_VERSION)
            .header("mcp-method", "tools/call")
            .header("mcp-name", name)
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
        let mut answer: Value = serde_json::from_str(&self.send(request).await?)
            .context("the server at PURSER_URL did not answer with JSON")?;
        if let Some(message) = answer["error"]["message"].as_str() {
            bail!("{message}");
        }
        let result = answer.get_mut("result").map(Value::take);
        let result = result.filter(|result| result["structuredContent"].is_object());
        let mut result =
            result.context("the server at PURSER_URL did not answer as Purser does")?;
        // The first block is the reply's JSON, and the media follow it.
        let blocks = result["content"].as_array().into_iter().flatten().skip(1);
        let mut content = json!({});
        content[CONTENT.trim_start_matches('/')] = blocks.cloned().collect();
        Ok(Reply {
            is_error: result["isError"] == true,
            body: result["structuredContent"].take(),
            media: detach(&mut content, EmbeddedText::Detach),
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<String> {
        let base = &self.base;
        let failed = |error: reqwest::Error| {
            let what = if error.is_connect() {
                format!("cannot connect to {base}, which PURSER_URL names")
            } else {
                format!("{base} gave no answer, and may have acted; check before you try again")
            };
            anyhow!(error.without_url()).context(what)
        };
        let response = request.bearer_auth(self.token.reveal()).send().await.map_err(failed)?;
        let status = response.status();
        let body = response.text().await.map_err(failed)?;
        if status.is_success() {
            return Ok(body);
        }
        ensure!(
            !status.is_redirection(),
            "{base} answered with a redirect, which is not followed; set PURSER_URL to the server's own URL"
        );
        let failure: Value = serde_json::from_str(&body).unwrap_or_default();
        match failure["error"]["message"].as_str() {
            Some(message) => bail!("{message}"),
            // A proxy answers like this when it has lost the server, or has waited too long for it.
            None if status.is_server_error() => {
                bail!("{base} answered {status}, and may have acted; check before you try again")
            }
            None => bail!(
                "{base} answered {status}; check that PURSER_URL is the server's URL, without /mcp or /api/v1"
            ),
        }
    }
}
