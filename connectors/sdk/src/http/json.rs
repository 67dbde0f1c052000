//! Parses JSON that may hold lone UTF-16 surrogates, which `serde_json` refuses.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

/// Parses JSON in which a string may hold half of a surrogate pair, as when JavaScript or Java has
/// cut it inside an emoji. That is valid JSON but not a valid Rust string, so the half becomes
/// U+FFFD.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(&without_lone_surrogates(text))
}

fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    const ESCAPE_LENGTH: usize = r"\uD800".len();
    let code_unit = |at: usize| {
        u16::from_str_radix(text.get(at..at + ESCAPE_LENGTH)?.strip_prefix(r"\u")?, 16).ok()
    };
    let mut repaired = Cow::Borrowed(text);
    let mut resume_at = 0;
    for (at, _) in text.match_indices('\\') {
        if at < resume_at {
            continue;
        }
        resume_at = at + 2;
        match (code_unit(at), code_unit(at + ESCAPE_LENGTH)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => resume_at = at + 2 * ESCAPE_LENGTH,
            (Some(0xD800..=0xDFFF), _) => {
                repaired.to_mut().replace_range(at..at + ESCAPE_LENGTH, r"\uFFFD")
            }
            _ => {}
        }
    }
    repaired
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_lone_surrogate_is_replaced() {
        let text = r#"["\ud83c", "\udf89\ud83c\udf89", "\\ud83c", "\ud83c\u0041"]"#;
        let read: Vec<String> = super::parse_json(text).unwrap();
        assert_eq!(read, ["\u{fffd}", "\u{fffd}🎉", r"\ud83c", "\u{fffd}A"]);
    }
}
