//! An append-only file of JSON Lines, which survives a kill in the middle of a write.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads all complete lines. A missing file has none, and a last line that a kill cut short is
/// ignored.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let lines = bytes
        .split_inclusive(|byte| *byte == b'\n')
        .zip(1..)
        .filter(|(line, _)| line.ends_with(b"\n") && !line.trim_ascii().is_empty());
    lines
        .map(|(line, number)| {
            serde_json::from_slice(line).with_context(|| format!("{}:{number}", path.display()))
        })
        .collect()
}

/// Appends a line, after removing an incomplete last line.
pub(super) fn append(path: &Path, value: &impl Serialize) -> Result<()> {
    let append = || {
        let mut file = OpenOptions::new().create(true).append(true).open(path)?;
        file.lock()?;
        file.set_len(
            fs::read(path)?.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at as u64 + 1),
        )?;
        anyhow::Ok(file.write_all(format!("{}\n", serde_json::to_string(value)?).as_bytes())?)
    };
    append().with_context(|| format!("cannot write {}", path.display()))
}
