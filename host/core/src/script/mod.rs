//! What passes between the engine and the interpreter of a script (an agent's JavaScript program).
//!
//! A script runs in *turns*. In each it computes until it can go no further, and then either asks for calls
//! or ends. The same source, given the same deliveries, takes the same turns.

mod limits;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::limits::ScriptLimits;
use crate::Problem;

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    /// The script waits for these calls, which are in the order that it made them. There is at least one.
    Calls(Vec<CallRequest>),
    /// The script has returned, and none of its calls is pending.
    Returned(Returned),
    /// The script threw, or reached a limit. Calls that it made in this turn are dropped.
    Failed(ScriptError),
}

/// One use of `call` or `all`. Its options have the right types, but nothing has been checked against the
/// catalogue.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallRequest {
    pub capability: String,
    /// A JSON object, which is not nested too deep to be stored.
    pub args: Value,
    /// True for `all`, which must be given an array of the items of every page.
    pub all_pages: bool,
    pub select: Vec<String>,
    pub repeat: bool,
    pub repeat_of: Option<String>,
    /// The line of the source that made the call, counted from 1.
    pub line: Option<u32>,
    /// In a dry run, the line at which the script first looked into a [`Delivery::Unknown`], if it has. A real
    /// run may take another path from there, and so may not make this call.
    pub guessed_from_line: Option<u32>,
}

/// What a script is given for one [`CallRequest`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    Done(Value),
    /// The call throws an error with these three fields. `status` is the step's, such as `denied`.
    Failed {
        status: String,
        code: String,
        message: String,
    },
    /// Stands for the result of a write that a dry run did not make. The script may keep it, read its fields
    /// and return them. If it needs their values, it fails with [`ScriptError::UNKNOWN_RESULT`].
    Unknown,
}

impl Delivery {
    pub fn failed(status: impl Into<String>, problem: Problem) -> Self {
        Self::Failed { status: status.into(), code: problem.code, message: problem.message }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Returned {
    /// `None` if the script returned nothing, in which case the reply should say so. It is within the limit
    /// on a result, and is not nested too deep to be stored.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub value: Option<Value>,
    /// The last lines of `console.log`, 2,000 characters at most. They may quote results.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

/// Keeps a `null` apart from a missing value.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// Why a script did not return. Its message and log may quote results.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScriptError {
    /// One of the constants below, or the code of a failed call whose error the script did not catch.
    pub code: String,
    /// It does not repeat the line.
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// If a failed call is the cause, its place among all of the script's [`CallRequest`]s, counted from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<u32>,
    /// As in [`Returned`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

impl ScriptError {
    /// The source is not valid JavaScript, so none of it ran.
    pub const SYNTAX: &str = "script_syntax";
    pub const THREW: &str = "script_error";
    /// The script reached one of its [`ScriptLimits`].
    pub const LIMIT: &str = "script_limit";
    /// A dry run cannot go on, because the script needs the result of a write.
    pub const UNKNOWN_RESULT: &str = "unknown_result";

    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into(), ..Self::default() }
    }

    /// Returns the code, and the message with its line.
    pub fn problem(&self) -> Problem {
        match self.line {
            Some(line) => Problem::new(&self.code, format!("Line {line}: {}", self.message)),
            None => Problem::new(&self.code, &self.message),
        }
    }
}

impl From<Problem> for ScriptError {
    fn from(problem: Problem) -> Self {
        Self::new(problem.code, problem.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn returning_null_and_returning_nothing_stay_apart_when_stored() {
        for value in [None, Some(Value::Null)] {
            let returned = Returned { value, log: Vec::new() };
            let stored = serde_json::to_string(&returned).unwrap();
            assert_eq!(serde_json::from_str::<Returned>(&stored).unwrap(), returned);
        }
    }
}
