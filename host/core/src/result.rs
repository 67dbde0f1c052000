//! Makes results smaller, and leaves them valid JSON.

use serde_json::{Map, Value};

use crate::boundary::Output;

/// Keeps the named fields: of each item for a list or a page, else of the record itself.
pub fn select(result: &Value, fields: &[String]) -> Value {
    let pick = |record: &Value| match record {
        Value::Object(all) => {
            fields.iter().filter_map(|name| Some((name.clone(), all.get(name)?.clone()))).collect()
        }
        other => other.clone(),
    };
    match result {
        _ if fields.is_empty() => result.clone(),
        Value::Array(items) => items.iter().map(pick).collect(),
        Value::Object(page) if result["items"].is_array() && !fields.contains(&"items".into()) => {
            let narrowed = |(key, value): (&String, &Value)| {
                (key.clone(), if key == "items" { select(value, fields) } else { value.clone() })
            };
            page.iter().map(narrowed).collect()
        }
        record => pick(record),
    }
}

/// Reads a component's result, cutting it to about `limit` bytes.
pub fn read(text: &str, limit: usize) -> Result<Output, serde_json::Error> {
    let (value, truncated) = (serde_json::from_str(text)?, text.len() > limit);
    let value = if truncated { cut(value, limit) } else { value };
    Ok(Output { result: value.into(), truncated })
}

/// Lists lose whole items from their end and text loses its end. An object spends its budget on
/// its smallest fields first, so that ids survive.
fn cut(value: Value, mut budget: usize) -> Value {
    match value {
        Value::String(text) => {
            let mut spent = 0;
            let fits = |c: &char| {
                spent += if c.is_control() || matches!(c, '"' | '\\') { 6 } else { c.len_utf8() };
                spent <= budget
            };
            text.chars().take_while(fits).collect::<String>().into()
        }
        Value::Array(items) => {
            let fits = |item: &Value| {
                budget.checked_sub(size(item) + 1).inspect(|left| budget = *left).is_some()
            };
            items.into_iter().take_while(fits).collect()
        }
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.into_iter().map(|(k, v)| (size(&v), k, v)).collect();
            fields.sort_by_key(|(size, ..)| *size);
            let mut kept = Map::new();
            for (size, key, value) in fields {
                let Some(left) = budget.checked_sub(key.len() + 4) else { break };
                budget = left.saturating_sub(size);
                kept.insert(key, if size > left { cut(value, left) } else { value });
            }
            Value::Object(kept)
        }
        small => small,
    }
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selecting_from_a_page_keeps_its_paging() {
        let page = json!({"items": [{"id": 1, "name": "a"}], "total": 9, "next_cursor": "c1"});
        let narrowed = json!({"items": [{"id": 1}], "total": 9, "next_cursor": "c1"});
        assert_eq!(select(&page, &["id".into()]), narrowed);
    }

    #[test]
    fn a_cut_result_keeps_its_small_fields_and_whole_items() {
        let big = json!({"items": vec![json!({"text": "é".repeat(20)}); 100], "id": "x_1"});
        let output = read(&big.to_string(), 200).unwrap();
        assert!(output.truncated && size(&output.result) <= 200);
        assert_eq!(output.result["id"], "x_1");
        assert_eq!(output.result["items"], json!(vec![&big["items"][0]; 3]));
    }
}
