//! Describes a capability (a connector's operation) in one line, with enough detail for a model to call it.

use serde_json::Value;

use crate::args::notation::{DEPTH, kind, typed_field};
use crate::args::shape::Shape;
use crate::catalog::Capability;
use crate::excerpt;

/// The arguments and the result fields that every list of the connector SDK has.
const PAGING_ARGUMENTS: [&str; 2] = ["limit", "cursor"];
const PAGE_FIELDS: [&str; 3] = ["items", "total", "next_cursor"];
/// A signature has at most this many notes on its arguments, and as many on its result.
const MAX_NOTES: usize = 5;
const MAX_NOTE_BYTES: usize = 90;

/// How much a signature says.
#[derive(Debug, Clone, Copy, Default)]
pub struct Style<'a> {
    pub may_need_approval: bool,
    /// Gives the descriptions of numbers and result fields. Without it, only formats and ids are explained.
    pub is_detailed: bool,
    /// A capability with these [`paging_arguments`] is written without them, as giving a `page of` its items.
    pub shared_paging: Option<&'a str>,
}

/// The whole signature, as `name(arguments) -> result [risk]`. A field whose name and type do not say enough is
/// followed by a `/* note */` from its description.
pub fn full(capability: &Capability, style: Style) -> String {
    let is_paged = style.shared_paging.is_some()
        && paging_arguments(capability).as_deref() == style.shared_paging;
    let object = Shape::root(&capability.declared.args_schema);
    let mut notes = Notes::new(style);
    let arguments = object.offered_properties();
    let arguments = arguments.filter(|(name, _)| !(is_paged && PAGING_ARGUMENTS.contains(name)));
    let arguments: Vec<_> = arguments
        .map(|(name, field)| {
            typed_field(object, name, field, DEPTH) + notes.on_argument(field).as_str()
        })
        .collect();

    let result = Shape::root(capability.result_schema());
    let mut notes = Notes::new(style);
    let result = match result.property("items").filter(|_| is_paged) {
        Some(items) => format!("page of {}", result_type(items.items(), DEPTH - 2, &mut notes)),
        None => result_type(result, DEPTH, &mut notes),
    };
    let risk = risk(capability, style.may_need_approval);
    format!("{}({}) -> {result} {risk}", capability.name, arguments.join(", "))
}

/// Writes a capability's `limit` and `cursor` arguments, if it pages as the connector SDK does.
pub fn paging_arguments(capability: &Capability) -> Option<String> {
    let result = Shape::root(capability.result_schema());
    let is_page = result.properties().count() == PAGE_FIELDS.len()
        && PAGE_FIELDS.iter().all(|name| result.property(name).is_some())
        && result.property("items")?.allows("array");
    let object = is_page.then(|| Shape::root(&capability.declared.args_schema))?;
    let written = PAGING_ARGUMENTS
        .iter()
        .map(|name| Some(typed_field(object, name, object.property(name)?, DEPTH)));
    Some(written.collect::<Option<Vec<_>>>()?.join(", "))
}

/// Says what `page of` stands for, given the [`paging_arguments`].
pub fn paging_legend(arguments: &str) -> String {
    format!(
        "A page of X is {{items: [X], total, next_cursor}}, and its call also takes {arguments}."
    )
}

/// The end of a signature: the result's fields, the risk, and whether a person may have to approve
/// the call.
pub fn outcome(capability: &Capability, may_need_approval: bool) -> String {
    let result = Shape::root(capability.result_schema());
    let result = result_type(result, DEPTH, &mut Notes::new(Style::default()));
    format!("{result} {}", risk(capability, may_need_approval))
}

fn risk(capability: &Capability, may_need_approval: bool) -> String {
    let approval = if may_need_approval { ", may need approval" } else { "" };
    format!("[{}{approval}]", capability.declared.risk)
}

/// Chooses the fields that get a note. The default gives none.
#[derive(Default)]
struct Notes {
    left: usize,
    is_detailed: bool,
}

impl Notes {
    fn new(style: Style) -> Self {
        Self { left: MAX_NOTES, is_detailed: style.is_detailed }
    }

    /// A pattern is hard to read, so its description stands for it. That of a number gives its unit.
    fn on_argument(&mut self, field: Shape) -> String {
        let is_number = field.allows("integer") || field.allows("number");
        let is_unclear = field.keyword("pattern").is_some() || (self.is_detailed && is_number);
        if is_unclear && field.choices().is_none() { self.note(field) } else { String::new() }
    }

    /// An `id` is described where it is not the id of the record itself.
    fn on_result(&mut self, name: &str, field: Shape) -> String {
        if self.is_detailed || name == "id" { self.note(field) } else { String::new() }
    }

    /// The first sentence of the field's description, or else its pattern.
    fn note(&mut self, field: Shape) -> String {
        let description = field.keyword("description").and_then(Value::as_str);
        let sentence = description.and_then(|text| text.lines().next()?.split(". ").next());
        let sentence = sentence.map(|text| text.trim().trim_end_matches('.'));
        let text = sentence.or_else(|| field.keyword("pattern")?.as_str());
        let Some(text) = text.filter(|text| !text.is_empty() && self.left > 0) else {
            return String::new();
        };
        self.left -= 1;
        let mut text = text.replace("*/", "* /");
        excerpt::shorten(&mut text, MAX_NOTE_BYTES);
        format!(" /* {text} */")
    }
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
    let results =
        field_names(Shape::root(capability.result_schema()), DEPTH, &mut Notes::default());
    Vocabulary {
        arguments: arguments.join(" "),
        notes: notes.join(" "),
        results: results.unwrap_or_default(),
    }
}

fn result_type(shape: Shape, depth: usize, notes: &mut Notes) -> String {
    field_names(shape, depth, notes).unwrap_or_else(|| kind(shape, 0))
}

/// Writes a result's fields as `{id, items: [{id, name}]}`. Returns `None` for a scalar.
fn field_names(shape: Shape, depth: usize, notes: &mut Notes) -> Option<String> {
    let below = depth.checked_sub(1)?;
    if shape.allows("array") {
        return field_names(shape.items(), below, notes).map(|item| format!("[{item}]"));
    }
    let fields = shape.properties().map(|(name, field)| match field_names(field, below, notes) {
        Some(nested) => format!("{name}: {nested}"),
        None => format!("{name}{}", notes.on_result(name, field)),
    });
    let fields: Vec<_> = fields.collect();
    (!fields.is_empty()).then(|| format!("{{{}}}", fields.join(", ")))
}
