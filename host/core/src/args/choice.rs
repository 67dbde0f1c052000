//! Matches a value to an enum's allowed values, where it differs only in case or separators.

use serde_json::Value;

use super::number::canonical;

/// In a value with fewer letters, case often carries meaning, as in `m` and `M`, or `mb` and `Mb`.
const MIN_LETTERS: usize = 3;

/// Returns the allowed value that `given` stands for, or `None` if it matches none or several.
pub(super) fn choose(choices: &[&Value], given: &Value) -> Option<Value> {
    let value = canonical(given);
    if given.is_null() || choices.iter().any(|choice| canonical(choice) == value) {
        return Some(given.clone());
    }
    let wanted = normalised_spelling(&value)?;
    let mut matching = choices
        .iter()
        .filter(|choice| normalised_spelling(&canonical(choice)).as_ref() == Some(&wanted));
    matching.next().filter(|_| matching.next().is_none()).map(|choice| Value::clone(choice))
}

/// A form in which `Closed Won`, `closed_won` and `closedWon` are equal, as are `7` and `"7"`.
fn normalised_spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(words(text).unwrap_or_else(|| text.clone())),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Returns the words of a phrase in lower case, separated by spaces. Returns `None` for text with
/// other punctuation, or with a mixed-case word such as `MBps`. A hyphen separates words only
/// between letters, because before a digit it is a sign.
fn words(text: &str) -> Option<String> {
    let chars: Vec<char> = text.chars().collect();
    let mut words = vec![String::new()];
    for (index, &c) in chars.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| chars[index]);
        let is_between_letters = before.is_some_and(char::is_alphabetic)
            && chars.get(index + 1).is_some_and(|after| after.is_alphabetic());
        let is_separator = matches!(c, ' ' | '_') || (c == '-' && is_between_letters);
        if is_separator || (c.is_uppercase() && before.is_some_and(char::is_lowercase)) {
            words.push(String::new());
        }
        if !is_separator {
            words.last_mut()?.push(Some(c).filter(|c| c.is_alphanumeric())?);
        }
    }
    let is_regular = |word: &String| {
        let has_late_capital = word.chars().skip(1).any(char::is_uppercase);
        !(word.is_empty() || (has_late_capital && word.contains(char::is_lowercase)))
    };
    let letters = chars.iter().filter(|c| c.is_alphabetic()).count();
    (letters >= MIN_LETTERS && words.iter().all(is_regular)).then(|| words.join(" ").to_lowercase())
}
