//! OpenAPI's parameter styles, which serialise a value for a path, a query, a header or a form.
//! Only the separators that a style itself adds are left unescaped.
//!
//! A value is refused if its style cannot serialise it so that the upstream reads back the same
//! value.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use purser_sdk::http::encode;
use serde_json::Value;

use crate::binding::{Encoding, Style};

/// The characters that are escaped even under `allowReserved`, because they would end the value or
/// be decoded as something else.
const ALWAYS_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b':')
    .remove(b'/')
    .remove(b'?')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',')
    .remove(b'=');

/// Why a value cannot be written. Each message completes a sentence that begins with the argument's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StyleError {
    #[error(
        "is or holds an empty list or object, which would be lost on the way; leave it out, or give it an item"
    )]
    Empty,
    #[error("is or holds a null, which cannot be written there")]
    Null,
    #[error("has an item with {0:?} in it, which separates its items")]
    Separator(String),
    #[error("goes into a header, so it cannot hold a line break or a control character")]
    ControlInHeader,
    #[error("goes into a header, so it cannot begin or end with a space")]
    PaddedHeader,
    #[error("goes into a cookie, so it cannot hold a semicolon or a control character")]
    DelimiterInCookie,
    #[error("has the field {0:.40?}, whose bracket would be read as nesting")]
    BracketInName(String),
    #[error("cannot have a field named {0}")]
    NameTaken(String),
}

type StyleResult<T> = Result<T, StyleError>;

/// Undoes percent-encoding.
pub(crate) fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Returns a string as it is, null as empty text, and any other value as JSON.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn non_null_text(value: &Value) -> StyleResult<String> {
    if value.is_null() { Err(StyleError::Null) } else { Ok(text(value)) }
}

/// Flattens a value to text: a list's items, an object's names and values in turn, or else the
/// value itself.
fn flatten(value: &Value) -> StyleResult<Vec<String>> {
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(non_null_text).collect::<StyleResult<_>>()?,
        Value::Object(fields) => {
            let items =
                fields.iter().flat_map(|(name, field)| [Ok(name.clone()), non_null_text(field)]);
            items.collect::<StyleResult<_>>()?
        }
        value => vec![non_null_text(value)?],
    };
    if items.is_empty() { Err(StyleError::Empty) } else { Ok(items) }
}

/// Refuses a list or an object with an item that holds one of `separators`. This is needed where
/// escaping cannot tell the two uses apart.
fn reject_separators(separators: &[char], value: &Value) -> StyleResult<()> {
    let is_list = value.is_array() || value.is_object();
    match flatten(value)?.iter().find_map(|item| item.matches(separators).next()) {
        Some(found) if is_list => Err(StyleError::Separator(found.into())),
        _ => Ok(()),
    }
}

/// Returns the escaped parts of a value. An object's field is one `name=value` part if `explode` is
/// set, and otherwise two parts.
fn parts(
    value: &Value,
    explode: bool,
    escape: impl Fn(&str) -> String,
) -> StyleResult<Vec<String>> {
    let items = Vec::from_iter(flatten(value)?.iter().map(|item| escape(item)));
    let is_by_field = value.is_object() && explode;
    Ok(if is_by_field { items.chunks(2).map(|field| field.join("=")).collect() } else { items })
}

/// Returns the character between a list's items, and its form in a URL. Returns `None` for a style
/// in which that character can be escaped inside an item.
fn delimiter(style: Style) -> Option<(char, &'static str)> {
    match style {
        Style::SpaceDelimited => Some((' ', "%20")),
        Style::TabDelimited => Some(('\t', "%09")),
        Style::PipeDelimited => Some(('|', "%7C")),
        Style::CommaDelimited | Style::Cookie => Some((',', ",")),
        _ => None,
    }
}

/// Joins the escaped parts of a value for a URL or a form.
fn join(parts: &[String], value: &Value, style: Style) -> StyleResult<String> {
    let Some((separator, encoded)) = delimiter(style) else { return Ok(parts.join(",")) };
    reject_separators(&[separator], value)?;
    Ok(parts.join(encoded))
}

pub(crate) fn in_header(value: &Value, encoding: Encoding) -> StyleResult<String> {
    let separator = delimiter(encoding.style).map_or(',', |(separator, _)| separator);
    let parts = if encoding.style == Style::Json {
        vec![value.to_string()]
    } else {
        reject_separators(&[separator], value)?;
        parts(value, encoding.explode, str::to_owned)?
    };
    if parts.iter().any(|part| part.contains(char::is_control)) {
        return Err(StyleError::ControlInHeader);
    }
    let text = parts.join(String::from(separator).as_str());
    if text.trim_matches([' ', '\t']) != text {
        return Err(StyleError::PaddedHeader);
    }
    Ok(text)
}

pub(crate) fn in_path(name: &str, value: &Value, encoding: Encoding) -> StyleResult<String> {
    let Encoding { style, explode, .. } = encoding;
    Ok(match style {
        Style::Json => encode(&value.to_string()),
        Style::Label if explode => {
            reject_separators(&['.'], value)?;
            format!(".{}", parts(value, explode, encode)?.join("."))
        }
        Style::Label => format!(".{}", parts(value, explode, encode)?.join(",")),
        Style::Matrix => {
            format!(";{}", in_query(name, value, Encoding { explode, ..Encoding::FORM })?.join(";"))
        }
        _ => join(&parts(value, explode, encode)?, value, style)?,
    })
}

/// Returns the escaped `name=value` pairs for a query, a form or a cookie.
pub(crate) fn in_query(name: &str, value: &Value, encoding: Encoding) -> StyleResult<Vec<String>> {
    let Encoding { style, explode, allow_reserved } = encoding;
    let is_single = !value.is_object() && (explode || !value.is_array());
    let escape = |text: &str| match style {
        Style::Cookie => text.to_owned(),
        _ if !allow_reserved => encode(text),
        _ if is_single => utf8_percent_encode(text, ALWAYS_ESCAPED).to_string(),
        _ => utf8_percent_encode(text, ALWAYS_ESCAPED)
            .to_string()
            .replace(',', "%2C")
            .replace('=', "%3D"),
    };
    let named = |value: &str| format!("{}={value}", encode(name));
    match style {
        Style::Json => return Ok(vec![named(&encode(&value.to_string()))]),
        Style::DeepObject => return in_brackets(name, value),
        _ => {}
    }
    let parts = parts(value, explode, escape)?;
    if style == Style::Cookie && parts.concat().contains(|c: char| c == ';' || c.is_control()) {
        return Err(StyleError::DelimiterInCookie);
    }
    Ok(match value {
        Value::Object(_) if explode => parts,
        _ if explode => parts.iter().map(|part| named(part)).collect(),
        _ => vec![named(&join(&parts, value, style)?)],
    })
}

/// Serialises in the `deepObject` style, as `name[key][0]=value` to any depth.
fn in_brackets(name: &str, value: &Value) -> StyleResult<Vec<String>> {
    let nested = |key: &str, inner| match key.contains(['[', ']']) {
        true => Err(StyleError::BracketInName(key.into())),
        false => in_brackets(&format!("{name}[{key}]"), inner),
    };
    let pairs: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| nested(key, field)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| nested(&index.to_string(), item)).collect()
        }
        value => return Ok(vec![format!("{}={}", encode(name), encode(&non_null_text(value)?))]),
    };
    let pairs = pairs.into_iter().collect::<StyleResult<Vec<_>>>()?.concat();
    if pairs.is_empty() { Err(StyleError::Empty) } else { Ok(pairs) }
}

/// Refuses an exploded object with a field named `_method` or after another parameter, because each
/// of its fields becomes a parameter of its own.
pub(crate) fn reject_name_clashes(
    value: &Value,
    encoding: Encoding,
    is_taken: impl Fn(&str) -> bool,
) -> StyleResult<()> {
    let is_spread = encoding.explode && !matches!(encoding.style, Style::Json | Style::DeepObject);
    let mut names =
        value.as_object().filter(|_| is_spread).into_iter().flat_map(|fields| fields.keys());
    let taken = names.find(|name| *name == "_method" || is_taken(name));
    taken.map_or(Ok(()), |name| Err(StyleError::NameTaken(name.clone())))
}
