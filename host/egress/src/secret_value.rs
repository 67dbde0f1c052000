//! A secret setting in purser.toml: the value itself, or the variable or file that holds it.

use std::fmt;
use std::path::Path;

use purser_files::{SecretError, SecretSource};
use serde::Deserialize;

#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = r#"write text, { env = "NAME" } or { file = "PATH" }"#)]
pub enum SecretValue {
    Text(String),
    Source(SecretSource),
}

impl SecretValue {
    /// Reads the current value. A relative path starts at `folder`.
    pub fn read(&self, folder: &Path) -> Result<String, SecretError> {
        match self {
            Self::Text(text) => purser_files::trim_secret(text),
            Self::Source(source) => source.read(folder),
        }
    }
}

impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SecretValue(..)")
    }
}
