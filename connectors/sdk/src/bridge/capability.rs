//! A capability (an operation that agents can call) that a bridge has imported from an OpenAPI
//! document or an MCP server. Its declarations default to the most cautious values.

use serde::Serialize;
use serde_json::{Value, json};

/// The deduplication window. A client retries within seconds, so a much later equal call is
/// probably intentional.
const DEDUPLICATION_WINDOW_SECS: u64 = 300;
const MAX_SUMMARY_LENGTH: usize = 200;

/// The risk class of an imported capability.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// The capability changes nothing.
    Read,
    /// The capability only adds or updates.
    Write,
    /// The capability may do anything.
    Destructive,
}

/// An imported tool or operation. Its whole result is untrusted content. Unless it is a read, it
/// has the assumed deduplication key: all its arguments, for five minutes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Capability {
    /// The upstream's description. Its first short paragraph, sentence or line becomes the summary.
    pub description: String,
    /// Extra words that search matches.
    pub keywords: Vec<String>,
    /// The JSON Schema of the result, or null if it is unknown.
    pub result_schema: Value,
    /// The risk class, which defaults to destructive.
    pub class: Class,
    /// For how many seconds the write is safe to retry, if it is at all.
    pub keyed_for: Option<u64>,
    /// True if the write sets a state, so that an equal call may run again.
    pub idempotent: bool,
    args_schema: Value,
    binding: String,
}

impl Capability {
    /// Creates a capability. `binding` is whatever a call needs besides its arguments: Purser
    /// stores it, and [`Call::binding`](super::Call::binding) returns it.
    pub fn new(args_schema: Value, binding: &impl Serialize) -> Self {
        Self {
            description: String::new(),
            keywords: Vec::new(),
            result_schema: Value::Null,
            class: Class::Destructive,
            keyed_for: None,
            idempotent: false,
            args_schema,
            binding: json!(binding).to_string(),
        }
    }

    /// Returns the capability's entry in the manifest.
    pub(super) fn declare(self, name: &str) -> Value {
        let (risk, scope) = match self.class {
            Class::Read => ("read", "read"),
            Class::Write => ("write", "write"),
            Class::Destructive => ("destructive", "write"),
        };
        let is_write = self.class != Class::Read;
        let (summary, description) = summary_and_rest(self.description.trim());
        json!({
            "name": name,
            "summary": if summary.is_empty() { name } else { &summary },
            "description": description,
            "keywords": self.keywords,
            "args_schema": self.args_schema,
            "result_schema": self.result_schema,
            "risk": risk,
            "scopes": [scope],
            "keyed": self.keyed_for.filter(|_| is_write).map(|secs| json!({"lifetime_secs": secs})),
            "effect": is_write.then(|| json!({"fields": ["*"], "window_secs": DEDUPLICATION_WINDOW_SECS})),
            "idempotent": is_write && self.idempotent,
            "untrusted": [""],
            "binding": self.binding,
        })
    }
}

/// Splits a description into a summary and the rest. The summary is the first paragraph if that is
/// short, or else the first sentence or line, or else a truncated start.
fn summary_and_rest(text: &str) -> (String, &str) {
    let paragraph = ["\n\n", "\r\n\r\n"].iter().filter_map(|gap| text.find(gap)).min();
    let ends = [paragraph.or(Some(text.len())), text.find(". ").map(|at| at + 1), text.find('\n')];
    let one_line = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    match ends.into_iter().flatten().find(|end| *end <= MAX_SUMMARY_LENGTH) {
        Some(end) => (one_line(&text[..end]), text[end..].trim()),
        None => (format!("{:.MAX_SUMMARY_LENGTH$}…", one_line(text)), text),
    }
}

#[cfg(test)]
mod tests {
    use super::summary_and_rest;

    #[test]
    fn a_summary_is_short_and_no_word_is_lost() {
        assert_eq!(
            summary_and_rest("Adds\n  two. Fast.\n\nMore"),
            ("Adds two. Fast.".into(), "More")
        );
        let long = "é".repeat(300);
        assert_eq!(summary_and_rest(&format!("Adds. {long}")), ("Adds.".into(), &long[..]));
        assert_eq!(summary_and_rest(&long), (format!("{}…", "é".repeat(200)), &long[..]));
    }
}
