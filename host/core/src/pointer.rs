//! Matches patterns, which are JSON pointers in which `*` stands for every item or field.

use serde_json::Value;

fn parts(pointer: &str) -> impl Iterator<Item = &str> {
    pointer.split('/').skip(1)
}

pub(crate) fn is_valid(pattern: &str) -> bool {
    pattern.is_empty() || pattern.starts_with('/')
}

/// Returns true if the pattern and the pointer name the same value, or one names a part of the other's.
pub(crate) fn overlaps(pattern: &str, pointer: &str) -> bool {
    parts(pattern).zip(parts(pointer)).all(|(wanted, given)| wanted == "*" || wanted == given)
}

/// Returns true if the pattern matches anything in `value` that is not null or empty.
pub(crate) fn matches_content(pattern: &str, value: &Value) -> bool {
    let Some(path) = pattern.strip_prefix('/') else {
        return !(value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty));
    };
    let (first, rest) = pattern.split_at(path.find('/').map_or(pattern.len(), |end| end + 1));
    match (first, value) {
        ("/*", Value::Array(items)) => items.iter().any(|item| matches_content(rest, item)),
        ("/*", Value::Object(fields)) => fields.values().any(|field| matches_content(rest, field)),
        _ => value.pointer(first).is_some_and(|inner| matches_content(rest, inner)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_matches_only_values_that_are_not_empty() {
        let page = json!({"items": [{"id": 1, "note": ""}, {"id": 2, "body": "x"}], "a/b": "y"});
        for (pattern, is_found) in [
            ("", true),
            ("/items/*/body", true),
            ("/a~1b", true),
            ("/items/*/note", false),
            ("/body", false),
        ] {
            assert_eq!(matches_content(pattern, &page), is_found, "{pattern}");
        }
    }

    #[test]
    fn a_reference_to_a_whole_or_a_part_overlaps() {
        for (pointer, expected) in
            [("", true), ("/items/3", true), ("/items/3/body/0", true), ("/items/3/id", false)]
        {
            assert_eq!(overlaps("/items/*/body", pointer), expected, "{pointer}");
        }
    }
}
