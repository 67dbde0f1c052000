//! Shortens large input that was refused, so that the journal (the event log) keeps enough to recognise it,
//! and a caller cannot fill the disk with it.

use serde_json::{Value, json};

use crate::Digest;

/// The only key of the object that replaces large arguments. This is a stored format.
const KEY: &str = "purser:excerpt";
/// Arguments up to this size are kept whole. An excerpt is always smaller.
const MAX_ARGS_BYTES: usize = 1 << 10;
const EXCERPT_BYTES: usize = 256;
const MAX_NAMES: usize = 8;
const MAX_NAME_BYTES: usize = 64;
/// The limit on a stored error message. It leaves room for the signature and the example that an
/// error about arguments gives.
pub(crate) const MAX_MESSAGE_BYTES: usize = 16 << 10;

/// Cuts text to at most `max_bytes`, and marks the cut with an ellipsis.
pub(crate) fn shorten(text: &mut String, max_bytes: usize) {
    const ELLIPSIS: char = '…';
    if text.len() > max_bytes {
        let end = text.floor_char_boundary(max_bytes.saturating_sub(ELLIPSIS.len_utf8()));
        *text = format!("{}{ELLIPSIS}", &text[..end]);
    }
}

/// Keeps the first few names, and shortens each.
pub(crate) fn shorten_names(names: &mut Vec<String>) {
    names.truncate(MAX_NAMES);
    names.iter_mut().for_each(|name| shorten(name, MAX_NAME_BYTES));
}

/// Replaces large arguments with the size, the digest and the start of their compact JSON.
pub(crate) fn abridge_args(args: &mut Value) {
    let mut text = args.to_string();
    let bytes = text.len();
    if bytes > MAX_ARGS_BYTES {
        let digest = Digest::of_bytes(text.as_bytes());
        shorten(&mut text, EXCERPT_BYTES);
        *args = json!({ (KEY): {"bytes": bytes, "sha256": digest, "start": text} });
    }
}

/// Returns true if stored arguments have the form of an excerpt.
pub fn is_excerpt(args: &Value) -> bool {
    args.as_object().is_some_and(|fields| fields.len() == 1 && fields.contains_key(KEY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_names_the_original_and_is_not_abridged_again() {
        let original = json!({"text": "\"é".repeat(1_000)});
        let mut once = original.clone();
        abridge_args(&mut once);
        assert!(is_excerpt(&once) && !is_excerpt(&original));
        assert_eq!(once[KEY]["sha256"], json!(Digest::of_bytes(original.to_string().as_bytes())));
        let mut twice = once.clone();
        abridge_args(&mut twice);
        assert_eq!(twice, once);
    }
}
