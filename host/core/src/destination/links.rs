//! Finds the hosts of the links in a text. A link can carry data to its host as soon as someone's client
//! previews it, shows it as an image or follows it.

use super::canonical::{Destination, MAX_BYTES, host, host_of_authority, is_internet_host};

/// Top-level domains that are far more often the extension of a file's name.
const FILE_EXTENSIONS: [&str; 12] =
    ["cc", "java", "md", "ml", "mov", "pl", "ps", "py", "rs", "sh", "tf", "zip"];

/// Stands for a link whose host is too far from its start to look for. It is never known.
const OVERLONG_LINK: &str = "* (a link that is too long to check)";

/// Returns the host of each link. A name without `//` or `www.`, such as `example.com`, counts only in a
/// message to a recipient, because mail and chat clients make a link of it. Elsewhere it is often code.
pub(super) fn hosts(text: &str, has_recipient: bool) -> Vec<Destination> {
    let mut hosts = Vec::from_iter(url_hosts(text));
    let is_name_char = |c: char| c.is_alphanumeric() || ".-_+".contains(c);
    let mut start = 0;
    for piece in text.split_inclusive(|c| !is_name_char(c)) {
        let word = piece.trim_end_matches(|c| !is_name_char(c));
        let before = &text[..start];
        let after = &text[start + word.len()..];
        hosts.extend(bare_host(before, word, after, has_recipient));
        start += piece.len();
    }
    hosts.into_iter().map(Destination).collect()
}

/// Returns the host of each URL that has a web scheme. If programs could disagree on the host, as they do
/// on `a.example\@b.example`, the text is returned as it is, and so is not known.
fn url_hosts(text: &str) -> impl Iterator<Item = String> {
    text.match_indices(':').filter_map(|(colon, _)| {
        let ends_with = |scheme: &str| {
            let start = colon.checked_sub(scheme.len());
            start
                .and_then(|start| text.get(start..colon))
                .is_some_and(|given| given.eq_ignore_ascii_case(scheme))
        };
        let scheme =
            ["http", "https", "ftp", "ws", "wss"].into_iter().find(|scheme| ends_with(scheme))?;
        let after_colon = &text[colon + 1..];
        let rest = after_colon.trim_start_matches(['/', '\\']);
        let ends_authority = |c: char| c.is_whitespace() || "/?#".contains(c);
        let window = &rest[..rest.floor_char_boundary(MAX_BYTES)];
        let mut authority = window.split(ends_authority).next()?;
        // Browsers need no slash after `http:` or `https:`.
        let has_slash = rest.len() < after_colon.len();
        if !(has_slash || (scheme.starts_with("http") && authority.contains('.'))) {
            return None;
        }
        if authority.len() == window.len() && window.len() < rest.len() {
            return Some(OVERLONG_LINK.to_owned());
        }
        // These characters end a link in HTML, Markdown and chat markup, but a user name may have them.
        if !authority.contains('@') {
            let is_ipv6 = authority.starts_with('[');
            authority =
                authority.split(|c| "<>\"|".contains(c) || (c == ']' && !is_ipv6)).next()?;
        }
        let authority = authority.trim_end_matches(|c| ".,;:!)}'*_~`".contains(c));
        (!authority.is_empty())
            .then(|| host_of_authority(authority).unwrap_or_else(|| format!("//{authority}")))
    })
}

/// Returns `word` as a host if, between `before` and `after`, it is a link that has no scheme.
fn bare_host(before: &str, word: &str, after: &str, has_recipient: bool) -> Option<String> {
    // The name follows the last plus sign or ellipsis.
    let name = word.trim_matches(['.', '-', '_', '+']).rsplit('+').next()?.rsplit("..").next()?;
    if !name.contains('.') || name.len() > MAX_BYTES || after.starts_with('@') {
        return None;
    }
    let is_marked =
        before.ends_with("//") || name.get(..4).is_some_and(|www| www.eq_ignore_ascii_case("www."));
    if !is_marked && !has_recipient {
        return None;
    }
    let mut following = after.chars();
    let has_path = match (following.next(), following.next()) {
        (Some('/' | '?'), Some(next)) => !next.is_whitespace(),
        (Some(':'), Some(next)) => next.is_ascii_digit(),
        _ => false,
    };
    let lower_case = name.to_ascii_lowercase();
    let is_file_name =
        lower_case.split_once('.').is_some_and(|(_, rest)| FILE_EXTENSIONS.contains(&rest));
    let is_number = name.ends_with(|c: char| c.is_ascii_digit());
    // It may be the end of an email address or of a path, a file's name, or a version number.
    let is_doubtful = before.ends_with(['@', '/']) || is_file_name || is_number;
    if is_doubtful && !has_path && !is_marked {
        return None;
    }
    let resolved = url::Host::parse(name).ok()?.to_string();
    let is_link = is_internet_host(&resolved) && (!is_number || resolved == name);
    // A name with look-alike letters is returned as it is, and so is not known.
    is_link.then(|| host(name).unwrap_or(lower_case))
}
