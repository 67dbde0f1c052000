//! The byte patterns by which a secret is recognised in a response.

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use data_encoding::BASE64_NOPAD;
use serde_json::json;
use url::form_urlencoded::byte_serialize;

pub(super) const MASK: &str = "[secret]";
/// A shorter secret may occur in ordinary data, so it cannot be scrubbed wherever it is found.
pub(super) const MIN_LONG_SECRET: usize = 6;

/// Lists the likely encodings of a secret that an upstream echoes: as is, in JSON, in a URL, or in base64.
fn encodings(secret: &str) -> Vec<String> {
    let quoted = json!(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let in_form: String = byte_serialize(secret.as_bytes()).collect();
    let mut all = vec![
        secret.to_owned(),
        in_json.to_owned(),
        in_json.replace('/', "\\/"),
        in_form.replace('+', "%20"),
        in_form,
        BASE64_NOPAD.encode(secret.as_bytes()),
    ];
    // The JSON writers of Go, Gson and .NET also escape these characters.
    for (escaped, is_upper) in [("<>&", false), ("<>&'=", false), ("<>&'+", true)] {
        let escape = |character: char| match (escaped.contains(character), is_upper) {
            (false, _) => character.to_string(),
            (true, false) => format!("\\u{:04x}", u32::from(character)),
            (true, true) => format!("\\u{:04X}", u32::from(character)),
        };
        all.push(in_json.chars().map(escape).collect());
    }
    // Within a longer base64 text, the secret can start at any of three offsets in a group of bytes.
    for rest in (0..3).filter_map(|skipped| secret.as_bytes().get(skipped..)) {
        let groups = &rest[..rest.len() - rest.len() % 3];
        all.extend((groups.len() >= MIN_LONG_SECRET).then(|| BASE64_NOPAD.encode(groups)));
    }
    all
}

/// A connector decodes the charset that a response declares, so UTF-16 must be searched too.
fn in_utf16(secret: &str) -> [Vec<u8>; 2] {
    [u16::to_le_bytes, u16::to_be_bytes]
        .map(|bytes| secret.encode_utf16().flat_map(bytes).collect())
}

/// Builds a search for every encoding of the secrets. Returns `None` if there are no secrets.
pub(super) fn finder(secrets: &[&str]) -> Result<Option<AhoCorasick>, BuildError> {
    let build = || {
        let patterns = secrets.iter().flat_map(|secret| {
            encodings(secret).into_iter().map(String::into_bytes).chain(in_utf16(secret))
        });
        AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(aho_corasick::AhoCorasickKind::NoncontiguousNFA))
            .build(patterns)
    };
    (!secrets.is_empty()).then(build).transpose()
}
