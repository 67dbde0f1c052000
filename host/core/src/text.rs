//! Formats text for people: escapes untrusted text for a terminal, and writes numbers and hints.

use std::fmt::{self, Write};

/// Displays text on one line, with control characters and marks that reorder or hide text escaped.
pub struct Escaped<'a>(pub &'a str);

/// Returns true if a terminal would act on a character, or hide it, and not show it.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if is_invisible(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// Formats a whole number with a comma between thousands.
pub fn with_commas(digits: impl fmt::Display) -> String {
    let digits = digits.to_string().into_bytes();
    Vec::from_iter(digits.rchunks(3).rev().map(String::from_utf8_lossy)).join(",")
}

/// Formats a count with its noun, as `1 run` or `2 runs`.
pub fn pluralised(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Returns an addition to a parser's error at `offset`, if the rest of that line has a character that
/// only looks like the right one, as text pasted from a document does.
pub fn lookalike_hint(file: &str, offset: usize) -> &'static str {
    let rest = file.get(offset..).unwrap_or_default();
    let unquoted = rest.split(['"', '\n', '#']).next().unwrap_or_default();
    if unquoted.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        "; this line has curly quotes, so type straight ones"
    } else if unquoted.contains('\u{a0}') {
        "; this line has a no-break space, so type a plain one"
    } else {
        ""
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_line_breaks_are_shown_and_letters_are_kept() {
        let shown = super::Escaped("é\x1b[2J\r\n\u{9b}\u{202e}\"語\"").to_string();
        assert_eq!(shown, r#"é\u{1b}[2J\r\n\u{9b}\u{202e}"語""#);
    }
}
