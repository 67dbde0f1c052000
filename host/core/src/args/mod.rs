//! Turns what a model sent into the one value that policy, approver, guard and connector all see.

mod coerce;
mod flat;
pub(crate) mod shape;
#[cfg(test)]
mod tests;
mod types;

use jsonschema::Validator;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::coerce::Coercion;
use self::shape::Shape;

pub use self::coerce::canonical;
pub use self::flat::flatten;
pub use self::types::{ArgType, Field};

/// Arguments that fit their schema, with keys sorted, numbers canonical and defaults filled in.
/// Only [`ArgsSchema`] makes one, or the journal reads one back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Args(Value);

impl Args {
    pub fn as_value(&self) -> &Value {
        &self.0
    }
}

#[derive(Debug)]
pub struct ArgsSchema {
    schema: Value,
    validator: Validator,
}

impl ArgsSchema {
    pub fn new(schema: Value) -> Result<Self, String> {
        if !Shape::root(&schema).allows("object") {
            return Err("its argument schema must have the type \"object\"".into());
        }
        let validator = jsonschema::validator_for(&schema)
            .map_err(|error| format!("its argument schema is not usable: {error}"))?;
        Ok(Self { schema, validator })
    }

    pub fn has(&self, argument: &str) -> bool {
        Shape::root(&self.schema).property(argument).is_some()
    }

    pub fn types(&self) -> ArgType {
        ArgType::of(Shape::root(&self.schema), 0)
    }

    /// Where the arguments that may have a fraction are.
    pub fn numbers(&self) -> Vec<String> {
        self.types().numbers("")
    }

    /// The error names every argument that is wrong.
    pub fn normalise(&self, given: &Value) -> Result<Args, String> {
        self.check(given, Coercion::default()).map(Args)
    }

    pub fn normalise_literals(&self, given: &Value) -> Result<Value, String> {
        self.check(given, Coercion::sparing_references())
    }

    fn check(&self, given: &Value, mut coercion: Coercion) -> Result<Value, String> {
        const MOST_FAULTS: usize = 5;
        let root = Shape::root(&self.schema);
        let value = coercion.value(root, given, "");
        let Coercion { mut faults, references, .. } = coercion;
        if faults.is_empty() && !self.validator.is_valid(&value) {
            for error in self.validator.iter_errors(&value) {
                let path = error.instance_path().as_str();
                let is_within = |reference: &String| {
                    path.strip_prefix(reference.as_str())
                        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
                };
                if !references.iter().flatten().any(is_within) {
                    let note = root.at(path).map(Shape::note).unwrap_or_default();
                    faults.push(format!("{}{note}", error.masked_with(coerce::name(path))));
                }
            }
        }
        faults.truncate(MOST_FAULTS);
        if faults.is_empty() { Ok(value) } else { Err(faults.join("; ")) }
    }
}
