//! Lays out a call's arguments for a person: one field for each value, short fields first, each with the
//! description from its schema. Nothing is left out, and text is shown as text and not as escaped JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::nulls::SET_NULL;
use super::shape::Shape;
use crate::media;

/// A value with more characters or lines than these is long.
const MAX_SHORT_CHARS: usize = 400;
const MAX_SHORT_LINES: usize = 6;
const MAX_DESCRIPTION_CHARS: usize = 200;
/// How many fields a digest of the arguments names, and how much of each.
const BRIEF_FIELDS: usize = 4;
const BRIEF_CHARS: usize = 48;

/// One value in a call's arguments.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReadableArgument {
    /// Such as `title`, or `page.title` for a nested value.
    pub name: String,
    /// What the connector says that the argument means. The agent did not write it.
    pub description: Option<String>,
    pub text: String,
    pub is_long: bool,
}

/// Returns every value in `args`. Short ones come first, and among them those that `schema` requires.
pub fn readable_arguments(args: &Value, schema: Option<&Value>) -> Vec<ReadableArgument> {
    let args = media::for_approver(args);
    let shape = schema.map(Shape::root);
    let Some(fields) = args.as_object() else { return vec![argument("Arguments", &args, None)] };
    let mut fields = Vec::from_iter(fields);
    fields.sort_by_key(|(name, _)| !shape.is_some_and(|shape| shape.requires(name)));
    let mut found = Vec::new();
    for (name, value) in fields {
        collect(
            &path_to("", name),
            value,
            shape.and_then(|shape| shape.property(name)),
            &mut found,
        );
    }
    found.sort_by_key(|argument| argument.is_long);
    found
}

/// Returns the start of the first few arguments on one line, by which two calls of a tool can be told apart.
pub fn brief_arguments(arguments: &[ReadableArgument]) -> String {
    let brief = |argument: &ReadableArgument| {
        format!(
            "{}: {}",
            one_line(&argument.name, BRIEF_CHARS),
            one_line(&argument.text, BRIEF_CHARS)
        )
    };
    let mut parts = Vec::from_iter(arguments.iter().take(BRIEF_FIELDS).map(brief));
    parts.extend((arguments.len() > BRIEF_FIELDS).then(|| "…".to_owned()));
    parts.join(", ")
}

/// Joins the lines of `text`, and cuts it after `limit` characters.
pub fn one_line(text: &str, limit: usize) -> String {
    let joined = Vec::from_iter(text.split_whitespace().take(limit + 1)).join(" ");
    let more = if joined.chars().nth(limit).is_some() { "…" } else { "" };
    format!("{joined:.limit$}{more}")
}

/// A key that could be mistaken for a path is quoted.
fn path_to(parent: &str, key: &str) -> String {
    let is_plain =
        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-$@".contains(c));
    let key = if is_plain { key.to_owned() } else { Value::from(key).to_string() };
    if parent.is_empty() { key } else { format!("{parent}.{key}") }
}

fn collect(name: &str, value: &Value, shape: Option<Shape<'_>>, found: &mut Vec<ReadableArgument>) {
    let Some(fields) = value.as_object().filter(|fields| !fields.is_empty()) else {
        found.push(argument(name, value, shape));
        return;
    };
    for (key, field) in fields {
        collect(&path_to(name, key), field, shape.and_then(|shape| shape.property(key)), found);
    }
}

fn argument(name: &str, value: &Value, shape: Option<Shape<'_>>) -> ReadableArgument {
    let text = match value {
        Value::Array(items) if !items.is_empty() && !items.iter().all(is_word) => {
            let mut lines = Vec::new();
            outline("", value, &mut lines);
            lines.join("\n")
        }
        other => plain(other),
    };
    let description = shape.and_then(|shape| {
        if name == SET_NULL && shape.items().choices().is_some() {
            return Some("The call clears these fields, so their present values are lost.".into());
        }
        Some(one_line(shape.keyword("description")?.as_str()?, MAX_DESCRIPTION_CHARS))
    });
    let is_long =
        text.chars().nth(MAX_SHORT_CHARS).is_some() || text.lines().nth(MAX_SHORT_LINES).is_some();
    ReadableArgument { name: name.to_owned(), description, text, is_long }
}

/// Returns true for a value that JSON writes without nesting or escapes.
fn is_word(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.contains(|c: char| c.is_control() || c == '"' || c == '\\'),
        other => !other.is_array() && !other.is_object(),
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) if !text.trim().is_empty() => text.clone(),
        other => other.to_string(),
    }
}

/// Writes a line for each value in a list. A text's further lines are indented, so that none can pass for a value.
fn outline(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                outline(&format!("{path}[{index}]"), item, lines);
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            for (key, field) in fields {
                outline(&path_to(path, key), field, lines);
            }
        }
        other => lines.push(format!("{path}: {}", plain(other).replace('\n', "\n    "))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn short_required_values_come_first_and_nested_text_is_text() {
        let schema = json!({"required": ["page"], "properties": {
            "page": {"properties": {"id": {"description": "The page\nto change."}}},
            "set_null": {"items": {"enum": ["owner"]}},
        }});
        let args = json!({
            "a.b": "",
            "notes": [{"text": "say \"hi\"\n[1].text: no"}],
            "page": {"body": "line\n".repeat(9), "id": 7},
            "set_null": ["owner"],
        });
        let shown = readable_arguments(&args, Some(&schema));
        let names = Vec::from_iter(shown.iter().map(|argument| argument.name.as_str()));
        assert_eq!(names, ["page.id", "\"a.b\"", "notes", "set_null", "page.body"]);
        assert_eq!(shown[0].description.as_deref(), Some("The page to change."));
        assert_eq!(shown[2].text, "[0].text: say \"hi\"\n    [1].text: no");
        assert!(shown[3].description.as_ref().unwrap().contains("clears"));
        assert!(shown[4].is_long && shown[4].text == "line\n".repeat(9));
        assert!(brief_arguments(&shown).starts_with("page.id: 7, \"a.b\": \"\", notes: "));
    }
}
