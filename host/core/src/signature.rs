//! A capability in one line that a model can call from.

use serde_json::Value;

use crate::args::notation::{DEPTH, kind};
use crate::args::shape::Shape;
use crate::catalog::Capability;

pub fn full(capability: &Capability, may_need_approval: bool) -> String {
    format!("{} -> {}", capability.call_signature(), outcome(capability, may_need_approval))
}

/// The fields of its result, its risk and whether a person may have to approve it.
pub fn outcome(capability: &Capability, may_need_approval: bool) -> String {
    let result = Shape::root(&capability.declared.result_schema);
    let result = field_names(result, DEPTH).unwrap_or_else(|| kind(result, 0));
    let approval = if may_need_approval { ", may need approval" } else { "" };
    format!("{result} [{}{approval}]", capability.declared.risk)
}

/// The words in a capability's schemas, for search.
pub struct Vocabulary {
    /// Their names and allowed values.
    pub arguments: String,
    /// Their descriptions.
    pub notes: String,
    /// The names of its fields.
    pub results: String,
}

pub fn vocabulary(capability: &Capability) -> Vocabulary {
    let (mut arguments, mut notes) = (Vec::new(), Vec::new());
    for (name, field) in Shape::root(&capability.declared.args_schema).offered_properties() {
        arguments.push(name);
        arguments.extend(field.choices().into_iter().flatten().filter_map(Value::as_str));
        notes.extend(field.keyword("description").and_then(Value::as_str));
    }
    let results = field_names(Shape::root(&capability.declared.result_schema), DEPTH);
    Vocabulary {
        arguments: arguments.join(" "),
        notes: notes.join(" "),
        results: results.unwrap_or_default(),
    }
}

/// `{id, items: [{id, name}]}`, or nothing for a plain value.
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
