//! The HTTP+SSE transport of MCP 2024-11-05. The client opens one stream of server-sent events,
//! whose first event announces an endpoint. It posts its messages there, and the server's messages
//! arrive on the stream. The session ends when the stream is closed.

use std::time::Duration;

use purser_sdk::{Error, Result, http};
use serde_json::Value;

use crate::events::{Events, ResumePoint};
use crate::exchange::{Reply, is_stream};

pub(crate) struct SseTransport {
    /// The absolute URL that takes this session's messages.
    pub(crate) endpoint: String,
    events: Events,
}

impl SseTransport {
    /// Opens the stream, which can be read for `time_limit`. Returns `None` if the server does not
    /// speak this transport.
    pub(crate) fn open(time_limit: Duration) -> Result<Option<Self>> {
        let url = purser_sdk::setting("base_url").unwrap_or_default();
        let request = http::get(&url).header("Accept", "text/event-stream").timeout(time_limit);
        let (mut http, body) = request.open()?;
        if !is_stream(&http) {
            if http.is_success() || matches!(http.status, 400 | 404 | 405 | 406) {
                return Ok(None);
            }
            http.body = body.whole()?;
            return Reply { http, message: Value::Null }.into_result().map(|_| None);
        }
        let mut events = Events::new(body);
        let Some(first) = events.next_event(&mut ResumePoint::default())? else {
            let why = "The MCP server ended its event stream before it announced an endpoint.";
            return Err(Error::retry("response_lost", why, None));
        };
        if first.name != "endpoint" {
            return Ok(None);
        }
        Ok(Some(Self { endpoint: resolve(&url, first.data.trim())?, events }))
    }

    /// Returns the server's next message, or `None` at the end of the stream.
    pub(crate) fn next_message(&mut self) -> Result<Option<String>> {
        self.events.next(&mut ResumePoint::default())
    }
}

/// Resolves the announced endpoint against the stream's URL, and refuses one on another origin.
/// Purser removes any `.` and `..` segments when it sends a request.
fn resolve(stream_url: &str, endpoint: &str) -> Result<String> {
    let (own_origin, rest) = split_origin(stream_url);
    let path = rest.split(['?', '#']).next().unwrap_or_default();
    let endpoint = endpoint.split('#').next().unwrap_or_default();
    let has_scheme = endpoint.split(['/', '?']).next().is_some_and(|first| first.contains(':'));
    let url = match endpoint {
        _ if has_scheme => endpoint.to_owned(),
        _ if endpoint.starts_with("//") => {
            format!("{}:{endpoint}", own_origin.split(':').next().unwrap_or_default())
        }
        _ if endpoint.starts_with('/') => format!("{own_origin}{endpoint}"),
        _ if endpoint.starts_with('?') => format!("{own_origin}{path}{endpoint}"),
        _ => {
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            format!("{own_origin}{folder}/{endpoint}")
        }
    };
    let (origin, target) = split_origin(&url);
    if origin != own_origin {
        let why = format!(
            "The MCP server at {own_origin} asks for messages at another origin, {origin:.100}, \
             so none was sent. An operator must correct the server's public URL, or base_url."
        );
        return Err(Error::rejected("origin_not_granted", why));
    }
    Ok(format!("{origin}{target}"))
}

/// Splits a URL into its origin, in lower case and without a default port, and the rest.
fn split_origin(url: &str) -> (String, &str) {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (authority, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let default_port = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
    let authority = authority.strip_suffix(default_port).unwrap_or(authority);
    (format!("{scheme}://{authority}").to_ascii_lowercase(), target)
}
