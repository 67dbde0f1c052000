//! Matches patterns, which are JSON pointers in which `*` stands for every item or field.

use serde_json::Value;

fn parts(pointer: &str) -> impl Iterator<Item = &str> {
    pointer.split('/').skip(1)
}

pub(crate) fn is_valid(pattern: &str) -> bool {
    pattern.is_empty() || pattern.starts_with('/')
}

/// Returns true if the pattern names something inside a value, and has only valid escapes.
pub(crate) fn names_a_field(pattern: &str) -> bool {
    pattern.starts_with('/')
        && !pattern.ends_with('/')
        && pattern.split('~').skip(1).all(|escaped| escaped.starts_with(['0', '1']))
}

/// Returns the pattern's parts, without their escapes.
pub(crate) fn fields(pattern: &str) -> Vec<String> {
    parts(pattern).map(|part| part.replace("~1", "/").replace("~0", "~")).collect()
}

/// Returns the pattern for an argument, which a declaration gives by its name or as a pattern.
pub(crate) fn to_argument(argument: &str) -> String {
    if argument.starts_with('/') {
        return argument.to_owned();
    }
    format!("/{}", argument.replace('~', "~0").replace('/', "~1"))
}

/// Returns the name of the top-level field that a pattern starts with.
pub(crate) fn first_field(pattern: &str) -> String {
    parts(pattern).next().unwrap_or_default().replace("~1", "/").replace("~0", "~")
}

/// Returns every part of `value` that the pattern matches.
pub(crate) fn select<'a>(pattern: &str, value: &'a Value) -> Vec<&'a Value> {
    parts(pattern).fold(vec![value], |values, part| {
        let children = |value: &'a Value| match (part, value) {
            ("*", Value::Array(items)) => Vec::from_iter(items),
            ("*", Value::Object(fields)) => Vec::from_iter(fields.values()),
            _ => Vec::from_iter(value.pointer(&format!("/{part}"))),
        };
        values.into_iter().flat_map(children).collect()
    })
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
