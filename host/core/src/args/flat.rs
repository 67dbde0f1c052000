//! Flattens a JSON Schema to the subset that model providers accept for a tool: no `$ref`, no union
//! and no list of types.
//!
//! The flat schema may allow more than the original. Every call is still validated against the
//! original.

use serde_json::{Map, Value, json};

use super::shape::Shape;

/// These limits bound the output, which would be infinite for a recursive schema.
const MAX_DEPTH: usize = 6;
const MAX_NODES: usize = 1_000;
const KEPT_KEYWORDS: [&str; 9] = [
    "description",
    "default",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
];

pub fn flatten(args_schema: &Value) -> Map<String, Value> {
    let mut flat = flatten_node(Shape::root(args_schema), MAX_DEPTH, &mut { MAX_NODES });
    flat.entry("properties").or_insert_with(|| json!({}));
    flat
}

fn flatten_node(shape: Shape, depth: usize, nodes_left: &mut usize) -> Map<String, Value> {
    *nodes_left = nodes_left.saturating_sub(1);
    let choices = shape.choices();
    let are_strings =
        choices.as_ref().is_some_and(|choices| choices.iter().all(|choice| choice.is_string()));
    let kind = match shape.types().collect::<Vec<_>>()[..] {
        [kind] => Some(kind),
        _ if depth == MAX_DEPTH => Some("object"),
        // A file argument also takes a string, but a model needs to see its fields.
        [_, _]
            if shape.allows("object")
                && shape.keyword("format").is_some_and(|format| format == "binary") =>
        {
            Some("object")
        }
        _ => are_strings.then_some("string"),
    };
    let mut flat = Map::from_iter(kind.map(|kind| ("type".to_owned(), kind.into())));
    flat.extend(choices.map(|choices| ("enum".to_owned(), json!(choices))));
    flat.extend(
        KEPT_KEYWORDS
            .iter()
            .filter_map(|&name| Some((name.to_owned(), shape.keyword(name)?.clone()))),
    );
    let may_descend = depth > 0 && *nodes_left > 0;
    if kind == Some("array") {
        let items = may_descend.then(|| flatten_node(shape.items(), depth - 1, nodes_left));
        flat.insert("items".into(), items.unwrap_or_default().into());
    } else if kind == Some("object") && may_descend && shape.properties().next().is_some() {
        let properties = shape
            .offered_properties()
            .map(|(name, field)| (name, flatten_node(field, depth - 1, nodes_left)));
        flat.insert("properties".into(), properties.collect());
        let names = shape.properties().map(|(name, _)| name);
        flat.insert("required".into(), names.filter(|name| shape.requires(name)).collect());
    }
    flat
}
