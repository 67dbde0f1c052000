//! Reads the `Bearer` challenge in a response's `WWW-Authenticate` headers (RFC 6750 and RFC 9728).

use std::collections::BTreeSet;

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;

const MAX_SCOPES: usize = 200;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Challenge {
    pub(super) error: Option<String>,
    pub(super) scopes: BTreeSet<String>,
    pub(super) resource_metadata: Option<String>,
}

impl Challenge {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        let mut is_bearer = false;
        let values = headers.get_all(WWW_AUTHENTICATE).into_iter();
        for word in values.flat_map(|value| words(&String::from_utf8_lossy(value.as_bytes()))) {
            let Some((name, value)) = word.split_once('=') else {
                is_bearer = word.eq_ignore_ascii_case("bearer");
                continue;
            };
            match name.to_ascii_lowercase().as_str() {
                "error" if is_bearer => challenge.error = Some(value.into()),
                "scope" if is_bearer => challenge.scopes = scope_set(value),
                "resource_metadata" if is_bearer => {
                    challenge.resource_metadata = Some(value.into())
                }
                _ => {}
            }
        }
        challenge
    }
}

/// Splits a header into its schemes and its `name=value` parameters, and takes their quotes off.
fn words(header: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut word = String::new();
    let mut is_quoted = false;
    let mut rest = header.chars();
    while let Some(next) = rest.next() {
        let is_at_equals = || word.ends_with('=') || rest.as_str().trim_start().starts_with('=');
        match next {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => word.extend(rest.next()),
            ' ' | '\t' if !is_quoted && is_at_equals() => {}
            ' ' | '\t' | ',' if !is_quoted => words.push(std::mem::take(&mut word)),
            _ => word.push(next),
        }
    }
    words.push(word);
    words.retain(|word| !word.is_empty());
    words
}

/// Splits a list of scopes, and leaves out any that RFC 6749 does not allow.
pub(super) fn scope_set(text: &str) -> BTreeSet<String> {
    let is_valid = |scope: &&str| scope.bytes().all(|byte| byte.is_ascii_graphic());
    text.split_whitespace().filter(is_valid).take(MAX_SCOPES).map(str::to_owned).collect()
}

pub(super) fn scope_text(scopes: &BTreeSet<String>) -> String {
    Vec::from_iter(scopes.iter().map(String::as_str)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bearer_challenges_parameters_are_read() {
        let header = r#"Basic realm="a, scope=\"x\"", scope=no, bearer error = insufficient_scope,error_description="Bearer scope=no", Scope="b a", resource_metadata="https://a.example/m?x=1", DPoP scope=no"#;
        let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]);
        let expected = Challenge {
            error: Some("insufficient_scope".into()),
            scopes: scope_set("a b"),
            resource_metadata: Some("https://a.example/m?x=1".into()),
        };
        assert_eq!(Challenge::of(&headers), expected);
    }
}
