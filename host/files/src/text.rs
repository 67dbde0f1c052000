//! Reads UTF-8 text, without the byte-order mark that some editors put at its start.

use std::io::{self, Read};
use std::path::Path;

pub fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    text_of(std::fs::File::open(path)?)
}

pub fn text_of(reader: impl Read) -> io::Result<String> {
    Ok(io::read_to_string(reader)?.trim_start_matches('\u{feff}').to_owned())
}
