//! The W3C Trace Context `traceparent` header, which identifies a span in a distributed trace.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

/// A parsed `traceparent`. It holds only ids, so a caller can pass no text through it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TraceParent {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
    pub is_sampled: bool,
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the value is not a W3C traceparent")]
pub struct BadTraceParent;

fn bytes<const N: usize>(field: Option<&str>) -> Result<[u8; N], BadTraceParent> {
    let decoded = field.and_then(|hex| HEXLOWER.decode(hex.as_bytes()).ok());
    decoded.and_then(|bytes| bytes.try_into().ok()).ok_or(BadTraceParent)
}

impl FromStr for TraceParent {
    type Err = BadTraceParent;

    fn from_str(text: &str) -> Result<Self, BadTraceParent> {
        let mut fields = text.trim().split('-');
        let [version] = bytes(fields.next())?;
        let trace_id = bytes(fields.next())?;
        let span_id = bytes(fields.next())?;
        let [flags] = bytes(fields.next())?;
        // A later version may add fields.
        let is_valid_version = version != 0xff && (version > 0 || fields.next().is_none());
        (is_valid_version && trace_id != [0; 16] && span_id != [0; 8])
            .then_some(Self { trace_id, span_id, is_sampled: flags & 1 == 1 })
            .ok_or(BadTraceParent)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trace = HEXLOWER.encode(&self.trace_id);
        let span = HEXLOWER.encode(&self.span_id);
        write!(f, "00-{trace}-{span}-0{}", u8::from(self.is_sampled))
    }
}

impl From<TraceParent> for String {
    fn from(trace: TraceParent) -> Self {
        trace.to_string()
    }
}

impl TryFrom<String> for TraceParent {
    type Error = BadTraceParent;

    fn try_from(text: String) -> Result<Self, BadTraceParent> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::TraceParent;

    #[test]
    fn only_a_well_formed_header_is_accepted() {
        let trace = "1f".repeat(16);
        let span = "2e".repeat(8);
        let read = |text: String| text.parse::<TraceParent>().ok().map(String::from);
        let sampled = format!("00-{trace}-{span}-01");
        assert_eq!(read(sampled.clone()), Some(sampled.clone()));
        assert_eq!(read(format!("07-{trace}-{span}-03-more")), Some(sampled.clone()));
        for wrong in [
            format!("{sampled}-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{trace}-{span}00-01"),
            sampled.to_uppercase(),
            String::new(),
        ] {
            assert_eq!(read(wrong.clone()), None, "{wrong}");
        }
    }
}
