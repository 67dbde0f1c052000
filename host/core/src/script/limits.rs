//! The limits on one script (an agent's JavaScript program), and the errors that name their settings.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ScriptError;

/// The `[scripts]` table of purser.toml. A run keeps the limits that it started with, so that a replay meets
/// the same ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptLimits {
    pub source_kib: u32,
    /// Each page that `all` reads is one call.
    pub calls: u32,
    /// The interpreter counts this in instructions, so a replay uses exactly what the first pass did.
    pub compute_ms: u64,
    pub memory_mib: u32,
    pub result_kib: u32,
}

impl Default for ScriptLimits {
    fn default() -> Self {
        Self {
            source_kib: 64,
            calls: 1_000,
            compute_ms: 10_000,
            memory_mib: 128,
            result_kib: 1_024,
        }
    }
}

impl ScriptLimits {
    pub fn check_source(&self, source: &str) -> Result<(), ScriptError> {
        if source.len() <= (self.source_kib as usize) << 10 {
            return Ok(());
        }
        Err(reached(format!(
            "The script has {} bytes, and the limit on its source is {} KiB (scripts.source_kib). \
             Have it read its data with calls, and use a loop for what repeats.",
            source.len(),
            self.source_kib
        )))
    }

    /// `bytes` is the length of the returned value, as JSON.
    pub fn check_result(&self, bytes: usize) -> Result<(), ScriptError> {
        if bytes <= (self.result_kib as usize) << 10 {
            return Ok(());
        }
        Err(reached(format!(
            "The script returned {bytes} bytes, and the limit on its result is {} KiB \
             (scripts.result_kib). Return totals, or fewer fields.",
            self.result_kib
        )))
    }

    pub fn too_many_calls(&self, line: Option<u32>) -> ScriptError {
        let message = format!(
            "The script asked for more than its limit of {} calls (scripts.calls), in which each \
             page counts. Read lists with filters and large pages, or split the job.",
            self.calls
        );
        ScriptError { line, ..reached(message) }
    }

    pub fn computed_too_long(&self) -> ScriptError {
        reached(format!(
            "The script was still running at its limit of {:?} of computing time \
             (scripts.compute_time). Look for an endless loop, and join lists with a Map rather \
             than with nested loops.",
            Duration::from_millis(self.compute_ms)
        ))
    }

    pub fn out_of_memory(&self) -> ScriptError {
        reached(format!(
            "The script asked for more than its limit of {} MiB of memory (scripts.memory_mib). \
             Keep less data, for example by reading with {{select: [...]}} as the third argument.",
            self.memory_mib
        ))
    }
}

fn reached(message: String) -> ScriptError {
    ScriptError::new(ScriptError::LIMIT, message)
}
