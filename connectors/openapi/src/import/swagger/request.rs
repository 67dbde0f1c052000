//! Converts a Swagger 2.0 operation's parameters to OpenAPI 3 parameters and a request body.

use serde_json::{Map, Value, json};

use super::{JSON, content, file_content, is_file, media_types};
use crate::binding::{Format, Style};
use crate::import::document::{Document, flag, items, text_of};
use crate::import::error::Unsupported;

const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";

pub(super) struct Request {
    pub(super) parameters: Vec<Value>,
    /// The Request Body Object, or null.
    pub(super) body: Value,
}

/// `shared` holds the parameters of the operation's path.
pub(super) fn convert(
    document: &Document,
    operation: &Value,
    shared: &Value,
) -> Result<Request, Unsupported> {
    let mut declared = Vec::<&Value>::new();
    let own = items(document.dereference(&operation["parameters"])?);
    for parameter in items(document.dereference(shared)?).chain(own) {
        let parameter = document.dereference(parameter)?;
        declared.retain(|earlier| {
            (&earlier["name"], &earlier["in"]) != (&parameter["name"], &parameter["in"])
        });
        declared.push(parameter);
    }
    let security = operation.get("security").unwrap_or(&document.root["security"]);
    if items(security).next().is_some() {
        declared.retain(|parameter| !repeats_credential(parameter));
    }

    let mut bodies = Vec::new();
    let mut fields = Vec::new();
    let mut parameters = Vec::new();
    for parameter in declared {
        match parameter["in"].as_str() {
            Some("body") => bodies.push(parameter),
            Some("formData") => fields.push(parameter),
            _ => parameters.push(plain_parameter(document, parameter)?),
        }
    }
    let consumes = media_types(document, operation, "consumes");
    let body = match (&bodies[..], fields.is_empty()) {
        ([], true) => Value::Null,
        ([], false) => form_body(document, &fields, &consumes)?,
        ([body], true) => whole_body(document, body, &consumes)?,
        _ => return Err(Unsupported::SeveralBodies),
    };
    Ok(Request { parameters, body })
}

/// Returns true for a parameter that only repeats the operation's security scheme, as in Slack's
/// document. Purser adds the credential, so an agent must not be asked for it.
fn repeats_credential(parameter: &Value) -> bool {
    parameter["name"] == "token"
        && parameter["in"] != "path"
        && text_of(&parameter["description"]).starts_with("Authentication token")
}

/// Converts a path, query or header parameter.
fn plain_parameter(document: &Document, parameter: &Value) -> Result<Value, Unsupported> {
    let mut converted = parameter.as_object().cloned().unwrap_or_default();
    let schema = schema_of(parameter);
    converted.extend(list_encoding(document, parameter, &schema)?.unwrap_or_default());
    converted.insert("schema".into(), schema);
    Ok(converted.into())
}

/// A parameter outside the body has its schema's keywords among its own, though some documents give
/// it a `schema` all the same.
fn schema_of(parameter: &Value) -> Value {
    let mut schema = parameter.get("schema").unwrap_or(parameter).clone();
    let pointer = if schema["type"] == "array" { "/items" } else { "" };
    if let Some(Value::Object(file)) = schema.pointer_mut(pointer).filter(|value| is_file(value)) {
        file.insert("type".into(), "string".into());
        file.insert("format".into(), "binary".into());
    }
    schema
}

/// Returns the `style` and `explode` for a list's `collectionFormat`, or `None` for any other value.
fn list_encoding(
    document: &Document,
    parameter: &Value,
    schema: &Value,
) -> Result<Option<Map<String, Value>>, Unsupported> {
    let schema = document.dereference(schema)?;
    if schema["type"] != "array" {
        return Ok(None);
    }
    let name = text_of(&parameter["name"]);
    if document.dereference(&schema["items"])?["type"] == "array" {
        return Err(Unsupported::NestedList(name));
    }
    let can_repeat = parameter["in"] == "query" || parameter["in"] == "formData";
    let style = match text_of(&parameter["collectionFormat"]).as_str() {
        "multi" if can_repeat => Style::Form,
        "" | "csv" | "multi" => Style::CommaDelimited,
        "ssv" => Style::SpaceDelimited,
        "tsv" => Style::TabDelimited,
        "pipes" => Style::PipeDelimited,
        _ => return Err(Unsupported::UnknownCollectionFormat(name)),
    };
    let keywords =
        [("style".into(), json!(style)), ("explode".into(), json!(style == Style::Form))];
    Ok(Some(Map::from_iter(keywords)))
}

fn whole_body(document: &Document, body: &Value, consumes: &[&str]) -> Result<Value, Unsupported> {
    let schema = &body["schema"];
    let content = if is_file(document.dereference(schema)?) {
        file_content(consumes)
    } else {
        content(consumes, JSON, schema)
    };
    Ok(json!({"required": body["required"], "content": content}))
}

/// Gathers the `formData` parameters into one body.
fn form_body(
    document: &Document,
    fields: &[&Value],
    consumes: &[&str],
) -> Result<Value, Unsupported> {
    let mut properties = Map::new();
    let mut required = Vec::new();
    let mut encodings = Map::new();
    let mut has_file = false;
    for field in fields {
        let name = text_of(&field["name"]);
        let schema = schema_of(field);
        if is_file(&schema) || is_file(&schema["items"]) {
            has_file = true;
        } else if let Some(encoding) = list_encoding(document, field, &schema)? {
            encodings.insert(name.clone(), encoding.into());
        }
        if flag(field, "required")? == Some(true) {
            required.push(name.clone());
        }
        properties.insert(name, schema);
    }
    let listed = |format: Format| {
        consumes.iter().copied().find(|media_type| Format::parse(media_type) == Some(format))
    };
    let media_type = match (listed(Format::Form), listed(Format::Multipart)) {
        _ if has_file => MULTIPART,
        (None, Some(_)) => MULTIPART,
        (form, _) => form.unwrap_or(FORM),
    };
    let schema = json!({"type": "object", "properties": properties, "required": required});
    Ok(json!({
        "required": !required.is_empty(),
        "content": {media_type: {"schema": schema, "encoding": encodings}},
    }))
}
