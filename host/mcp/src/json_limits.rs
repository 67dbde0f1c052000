//! Measures a JSON message before it is parsed, in constant memory. A message that is too large,
//! too deep or has too many values thus costs little, and gets an error that states the limit.

use rmcp::ErrorData;
use rmcp::model::{RequestId, ServerJsonRpcMessage};
use serde::Deserialize;

pub(crate) const MAX_MESSAGE_SIZE: usize = 1 << 20;
/// This is below the JSON parser's own limit, whose error does not say what the limit is.
const MAX_MESSAGE_DEPTH: usize = 100;
/// A parsed value takes about a hundred times the memory of its shortest text.
pub(crate) const MAX_VALUES: usize = 25_000;
const MAX_OUTLINE: usize = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LimitExceeded {
    #[error("A message may have {MAX_MESSAGE_SIZE} bytes (1 MiB) at most.")]
    Size,
    #[error("JSON may be nested {MAX_MESSAGE_DEPTH} deep at most.")]
    Depth,
    #[error("A message may have {MAX_VALUES} JSON values at most. Send the data in several calls.")]
    Values,
}

/// A streaming scanner, which is fed a message in chunks.
#[derive(Default)]
pub(crate) struct JsonLimits {
    size: usize,
    depth: usize,
    deepest: usize,
    members: usize,
    /// The number of items in all lists and members in all objects.
    values: usize,
    /// True if only white space has followed the last opening bracket.
    after_bracket: bool,
    in_string: bool,
    after_backslash: bool,
    /// The message with its nested objects and lists left empty, which is enough to find its id.
    outline: Vec<u8>,
}

impl JsonLimits {
    pub(crate) fn measure(bytes: &[u8]) -> Self {
        let mut limits = Self::default();
        limits.feed(bytes);
        limits
    }

    /// Scans the next chunk. Most bytes need no function call, so a debug build is quick too.
    pub(crate) fn feed(&mut self, mut bytes: &[u8]) {
        self.size = self.size.saturating_add(bytes.len());
        let mut has_room = self.outline.len() < MAX_OUTLINE;
        while let &[byte, ref rest @ ..] = bytes {
            bytes = rest;
            let before = self.depth;
            if self.after_bracket && !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') {
                self.after_bracket = false;
                if !matches!(byte, b'}' | b']') {
                    self.values += 1;
                }
            }
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.after_backslash = byte == b'\\',
                b':' => self.members += 1,
                b',' => self.values += 1,
                b'{' | b'[' => {
                    self.depth += 1;
                    self.after_bracket = true;
                    if self.depth > self.deepest {
                        self.deepest = self.depth;
                    }
                }
                b'}' | b']' if self.depth > 0 => self.depth -= 1,
                _ => {}
            }
            if has_room && (before <= 1 || self.depth <= 1) {
                self.outline.push(byte);
                has_room = self.outline.len() < MAX_OUTLINE;
            }
        }
    }

    /// The number of members in all objects. A repeated name counts each time.
    pub(crate) fn members(&self) -> usize {
        self.members
    }

    pub(crate) fn check(&self) -> Result<(), LimitExceeded> {
        match self {
            Self { size, .. } if *size > MAX_MESSAGE_SIZE => Err(LimitExceeded::Size),
            Self { deepest, .. } if *deepest > MAX_MESSAGE_DEPTH => Err(LimitExceeded::Depth),
            Self { values, .. } if *values > MAX_VALUES => Err(LimitExceeded::Values),
            _ => Ok(()),
        }
    }

    /// The JSON-RPC error for a request that exceeds a limit.
    pub(crate) fn refusal(&self, exceeded: LimitExceeded) -> ServerJsonRpcMessage {
        #[derive(Deserialize)]
        struct Request {
            id: RequestId,
            #[serde(rename = "method")]
            _method: String,
        }
        let id = serde_json::from_slice::<Request>(&self.outline).ok().map(|request| request.id);
        let error = ErrorData::invalid_request(format!("{exceeded} This call did nothing."), None);
        ServerJsonRpcMessage::error(error, id)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn brackets_in_text_are_not_nesting() {
        let text = json!({"a": format!("\\\"{}\\", "[".repeat(500)), "b": [[1]]}).to_string();
        let limits = JsonLimits::measure(text.as_bytes());
        assert_eq!((limits.deepest, limits.depth, limits.check()), (3, 0, Ok(())));
    }

    #[test]
    fn items_and_members_are_values_and_commas_in_text_are_not() {
        assert_eq!(JsonLimits::measure(br#"{"a": [ ], "b": [1, {}, ["x,y"]]}"#).values, 6);
        let list = |items: usize| {
            JsonLimits::measure(json!(vec![0; items]).to_string().as_bytes()).check()
        };
        assert_eq!((list(MAX_VALUES), list(MAX_VALUES + 1)), (Ok(()), Err(LimitExceeded::Values)));
    }

    #[test]
    fn the_id_is_found_after_a_value_that_is_too_deep() {
        let deep = format!(r#"{{"id": 1, "x": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        let limits = JsonLimits::measure(
            format!(r#"{{"method": "m", "params": {deep}, "id": 7}}"#).as_bytes(),
        );
        assert_eq!(json!(limits.refusal(limits.check().unwrap_err()))["id"], 7);
    }
}
