//! Reads a write's target (the upstream record that it acts on) from its arguments.

use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use super::{MappingError, argument};
use crate::Problem;
use crate::args::canonical;
use crate::boundary::Target;
use crate::text::is_invisible;

const MAX_ID_BYTES: usize = 1_000;

/// Says which argument holds the id of the record that a write acts on.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetMapping {
    /// The kind of record. A connector's writes share a target's totals if they give the same kind.
    pub entity: String,
    /// The argument's name, or a JSON pointer into the arguments.
    pub arg: String,
}

impl TargetMapping {
    pub(super) fn validate(&self, schema: &Value) -> Result<(), MappingError> {
        if self.entity.trim().is_empty() {
            return Err(MappingError::NoEntity);
        }
        argument::validate("target.arg", &self.arg, schema)
    }

    /// Returns `None` if the id is left out or is blank.
    pub(super) fn read(&self, args: &Value) -> Result<Option<Target>, Problem> {
        let id = match argument::find(&self.arg, args)? {
            None => return Ok(None),
            Some(Value::String(text)) => text.trim().to_owned(),
            Some(number @ Value::Number(_)) => canonical(number).to_string(),
            Some(_) => return Err(argument::refusal(&self.arg, "must be text or a number")),
        };
        if id.len() > MAX_ID_BYTES || id.contains(is_invisible) {
            let why = format!("must be an id of at most {MAX_ID_BYTES} bytes, all of them visible");
            return Err(argument::refusal(&self.arg, why));
        }
        Ok((!id.is_empty()).then(|| Target { entity: self.entity.clone(), id }))
    }
}

/// Returns the same text for ids that an upstream may take for the same record, such as `AB 1` and `ab1`, or
/// `007` and `7.0`. If the upstream does tell them apart, their shared total is only too high.
pub(super) fn folded(id: &str) -> String {
    let compact = id.split_whitespace().collect::<String>().to_lowercase();
    let unpadded = compact.trim_start_matches(['+', '0']);
    match unpadded.parse::<Number>() {
        Ok(number) => canonical(&Value::Number(number)).to_string(),
        Err(_) => unpadded.to_owned(),
    }
}
