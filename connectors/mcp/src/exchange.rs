//! One JSON-RPC request, and the wait for its response: as JSON, or somewhere in a stream of events.

use std::time::{Duration, Instant, SystemTime};

use purser_sdk::http::{Body, Response, parse_json};
use purser_sdk::{Error, Result};
use serde_json::{Value, json};

use crate::events::{Bookmark, Events};
use crate::session::Session;

const METHOD_NOT_FOUND: i64 = -32601;
const MISSING_CLIENT_CAPABILITY: i64 = -32021;
const URL_ELICITATION_REQUIRED: i64 = -32042;
/// The most of a call's time that is kept back for telling the server to stop.
const MAX_TIME_TO_CANCEL: Duration = Duration::from_secs(1);
/// How often a stream may end with no news before it is given up on.
const MAX_IDLE_RESUMPTIONS: u32 = 3;

pub(crate) struct Reply {
    /// With a body only if that is not a stream.
    pub(crate) http: Response,
    /// The JSON-RPC response, or null if an HTTP error has none.
    pub(crate) message: Value,
}

impl Reply {
    pub(crate) fn code(&self) -> Option<i64> {
        self.message["error"]["code"].as_i64()
    }

    /// The server turned it away before any tool could see it. Most codes prove no such thing: the
    /// official servers answer "invalid params" also for what a tool raised or returned.
    pub(crate) fn is_turned_away(&self) -> bool {
        let is_of_the_envelope =
            matches!(self.code(), None | Some(-32700 | -32600 | -32020 | -32022 | -32001 | -32000));
        matches!(self.http.status, 400 | 404 | 405 | 406 | 415 | 422) && is_of_the_envelope
    }

    /// A JSON-RPC error that may be a tool's own.
    pub(crate) fn tool_error(&self) -> Option<String> {
        let is_other = self.is_turned_away() || matches!(self.http.status, 401 | 403 | 429 | 500..);
        self.code().filter(|_| !is_other).and_then(|_| self.error_text())
    }

    fn error_text(&self) -> Option<String> {
        let error = self.message.get("error").filter(|error| error.is_object())?;
        let data = error.get("data").filter(|it| !it.is_null()).map(|it| format!(" {it}"));
        let message = error["message"].as_str().unwrap_or_default();
        Some(format!("{message} ({}){}", error["code"], data.unwrap_or_default()))
    }

    /// The server cannot take the call until something else has happened. The protocol has a client
    /// send the same call again afterwards, so it has had no effect.
    pub(crate) fn unmet_requirement(&self) -> Option<Error> {
        let (code, need) = match self.code()? {
            MISSING_CLIENT_CAPABILITY => (
                "client_capability_required",
                "a capability of its client that Purser does not offer",
            ),
            URL_ELICITATION_REQUIRED => {
                ("user_action_required", "a person to visit a URL first, such as to sign in")
            }
            _ => return None,
        };
        let data = &self.message["error"]["data"];
        // The URLs come first, so that no limit on the length of a message cuts them.
        let urls = data["elicitations"].as_array().into_iter().flatten();
        let urls: String =
            urls.filter_map(|it| it["url"].as_str()).flat_map(|it| [" ", it]).collect();
        let said = self.error_text().unwrap_or_default();
        Some(Error::rejected(code, format!("The MCP server needs {need}.{urls} It says: {said}")))
    }

    /// An error that follows from the status says what is true of the request: see [`Response::checked`].
    pub(crate) fn into_result(mut self) -> Result<Value> {
        let said = self.error_text().unwrap_or_else(|| self.http.text().into_owned());
        match (self.http.status, self.http.header("location")) {
            (200..300, _) => {}
            (300..=399, Some(url)) => return Err(self.http.error(&format!("it is now at {url}"))),
            (401, _) => {
                let advice = "It wants a credential, which `purser connector add` takes as --auth.";
                return Err(self.http.error(&format!("{said:.300} {advice}")));
            }
            _ => return Err(self.http.error(&said)),
        }
        match self.message["result"].take() {
            result @ Value::Object(_) => Ok(result),
            _ => Err(Error::rejected("tool_error", format!("The MCP server answered: {said}"))),
        }
    }
}

impl Session {
    /// Calls a tool. A 2026 server stops when the connection closes, and a 2025 one only when it is
    /// told to, so with that one the call is given up a little before `deadline`.
    pub(crate) fn call_tool(
        &mut self,
        params: Value,
        headers: &[(String, String)],
        is_write: bool,
        deadline: u64,
    ) -> Result<Reply> {
        let deadline = SystemTime::UNIX_EPOCH + Duration::from_millis(deadline);
        let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
        let time_limit = left - (left / 20).min(MAX_TIME_TO_CANCEL);
        self.give_up_at = (!self.is_modern()).then(|| Instant::now() + time_limit);
        let reply = self.exchange(("tools/call", params), headers, is_write);
        let has_timed_out = self.give_up_at.take().is_some_and(|at| at <= Instant::now());
        if reply.is_ok() || !has_timed_out {
            return reply;
        }
        self.cancel_last_request();
        let why = "The tool had not answered at the call's time limit, and was asked to stop.";
        Err(if is_write { Error::unknown(why) } else { Error::rejected("connector_timeout", why) })
    }

    /// Only a request that `is_write` may reach a tool that changes something.
    pub(crate) fn exchange(
        &mut self,
        (method, params): (&str, Value),
        headers: &[(String, String)],
        is_write: bool,
    ) -> Result<Reply> {
        let (id, mut request) = self.post(method, params);
        request.headers.extend_from_slice(headers);
        let (mut http, body) = if is_write { request } else { request.read_only() }.open()?;
        let message = if is_stream(&http) {
            self.listen(body, id)?
        } else {
            http.body = body.whole()?;
            let messages = unbatched(&http.exact_text().unwrap_or_default());
            // A server that could not read a request cannot name it.
            let is_it =
                |it: &Value| is_response(it, id) || (it["id"].is_null() && it["error"].is_object());
            messages.into_iter().find(is_it)
        };
        let why = "The MCP server ended its reply without a response.";
        match message {
            None if http.is_success() && is_write => Err(Error::unknown(why)),
            None if is_stream(&http) => Err(Error::retry("response_lost", why, None)),
            message => Ok(Reply { http, message: message.unwrap_or_default() }),
        }
    }

    /// A 2025 server may end a stream at any event, and go on in another.
    fn listen(&self, body: Body, id: u64) -> Result<Option<Value>> {
        let (mut events, mut bookmark, mut idle) = (Events::new(body), Bookmark::default(), 0);
        loop {
            let before = bookmark.last_id.clone();
            let ending = loop {
                let data = match events.next(&mut bookmark) {
                    Ok(Some(data)) => data,
                    ending => break ending.map(|_| None),
                };
                for message in unbatched(&data) {
                    if is_response(&message, id) {
                        return Ok(Some(message));
                    }
                    self.answer(&message)?;
                }
            };
            idle = if bookmark.last_id == before { idle + 1 } else { 0 };
            let may_resume = !self.is_modern() && idle < MAX_IDLE_RESUMPTIONS;
            let Some(last_id) = bookmark.last_id.as_ref().filter(|it| may_resume && !it.is_empty())
            else {
                return ending;
            };
            let pause = bookmark.retry.unwrap_or(Duration::from_secs(1));
            std::thread::sleep(self.time_left().map_or(pause, |left| left.min(pause)));
            let (http, body) = self.request("GET").header("Last-Event-ID", last_id).open()?;
            if !is_stream(&http) {
                return ending;
            }
            events = Events::new(body);
        }
    }

    /// The server may be waiting for this. No capability was declared, so only a ping is known.
    fn answer(&self, message: &Value) -> Result<()> {
        let (Some(method), Some(id)) = (message["method"].as_str(), message.get("id")) else {
            return Ok(());
        };
        let refusal = json!({"code": METHOD_NOT_FOUND, "message": "Method not found"});
        let (key, value) =
            if method == "ping" { ("result", json!({})) } else { ("error", refusal) };
        let answer = json!({"jsonrpc": "2.0", "id": id, key: value});
        self.request("POST").json(&answer).read_only().send().map(drop)
    }
}

fn is_stream(response: &Response) -> bool {
    let kind = response.header("content-type").unwrap_or_default();
    response.is_success() && kind.to_ascii_lowercase().starts_with("text/event-stream")
}

/// The server's own requests have ids too.
fn is_response(message: &Value, id: u64) -> bool {
    message["id"] == id && message.get("method").is_none()
}

/// Version 2025-03-26 allows a list of messages.
fn unbatched(text: &str) -> Vec<Value> {
    match parse_json(text) {
        Ok(Value::Array(messages)) => messages,
        other => other.into_iter().collect(),
    }
}
