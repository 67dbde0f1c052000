//! Parses TOML that a person wrote, and says on which line and why it is wrong.

use std::ops::Range;

use purser_core::text::lookalike_hint;
use serde::de::DeserializeOwned;
use toml_edit::{Document, de};

/// Unlike the parser's own error, this does not hold the text of the line, which may be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}: {message}")]
pub struct TomlError {
    line: usize,
    message: String,
}

impl TomlError {
    pub fn at(text: &str, span: Option<Range<usize>>, message: &str) -> Self {
        let offset = span.map_or(0, |span| span.start);
        let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        Self { line, message: format!("{message}{}", lookalike_hint(text, offset)) }
    }
}

/// Returns the value, and the document, whose spans locate the errors that the caller finds later.
pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<(T, Document<String>), TomlError> {
    let document = Document::parse(text.to_owned())
        .map_err(|error| TomlError::at(text, error.span(), error.message()))?;
    let value = de::from_document(document.clone()).map_err(|error| {
        let needs_quotes = error.span().is_some_and(|key| is_fixed_by_quotes::<T>(text, key));
        let hint = if needs_quotes { "; put a name that has a dot in quotes" } else { "" };
        TomlError::at(text, error.span(), &format!("{}{hint}", error.message()))
    })?;
    Ok((value, document))
}

/// Returns true if a refused TOML key follows a dot, and is accepted as one name with the key before that dot.
fn is_fixed_by_quotes<T: DeserializeOwned>(text: &str, key: Range<usize>) -> bool {
    let Some(before) = text[..key.start].strip_suffix('.') else { return false };
    let before = before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
    let through_name = format!("{before}{:?}", &text[before.len()..key.end]);
    let error = de::from_str::<T>(&format!("{through_name}{}", &text[key.end..])).err();
    let name = before.len()..through_name.len();
    error.and_then(|error| error.span()).is_none_or(|span| !name.contains(&span.start))
}
