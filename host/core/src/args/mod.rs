//! Turns what a model sent into the one value that policy, approver, guard and connector all see.

mod choice;
mod coerce;
mod flat;
pub(crate) mod notation;
mod nulls;
mod number;
pub(crate) mod shape;
#[cfg(test)]
mod tests;
mod types;

use jsonschema::Validator;
use jsonschema::error::ValidationErrorKind::{AnyOf, OneOfNotValid};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::coerce::{Coercion, SchemaSource};
use self::shape::Shape;

pub use self::flat::flatten;
pub use self::nulls::AmbiguousNulls;
pub use self::number::canonical;
pub use self::types::{ArgType, Field};

/// Arguments that fit their schema, with defaults filled in. Keys keep their order, and numbers their digits.
/// Only [`ArgsSchema`] makes one, or the journal reads one back.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Args(Value);

impl Args {
    pub fn as_value(&self) -> &Value {
        &self.0
    }

    /// Only for the record of a step that was refused.
    pub(crate) fn abridge(&mut self) {
        crate::excerpt::abridge_args(&mut self.0);
    }
}

/// Arguments in which references to other steps still stand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Literals {
    pub value: Value,
    /// The names of the optional fields that were blank, and were left out.
    pub ignored: Vec<String>,
}

#[derive(Debug)]
pub struct ArgsSchema {
    schema: Value,
    validator: Validator,
    source: SchemaSource,
}

impl ArgsSchema {
    /// The schema of a capability that a bridge took from an upstream.
    pub fn imported(schema: Value, is_write: bool) -> Result<Self, String> {
        let source =
            if is_write { SchemaSource::ImportedWrite } else { SchemaSource::ImportedRead };
        Ok(Self { source, ..Self::new(schema)? })
    }

    pub fn new(schema: Value) -> Result<Self, String> {
        if let Some(number) = number::find_infinite(&schema) {
            return Err(format!(
                "its argument schema has the number {:.40}, which is too large",
                number.as_str()
            ));
        }
        if !Shape::root(&schema).allows("object") {
            return Err("its argument schema must have the type \"object\"".into());
        }
        let validator = jsonschema::validator_for(&schema)
            .map_err(|error| format!("its argument schema is not usable: {error}"))?;
        Ok(Self { schema, validator, source: SchemaSource::Connector })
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
        self.check(given, false).map(|checked| Args(checked.value))
    }

    pub fn normalise_literals(&self, given: &Value) -> Result<Literals, String> {
        self.check(given, true)
    }

    fn check(&self, given: &Value, allows_references: bool) -> Result<Literals, String> {
        const MAX_FAULTS: usize = 5;
        const MAX_FAULT_BYTES: usize = 2 << 10;
        let root = Shape::root(&self.schema);
        let mut coercion = Coercion::new(self.source, allows_references);
        let value = coercion.value(root, given, "");
        let Coercion { mut faults, ignored, references, .. } = coercion;
        if let Some(number) = number::find_infinite(&value) {
            faults.push(format!(
                "the number {:.40} is too large: the limit is 1e308",
                number.as_str()
            ));
        }
        if faults.is_empty() && !self.validator.is_valid(&value) {
            for error in self.validator.iter_errors(&value) {
                let path = error.instance_path().as_str();
                let is_below = |inner: &str, outer: &str| {
                    inner.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with('/'))
                };
                // A union fails as a whole, also when the cause is a reference inside it.
                let is_union = matches!(error.kind(), AnyOf { .. } | OneOfNotValid { .. });
                let is_within = |reference: &String| {
                    is_below(path, reference) || (is_union && is_below(reference, path))
                };
                if !references.iter().flatten().any(is_within) {
                    let note = root.at(path).map(Shape::note).unwrap_or_default();
                    faults.push(format!("{}{note}", error.masked_with(coerce::name(path))));
                }
            }
        }
        faults.truncate(MAX_FAULTS);
        faults.iter_mut().for_each(|fault| crate::excerpt::shorten(fault, MAX_FAULT_BYTES));
        if faults.is_empty() { Ok(Literals { value, ignored }) } else { Err(faults.join("; ")) }
    }
}
