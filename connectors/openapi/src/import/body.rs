//! Turns an operation's request body into arguments: one for each field of a simple object, or else
//! a single `body` argument.

use serde_json::{Value, json};

use super::arguments::{Arguments, encoding_of};
use super::document::{Document, entries, flag, items, text_of};
use super::error::Unsupported;
use super::{files, schema};
use crate::binding::{Body, Field, Format, OCTET_STREAM, Style, base_media_type};

const JSON_PATCH: &str = "application/json-patch+json";

pub(super) struct MediaOption<'a> {
    pub(super) format: Format,
    pub(super) media_type: &'a str,
    pub(super) media: &'a Value,
}

/// Returns the supported media types of a `content` object, the most suitable first. A JSON Patch
/// is a list of changes, so it comes after the types that take the object itself.
pub(super) fn media_options<'a>(
    document: &'a Document,
    content: &'a Value,
) -> Result<Vec<MediaOption<'a>>, Unsupported> {
    let mut media_options = Vec::new();
    for (media_type, media) in entries(document.dereference(content)?) {
        if let Some(format) = Format::parse(media_type) {
            media_options.push(MediaOption {
                format,
                media_type,
                media: document.dereference(media)?,
            });
        }
    }
    media_options.sort_by_key(|option| {
        let base_type = base_media_type(option.media_type);
        let is_standard_json = base_type == "application/json";
        (
            option.format,
            base_type == JSON_PATCH,
            !is_standard_json,
            base_type.contains('*'),
            option.media_type.len(),
        )
    });
    Ok(media_options)
}

fn schema_of(document: &Document, media: &Value) -> Result<Value, Unsupported> {
    let mut schema = Value::from(schema::for_input(document, &media["schema"])?);
    schema::normalise_required(&mut schema);
    Ok(schema)
}

impl Arguments {
    pub(crate) fn add_body(
        &mut self,
        document: &Document,
        body: &Value,
    ) -> Result<(), Unsupported> {
        let is_required = flag(body, "required")? == Some(true);
        let media_options = media_options(document, &body["content"])?;
        let types = entries(document.dereference(&body["content"])?).map(|(name, _)| name.clone());
        let types = Vec::from_iter(types);
        let Some(&MediaOption { format, media_type, media }) = media_options.first() else {
            return if types.is_empty() { Ok(()) } else { self.add_file_body(types, is_required) };
        };
        let mut schema = schema_of(document, media)?;
        let mut described = described_fields(&media["encoding"]);
        match format {
            Format::Text => {
                schema = json!({"type": "string", "description": format!("As {media_type}.")})
            }
            _ if files::is_file(&schema) => {
                return if files::is_list(&schema) {
                    Err(Unsupported::UnnamedFiles)
                } else {
                    self.add_file_body(types, is_required)
                };
            }
            Format::Multipart => files::offer_file_fields(&mut schema, &mut described),
            Format::Json | Format::Form | Format::File => {}
        }
        let mut body_binding = Body {
            media_type: self.media_type_to_send(format, media_type),
            format,
            argument: None,
            is_required,
            media_type_of_list: None,
            media_type_argument: None,
            fields: described,
            file_types: Vec::new(),
        };

        let fields = || entries(&schema["properties"]);
        let is_writable = |(_, field): &(&String, &Value)| field["readOnly"] != true;
        let writable = Vec::from_iter(fields().filter(is_writable));
        let is_flattened = !writable.is_empty()
            && base_media_type(media_type) != JSON_PATCH
            && schema.get("anyOf").is_none()
            && schema.get("additionalProperties").is_none_or(|extras| *extras == false)
            && writable.iter().all(|(name, _)| !self.properties.contains_key(*name));
        if is_flattened {
            let required = Vec::from_iter(items(&schema["required"]).map(text_of));
            for (name, field) in writable {
                self.properties.insert(name.clone(), field.clone());
                if !is_required && !required.is_empty() {
                    self.dependent_required.insert(name.clone(), json!(required));
                }
            }
            // Purser does not offer these to agents, but some upstreams need them to be sent.
            for (name, field) in fields().filter(|field| !is_writable(field)) {
                self.properties.entry(name).or_insert_with(|| field.clone());
            }
            self.required.extend(required.into_iter().filter(|_| is_required));
        } else {
            let patch = media_options
                .iter()
                .find(|option| base_media_type(option.media_type) == JSON_PATCH);
            if let Some(patch) = patch.filter(|_| schema["type"] != "array") {
                let changes = json!({"type": "array", "description": "A JSON Patch.", "items": {"type": "object"}});
                schema = json!({"anyOf": [schema, changes]});
                body_binding.media_type_of_list = Some(patch.media_type.to_owned());
            }
            body_binding.argument =
                Some(self.add(["body", "request_body"].map(Into::into), schema, is_required)?);
        }
        // Each kind of merge patch applies the same object differently, so the caller chooses.
        let merge_patches = media_options
            .iter()
            .filter(|option| base_media_type(option.media_type).ends_with("merge-patch+json"));
        let merge_patches = Vec::from_iter(merge_patches.map(|option| option.media_type));
        if merge_patches.len() > 1 {
            let description =
                format!("How the body is merged. The default is {}.", body_binding.media_type);
            let choice =
                json!({"type": "string", "enum": merge_patches, "description": description});
            let names = ["content_type", "body_content_type"].map(Into::into);
            body_binding.media_type_argument = Some(self.add(names, choice, false)?);
        }
        self.body = Some(body_binding);
        Ok(())
    }

    /// Adds the argument for a body that is the bytes of one file, of one of `file_types`.
    fn add_file_body(
        &mut self,
        mut file_types: Vec<String>,
        is_required: bool,
    ) -> Result<(), Unsupported> {
        file_types.retain(|media_type| !base_media_type(media_type).starts_with("multipart/"));
        if file_types.is_empty() {
            return Err(Unsupported::UnnamedFiles);
        }
        let schema = files::argument_schema(&format!("As {}.", file_types.join(" or ")));
        let argument = self.add(["body", "request_body"].map(Into::into), schema, is_required)?;
        self.body = Some(Body {
            media_type: OCTET_STREAM.to_owned(),
            format: Format::File,
            argument: Some(argument),
            is_required,
            media_type_of_list: None,
            media_type_argument: None,
            fields: Vec::new(),
            file_types,
        });
        Ok(())
    }

    /// Returns the `Content-Type` to send. A header parameter with a fixed value wins, since it may
    /// add detail such as a version. A wildcard becomes a concrete type.
    fn media_type_to_send(&self, format: Format, declared: &str) -> String {
        let fixed = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let fixed = fixed
            .map(|(_, value)| value.as_str())
            .filter(|value| Format::parse(value) == Some(format));
        match (fixed.unwrap_or(declared), format) {
            (wildcard, Format::Text) if wildcard.contains('*') => "text/plain",
            (wildcard, _) if wildcard.contains('*') => "application/json",
            (exact, _) => exact,
        }
        .to_owned()
    }
}

fn described_fields(encoding: &Value) -> Vec<Field> {
    let fields = entries(encoding).map(|(name, described)| {
        let is_styled = ["style", "explode", "allowReserved"]
            .iter()
            .any(|keyword| described.get(keyword).is_some());
        // `contentType` may list several types, and may have wildcards.
        let first_type =
            described["contentType"].as_str().and_then(|types| types.split(',').next());
        let is_usable =
            |media_type: &&str| !media_type.contains(|c: char| c == '*' || c.is_control());
        Field {
            name: name.clone(),
            encoding: encoding_of(described, Style::Form).filter(|_| is_styled),
            media_type: first_type.filter(is_usable).map(|media_type| media_type.trim().to_owned()),
            is_file: false,
        }
    });
    fields.collect()
}
