//! Finds and reads the files that a benchmark needs, with errors that name them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

pub(crate) fn read_text(path: &Path) -> Result<String> {
    purser_files::read_text(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Parses JSON Lines, of which there must be at least one. `source` names the text in errors.
pub(crate) fn parse_lines<T: DeserializeOwned>(source: &str, text: &str) -> Result<Vec<T>> {
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let parsed: Vec<T> = lines
        .map(|(line, number)| {
            serde_json::from_str(line).with_context(|| format!("{source}:{number}"))
        })
        .collect::<Result<_>>()?;
    ensure!(!parsed.is_empty(), "{source} is empty");
    Ok(parsed)
}

pub(crate) fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    parse_lines(&path.display().to_string(), &read_text(path)?)
}

/// Returns the path of a program in the same folder as this one. `build` is the command that makes it.
pub(crate) fn sibling(program: &str, build: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(program);
    let command = if cfg!(debug_assertions) { "make test" } else { build };
    ensure!(path.is_file(), "{} does not exist; `{command}` makes it", path.display());
    Ok(path)
}
