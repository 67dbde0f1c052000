//! Describes files to agents: the schema of a file argument, and the capability that downloads a URL.

use purser_sdk::bridge::{Capability, Class, Imported, Options};
use serde_json::{Value, json};

use super::document::{entries, items, text_of};
use crate::DOWNLOAD_PATHS;
use crate::binding::{Binding, Field, Format};

/// Returns true if the schema describes a file, or a list of files.
pub(super) fn is_file(schema: &Value) -> bool {
    schema["format"] == "binary"
        || schema["contentMediaType"]
            .as_str()
            .is_some_and(|media_type| Format::parse(media_type).is_none())
        || schema.get("items").into_iter().chain(items(&schema["anyOf"])).any(is_file)
}

pub(super) fn is_list(schema: &Value) -> bool {
    schema.get("items").is_some() || items(&schema["anyOf"]).any(is_list)
}

/// Returns the schema of one file argument, whose description starts with `about`.
pub(super) fn argument_schema(about: &str) -> Value {
    let how = "A file: give its bytes as data, or its content as text. To pass on a file from an \
               earlier step, refer to that step's /_content/0.";
    json!({
        "type": ["object", "string"],
        "format": "binary",
        "description": format!("{about} {how}").trim(),
        "properties": {
            "name": {"type": "string", "description": "The file's name."},
            "mimeType": {"type": "string", "description": "Such as image/png."},
            "data": {"type": "string", "description": "The bytes, in base64."},
            "text": {"type": "string", "description": "The content of a text file."},
        },
        // A block of an earlier result has more fields. The bridge refuses those that it does not know.
        "additionalProperties": true,
    })
}

/// Turns the files in a multipart schema into file arguments, and marks them in `fields`.
pub(super) fn offer_file_fields(schema: &mut Value, fields: &mut Vec<Field>) {
    // OpenAPI 3.1 may give a file no schema, and only a media type in `encoding`.
    let has_binary_type = |name: &str| {
        let field = fields.iter().find(|field| field.name == name);
        let media_type = field.and_then(|field| field.media_type.as_deref());
        media_type.is_some_and(|media_type| Format::parse(media_type).is_none())
    };
    let files = entries(&schema["properties"]).filter(|(name, property)| {
        is_file(property) || (property.get("type").is_none() && has_binary_type(name))
    });
    for name in Vec::from_iter(files.map(|(name, _)| name.clone())) {
        let property = &mut schema["properties"][&name];
        let file = argument_schema(&text_of(&property["description"]));
        *property = if is_list(property) { json!({"type": "array", "items": file}) } else { file };
        match fields.iter_mut().find(|field| field.name == name) {
            Some(field) => field.is_file = true,
            None => fields.push(Field { name, encoding: None, media_type: None, is_file: true }),
        }
    }
}

/// Adds the capability `download_file`, if the operator has listed paths for it. No path is allowed by
/// default, because a GET with the service's credential could read what the import's filters leave out.
pub(super) fn offer_download(imported: &mut Imported) {
    let Some(paths) = purser_sdk::setting(DOWNLOAD_PATHS).filter(|paths| !paths.is_empty()) else {
        return;
    };
    let url = json!({"type": "string", "description": "The file's URL, from an earlier result."});
    let schema = json!({"type": "object", "properties": {"url": url}, "required": ["url"]});
    let binding = Binding { method: "GET".into(), downloads_url: true, ..Binding::default() };
    let mut capability = Capability::new(schema, &binding);
    capability.class = Class::Read;
    capability.description = format!(
        "Download a file or an attachment by its URL.\n\nThe URL's path must be like {paths}."
    );
    // The setting asks for this capability, so the filters do not apply. The space keeps its name apart from
    // an operation's.
    imported.offer(&Options::default(), "download file", &[], |_| Ok(capability));
}
