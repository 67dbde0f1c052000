//! Finds the argument that an `amount` or `target` declaration names, by its name or by a JSON pointer.

use std::fmt::Display;

use serde_json::Value;

use super::MappingError;
use crate::args::shape::Shape;
use crate::{Problem, pointer};

fn path_of(argument: &str) -> Vec<String> {
    pointer::fields(&pointer::to_argument(argument))
}

/// Checks that the argument exists and is a single value. One item of a list would leave the other items
/// uncounted. `key` names the declaration in the error.
pub(super) fn validate(
    key: &'static str,
    argument: &str,
    schema: &Value,
) -> Result<(), MappingError> {
    let not_one_value = || MappingError::NotOneValue { key, argument: argument.to_owned() };
    let mut shape = Shape::root(schema);
    for (depth, field) in path_of(argument).iter().enumerate() {
        if field == "*" || shape.allows("array") {
            return Err(not_one_value());
        }
        let may_be_object = shape.types().next().is_none() || shape.allows("object");
        let is_free_form = depth > 0 && may_be_object && shape.properties().next().is_none();
        shape = shape
            .property(field)
            .or(is_free_form.then(|| shape.anything()))
            .ok_or_else(|| MappingError::UnknownArgument { key, argument: argument.to_owned() })?;
    }
    let is_container = |kind: &str| kind == "array" || kind == "object";
    if shape.types().next().is_some() && shape.types().all(is_container) {
        return Err(not_one_value());
    }
    Ok(())
}

/// Returns the argument's value, unless it is absent or null.
pub(super) fn find<'a>(argument: &str, args: &'a Value) -> Result<Option<&'a Value>, Problem> {
    let mut value = args;
    for field in path_of(argument) {
        // Some upstreams ignore the case of a field's name, and would use the value that was not counted.
        let mut names = value.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(other) = names.find(|name| **name != field && name.eq_ignore_ascii_case(&field))
        {
            return Err(refusal(argument, format!("is also given as {other:?}; remove that")));
        }
        value = &value[field.as_str()];
    }
    Ok(Some(value).filter(|value| !value.is_null()))
}

/// Returns the top-level argument `field` with the replacements that lie within it, if any do.
pub(super) fn with_replacements(
    args: &Value,
    field: &str,
    replacements: &[(&str, Value)],
) -> Option<Value> {
    let prefix = pointer::to_argument(field);
    let mut replaced = None;
    for (argument, replacement) in replacements {
        let path = pointer::to_argument(argument);
        if let Some(rest) = path.strip_prefix(&prefix).filter(|rest| pointer::is_valid(rest))
            && let Some(slot) =
                replaced.get_or_insert_with(|| args[field].clone()).pointer_mut(rest)
        {
            *slot = replacement.clone();
        }
    }
    replaced
}

/// The error for a call whose argument cannot be read. `why` follows the argument's name.
pub(super) fn refusal(argument: &str, why: impl Display) -> Problem {
    Problem::new("invalid_arguments", format!("{argument} {why}. Nothing was sent."))
}
