//! Reads a destination (where a write sends data or money) that several arguments make up together.
//!
//! The entry `{owner}/{repo}` in a capability's `destinations` gives the one destination `team/site`. So a
//! name that is known under one owner is not known under another.

use serde_json::Value;

use super::Destination;
use crate::pointer;

/// Returns the arguments that an entry joins, each as a name or a JSON pointer, if it joins any.
pub(super) fn parts(entry: &str) -> Option<Vec<&str>> {
    let parts = Vec::from_iter(entry.strip_prefix('{')?.strip_suffix('}')?.split("}/{"));
    (parts.len() > 1).then_some(parts)
}

/// Returns the joined destination, or one for each item if all the parts are in the same list. A part that
/// the call leaves out is empty, and there is no destination if it leaves them all out.
pub(super) fn destinations(parts: &[&str], args: &Value) -> Vec<Destination> {
    let patterns = Vec::from_iter(parts.iter().copied().map(pointer::to_argument));
    let list = shared_list(&patterns).unwrap_or_default();
    let join = |item: &Value| {
        let values = patterns.iter().map(|pattern| pointer::select(&pattern[list.len()..], item));
        let texts = Vec::from_iter(values.map(|values| text_of(&values)));
        texts.iter().any(|text| !text.is_empty()).then(|| Destination(texts.join("/")))
    };
    pointer::select(list, args).into_iter().filter_map(join).collect()
}

/// Returns the pattern for the items of the innermost list that holds every part.
fn shared_list(patterns: &[String]) -> Option<&str> {
    let first = patterns.first()?;
    let start = &first[..first.rfind("/*/")? + "/*/".len()];
    start.strip_suffix('/').filter(|_| patterns.iter().all(|pattern| pattern.starts_with(start)))
}

/// Anything but one plain name is written as JSON, which no glob matches. So a part with a slash in it cannot
/// pass for two.
fn text_of(values: &[&Value]) -> String {
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    match values {
        [] | [Value::Null] => String::new(),
        [Value::String(text)] if is_plain(text) => text.to_ascii_lowercase(),
        [other] => other.to_string(),
        several => Value::from_iter(several.iter().copied().cloned()).to_string(),
    }
}
