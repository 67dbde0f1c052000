//! A Slack workspace on loopback, written from Slack's documentation. Slack's Python SDK signs its callbacks, and
//! checks the blocks of its messages.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Json;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use purser_harness::{Server, until};
use serde_json::{Value, json};

use crate::demo_home::{Demo, approval_id, array, text, wait_until};
use crate::external::{JsonProcess, installed, script};
use crate::mock::{Mock, Request, parse_form};

pub(super) const SIGNING_SECRET: &str = "a signing secret for this test";
const BOT_TOKEN: &str = "a-bot-token-for-this-test";

/// What goes wrong with a post.
pub(super) enum Fault {
    /// The post is refused with `Retry-After: 2`.
    RateLimit,
    /// The message is posted, and a gateway then times out.
    LostResponse,
}

#[derive(Default)]
pub(super) struct Channel {
    /// Each message's `ts` is its index.
    pub(super) messages: Vec<Value>,
    /// The texts that were shown to one person alone.
    pub(super) replies: Vec<String>,
    /// The faults of the next posts, last first.
    pub(super) faults: Vec<Fault>,
    pub(super) calls: Vec<Instant>,
}

pub(crate) struct Workspace {
    pub(super) channel: Arc<Mutex<Channel>>,
    sdk: JsonProcess,
    presses: u32,
}

fn answer(channel: &mut Channel, request: &Request) -> Response {
    let form = parse_form(&request.body);
    let refusal = |code: &str| Json(json!({"ok": false, "error": code})).into_response();
    if request.header("authorization") != format!("Bearer {BOT_TOKEN}") {
        return refusal("invalid_auth");
    }
    if form["channel"] != "C1" {
        return refusal("channel_not_found");
    }
    channel.calls.push(Instant::now());
    let blocks = || serde_json::from_str::<Value>(&form["blocks"]).unwrap();
    let mut answer = json!({"ok": true, "channel": "C1"});
    match request.uri.path() {
        "/chat.postMessage" => {
            let fault = channel.faults.pop();
            if matches!(fault, Some(Fault::RateLimit)) {
                return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response();
            }
            let ts = channel.messages.len().to_string();
            channel.messages.push(json!({"ts": ts, "bot_id": "B1", "blocks": blocks()}));
            if fault.is_some() {
                return StatusCode::GATEWAY_TIMEOUT.into_response();
            }
            answer["ts"] = ts.into();
        }
        "/chat.update" => {
            channel.messages[form["ts"].parse::<usize>().unwrap()]["blocks"] = blocks();
        }
        "/chat.postEphemeral" => channel.replies.push(form["blocks"].clone()),
        "/conversations.history" => answer["messages"] = json!(channel.messages),
        _ => return refusal("unknown_method"),
    }
    Json(answer).into_response()
}

/// Returns the button with this action, or null.
pub(crate) fn button(message: &Value, action: &str) -> Value {
    let rows = array(&message["blocks"]).iter().filter(|block| block["type"] == "actions");
    let mut buttons = rows.flat_map(|block| array(&block["elements"]));
    buttons.find(|button| button["action_id"] == action).cloned().unwrap_or_default()
}

impl Workspace {
    /// Starts a workspace, and connects acme to it. `UAPPROVER`, `UADMIN` and `UAUDITOR` stand for those users.
    pub(crate) fn start(demo: &Demo) -> Self {
        let channel = Arc::<Mutex<Channel>>::default();
        let shared = Arc::clone(&channel);
        let mock = Mock::start(move |request| answer(&mut shared.lock().unwrap(), request));
        demo.configure(&format!(
            "[tenants.acme.slack]\nteam = 'T1'\nchannel = 'C1'\napi_url = '{}'\n\
             bot_token = '{BOT_TOKEN}'\nsigning_secret = '{SIGNING_SECRET}'\n\
             users = {{ UAPPROVER = 'approver', UADMIN = 'admin', UAUDITOR = 'auditor' }}",
            mock.url
        ));
        let sdk = JsonProcess::start(installed("venv/bin/python").arg(script("slack_app.py")));
        Self { channel, sdk, presses: 0 }
    }

    /// Waits until a server has read the workspace's settings.
    pub(crate) fn wait_for(&mut self, server: &Server) {
        let probe = self.signed(SIGNING_SECRET, 0, "ssl_check=1".into());
        wait_until("the server knows the app", || probe.send_to(server).0 == 200);
    }

    /// Waits until the message of the request in `reply` contains `wanted`. There must be only one such message.
    #[track_caller]
    pub(crate) fn message(&mut self, reply: &Value, wanted: &str) -> Value {
        let marker = format!("\"purser:{}\"", approval_id(reply));
        let message = until(&format!("the message says {wanted}"), || {
            let mut found = self.channel.lock().unwrap().messages.clone();
            found.retain(|message| message.to_string().contains(&marker));
            assert!(found.len() <= 1, "{found:?}");
            Ok(found.pop().filter(|message| message.to_string().contains(wanted)))
        })
        .unwrap();
        let known_blocks = self.sdk.ask(&json!(["check", message["blocks"]]));
        assert_eq!(known_blocks, array(&message["blocks"]).len());
        message
    }

    /// Returns the body of the callback for a press.
    pub(super) fn body(&mut self, message: &Value, action: &str, user: &str, team: &str) -> String {
        self.presses += 1;
        let payload = json!({
            "type": "block_actions",
            "team": {"id": team},
            "user": {"id": user, "team_id": team},
            "container": {"type": "message", "channel_id": "C1", "message_ts": message["ts"]},
            "trigger_id": self.presses.to_string(),
            "message": message,
            "actions": [button(message, action)],
        });
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("payload", &payload.to_string()).finish()
    }

    /// Signs a callback as if it had been sent `age` seconds ago.
    pub(super) fn signed(&mut self, secret: &str, age: i64, body: String) -> Request {
        let timestamp = (jiff::Timestamp::now().as_second() - age).to_string();
        let signature = self.sdk.ask(&json!(["sign", secret, timestamp, body]));
        let mut headers = HeaderMap::new();
        headers.insert("content-type", "application/x-www-form-urlencoded".parse().unwrap());
        headers.insert("x-slack-request-timestamp", timestamp.parse().unwrap());
        headers.insert("x-slack-signature", text(&signature).parse().unwrap());
        Request { method: Method::POST, uri: "/slack/interactions".parse().unwrap(), headers, body }
    }

    /// Presses a button, and returns the callback that was sent.
    #[track_caller]
    pub(crate) fn press(
        &mut self,
        server: &Server,
        message: &Value,
        action: &str,
        user: &str,
    ) -> Request {
        let body = self.body(message, action, user, "T1");
        let callback = self.signed(SIGNING_SECRET, 0, body);
        assert_eq!(callback.send_to(server), (200, String::new()));
        callback
    }

    /// Waits for the next reply to a press, which must contain `wanted`.
    #[track_caller]
    pub(super) fn assert_told(&self, wanted: &str) {
        let reply =
            until("a reply comes", || Ok(self.channel.lock().unwrap().replies.pop())).unwrap();
        assert!(reply.contains(wanted), "{reply}");
    }
}
