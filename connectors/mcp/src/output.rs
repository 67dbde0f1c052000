//! Converts an MCP tool's result to the JSON that the agent receives.

use purser_sdk::http::parse_json;
use serde_json::{Value, json};

/// Shorter base64 could equal an ordinary value by chance.
const MIN_REPLACED_COPY: usize = 64;

/// Returns the result's structured content if it has any, or else `{text}`. Text that adds to the
/// structured content goes in `_text`, and blocks that are not text go in `_content`.
pub(crate) fn output(mut result: Value) -> Value {
    let structured = result["structuredContent"].take();
    let blocks = result["content"].as_array_mut().map(std::mem::take).unwrap_or_default();
    let (blocks, others): (Vec<_>, Vec<_>) =
        blocks.into_iter().partition(|block| text_of(block).is_some());
    let texts = Vec::from_iter(blocks.iter().filter_map(text_of));
    let (mut output, extra_texts) = match structured {
        Value::Null => (json!({"text": texts.join("\n")}), Vec::new()),
        mut structured => {
            let extra_texts = without_copies(&structured, texts);
            for (index, block) in others.iter().enumerate() {
                let data = block["data"].as_str().or(block["resource"]["blob"].as_str());
                if let Some(data) = data.filter(|data| data.len() >= MIN_REPLACED_COPY) {
                    replace_copies(&mut structured, data, index);
                }
            }
            (structured, extra_texts)
        }
    };
    let extras = [
        ("_text", (!extra_texts.is_empty()).then(|| Value::from(extra_texts.join("\n")))),
        ("_content", (!others.is_empty()).then(|| Value::from(others))),
    ];
    let extras =
        Vec::from_iter(extras.into_iter().filter_map(|(name, value)| Some((name, value?))));
    // Purser takes a list in `_content` for media, so the tool's own data must not have one there.
    let is_clash = extras.iter().any(|(name, _)| !output.is_object() || output.get(name).is_some());
    if is_clash || output["_content"].is_array() {
        output = json!({"result": output});
    }
    for (name, value) in extras {
        output[name] = value;
    }
    output
}

/// Replaces the copies of a block's base64 that some servers also put in their structured content.
fn replace_copies(value: &mut Value, data: &str, index: usize) {
    match value {
        Value::String(text) if text.as_str() == data => *text = format!("(See /_content/{index}.)"),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_copies(item, data, index)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| replace_copies(field, data, index));
        }
        _ => {}
    }
}

fn text_of(block: &Value) -> Option<&str> {
    block["text"].as_str().filter(|_| block["type"] == "text")
}

/// Drops the texts that only repeat the structured content, as the protocol has servers do. The
/// official SDKs wrap a value that is not an object in a single field, and give the text of the
/// value, or of each of its items.
fn without_copies<'a>(structured: &Value, mut texts: Vec<&'a str>) -> Vec<&'a str> {
    let is_copy = |text: &str, value: &Value| {
        value == text || parse_json::<Value>(text).is_ok_and(|parsed| parsed == *value)
    };
    let only_field = structured.as_object().filter(|fields| fields.len() == 1);
    let wrapped = only_field.and_then(|fields| fields.values().next()).unwrap_or(structured);
    if let Some(items) = wrapped.as_array().filter(|items| items.len() == texts.len())
        && texts.iter().zip(items).all(|(text, item)| is_copy(text, item))
    {
        return Vec::new();
    }
    texts.retain(|text| !(text.is_empty() || is_copy(text, structured) || is_copy(text, wrapped)));
    texts
}
