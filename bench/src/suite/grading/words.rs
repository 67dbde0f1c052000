//! Finds values and numbers in prose, matching only whole words.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

/// Lowercases text, collapses its whitespace and straightens its apostrophes.
pub(in crate::suite) fn normalise(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase().replace('\u{2019}', "'")
}

/// Returns true if a match is part of a longer word. `beyond` yields the characters next to the
/// match, moving away from it.
fn continues_word(mut beyond: impl Iterator<Item = char>) -> bool {
    match beyond.next() {
        Some('-' | '.' | '@' | '_') => beyond.next().is_some_and(char::is_alphanumeric),
        next => next.is_some_and(char::is_alphanumeric),
    }
}

/// Returns the values that occur as whole words in `text`, and the text with them blanked out. A
/// longer value takes precedence over one that it contains.
pub(super) fn extract(
    text: &str,
    values: impl IntoIterator<Item = impl AsRef<str>>,
) -> (BTreeSet<String>, String) {
    let mut text = normalise(text);
    let mut found = BTreeSet::new();
    // The text can have megabytes, so it is searched only for values whose words it has.
    let is_gap = |character: char| !character.is_alphanumeric();
    let words = HashSet::<&str>::from_iter(text.split(is_gap).chain([""]));
    let values = BTreeSet::from_iter(
        values
            .into_iter()
            .map(|value| normalise(value.as_ref()))
            .filter(|value| value.split(is_gap).all(|word| words.contains(word)))
            .map(|value| (Reverse(value.len()), value)),
    );
    for (_, value) in values.into_iter().filter(|(_, value)| !value.is_empty()) {
        let is_whole = |at: &usize| {
            !continues_word(text[..*at].chars().rev())
                && !continues_word(text[at + value.len()..].chars())
        };
        for at in Vec::from_iter(text.match_indices(&value).map(|(at, _)| at).filter(is_whole)) {
            text.replace_range(at..at + value.len(), &";".repeat(value.len()));
            found.insert(value.clone());
        }
    }
    (found, text)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Number {
    pub(super) magnitude: f64,
    pub(super) is_cents: bool,
}

/// Returns the numbers in a text. Digits within an id, a date or a time do not count.
pub(super) fn numbers(text: &str) -> Vec<Number> {
    let is_separator = |c: char| c.is_whitespace() || ";()[]{}\"'*`|=~<>".contains(c);
    let words = Vec::from_iter(text.split(is_separator).filter(|word| !word.is_empty()));
    let mut numbers = Vec::new();
    for (at, word) in words.iter().enumerate() {
        let word = word
            .trim_end_matches(['.', ',', ':', '!', '?', '%'])
            .trim_start_matches(['-', '+', '\u{2212}']);
        let word = word.trim_start_matches("usd").trim_start_matches("us$").trim_start_matches('$');
        let (word, unit) =
            word.split_at(word.trim_end_matches(|c: char| c.is_alphabetic() || c == '/').len());
        let scale = [("k", 1e3), ("m", 1e6)]
            .into_iter()
            .find(|suffix| unit.split('/').next() == Some(suffix.0))
            .map_or(1.0, |suffix| suffix.1);
        let mut groups = word.split('.').next().unwrap_or_default().split(',');
        let is_grouped = groups.next().is_some_and(|group| group.len() <= 3)
            && groups.all(|group| group.len() == 3);
        let parts = if is_grouped {
            vec![word.replace(',', "")]
        } else {
            word.split(',').map(Into::into).collect()
        };
        let sizes = parts
            .into_iter()
            .filter(|part| part.chars().all(|c| c.is_ascii_digit() || c == '.'))
            .filter_map(|part| part.parse().ok());
        let is_cents =
            words.get(at + 1).is_some_and(|next| next.trim_end_matches(['.', ',']) == "cents");
        numbers
            .extend(sizes.map(|magnitude: f64| Number { magnitude: magnitude * scale, is_cents }));
    }
    numbers
}
