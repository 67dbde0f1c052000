//! A secret that an operator keeps in an environment variable or in a file.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::read_text;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = r#"write { env = "NAME" } or { file = "PATH" }; a value goes in with `purser secret set`"#
)]
pub enum SecretSource {
    Variable { env: String },
    File { file: PathBuf },
}

#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error("{0} is not set")]
    Unset(String),
    #[error("{} cannot be read: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("the value is empty")]
    Empty,
}

impl SecretSource {
    /// Reads the current value, without the white space around it. A relative path starts at `folder`.
    pub fn read(&self, folder: &Path) -> Result<String, SecretError> {
        let text = match self {
            Self::Variable { env } => {
                std::env::var(env).map_err(|_| SecretError::Unset(env.clone()))?
            }
            Self::File { file } => read_text(folder.join(file))
                .map_err(|cause| SecretError::Unreadable { file: file.clone(), cause })?,
        };
        trim_secret(&text)
    }
}

/// Removes a byte-order mark and the surrounding white space, which are never part of a secret.
pub fn trim_secret(text: &str) -> Result<String, SecretError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() { Err(SecretError::Empty) } else { Ok(text.to_owned()) }
}
