//! Makes results smaller, and leaves them valid JSON.

use std::fmt::{self, Write};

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
    let is_of_the_page = |page: &Map<String, Value>| {
        let is_own =
            |name: &String| page.contains_key(name) && result["items"][0].get(name).is_none();
        fields.iter().all(|name| name == "items" || is_own(name))
    };
    match result {
        _ if fields.is_empty() => result.clone(),
        Value::Array(items) => items.iter().map(pick).collect(),
        Value::Object(page) if result["items"].is_array() && !is_of_the_page(page) => {
            let narrowed = |(key, value): (&String, &Value)| {
                (key.clone(), if key == "items" { select(value, fields) } else { value.clone() })
            };
            page.iter().map(narrowed).collect()
        }
        record => pick(record),
    }
}

/// How many rows a result counts as: the items of its longest list at the top, and at least one.
pub fn rows(result: &Value) -> i64 {
    let fields = result.as_object().into_iter().flat_map(Map::values);
    let lists = std::iter::once(result).chain(fields).filter_map(Value::as_array);
    lists.map(|list| list.len() as i64).fold(1, i64::max)
}

/// The journal nests a value in a few levels of its own, and must be able to read it back.
pub const MOST_DEPTH: usize = 64;

/// Whether a value is nested too deep to be stored.
pub fn is_too_deep(value: &Value) -> bool {
    fn exceeds(value: &Value, room: usize) -> bool {
        let below = |inner| room == 0 || exceeds(inner, room - 1);
        match value {
            Value::Array(items) => items.iter().any(below),
            Value::Object(fields) => fields.values().any(below),
            _ => false,
        }
    }
    exceeds(value, MOST_DEPTH)
}

/// Reads a component's result, cutting it to about `limit` bytes.
pub fn read(text: &str, limit: usize) -> Result<Output, serde_json::Error> {
    let (value, truncated) = (serde_json::from_str(text)?, text.len() > limit);
    if is_too_deep(&value) {
        return Err(serde::de::Error::custom(format!("it is nested more than {MOST_DEPTH} deep")));
    }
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
                spent += escaped_length(*c);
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

/// At most how many bytes a character takes in JSON.
pub(crate) fn escaped_length(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        _ => c.len_utf8(),
    }
}

/// The length of a value as compact JSON.
pub(crate) fn size(value: &Value) -> usize {
    struct Tally(usize);
    impl Write for Tally {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }
    let mut tally = Tally(0);
    write!(tally, "{value}").ok();
    tally.0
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
        assert_eq!(select(&page, &["items".into(), "id".into()]), narrowed);
        assert_eq!(select(&page, &["total".into()]), json!({"total": 9}));
    }

    #[test]
    fn a_result_that_the_journal_could_not_read_back_is_refused() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(read(&nested(MOST_DEPTH), 999).is_ok());
        assert!(read(&nested(MOST_DEPTH + 1), 999).is_err());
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
