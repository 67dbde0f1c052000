//! Writes JSON Schema types in the compact notation that an agent is shown, such as `id: string`.

use serde_json::Value;

use super::shape::Shape;

/// How many levels of nested objects are written out.
pub(crate) const DEPTH: usize = 3;
const MAX_FORMAT_CHARS: usize = 32;

/// Writes an object's fields as `argument: type, optional?: type = default`.
pub(crate) fn typed_fields(object: Shape, depth: usize) -> String {
    let fields = object.offered_properties();
    Vec::from_iter(fields.map(|(name, field)| typed_field(object, name, field, depth))).join(", ")
}

/// Writes one field of `object`.
pub(crate) fn typed_field(object: Shape, name: &str, field: Shape, depth: usize) -> String {
    let mark = if object.requires(name) { "" } else { "?" };
    let default = field.keyword("default").map(|value| format!(" = {value}"));
    let needed_with = match Vec::from_iter(object.dependants(name))[..] {
        [] => String::new(),
        ref others => format!(" (required with {})", others.join(" or ")),
    };
    format!("{name}{mark}: {}{}{needed_with}", kind(field, depth), default.unwrap_or_default())
}

/// Writes a type as `string`, `string(date)`, `[integer 1..9]`, `{id: string}` or `"a"|"b"`.
pub(crate) fn kind(shape: Shape, depth: usize) -> String {
    if let Some(choices) = shape.choices() {
        return choices.iter().map(ToString::to_string).collect::<Vec<_>>().join("|");
    }
    let kinds = shape.types().map(|name| match name {
        "array" if depth > 0 => format!("[{}]", kind(shape.items(), depth - 1)),
        "object" if depth > 0 && shape.properties().next().is_some() => {
            format!("{{{}}}", typed_fields(shape, depth - 1))
        }
        "integer" | "number" => format!("{name}{}", range(shape)),
        "string" => match shape.keyword("format").and_then(Value::as_str) {
            Some(format) => format!("string({format:.MAX_FORMAT_CHARS$})"),
            None => name.to_owned(),
        },
        _ => name.to_owned(),
    });
    Some(kinds.collect::<Vec<_>>().join("|"))
        .filter(|text| !text.is_empty())
        .unwrap_or("any".into())
}

fn range(shape: Shape) -> String {
    let bound = |name| shape.keyword(name).map(Value::to_string);
    match (bound("minimum"), bound("maximum")) {
        (Some(min), Some(max)) => format!(" {min}..{max}"),
        (Some(min), None) => format!(" >={min}"),
        (None, Some(max)) => format!(" <={max}"),
        (None, None) => String::new(),
    }
}
