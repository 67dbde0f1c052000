//! Converts an OpenAPI schema to a self-contained JSON Schema.
//!
//! The result may accept more than the original, since the upstream validates too, but never less.
//! Defaults are removed because Purser would fill them in, and an update would then reset every
//! field that the caller left out.

use purser_sdk::bridge::allow_null;
use serde_json::{Map, Value, json};

use super::document::{Document, entries, items, text_of};
use super::error::Unsupported;

/// A schema is expanded to the first of these depths at which it has at most `MAX_NODES` nodes.
const DEPTHS: [usize; 5] = [8, 5, 3, 2, 1];
const MAX_NODES: usize = 1_500;
const MAX_DESCRIPTION: usize = 600;
const BOUND_KEYWORDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const COUNT_KEYWORDS: [&str; 6] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
const TYPES: [&str; 7] = ["string", "integer", "number", "boolean", "array", "object", "null"];

/// Keywords that are dropped although they may describe fields beyond `properties`. A schema that
/// has one must accept additional properties.
const EXTRA_FIELD_KEYWORDS: [&str; 5] =
    ["patternProperties", "discriminator", "then", "else", "dependentSchemas"];

type Schema = Map<String, Value>;

struct Converter<'a> {
    document: &'a Document,
    /// The references being expanded, to detect recursion.
    reference_stack: Vec<&'a str>,
    nodes: usize,
}

pub(crate) fn for_input<'a>(
    document: &'a Document,
    schema: &'a Value,
) -> Result<Schema, Unsupported> {
    for depth in DEPTHS {
        let mut converter = Converter { document, reference_stack: Vec::new(), nodes: 0 };
        let converted = converter.convert(schema, depth)?;
        if converter.nodes <= MAX_NODES {
            return Ok(converted);
        }
    }
    Ok(Schema::new())
}

impl<'a> Converter<'a> {
    fn convert(&mut self, schema: &'a Value, depth: usize) -> Result<Schema, Unsupported> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Ok(Schema::new());
        }
        let mut converted = self.own_keywords(schema, depth)?;
        match schema["$ref"].as_str() {
            // A recursive schema accepts any fields at the point of recursion.
            Some(reference) if self.reference_stack.contains(&reference) => {
                converted.insert("additionalProperties".into(), true.into());
            }
            Some(reference) => {
                self.reference_stack.push(reference);
                merge(&mut converted, self.convert(self.document.target(reference)?, depth)?);
                self.reference_stack.pop();
            }
            None => {}
        }
        for part in items(&schema["allOf"]) {
            merge(&mut converted, self.convert(part, depth)?);
        }
        // `oneOf` becomes `anyOf`, because loosened branches may overlap, and a value could then
        // never match exactly one.
        let branches = items(&schema["oneOf"]).chain(items(&schema["anyOf"]));
        let mut branches: Vec<_> =
            branches.map(|branch| self.convert(branch, depth)).collect::<Result<_, _>>()?;
        if branches.len() == 1 {
            merge(&mut converted, branches.remove(0));
        } else if !branches.is_empty() {
            converted.insert("anyOf".into(), json!(branches));
        }
        // Each part of a composed schema knows only its own fields, so no part may forbid
        // additional ones.
        let is_composed =
            items(&schema["allOf"]).nth(1).is_some() || converted.contains_key("anyOf");
        converted.retain(|keyword, value| {
            !(is_composed && keyword == "additionalProperties" && *value == false)
        });
        if converted.contains_key("properties") {
            converted.entry("type").or_insert("object".into());
        }
        let has_null_branch = converted
            .get("anyOf")
            .into_iter()
            .flat_map(items)
            .any(|branch| branch["type"] == "null");
        if schema["nullable"] == true || schema["x-nullable"] == true || has_null_branch {
            allow_null(&mut converted);
        }
        Ok(converted)
    }

    /// Converts every keyword except references and compositions.
    fn own_keywords(&mut self, schema: &'a Value, depth: usize) -> Result<Schema, Unsupported> {
        let mut own = Schema::new();
        // YAML reads an unquoted `null` among the types as no value.
        let listed = items(&schema["type"]).map(|kind| kind.as_str().unwrap_or("null"));
        let named = Vec::from_iter(listed.chain(schema["type"].as_str()));
        let kinds = Vec::from_iter(TYPES.into_iter().filter(|kind| named.contains(kind)));
        match kinds[..] {
            [] => {}
            [kind] => _ = own.insert("type".into(), kind.into()),
            ref kinds => _ = own.insert("type".into(), kinds.into()),
        }
        own.extend(description(schema).map(|text| ("description".into(), text.into())));
        for (keyword, value) in entries(schema) {
            let is_kept = match keyword.as_str() {
                "enum" => value.as_array().is_some_and(|values| !values.is_empty()),
                "const" => true,
                "default" => value.is_null(),
                "format" | "contentMediaType" => value.is_string(),
                "readOnly" => value == true,
                bound if BOUND_KEYWORDS.contains(&bound) => value.as_f64().is_some(),
                other => COUNT_KEYWORDS.contains(&other) && value.is_u64(),
            };
            own.extend(is_kept.then(|| (keyword.clone(), value.clone())));
        }
        // Drop an enum whose values contradict the type. YAML turns unquoted words into numbers and
        // booleans, losing their spelling, and some authors put the enum of a list's items on the
        // list.
        let is_possible = |value: &Value| match value {
            Value::Null => true,
            Value::Bool(_) => kinds.contains(&"boolean"),
            Value::Number(_) => kinds.contains(&"number") || kinds.contains(&"integer"),
            Value::String(_) => kinds.contains(&"string"),
            Value::Array(_) => kinds.contains(&"array"),
            Value::Object(_) => kinds.contains(&"object"),
        };
        if !kinds.is_empty() && !items(&schema["enum"]).all(is_possible) {
            own.shift_remove("enum");
        }
        // In OpenAPI 3.0, the exclusive bounds are booleans that modify `minimum` and `maximum`.
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if schema[flag] == true
                && let Some(limit) = own.shift_remove(bound)
            {
                own.insert(flag.into(), limit);
            }
        }
        let Some(child_depth) = depth.checked_sub(1) else { return Ok(own) };
        if schema["items"].is_object() && schema.get("prefixItems").is_none() {
            own.insert("items".into(), self.convert(&schema["items"], child_depth)?.into());
        }
        let mut required =
            Vec::from_iter(items(&schema["required"]).filter(|name| name.is_string()));
        let mut properties = Schema::new();
        for (name, property) in entries(self.document.dereference(&schema["properties"])?) {
            properties.insert(name.clone(), self.convert(property, child_depth)?.into());
        }
        required.dedup();
        own.extend((!required.is_empty()).then(|| ("required".into(), json!(required))));
        own.extend((!properties.is_empty()).then(|| ("properties".into(), properties.into())));
        let extras = match &schema["additionalProperties"] {
            _ if EXTRA_FIELD_KEYWORDS.iter().any(|keyword| schema.get(keyword).is_some()) => {
                Some(true.into())
            }
            Value::Bool(is_open) => Some((*is_open).into()),
            extras @ Value::Object(_) => Some(self.convert(extras, child_depth)?.into()),
            _ => None,
        };
        own.extend(extras.map(|extras| ("additionalProperties".into(), extras)));
        Ok(own)
    }
}

/// Returns the description, with the pattern and the default appended as text. A pattern is not
/// enforced, because Purser may not support its regex dialect.
fn description(schema: &Value) -> Option<String> {
    let note = |label, keyword| {
        schema
            .get(keyword)
            .filter(|value| !value.is_null())
            .map(|value| format!("{label}: {:.100}.", text_of(value)))
    };
    let own = schema["description"].as_str().map(shorten).filter(|text| !text.is_empty());
    let parts = [own, note("Pattern", "pattern"), note("The service's default", "default")];
    Some(Vec::from_iter(parts.into_iter().flatten()).join(" ")).filter(|text| !text.is_empty())
}

pub(crate) fn shorten(description: &str) -> String {
    let text = description.trim();
    let is_long = text.chars().nth(MAX_DESCRIPTION).is_some();
    format!("{text:.MAX_DESCRIPTION$}{}", if is_long { "…" } else { "" })
}

/// Merges `other` into `into`. Where both have a keyword, `into` wins, except that properties and
/// required names are combined, and additional properties are allowed if either allows them.
fn merge(into: &mut Schema, other: Schema) {
    for (keyword, value) in other {
        match (keyword.as_str(), into.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => {
                for (name, schema) in more {
                    match (own.get_mut(&name), schema) {
                        (Some(Value::Object(own)), Value::Object(schema)) => merge(own, schema),
                        (_, schema) => _ = own.insert(name, schema),
                    }
                }
            }
            ("required", Some(Value::Array(own)), Value::Array(more)) => {
                let new: Vec<_> = more.into_iter().filter(|name| !own.contains(name)).collect();
                own.extend(new);
            }
            ("additionalProperties", Some(own), value) if *own == false => *own = value,
            (_, None, value) => _ = into.insert(keyword, value),
            _ => {}
        }
    }
}

/// Makes read-only properties optional, and adds a property for each required name that has none.
/// This runs after all merging, since one part may require what another describes.
///
/// A read-only property can still be given, because a reference to another record is often nothing
/// but its read-only id.
pub(crate) fn normalise_required(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    let mut required =
        Vec::from_iter(keywords.get("required").into_iter().flat_map(items).map(text_of));
    let branches = || keywords.get("anyOf").into_iter().flat_map(items);
    required.retain(|name| branches().all(|branch| branch["properties"][name]["readOnly"] != true));
    required.sort();
    required.dedup();
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        required
            .retain(|name| properties.entry(name).or_insert_with(|| json!({}))["readOnly"] != true);
        properties.values_mut().for_each(normalise_required);
    }
    keywords.insert("required".into(), required.into());
    keywords.retain(|keyword, value| keyword != "required" || items(value).next().is_some());
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("anyOf", Value::Array(branches)) => branches.iter_mut().for_each(normalise_required),
            ("items" | "additionalProperties", inner) => normalise_required(inner),
            _ => {}
        }
    }
}

/// Removes null from the schema of a value that is sent as text, which cannot represent one. Purser
/// then treats a null in an optional argument as absent.
pub(crate) fn disallow_null(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords.shift_remove("default");
    for (keyword, null) in
        [("type", "null".into()), ("enum", Value::Null), ("anyOf", json!({"type": "null"}))]
    {
        if let Some(Value::Array(choices)) = keywords.get_mut(keyword)
            && choices.iter().any(|choice| *choice != null)
        {
            choices.retain(|choice| *choice != null);
        }
    }
    keywords
        .get_mut("anyOf")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(disallow_null);
}

/// Returns a result schema with only the top-level field names, or those of a list's items. That is
/// enough for `select` and for search.
pub(crate) fn for_result(document: &Document, schema: &Value) -> Option<Value> {
    const MAX_FIELDS: usize = 40;
    let names = |schema: &Value| {
        let converted = Value::from(
            Converter { document, reference_stack: Vec::new(), nodes: 0 }
                .convert(schema, 1)
                .ok()?,
        );
        let names = entries(&converted["properties"]).take(MAX_FIELDS);
        let names: Schema = names.map(|(name, _)| (name.clone(), json!({}))).collect();
        (!names.is_empty()).then(|| json!({"properties": names, "additionalProperties": true}))
    };
    let Some(item) = document.dereference(schema).ok()?.get("items") else { return names(schema) };
    let list = json!({"type": "array", "items": names(item).unwrap_or(json!({}))});
    Some(json!({"properties": {"items": list, "next_page": {}}, "additionalProperties": true}))
}
