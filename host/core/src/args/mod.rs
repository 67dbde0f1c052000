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

use jsonschema::error::ValidationErrorKind::{AnyOf, OneOfNotValid};
use jsonschema::{ValidationError, Validator};
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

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

/// Why a capability's argument schema cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("its argument schema has the number {:.40}, which is too large", .0.as_str())]
    NumberTooLarge(Number),
    #[error("its argument schema must have the type \"object\"")]
    NotAnObject,
    #[error("its argument schema is not usable: {0}")]
    Invalid(ValidationError<'static>),
}

/// Why a call's arguments are refused. A list has one message for each wrong argument.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgsError {
    #[error("{}", .0.join("; "))]
    Invalid(Vec<String>),
    #[error("{}", .0.join(". "))]
    AmbiguousNulls(Vec<String>),
    #[error("{argument} takes its value from an earlier step, which has none for it")]
    BlankReference { argument: String },
}

#[derive(Debug)]
pub struct ArgsSchema {
    schema: Value,
    validator: Validator,
    source: SchemaSource,
}

impl ArgsSchema {
    /// The schema of a capability that a bridge took from an upstream.
    pub fn imported(schema: Value, is_write: bool) -> Result<Self, SchemaError> {
        let source =
            if is_write { SchemaSource::ImportedWrite } else { SchemaSource::ImportedRead };
        Ok(Self { source, ..Self::new(schema)? })
    }

    pub fn new(schema: Value) -> Result<Self, SchemaError> {
        if let Some(number) = number::find_infinite(&schema) {
            return Err(SchemaError::NumberTooLarge(number.clone()));
        }
        if !Shape::root(&schema).allows("object") {
            return Err(SchemaError::NotAnObject);
        }
        let validator = jsonschema::validator_for(&schema).map_err(SchemaError::Invalid)?;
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

    pub fn normalise(&self, given: &Value) -> Result<Args, ArgsError> {
        self.check(given, false).map(|checked| Args(checked.value))
    }

    pub fn normalise_literals(&self, given: &Value) -> Result<Literals, ArgsError> {
        self.check(given, true)
    }

    fn check(&self, given: &Value, allows_references: bool) -> Result<Literals, ArgsError> {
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
        faults.is_empty().then_some(Literals { value, ignored }).ok_or(ArgsError::Invalid(faults))
    }
}
