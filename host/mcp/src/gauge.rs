//! Measures a message before it is parsed, in constant memory, so that one which is too large or too
//! deep gets an answer that states the limit.

use std::fmt;

use rmcp::ErrorData;
use rmcp::model::{RequestId, ServerJsonRpcMessage};
use serde::Deserialize;

pub(crate) const LARGEST_MESSAGE: usize = 1 << 20;
/// Below the parser's own limit, at which it says only that it has one.
const DEEPEST_MESSAGE: usize = 100;
const LONGEST_OUTLINE: usize = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Excess {
    Size,
    Depth,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size => write!(f, "A message may have {LARGEST_MESSAGE} bytes (1 MiB) at most."),
            Self::Depth => write!(f, "JSON may be nested {DEEPEST_MESSAGE} deep at most."),
        }
    }
}

#[derive(Default)]
pub(crate) struct Gauge {
    size: usize,
    depth: usize,
    deepest: usize,
    members: usize,
    in_text: bool,
    after_backslash: bool,
    /// The message with its members' objects and lists left empty, which is enough to find its id.
    outline: Vec<u8>,
}

impl Gauge {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut gauge = Self::default();
        gauge.feed(bytes);
        gauge
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.size = self.size.saturating_add(bytes.len());
        for &byte in bytes {
            let before = self.depth;
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_text = !self.in_text,
                _ if self.in_text => self.after_backslash = byte == b'\\',
                b':' => self.members += 1,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.deepest = self.deepest.max(self.depth);
            if before.min(self.depth) <= 1 && self.outline.len() < LONGEST_OUTLINE {
                self.outline.push(byte);
            }
        }
    }

    /// Of all its objects, counting each time that a name is repeated.
    pub(crate) fn members(&self) -> usize {
        self.members
    }

    pub(crate) fn check(&self) -> Result<(), Excess> {
        match self {
            Self { size, .. } if *size > LARGEST_MESSAGE => Err(Excess::Size),
            Self { deepest, .. } if *deepest > DEEPEST_MESSAGE => Err(Excess::Depth),
            _ => Ok(()),
        }
    }

    /// The answer to a request that has this excess.
    pub(crate) fn refusal(&self, excess: Excess) -> ServerJsonRpcMessage {
        #[derive(Deserialize)]
        struct Request {
            id: RequestId,
            #[serde(rename = "method")]
            _method: String,
        }
        let id = serde_json::from_slice::<Request>(&self.outline).ok().map(|request| request.id);
        let error = ErrorData::invalid_request(format!("{excess} This call did nothing."), None);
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
        let gauge = Gauge::of(text.as_bytes());
        assert_eq!((gauge.deepest, gauge.depth, gauge.check()), (3, 0, Ok(())));
    }

    #[test]
    fn the_id_is_found_after_what_is_too_deep() {
        let deep = format!(r#"{{"id": 1, "x": {}{}}}"#, "[".repeat(200), "]".repeat(200));
        let gauge =
            Gauge::of(format!(r#"{{"method": "m", "params": {deep}, "id": 7}}"#).as_bytes());
        assert_eq!(json!(gauge.refusal(gauge.check().unwrap_err()))["id"], 7);
    }
}
