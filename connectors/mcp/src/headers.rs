//! The headers in which a 2026 request repeats its tool's name, and the arguments that its schema
//! marks with `x-mcp-header`.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde_json::{Map, Value};

use crate::schema::{OF_DATA, OF_NAMES};

const MARK: &str = "x-mcp-header";

/// From the end of a header's name to the keys that lead to its argument.
pub(crate) type Mirrors = BTreeMap<String, Vec<String>>;

/// What is wrong with an `x-mcp-header` mark. Each variant holds the mark's value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MarkError {
    #[error("{0} is not a header's name")]
    BadName(Value),
    #[error("{0} is not on a string, integer or boolean property")]
    Misplaced(Value),
    #[error("{0} is there twice")]
    Repeated(Value),
}

pub(crate) fn encode(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if is_plain {
        text.to_owned()
    } else {
        format!("=?base64?{}?=", BASE64.encode(text.as_bytes()))
    }
}

pub(crate) fn of_arguments(mirrors: &Mirrors, args: &Map<String, Value>) -> Vec<(String, String)> {
    let headers = mirrors.iter().filter_map(|(name, keys)| {
        let (first, rest) = keys.split_first()?;
        let text = match rest.iter().try_fold(args.get(first)?, |value, key| value.get(key))? {
            Value::String(text) => encode(text),
            plain @ (Value::Bool(_) | Value::Number(_)) => plain.to_string(),
            _ => return None,
        };
        Some((format!("Mcp-Param-{name}"), text))
    });
    headers.collect()
}

/// The protocol has a client leave out a tool whose marks are wrong.
pub(crate) fn mirrors(schema: &Value) -> Result<Mirrors, MarkError> {
    let mut found = Mirrors::new();
    collect(schema, Some(Vec::new()), &mut found)?;
    Ok(found)
}

/// There are `keys` as long as the way here was through `properties` alone.
fn collect(
    schema: &Value,
    keys: Option<Vec<String>>,
    found: &mut Mirrors,
) -> Result<(), MarkError> {
    if let Some(mark) = schema.get(MARK) {
        let is_token = |name: &&str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+.^_`|~-".contains(c);
            !name.is_empty() && name.chars().all(is_allowed)
        };

        let name =
            mark.as_str().filter(is_token).ok_or_else(|| MarkError::BadName(mark.clone()))?;
        let is_plain = matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean"));
        let keys = keys.clone().filter(|keys| is_plain && !keys.is_empty());
        let keys = keys.ok_or_else(|| MarkError::Misplaced(mark.clone()))?;
        if found.insert(name.to_ascii_lowercase(), keys).is_some() {
            return Err(MarkError::Repeated(mark.clone()));
        }
    }
    for (keyword, inner) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            (keyword, _) if OF_DATA.contains(&keyword) => {}
            (keyword, Value::Object(named)) if OF_NAMES.contains(&keyword) => {
                for (name, schema) in named {
                    let keys = keys.as_deref().filter(|_| keyword == "properties");
                    collect(
                        schema,
                        keys.map(|it| [it, std::slice::from_ref(name)].concat()),
                        found,
                    )?;
                }
            }
            (_, Value::Array(list)) => list.iter().try_for_each(|it| collect(it, None, found))?,
            _ => collect(inner, None, found)?,
        }
    }
    Ok(())
}
