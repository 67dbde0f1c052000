//! Serialises a request's body as JSON, text, a form, multipart or one file.

use purser_sdk::bridge::{apply_nulls, matches};
use purser_sdk::{Error, Result};
use serde_json::{Map, Value};

use super::invalid_argument;
use super::styles::{decoded, in_query, reject_name_clashes, text};
use super::upload::{File, Uploads};
use crate::binding::{Binding, Body, Encoding, Field, Format, OCTET_STREAM, base_media_type};

const JSON: &str = "application/json";

/// Returns the body's media type and bytes, or `None` if there is no body to send. Adds its files to `uploads`.
pub(crate) fn build(
    binding: &Binding,
    args: &Map<String, Value>,
    uploads: &mut Uploads,
) -> Result<Option<(String, Vec<u8>)>> {
    let Some(body) = &binding.body else { return Ok(None) };
    let mut fields = args.clone();
    fields.retain(|name, _| binding.parameters.iter().all(|parameter| parameter.argument != *name));
    let chosen = body.media_type_argument.as_ref().and_then(|name| fields.shift_remove(name));
    if binding.takes_nulls {
        apply_nulls(&mut fields)?;
    }
    let value = match &body.argument {
        Some(name) => fields.shift_remove(name),
        None => (body.is_required || !fields.is_empty()).then_some(fields.into()),
    };
    let Some(value) = value else { return Ok(None) };
    // Several web frameworks let this field override the request's method.
    if value.get("_method").is_some() {
        return Err(Error::invalid("A body cannot have a field named _method."));
    }
    let list_media_type = body.media_type_of_list.clone().filter(|_| value.is_array());
    let media_type =
        list_media_type.or(chosen.as_ref().map(text)).unwrap_or_else(|| body.media_type.clone());
    let fields = || {
        let why = "The body is sent as named fields, so it must be an object.";
        value.as_object().ok_or_else(|| Error::invalid(why))
    };
    Ok(Some(match body.format {
        Format::Json => (media_type, value.to_string().into_bytes()),
        Format::Text => (media_type, text(&value).into_bytes()),
        Format::Form => (media_type, form(&body.fields, fields()?)?.into_bytes()),
        Format::Multipart => multipart(body, fields()?, uploads)?,
        Format::File => file_body(body, &value, uploads)?,
    }))
}

/// Returns the media type and the bytes of a body that is one file.
fn file_body(body: &Body, value: &Value, uploads: &mut Uploads) -> Result<(String, Vec<u8>)> {
    let argument = body.argument.as_deref().unwrap_or_default();
    let file = File::read(argument, value)?;
    let is_accepted = |media_type: &str| {
        let media_type = base_media_type(media_type);
        body.file_types.iter().any(|accepted| matches(&base_media_type(accepted), &media_type))
    };
    let given = file.media_type.as_deref().filter(|given| *given != OCTET_STREAM);
    let media_type = match (given, &body.file_types[..]) {
        (Some(given), _) if is_accepted(given) => given,
        _ if is_accepted(OCTET_STREAM) => OCTET_STREAM,
        (None, [only]) if !only.contains('*') => only.as_str(),
        (_, accepted) => {
            let why = format!("needs the mimeType {}", accepted.join(" or "));
            return Err(invalid_argument(argument, why));
        }
    };
    uploads.add(argument, &file, media_type)?;
    Ok((media_type.to_owned(), file.bytes))
}

pub(super) fn form(described: &[Field], fields: &Map<String, Value>) -> Result<String> {
    let mut pairs = Vec::new();
    for (name, value) in fields {
        let field = described.iter().find(|field| field.name == *name);
        let media_type = field.and_then(|field| field.media_type.as_deref());
        let is_json = media_type.map_or(value.is_object(), is_json) && !value.is_string();
        let default_encoding = if is_json { Encoding::JSON } else { Encoding::FORM };
        pairs.extend(styled_pairs(
            name,
            value,
            field.and_then(|field| field.encoding).unwrap_or(default_encoding),
            fields,
        )?);
    }
    Ok(pairs.join("&"))
}

fn is_json(media_type: &str) -> bool {
    Format::parse(media_type) == Some(Format::Json)
}

/// Returns one field's `name=value` pairs, which must not take the name of another field.
fn styled_pairs(
    name: &str,
    value: &Value,
    encoding: Encoding,
    siblings: &Map<String, Value>,
) -> Result<Vec<String>> {
    reject_name_clashes(value, encoding, |key| key != name && siblings.contains_key(key))
        .and_then(|()| in_query(name, value, encoding))
        .map_err(|why| invalid_argument(name, why))
}

/// Returns the media type, with its boundary, and the bytes of a multipart body.
fn multipart(
    body: &Body,
    fields: &Map<String, Value>,
    uploads: &mut Uploads,
) -> Result<(String, Vec<u8>)> {
    let mut parts = Vec::new();
    let mut file_parts = Vec::new();
    for (name, value) in fields {
        let field = body.fields.iter().find(|field| field.name == *name);
        let media_type = field.and_then(|field| field.media_type.as_deref());
        if field.is_some_and(|field| field.is_file) {
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                file_parts.push(file_part(name, media_type, item, uploads)?);
            }
        } else if let Some(encoding) = field.and_then(|field| field.encoding) {
            // Unlike a form field, a multipart field is not percent-encoded.
            let pairs = styled_pairs(name, value, encoding, fields)?;
            let pairs = pairs.iter().filter_map(|pair| pair.split_once('='));
            parts.extend(pairs.map(|(name, text)| part(&decoded(name), None, &decoded(text))));
        } else if media_type.is_some_and(is_json) {
            let text = if value.is_null() { value.to_string() } else { text(value) };
            parts.push(part(name, media_type, &text));
        } else {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            if items.is_empty() || items.contains(&Value::Null) {
                return Err(invalid_argument(
                    name,
                    "is an empty list or holds a null, which a multipart body cannot carry",
                ));
            }
            parts.extend(items.iter().map(|item| {
                let is_structured = item.is_object() || item.is_array();
                part(name, if is_structured { Some(JSON) } else { media_type }, &text(item))
            }));
        }
    }
    // Files come last, because a server that streams them reads no field after them.
    parts.append(&mut file_parts);
    let is_unused = |candidate: &String| {
        let candidate = candidate.as_bytes();
        parts.iter().all(|part| !part.windows(candidate.len()).any(|window| window == candidate))
    };
    let mut candidates = (0_u64..).map(|number| format!("purser-part-{number}-"));
    let boundary = candidates.find(is_unused).unwrap_or_default();
    let opening = format!("--{boundary}\r\n");
    let closing = format!("--{boundary}--\r\n");
    let pieces = parts.iter().flat_map(|part| [opening.as_bytes(), part.as_slice()]);
    let bytes = Vec::from_iter(pieces.chain([closing.as_bytes()])).concat();
    Ok((format!("multipart/form-data; boundary={boundary}"), bytes))
}

/// Escapes a name for a part's header, as browsers do.
fn escaped(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
}

fn part(name: &str, media_type: Option<&str>, text: &str) -> Vec<u8> {
    let name = escaped(name);
    let header =
        media_type.map(|media_type| format!("Content-Type: {media_type}\r\n")).unwrap_or_default();
    format!("Content-Disposition: form-data; name=\"{name}\"\r\n{header}\r\n{text}\r\n")
        .into_bytes()
}

fn file_part(
    name: &str,
    described_type: Option<&str>,
    value: &Value,
    uploads: &mut Uploads,
) -> Result<Vec<u8>> {
    let mut file = File::read(name, value)?;
    // A server takes a part that has no file name for an ordinary field.
    let file_name = escaped(file.name.get_or_insert_with(|| name.to_owned()));
    let media_type = file.media_type.as_deref().or(described_type).unwrap_or(OCTET_STREAM);
    uploads.add(name, &file, media_type)?;
    let head = format!(
        "Content-Disposition: form-data; name=\"{}\"; filename=\"{file_name}\"\r\n\
         Content-Type: {media_type}\r\n\r\n",
        escaped(name)
    );
    Ok([head.as_bytes(), file.bytes.as_slice(), b"\r\n".as_slice()].concat())
}
