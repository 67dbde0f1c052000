//! A schema as model providers accept it for a tool: no `$ref`, no union, no list of types.
//!
//! It may allow more than the original, which still validates every call.

use serde_json::{Map, Value, json};

use super::shape::Shape;

/// A schema that refers to itself has no flat form, and one that branches could have a vast one.
const MAX_DEPTH: usize = 6;
const MAX_NODES: usize = 1_000;
const KEPT: [&str; 9] = [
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
    let mut flat = node(Shape::root(args_schema), MAX_DEPTH, &mut { MAX_NODES });
    flat.entry("properties").or_insert_with(|| json!({}));
    flat
}

fn node(shape: Shape, depth: usize, nodes: &mut usize) -> Map<String, Value> {
    *nodes = nodes.saturating_sub(1);
    let choices = shape.choices();
    let are_words = choices.as_ref().is_some_and(|all| all.iter().all(|it| it.is_string()));
    let kind = match shape.types().collect::<Vec<_>>()[..] {
        [kind] => Some(kind),
        _ if depth == MAX_DEPTH => Some("object"),
        _ => are_words.then_some("string"),
    };
    let mut flat = Map::from_iter(kind.map(|kind| ("type".to_owned(), kind.into())));
    flat.extend(choices.map(|choices| ("enum".to_owned(), json!(choices))));
    flat.extend(
        KEPT.iter().filter_map(|&name| Some((name.to_owned(), shape.keyword(name)?.clone()))),
    );
    let may_descend = depth > 0 && *nodes > 0;
    if kind == Some("array") {
        let items = may_descend.then(|| node(shape.items(), depth - 1, nodes));
        flat.insert("items".into(), items.unwrap_or_default().into());
    } else if kind == Some("object") && may_descend && shape.properties().next().is_some() {
        let properties =
            shape.offered_properties().map(|(name, it)| (name, node(it, depth - 1, nodes)));
        flat.insert("properties".into(), properties.collect());
        let names = shape.properties().map(|(name, _)| name);
        flat.insert("required".into(), names.filter(|name| shape.requires(name)).collect());
    }
    flat
}
