//! Builds the HTTP headers in which a request of the 2026 protocol repeats its tool's name, and the
//! arguments that the tool's schema annotates with `x-mcp-header`.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use serde_json::{Map, Value};

use crate::schema::{DATA_KEYWORDS, NAME_MAP_KEYWORDS};

const ANNOTATION: &str = "x-mcp-header";

/// Maps the NAME of each `Mcp-Param-NAME` header to the keys that lead to its argument.
pub(crate) type HeaderParams = BTreeMap<String, Vec<String>>;

/// What is wrong with an `x-mcp-header` annotation. Each variant holds the annotation's value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AnnotationError {
    #[error("{0} is not a header's name")]
    BadName(Value),
    #[error("{0} is not on a string, integer or boolean property")]
    Misplaced(Value),
    #[error("{0} is there twice")]
    Repeated(Value),
}

/// Returns text as a header's value, in the protocol's base64 form unless it is plain ASCII.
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

pub(crate) fn for_arguments(
    header_params: &HeaderParams,
    args: &Map<String, Value>,
) -> Vec<(String, String)> {
    let headers = header_params.iter().filter_map(|(name, keys)| {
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

/// Finds a schema's `x-mcp-header` annotations. The protocol requires a client to leave out a tool
/// that has an invalid one.
pub(crate) fn header_params(schema: &Value) -> Result<HeaderParams, AnnotationError> {
    let mut found = HeaderParams::new();
    collect(schema, Some(Vec::new()), &mut found)?;
    Ok(found)
}

/// `keys` is the path to `schema`, or `None` if it was reached through any keyword but
/// `properties`.
fn collect(
    schema: &Value,
    keys: Option<Vec<String>>,
    found: &mut HeaderParams,
) -> Result<(), AnnotationError> {
    if let Some(annotation) = schema.get(ANNOTATION) {
        let is_token = |name: &&str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+.^_`|~-".contains(c);
            !name.is_empty() && name.chars().all(is_allowed)
        };

        let name = annotation
            .as_str()
            .filter(is_token)
            .ok_or_else(|| AnnotationError::BadName(annotation.clone()))?;
        let is_plain = matches!(schema["type"].as_str(), Some("string" | "integer" | "boolean"));
        let keys = keys.clone().filter(|keys| is_plain && !keys.is_empty());
        let keys = keys.ok_or_else(|| AnnotationError::Misplaced(annotation.clone()))?;
        if found.insert(name.to_ascii_lowercase(), keys).is_some() {
            return Err(AnnotationError::Repeated(annotation.clone()));
        }
    }
    for (keyword, inner) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            (keyword, _) if DATA_KEYWORDS.contains(&keyword) => {}
            (keyword, Value::Object(named)) if NAME_MAP_KEYWORDS.contains(&keyword) => {
                for (name, schema) in named {
                    let keys = keys.as_deref().filter(|_| keyword == "properties");
                    collect(
                        schema,
                        keys.map(|keys| [keys, std::slice::from_ref(name)].concat()),
                        found,
                    )?;
                }
            }
            (_, Value::Array(list)) => {
                list.iter().try_for_each(|item| collect(item, None, found))?
            }
            _ => collect(inner, None, found)?,
        }
    }
    Ok(())
}
