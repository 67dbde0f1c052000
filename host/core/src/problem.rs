//! The error that a caller is given when something does not succeed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A stable code, and a message that tells a model what to do next.
///
/// The message may quote arguments, so it belongs in replies and the journal, never in a log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
pub struct Problem {
    pub code: String,
    pub message: String,
}

impl Problem {
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}
