//! How OpenAPI writes a value into a path, a query, a header or a form. Only the separators that a
//! style itself puts in are left unescaped.
//!
//! A style cannot write every value so that it reads back the same. Such a value is refused.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use purser_sdk::http::encode;
use serde_json::Value;

use crate::binding::{Encoding, Style};

/// What `allowReserved` still escapes, because it would end the value or be decoded as something else.
const DELIMITERS: &AsciiSet = &NON_ALPHANUMERIC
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

type Written<T> = Result<T, StyleError>;

pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn plain(value: &Value) -> Written<String> {
    if value.is_null() { Err(StyleError::Null) } else { Ok(text(value)) }
}

/// The items of a list, or the names and values of an object in turn, or else the value itself.
fn words(value: &Value) -> Written<Vec<String>> {
    let words: Vec<_> = match value {
        Value::Array(items) => items.iter().map(plain).collect::<Written<_>>()?,
        Value::Object(fields) => {
            let words = fields.iter().flat_map(|(name, it)| [Ok(name.clone()), plain(it)]);
            words.collect::<Written<_>>()?
        }
        value => vec![plain(value)?],
    };
    if words.is_empty() { Err(StyleError::Empty) } else { Ok(words) }
}

/// For a separator that is not escaped inside an item, or is escaped as the separator itself is.
fn require_none_of(separators: &[char], value: &Value) -> Written<()> {
    let is_list = value.is_array() || value.is_object();
    match words(value)?.iter().find_map(|word| word.matches(separators).next()) {
        Some(found) if is_list => Err(StyleError::Separator(found.into())),
        _ => Ok(()),
    }
}

/// The parts of a list or an object. Exploded, a field is one part; otherwise it is two.
fn parts(value: &Value, explode: bool, escape: impl Fn(&str) -> String) -> Written<Vec<String>> {
    let words = Vec::from_iter(words(value)?.iter().map(|word| escape(word)));
    let is_by_field = value.is_object() && explode;
    Ok(if is_by_field { words.chunks(2).map(|field| field.join("=")).collect() } else { words })
}

pub(crate) fn in_header(value: &Value, encoding: Encoding) -> Written<String> {
    let text = if encoding.style == Style::Json {
        value.to_string()
    } else {
        require_none_of(&[','], value)?;
        parts(value, encoding.explode, str::to_owned)?.join(",")
    };
    if text.contains(char::is_control) {
        return Err(StyleError::ControlInHeader);
    }
    if text.trim_matches(' ') != text {
        return Err(StyleError::PaddedHeader);
    }
    Ok(text)
}

pub(crate) fn in_path(name: &str, value: &Value, encoding: Encoding) -> Written<String> {
    let Encoding { style, explode, .. } = encoding;
    Ok(match style {
        Style::Json => encode(&value.to_string()),
        Style::Label if explode => {
            require_none_of(&['.'], value)?;
            format!(".{}", parts(value, explode, encode)?.join("."))
        }
        Style::Label => format!(".{}", parts(value, explode, encode)?.join(",")),
        Style::Matrix => {
            format!(";{}", in_query(name, value, Encoding { explode, ..Encoding::FORM })?.join(";"))
        }
        _ => parts(value, explode, encode)?.join(","),
    })
}

/// Each is `name=value`, escaped.
pub(crate) fn in_query(name: &str, value: &Value, encoding: Encoding) -> Written<Vec<String>> {
    let Encoding { style, explode, allow_reserved } = encoding;
    let is_single = !value.is_object() && (explode || !value.is_array());
    let escape = |text: &str| match style {
        Style::Cookie => text.to_owned(),
        _ if !allow_reserved => encode(text),
        _ if is_single => utf8_percent_encode(text, DELIMITERS).to_string(),
        _ => utf8_percent_encode(text, DELIMITERS)
            .to_string()
            .replace(',', "%2C")
            .replace('=', "%3D"),
    };
    let named = |value: &str| format!("{}={value}", encode(name));
    let (separator, written) = match style {
        Style::Json => return Ok(vec![named(&encode(&value.to_string()))]),
        Style::DeepObject => return in_brackets(name, value),
        Style::SpaceDelimited => (Some(' '), "%20"),
        Style::PipeDelimited => (Some('|'), "%7C"),
        Style::Cookie => (Some(','), ","),
        _ => (None, ","),
    };
    let parts = parts(value, explode, escape)?;
    if style == Style::Cookie && parts.concat().contains(|c: char| c == ';' || c.is_control()) {
        return Err(StyleError::DelimiterInCookie);
    }
    Ok(match value {
        Value::Object(_) if explode => parts,
        _ if explode => parts.iter().map(|part| named(part)).collect(),
        _ => {
            require_none_of(separator.as_slice(), value)?;
            vec![named(&parts.join(written))]
        }
    })
}

/// `name[key][0]=value`, to any depth.
fn in_brackets(name: &str, value: &Value) -> Written<Vec<String>> {
    let below = |key: &str, inner| match key.contains(['[', ']']) {
        true => Err(StyleError::BracketInName(key.into())),
        false => in_brackets(&format!("{name}[{key}]"), inner),
    };
    let pairs: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| below(key, it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, it)| below(&at.to_string(), it)).collect()
        }
        value => return Ok(vec![format!("{}={}", encode(name), encode(&plain(value)?))]),
    };
    let pairs = pairs.into_iter().collect::<Written<Vec<_>>>()?.concat();
    if pairs.is_empty() { Err(StyleError::Empty) } else { Ok(pairs) }
}

/// An exploded object's fields become parameters of their own, which must not pose as others.
pub(crate) fn require_own_names(
    value: &Value,
    encoding: Encoding,
    is_taken: impl Fn(&str) -> bool,
) -> Written<()> {
    let is_spread = encoding.explode && !matches!(encoding.style, Style::Json | Style::DeepObject);
    let mut names = value.as_object().filter(|_| is_spread).into_iter().flat_map(|it| it.keys());
    let taken = names.find(|name| *name == "_method" || is_taken(name));
    taken.map_or(Ok(()), |name| Err(StyleError::NameTaken(name.clone())))
}
