//! Shows the base64 in a call's arguments to a reader.
//!
//! An approver must be able to read what a write sends, so nothing but a binary file's bytes is ever left
//! out for one. Other readers get a shorter form.

use serde_json::Value;

use super::decode;
use crate::Digest;
use crate::text::with_commas;

/// Shorter base64 is never left out.
const MIN_ABRIDGED_BYTES: usize = 2 << 10;
/// A shorter string is too often base64 of text by accident.
const MIN_DECODED_BYTES: usize = 16;
/// The fields of a file argument, or of a block of an earlier result, that come with its bytes.
const FILE_FIELDS: [&str; 6] = ["name", "mimeType", "uri", "type", "annotations", "_meta"];

/// Returns arguments with the start, size and digest of long base64 in its place.
pub fn abridged(args: &Value) -> Value {
    match args {
        Value::Array(items) => items.iter().map(abridged).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), abridged(field))).collect()
        }
        // Encoded bytes have capitals. Without them, this is more likely a long id or a list of words.
        Value::String(text)
            if text.len() >= MIN_ABRIDGED_BYTES
                && text.contains(|letter: char| letter.is_ascii_uppercase()) =>
        {
            decode(text).map_or_else(|| args.clone(), |bytes| summary(text, &bytes).into())
        }
        other => other.clone(),
    }
}

/// Returns arguments as an approver reads them. Base64 of text is followed by that text, and a long binary
/// file becomes its start, size and digest.
pub fn for_approver(args: &Value) -> Value {
    match args {
        // The arguments as a whole are not a file, whatever their names are.
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), readable(field))).collect()
        }
        other => readable(other),
    }
}

fn readable(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(readable).collect(),
        Value::Object(fields) => {
            let holds_bytes = |name: &str| matches!(name, "data" | "blob");
            let is_file = fields.len() > 1
                && fields
                    .keys()
                    .all(|name| holds_bytes(name) || FILE_FIELDS.contains(&name.as_str()));
            let shown = fields.iter().map(|(name, field)| match field {
                Value::String(text) if is_file && holds_bytes(name) => {
                    (name.clone(), readable_string(text, true))
                }
                other => (name.clone(), readable(other)),
            });
            shown.collect()
        }
        Value::String(text) => readable_string(text, false),
        other => other.clone(),
    }
}

fn readable_string(text: &str, is_in_file: bool) -> Value {
    let Some(bytes) = decode(text).filter(|_| text.len() >= MIN_DECODED_BYTES) else {
        return text.into();
    };
    // Lines of letters and digits, such as a list of ids, can be valid base64 too.
    let is_left_out =
        is_in_file && text.len() >= MIN_ABRIDGED_BYTES && !text.contains(['\r', '\n']);
    let shown = if is_left_out { summary(text, &bytes) } else { text.to_owned() };
    let decoded = String::from_utf8_lossy(&bytes);
    if is_mostly_text(&decoded) {
        format!("{shown} (decoded: {decoded})").into()
    } else {
        shown.into()
    }
}

/// A few stray bytes do not make a text binary.
fn is_mostly_text(decoded: &str) -> bool {
    let is_stray = |character: &char| {
        *character == char::REPLACEMENT_CHARACTER
            || (character.is_control() && !character.is_whitespace())
    };
    decoded.chars().filter(is_stray).count() * 10 < decoded.chars().count()
}

fn summary(base64: &str, bytes: &[u8]) -> String {
    let size = with_commas(bytes.len());
    format!("{base64:.32}… (base64 of {size} bytes, SHA-256 {})", Digest::of_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::media::file_argument;

    #[test]
    fn only_a_binary_files_bytes_are_kept_from_an_approver() {
        let prose = "Pay Ada. ".repeat(1_000);
        let args = json!({
            "ids": "DE89370400440532\n".repeat(200),
            "note": "Pay+Eve+".repeat(400),
            "letter": file_argument("a.png", &[prose.as_bytes(), b"\xff".as_slice()].concat()),
            "photo": file_argument("b.png", &[7; 9_000]),
        });
        let shown = for_approver(&args);
        assert_eq!((&shown["ids"], &shown["note"]), (&args["ids"], &args["note"]));
        assert!(shown["letter"]["data"].as_str().unwrap().contains(&prose));
        assert_eq!(shown["photo"], abridged(&args["photo"]));
        assert!(shown["photo"]["data"].as_str().unwrap().contains("base64 of 9,000 bytes"));
    }
}
