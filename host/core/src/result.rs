//! Reduces a connector's result by selecting fields or truncating it, and keeps it valid JSON.

use std::fmt::{self, Write};

use serde_json::{Map, Value};

use crate::boundary::Output;
use crate::media::Payloads;

pub struct Selection {
    pub value: Value,
    /// The selected names that match no field of the result or of its items.
    pub unmatched: Vec<String>,
}

/// Keeps the named fields of each item of a list or a page, or else of the record itself. If the result has
/// none of them it stays whole, because an empty result would look like "there is no data".
pub fn select(result: &Value, fields: &[String]) -> Selection {
    let items = result.as_array().or(result["items"].as_array());
    let is_matched = |name: &&String| {
        let is_of_an_item = |items: &Vec<Value>| {
            items.is_empty() || items.iter().any(|item| item.get(name).is_some())
        };
        result.get(name).is_some() || items.is_some_and(is_of_an_item)
    };
    let unmatched: Vec<_> = fields.iter().filter(|name| !is_matched(name)).cloned().collect();
    let value =
        if unmatched.len() == fields.len() { result.clone() } else { narrow(result, fields) };
    Selection { value, unmatched }
}

fn narrow(result: &Value, fields: &[String]) -> Value {
    let pick = |record: &Value| match record {
        Value::Object(all) => {
            fields.iter().filter_map(|name| Some((name.clone(), all.get(name)?.clone()))).collect()
        }
        other => other.clone(),
    };
    let is_of_an_item = |name: &String| {
        result["items"].as_array().into_iter().flatten().any(|item| item.get(name).is_some())
    };
    let is_of_the_page =
        |name: &String| name == "items" || (result.get(name).is_some() && !is_of_an_item(name));
    match result {
        Value::Array(items) => items.iter().map(pick).collect(),
        Value::Object(page) if result["items"].is_array() && !fields.iter().all(is_of_the_page) => {
            let narrowed = |(key, value): (&String, &Value)| {
                (key.clone(), if key == "items" { narrow(value, fields) } else { value.clone() })
            };
            page.iter().map(narrowed).collect()
        }
        record => pick(record),
    }
}

/// How many rows a result counts as: the length of its longest top-level list, and at least one.
pub fn rows(result: &Value) -> i64 {
    let fields = result.as_object().into_iter().flat_map(Map::values);
    let lists = std::iter::once(result).chain(fields).filter_map(Value::as_array);
    lists.map(|list| list.len() as i64).fold(1, i64::max)
}

/// The deepest nesting that can be stored. The journal adds a few levels of its own, and must stay
/// within the JSON parser's limit.
pub const MAX_DEPTH: usize = 64;

/// Returns true if a value is nested too deep to be stored.
pub fn is_too_deep(value: &Value) -> bool {
    fn exceeds(value: &Value, room: usize) -> bool {
        let below = |inner| room == 0 || exceeds(inner, room - 1);
        match value {
            Value::Array(items) => items.iter().any(below),
            Value::Object(fields) => fields.values().any(below),
            _ => false,
        }
    }
    exceeds(value, MAX_DEPTH)
}

/// Parses a component's result, and truncates it to about `limit` bytes. If `fields` names any fields, the
/// others are dropped first. The bytes of media do not count, and are never cut.
pub fn read(text: &str, limit: usize, fields: &[String]) -> Result<Output, serde_json::Error> {
    let mut value: Value = serde_json::from_str(text)?;
    if is_too_deep(&value) {
        return Err(serde::de::Error::custom(format!(
            "the result is nested more than {MAX_DEPTH} deep"
        )));
    }
    let payloads = Payloads::take(&mut value);
    let length = if payloads.is_some() { size(&value) } else { text.len() };
    if length > limit && !fields.is_empty() {
        value = select(&value, fields).value;
    }
    let truncated = length > limit && size(&value) > limit;
    let mut lost_items = 0;
    if truncated {
        value = cut(value, limit, &mut lost_items);
    }
    if lost_items > 0 {
        remove_pagination(&mut value);
    }
    if let Some(payloads) = payloads {
        payloads.restore(&mut value);
    }
    Ok(Output { result: value.into(), truncated, lost_items, hidden: Vec::new() })
}

/// Cuts a value to about `budget` bytes. Lists lose whole items from their end, and text loses its
/// end. An object keeps its smallest fields first, so that ids survive.
fn cut(value: Value, mut budget: usize, lost_items: &mut usize) -> Value {
    match value {
        Value::String(text) => {
            let mut spent = 0;
            let fits = |c: &char| {
                spent += escaped_length(*c);
                spent <= budget
            };
            text.chars().take_while(fits).collect::<String>().into()
        }
        Value::Array(mut items) => {
            let fits = |item: &&Value| {
                budget.checked_sub(size(item) + 1).inspect(|left| budget = *left).is_some()
            };
            let kept = items.iter().take_while(fits).count();
            *lost_items += items.len() - kept;
            items.truncate(kept);
            items.into()
        }
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.into_iter().enumerate().collect();
            fields.sort_by_cached_key(|(_, (_, value))| size(value));
            let mut kept = Vec::new();
            for (position, (key, value)) in fields {
                let left = budget.checked_sub(key.len() + 4);
                let size = size(&value);
                let room = left.unwrap_or(0);
                let value = if size > room { cut(value, room, lost_items) } else { value };
                budget = room.saturating_sub(size);
                kept.extend(left.map(|_| (position, key, value)));
            }
            kept.sort_by_key(|(position, ..)| *position);
            kept.into_iter().map(|(_, key, value)| (key, value)).collect()
        }
        small => small,
    }
}

/// Removes the pagination fields, which say where the next page begins or that there is none. After
/// a cut, a caller who followed them would skip the lost items. The items that were kept are left
/// as they are.
fn remove_pagination(value: &mut Value) {
    const PARTS: [&str; 7] = ["next", "cursor", "continu", "marker", "after", "offset", "more"];
    const ENDINGS: [&str; 6] = ["token", "lastid", "lastkey", "evaluatedkey", "lastpage", "last"];
    let Value::Object(fields) = value else { return };
    fields.retain(|name, field| {
        let name = name.to_ascii_lowercase().replace(['_', '-'], "");
        let is_pagination = name == "link"
            || PARTS.iter().any(|part| name.contains(part))
            || ENDINGS.iter().any(|ending| name.ends_with(ending));
        field.is_array() || !is_pagination
    });
    fields.values_mut().for_each(remove_pagination);
}

/// At most how many bytes a character takes in JSON.
pub fn escaped_length(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        ..' ' => 6,
        _ => c.len_utf8(),
    }
}

/// The length of a value as compact JSON.
pub fn size(value: &Value) -> usize {
    struct ByteCounter(usize);
    impl Write for ByteCounter {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0 += text.len();
            Ok(())
        }
    }
    let mut counter = ByteCounter(0);
    write!(counter, "{value}").ok();
    counter.0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selecting_from_a_page_keeps_its_paging() {
        let page = json!({"items": [{"id": 1, "name": "a"}], "total": 9, "next_cursor": "c1"});
        let narrowed = json!({"items": [{"id": 1}], "total": 9, "next_cursor": "c1"});
        assert_eq!(select(&page, &["id".into()]).value, narrowed);
        assert_eq!(select(&page, &["items".into(), "id".into()]).value, narrowed);
        assert_eq!(select(&page, &["total".into()]).value, json!({"total": 9}));
    }

    #[test]
    fn a_name_that_selects_nothing_is_reported() {
        let page = json!({"items": [{"id": 1}, {"id": 2, "name": "b"}]});
        let partly = select(&page, &["name".into(), "idd".into()]);
        assert_eq!(partly.value, json!({"items": [{}, {"name": "b"}]}));
        assert_eq!(partly.unmatched, ["idd"]);
        assert_eq!(select(&page, &["idd".into()]).value, page);
        assert!(select(&json!({"items": []}), &["id".into()]).unmatched.is_empty());
    }

    #[test]
    fn a_cut_page_has_no_cursor_that_would_skip_its_lost_items() {
        let items = vec![json!({"id": 1, "text": "x".repeat(80)}); 10];
        let page = json!({"items": items, "next_cursor": "c", "meta": {"nextPageToken": "t", "total": 30}});
        let cut = read(&page.to_string(), 400, &[]).unwrap();
        assert_eq!(
            cut.result.to_string(),
            json!({"items": items[..3], "meta": {"total": 30}}).to_string()
        );
        assert_eq!(cut.lost_items, 7);

        let narrowed = read(&page.to_string(), 400, &["id".into()]).unwrap();
        assert_eq!(narrowed.result["items"], json!(vec![json!({"id": 1}); 10]));
        assert!(narrowed.result["next_cursor"] == "c" && !narrowed.truncated);
    }

    #[test]
    fn a_result_that_the_journal_could_not_read_back_is_refused() {
        let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert!(read(&nested(MAX_DEPTH), 999, &[]).is_ok());
        assert!(read(&nested(MAX_DEPTH + 1), 999, &[]).is_err());
    }

    #[test]
    fn a_cut_result_keeps_its_small_fields_and_whole_items() {
        let big = json!({"items": vec![json!({"text": "é".repeat(20)}); 100], "id": "x_1"});
        let output = read(&big.to_string(), 200, &[]).unwrap();
        assert!(output.truncated && size(&output.result) <= 200);
        assert_eq!(output.result["id"], "x_1");
        assert_eq!(output.result["items"], json!(vec![&big["items"][0]; 3]));
    }
}
