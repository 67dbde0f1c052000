//! One imported capability, and the cautious declarations that it starts with.

use serde::Serialize;
use serde_json::{Value, json};

/// A client sends a call again within seconds. Much later, an equal call is more likely meant.
const WINDOW_SECS: u64 = 300;
const MAX_SUMMARY: usize = 200;

/// What a capability is taken to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// It changes nothing.
    Read,
    /// It only adds or updates.
    Write,
    /// It may do anything.
    Destructive,
}

/// Its result is outsiders' text. Unless it is a read, it has the assumed deduplication key: all its
/// arguments, for five minutes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Capability {
    /// Its first line or sentence is the summary.
    pub description: String,
    /// For search.
    pub keywords: Vec<String>,
    /// A JSON Schema, or null.
    pub result_schema: Value,
    /// It starts as destructive.
    pub class: Class,
    /// For how many seconds it is safe to send again, if it is.
    pub keyed_for: Option<u64>,
    /// It sets a state, so an equal call may run again.
    pub idempotent: bool,
    args_schema: Value,
    binding: String,
}

impl Capability {
    /// `binding` is what a call needs to know besides its arguments.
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
            "effect": is_write.then(|| json!({"fields": ["*"], "window_secs": WINDOW_SECS})),
            "idempotent": is_write && self.idempotent,
            "untrusted": [""],
            "binding": self.binding,
        })
    }
}

/// The first paragraph if it is short, or else its first sentence or line, or else its start.
fn summary_and_rest(text: &str) -> (String, &str) {
    let paragraph = ["\n\n", "\r\n\r\n"].iter().filter_map(|gap| text.find(gap)).min();
    let ends = [paragraph.or(Some(text.len())), text.find(". ").map(|at| at + 1), text.find('\n')];
    let one_line = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    match ends.into_iter().flatten().find(|end| *end <= MAX_SUMMARY) {
        Some(end) => (one_line(&text[..end]), text[end..].trim()),
        None => (format!("{:.MAX_SUMMARY$}…", one_line(text)), text),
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
