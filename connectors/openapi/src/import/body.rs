//! An operation's body, as arguments.

use serde_json::{Value, json};

use super::arguments::{Arguments, encoding_of};
use super::document::{Document, entries, flag, items, text_of};
use super::error::Unsupported;
use super::schema;
use crate::binding::{Body, Field, Format, Style, essence};

const JSON_PATCH: &str = "application/json-patch+json";

/// One media type that a body may have.
pub(super) struct Offered<'a> {
    pub(super) format: Format,
    pub(super) media_type: &'a str,
    pub(super) media: &'a Value,
}

/// The media types of a `content` that are text, the most suitable first. A JSON Patch is a list of
/// changes, so it comes after the types that take the object itself.
pub(super) fn offered<'a>(
    document: &'a Document,
    content: &'a Value,
) -> Result<Vec<Offered<'a>>, Unsupported> {
    let mut offered = Vec::new();
    for (media_type, media) in entries(document.follow(content)?) {
        if let Some(format) = Format::of(media_type) {
            offered.push(Offered { format, media_type, media: document.follow(media)? });
        }
    }
    offered.sort_by_key(|it| {
        let essence = essence(it.media_type);
        let is_plain = essence == "application/json";
        (it.format, essence == JSON_PATCH, !is_plain, essence.contains('*'), it.media_type.len())
    });
    Ok(offered)
}

fn schema_of(document: &Document, media: &Value) -> Result<Value, Unsupported> {
    let mut schema = Value::from(schema::of_input(document, &media["schema"])?);
    schema::settle(&mut schema);
    Ok(schema)
}

impl Arguments {
    pub(crate) fn add_body(
        &mut self,
        document: &Document,
        body: &Value,
    ) -> Result<(), Unsupported> {
        let is_required = flag(body, "required")? == Some(true);
        let offered = offered(document, &body["content"])?;
        let Some(&Offered { format, media_type, media }) = offered.first() else {
            let types = entries(document.follow(&body["content"])?).map(|(name, _)| &name[..]);
            let types = Vec::from_iter(types).join(" or ");

            return if types.is_empty() { Ok(()) } else { Err(Unsupported::BinaryBody(types)) };
        };
        let mut schema = schema_of(document, media)?;
        match format {
            _ if is_file(&schema) && format != Format::Text => {
                return Err(Unsupported::FileBody);
            }
            Format::Text => {
                schema = json!({"type": "string", "description": format!("As {media_type}.")})
            }
            Format::Multipart => leave_out_files(&mut schema)?,
            Format::Json | Format::Form => {}
        }
        let mut bound = Body {
            media_type: self.media_type_to_send(format, media_type),
            format,
            argument: None,
            is_required,
            media_type_of_list: None,
            media_type_argument: None,
            fields: described_fields(&media["encoding"]),
        };

        let fields = || entries(&schema["properties"]);
        let is_writable = |(_, field): &(&String, &Value)| field["readOnly"] != true;
        let writable = Vec::from_iter(fields().filter(is_writable));
        let is_plain = !writable.is_empty()
            && essence(media_type) != JSON_PATCH
            && schema.get("anyOf").is_none()
            && schema.get("additionalProperties").is_none_or(|it| *it == false)
            && writable.iter().all(|(name, _)| !self.properties.contains_key(*name));
        if is_plain {
            let needed = Vec::from_iter(items(&schema["required"]).map(text_of));
            for (name, field) in writable {
                self.properties.insert(name.clone(), field.clone());
                if !is_required && !needed.is_empty() {
                    self.dependent.insert(name.clone(), json!(needed));
                }
            }
            // The host does not offer these to agents, but some services need them to be sent.
            for (name, field) in fields().filter(|field| !is_writable(field)) {
                self.properties.entry(name).or_insert_with(|| field.clone());
            }
            self.required.extend(needed.into_iter().filter(|_| is_required));
        } else {
            let patch = offered.iter().find(|it| essence(it.media_type) == JSON_PATCH);
            if let Some(patch) = patch.filter(|_| schema["type"] != "array") {
                let changes = json!({"type": "array", "description": "A JSON Patch.", "items": {"type": "object"}});
                schema = json!({"anyOf": [schema, changes]});
                bound.media_type_of_list = Some(patch.media_type.to_owned());
            }
            bound.argument =
                Some(self.add(["body", "request_body"].map(Into::into), schema, is_required)?);
        }
        // Each kind of patch merges the same object in its own way.
        let merging =
            offered.iter().filter(|it| essence(it.media_type).ends_with("merge-patch+json"));
        let merging = Vec::from_iter(merging.map(|it| it.media_type));
        if merging.len() > 1 {
            let description =
                format!("How the body is merged. The default is {}.", bound.media_type);
            let choice = json!({"type": "string", "enum": merging, "description": description});
            let names = ["content_type", "body_content_type"].map(Into::into);
            bound.media_type_argument = Some(self.add(names, choice, false)?);
        }
        self.body = Some(bound);
        Ok(())
    }

    /// A `Content-Type` parameter may spell the media type out, as with a version.
    fn media_type_to_send(&self, format: Format, offered: &str) -> String {
        let fixed = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let fixed =
            fixed.map(|(_, value)| value.as_str()).filter(|it| Format::of(it) == Some(format));
        match (fixed.unwrap_or(offered), format) {
            (vague, Format::Text) if vague.contains('*') => "text/plain",
            (vague, _) if vague.contains('*') => "application/json",
            (exact, _) => exact,
        }
        .to_owned()
    }
}

fn described_fields(encoding: &Value) -> Vec<Field> {
    let fields = entries(encoding).map(|(name, described)| {
        let is_styled =
            ["style", "explode", "allowReserved"].iter().any(|it| described.get(it).is_some());
        // It may be a list of types, and may have wildcards.
        let first_type = described["contentType"].as_str().and_then(|it| it.split(',').next());
        let is_usable = |it: &&str| !it.contains(|c: char| c == '*' || c.is_control());
        Field {
            name: name.clone(),
            encoding: encoding_of(described, Style::Form).filter(|_| is_styled),
            media_type: first_type.filter(is_usable).map(|it| it.trim().to_owned()),
        }
    });
    fields.collect()
}

fn is_file(schema: &Value) -> bool {
    schema["format"] == "binary"
        || schema["contentMediaType"].as_str().is_some_and(|it| Format::of(it).is_none())
        || schema.get("items").into_iter().chain(items(&schema["anyOf"])).any(is_file)
}

fn leave_out_files(schema: &mut Value) -> Result<(), Unsupported> {
    let files = entries(&schema["properties"]).filter(|(_, field)| is_file(field));
    let files: Vec<_> = files.map(|(name, _)| name.clone()).collect();
    let is_needed = items(&schema["required"]).any(|name| files.iter().any(|it| name == it));
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return Ok(()) };
    fields.retain(|name, _| !files.contains(name));
    if is_needed || fields.is_empty() {
        Err(Unsupported::FileField(files.join(" and ")))
    } else {
        Ok(())
    }
}
