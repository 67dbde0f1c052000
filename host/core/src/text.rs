//! Shows other people's text without letting it drive a terminal.

use std::fmt::{self, Write};

/// Displays text on one line, with control characters and marks that reorder or hide text escaped.
pub struct Plain<'a>(pub &'a str);

/// Whether a terminal would act on a character, or hide it, and not show it.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

impl fmt::Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| {
            if is_invisible(c) { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_line_breaks_are_shown_and_letters_are_kept() {
        let shown = super::Plain("é\x1b[2J\r\n\u{9b}\u{202e}\"語\"").to_string();
        assert_eq!(shown, r#"é\u{1b}[2J\r\n\u{9b}\u{202e}"語""#);
    }
}
