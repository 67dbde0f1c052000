//! Converts an MCP tool's result to the JSON that the agent receives.

use purser_sdk::http::parse_json;
use serde_json::{Value, json};

/// Returns the result's structured content if it has any, or else `{text}`. Text that adds to the
/// structured content goes in `_text`, and blocks that are not text go in `_content`.
pub(crate) fn output(mut result: Value) -> Value {
    let structured = result["structuredContent"].take();
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let texts = Vec::from_iter(blocks.iter().filter_map(text_of));
    let others = Vec::from_iter(blocks.iter().filter(|block| text_of(block).is_none()).cloned());
    let (mut output, extra_texts) = match structured {
        Value::Null => (json!({"text": texts.join("\n")}), Vec::new()),
        structured => {
            let extra_texts = without_copies(&structured, texts);
            (structured, extra_texts)
        }
    };
    let extras = [
        ("_text", (!extra_texts.is_empty()).then(|| Value::from(extra_texts.join("\n")))),
        ("_content", (!others.is_empty()).then(|| Value::from(others))),
    ];
    let extras =
        Vec::from_iter(extras.into_iter().filter_map(|(name, value)| Some((name, value?))));
    if extras.iter().any(|(name, _)| !output.is_object() || output.get(name).is_some()) {
        output = json!({"result": output});
    }
    for (name, value) in extras {
        output[name] = value;
    }
    output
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
