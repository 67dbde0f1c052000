//! Reads and writes the JSON that crosses the component's boundary.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Reads arguments or kept state.
pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::invalid(error.to_string()).incidental())
}

/// Writes a result. By now a write has happened, so a failure here must not read as a rejection.
pub fn to_json<T: Serialize>(value: &T) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| Error::unknown(format!("The result could not be written: {error}")))
}
