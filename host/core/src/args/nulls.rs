//! The nulls in a write's arguments that could mean either "clear this" or "I have no value for this".

use serde_json::Value;

use super::shape::Shape;
use super::{Args, ArgsError, ArgsSchema, Literals};

/// The argument in which a bridge's capability takes the names of the fields to clear.
const SET_NULL: &str = "set_null";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum AmbiguousNulls {
    #[default]
    Refuse,
    /// For clients that must fill every field, and put null in those that they have nothing for.
    Ignore,
}

impl ArgsSchema {
    pub(crate) fn normalise_resolved(
        &self,
        given: &Value,
        is_write: bool,
    ) -> Result<Args, ArgsError> {
        let mut checked = self.check(given, false)?;
        if let Some(name) = checked.ignored.first() {
            return Err(ArgsError::BlankReference { argument: name.clone() });
        }
        if is_write {
            self.resolve_nulls(&mut checked, AmbiguousNulls::Refuse)?;
        }
        Ok(Args(checked.value))
    }

    /// Refuses or removes the ambiguous nulls in the arguments of a write.
    pub(crate) fn resolve_nulls(
        &self,
        args: &mut Literals,
        treatment: AmbiguousNulls,
    ) -> Result<(), ArgsError> {
        let root = Shape::root(&self.schema);
        let clearable = root.property(SET_NULL).and_then(|it| it.items().choices());
        let Literals { value: Value::Object(fields), ignored } = args else { return Ok(()) };
        let cleared = fields.get(SET_NULL).and_then(Value::as_array).cloned().unwrap_or_default();
        let nulls = fields.iter().filter(|(name, it)| it.is_null() && !root.requires(name));
        let nulls: Vec<String> = nulls.map(|(name, _)| name.clone()).collect();
        let mut faults = Vec::new();
        // What is inside an argument is data, which an upstream gets whole or not at all.
        if self.source.is_imported() && treatment == AmbiguousNulls::Refuse {
            faults.extend(ignored.iter().find(|name| root.property(name).is_none()).map(|name| {
                format!("{name} cannot be null or empty: give it a value, or leave it out")
            }));
        }
        for name in nulls {
            let path = Value::from(name.replace('.', "\\."));
            let default = root.property(&name).and_then(|field| field.keyword("default"));
            let remedies = match default {
                _ if cleared.contains(&path) => continue,
                _ if clearable.iter().flatten().any(|it| **it == path) => {
                    format!(
                        "to leave it as it is, leave it out; to clear it, pass {SET_NULL}: [{path}]"
                    )
                }
                Some(default) => format!("leave it out to get {default}, or give it a value"),
                None => continue,
            };
            match treatment {
                AmbiguousNulls::Refuse => {
                    faults.push(format!("{name} is null, which could mean two things: {remedies}"))
                }
                AmbiguousNulls::Ignore => {
                    fields.shift_remove(&name);
                    ignored.push(name);
                }
            }
        }
        if faults.is_empty() { Ok(()) } else { Err(ArgsError::AmbiguousNulls(faults)) }
    }
}
