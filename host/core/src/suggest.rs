//! Guesses what a misspelt name was meant to be.

/// Returns the name in lower case without punctuation, so that `Closed Won` and `closed_won` are
/// equal.
fn fold(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Applies [`fold`] to only the start of a caller's text, which may be as long as a whole message.
fn fold_start(name: &str) -> String {
    fold(&name[..name.floor_char_boundary(1 << 10)]).chars().take(128).collect()
}

/// Returns the candidate that is most similar to `given`, if any is similar enough.
pub fn closest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = fold_start(given);
    let similarity = |candidate: &str| {
        let candidate = fold(candidate);
        let is_substring = given.len() >= 4 && candidate.contains(&given);
        strsim::normalized_damerau_levenshtein(&given, &candidate).max(if is_substring {
            0.7
        } else {
            0.
        })
    };
    let scored = candidates.into_iter().map(|candidate| (similarity(candidate), candidate));
    scored.filter(|(score, _)| *score >= 0.45).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// The candidate that `given` differs from only in case, in punctuation or by one typing error.
pub fn misspelling_of<'a>(
    given: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let given = fold_start(given);
    // A short name with one letter changed is usually a different word, and not a typing error.
    let max_typos = usize::from(given.len() >= 4);
    candidates
        .into_iter()
        .find(|candidate| strsim::damerau_levenshtein(&given, &fold(candidate)) <= max_typos)
}
