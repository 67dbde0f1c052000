//! Applies `hide` and `error_when` to what a connector returns, before it is truncated, stored or shown.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::hide;
use crate::args::canonical;
use crate::{Problem, pointer};

/// The error code of a result that matches `error_when`. The message quotes the upstream.
pub const UPSTREAM_REFUSED: &str = "upstream_refused";

/// Says which results that look successful are refusals.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorCondition {
    /// A JSON pointer into the result, with `*` for any item.
    pub path: String,
    pub equals: Scalar,
}

/// A value that JSON and TOML can both hold exactly.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Value")]
pub enum Scalar {
    Flag(bool),
    Integer(i64),
    Text(String),
}

impl TryFrom<Value> for Scalar {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match canonical(&value) {
            Value::Bool(flag) => Ok(Self::Flag(flag)),
            Value::String(text) => Ok(Self::Text(text)),
            other => other
                .as_i64()
                .map(Self::Integer)
                .ok_or("error_when compares with true, false, a whole number or text"),
        }
    }
}

impl ErrorCondition {
    /// Looks inside a wrapper that an import's connector added, such as `{"items": […]}`, and in JSON text,
    /// if the result itself has nothing at the path.
    fn matches(&self, result: &Value) -> bool {
        let found = pointer::select(&self.path, result);
        if !found.is_empty() {
            return found.into_iter().any(|value| canonical(value) == json!(self.equals));
        }
        match result {
            Value::String(text) => {
                hide::documents_in(text).iter().flatten().any(|document| self.matches(document))
            }
            _ => hide::wrapper_of(result).is_some_and(|wrapper| self.matches(&result[wrapper])),
        }
    }
}

/// One capability's `hide` and `error_when`.
#[derive(Debug, Clone, Default)]
pub struct ResultFilter {
    pub hide: Vec<String>,
    pub error_when: Option<ErrorCondition>,
}

impl ResultFilter {
    /// Returns a result's JSON without its hidden fields, or the refusal that the result stands for.
    pub fn result(&self, text: String) -> Result<String, Problem> {
        if self.hide.is_empty() && self.error_when.is_none() {
            return Ok(text);
        }
        // Text that is not JSON is discarded when it is read as a result.
        let Ok(mut result) = serde_json::from_str::<Value>(&text) else { return Ok(text) };
        let is_refusal = self.error_when.as_ref().is_some_and(|when| when.matches(&result));
        hide::from_result(&self.hide, &mut result);
        if is_refusal {
            let message = format!("The service refused the call: {result}");
            return Err(Problem::new(UPSTREAM_REFUSED, self.message(message)));
        }
        Ok(result.to_string())
    }

    /// Returns a connector's error message without the hidden fields that it quotes.
    pub fn message(&self, message: String) -> String {
        hide::from_message(&self.hide, message)
    }
}
