//! Describes a capability (a connector's operation) in one line, with enough detail for a model to call it.

use serde_json::Value;

use crate::args::notation::{DEPTH, kind};
use crate::args::shape::Shape;
use crate::catalog::Capability;

/// The whole signature, as `name(arguments) -> result [risk]`.
pub fn full(capability: &Capability, may_need_approval: bool) -> String {
    format!("{} -> {}", capability.call_signature(), outcome(capability, may_need_approval))
}

/// The end of a signature: the result's fields, the risk, and whether a person may have to approve
/// the call.
pub fn outcome(capability: &Capability, may_need_approval: bool) -> String {
    let result = Shape::root(capability.result_schema());
    let result = field_names(result, DEPTH).unwrap_or_else(|| kind(result, 0));
    let approval = if may_need_approval { ", may need approval" } else { "" };
    format!("{result} [{}{approval}]", capability.declared.risk)
}

/// The words in a capability's schemas, for search.
pub struct Vocabulary {
    /// The arguments' names and allowed values.
    pub arguments: String,
    /// The arguments' descriptions.
    pub notes: String,
    /// The names of the result's fields.
    pub results: String,
}

pub fn vocabulary(capability: &Capability) -> Vocabulary {
    let mut arguments = Vec::new();
    let mut notes = Vec::new();
    for (name, field) in Shape::root(&capability.declared.args_schema).offered_properties() {
        arguments.push(name);
        arguments.extend(field.choices().into_iter().flatten().filter_map(Value::as_str));
        notes.extend(field.keyword("description").and_then(Value::as_str));
    }
    let results = field_names(Shape::root(capability.result_schema()), DEPTH);
    Vocabulary {
        arguments: arguments.join(" "),
        notes: notes.join(" "),
        results: results.unwrap_or_default(),
    }
}

/// Writes a result's fields as `{id, items: [{id, name}]}`. Returns `None` for a scalar.
fn field_names(shape: Shape, depth: usize) -> Option<String> {
    let below = depth.checked_sub(1)?;
    if shape.allows("array") {
        return field_names(shape.items(), below).map(|item| format!("[{item}]"));
    }
    let fields = shape.properties().map(|(name, field)| match field_names(field, below) {
        Some(nested) => format!("{name}: {nested}"),
        None => name.to_owned(),
    });
    let fields: Vec<_> = fields.collect();
    (!fields.is_empty()).then(|| format!("{{{}}}", fields.join(", ")))
}
