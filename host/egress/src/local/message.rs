//! Reads and writes the lines of JSON-RPC that pass over a local MCP server's standard streams.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt};

/// How much of the end of an overlong line is kept. A response's id is near its start or its end.
pub(super) const EDGE_BYTES: usize = 256;
/// How many places in a line are tried as the start of a message that follows stray text.
const MAX_OFFSETS: usize = 8;

/// A JSON-RPC message. Its fields are kept as text, so that no number or string is changed in passing.
pub(crate) struct Message(BTreeMap<String, Box<RawValue>>);

impl Message {
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok().map(Self)
    }

    /// Finds a response in a line that also has stray text, as when a server prints without a line break.
    /// Returns the text before it too.
    pub(super) fn response_within(line: &str) -> Option<(&str, Self)> {
        line.match_indices("{\"").take(MAX_OFFSETS).find_map(|(offset, _)| {
            let mut values = serde_json::Deserializer::from_str(&line[offset..]).into_iter();
            let message = Self(values.next()?.ok()?);
            (message.is_response() && message.is_rpc()).then(|| (&line[..offset], message))
        })
    }

    pub(super) fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    pub(crate) fn method(&self) -> Option<String> {
        self.field("method")
    }

    /// Returns the id as JSON text.
    pub(crate) fn id(&self) -> Option<&str> {
        self.0.get("id").map(|id| id.get()).filter(|id| *id != "null")
    }

    /// A line of a server's log may be JSON too, with fields such as `id`, `method` and `error`.
    pub(super) fn is_rpc(&self) -> bool {
        self.0.contains_key("jsonrpc") && (self.is_response() || self.method().is_some())
    }

    pub(super) fn is_response(&self) -> bool {
        self.id().is_some() && ["result", "error"].iter().any(|name| self.0.contains_key(*name))
    }

    /// Returns the message as one line, with the JSON text `id` as its id.
    pub(crate) fn with_id(&self, id: &str) -> String {
        let others = self.0.iter().filter(|(name, _)| *name != "id");
        let others = others.map(|(name, value)| format!(",{}:{}", json!(name), value.get()));
        // In valid JSON, a line break is only white space.
        format!("{{\"id\":{id}{}}}", String::from_iter(others)).replace(['\n', '\r'], " ")
    }

    /// Builds a message from its fields, without an id.
    pub(super) fn of<const N: usize>(fields: [(&str, Value); N]) -> Self {
        let fields = std::iter::once(("jsonrpc", json!("2.0"))).chain(fields);
        let raw = fields.filter_map(|(name, value)| {
            Some((name.to_owned(), serde_json::value::to_raw_value(&value).ok()?))
        });
        Self(raw.collect())
    }
}

pub(super) struct Line {
    /// Invalid UTF-8 is replaced.
    pub(super) text: String,
    /// True if the line was too long, and its middle is missing.
    pub(super) is_cut: bool,
}

/// Reads a line, and keeps at most `limit` bytes of it. Returns `None` at the end of the stream.
pub(super) async fn read_line(
    stream: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> Option<Line> {
    let mut bytes = Vec::new();
    let mut is_cut = false;
    while bytes.last() != Some(&b'\n') {
        let buffered = stream.fill_buf().await.unwrap_or_default();
        let Some(piece) = buffered.split_inclusive(|byte| *byte == b'\n').next() else { break };
        let length = piece.len();
        bytes.extend_from_slice(piece);
        stream.consume(length);
        if bytes.len() > limit {
            let tail = bytes.len() - EDGE_BYTES;
            bytes.drain(limit - EDGE_BYTES..tail);
            is_cut = true;
        }
    }
    let text = String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned();
    (!bytes.is_empty()).then_some(Line { text, is_cut })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_id_of_a_message_changes_and_it_stays_on_one_line() {
        let text = "{\"id\":1,\"params\":{\n\"n\":1.10,\"big\":123456789012345678901234567890}}";
        assert_eq!(
            Message::parse(text.as_bytes()).unwrap().with_id("7"),
            r#"{"id":7,"params":{ "n":1.10,"big":123456789012345678901234567890}}"#
        );
    }

    #[test]
    fn a_json_log_line_is_not_a_message() {
        let is_rpc = |line: &str| Message::parse(line.as_bytes()).unwrap().is_rpc();
        assert!(!is_rpc(r#"{"level":"warn","id":7000002,"error":"trying again"}"#));
        assert!(!is_rpc(r#"{"level":"info","id":1,"method":"GET"}"#));
        assert!(is_rpc(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#));
        assert!(is_rpc(r#"{"jsonrpc":"2.0","id":1,"result":{}}"#));
    }

    #[test]
    fn a_response_is_found_after_stray_text_and_an_echoed_request_is_not() {
        let line = r#"50% {"a":1} {"jsonrpc":"2.0","id":7,"result":{}} done"#;
        let (stray, response) = Message::response_within(line).unwrap();
        assert_eq!((stray, response.id()), (r#"50% {"a":1} "#, Some("7")));
        assert!(Message::response_within(r#"got {"jsonrpc":"2.0","id":7,"method":"x"}"#).is_none());
    }
}
