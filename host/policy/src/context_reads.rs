//! Finds the attributes of `context` that a rule reads, and checks that they can exist.
//!
//! Cedar's validator accepts `context.args has amuont && …`, which is merely always false. In a
//! forbid, that would allow what the rule was written to stop.

use purser_core::args::ArgType;
use purser_core::closest;
use serde_json::Value;

/// One use of `context` in a rule's conditions.
#[derive(Debug)]
pub(crate) struct ContextRead {
    /// The attributes below `context`. It is empty if the context is used whole.
    pub(crate) path: Vec<String>,
    /// The string literals that the attribute, or its items, are compared with.
    pub(crate) texts: Vec<String>,
}

/// A read of an attribute that does not exist, or a comparison with a value that it never has.
pub(crate) struct BadContextRead {
    /// The wrong name or value, by which the error is located in the rule's text.
    pub(crate) word: String,
    pub(crate) message: String,
    /// The message suggests a similar name.
    pub(crate) has_suggestion: bool,
}

/// The reads of a rule in Cedar's JSON form. A rule that has no such form is assumed to read
/// everything.
pub(crate) fn in_rule(rule: Option<&Value>) -> Vec<ContextRead> {
    let mut reads = Vec::new();
    match rule {
        Some(rule) => collect(&rule["conditions"], &mut reads),
        None => reads.push(ContextRead { path: Vec::new(), texts: Vec::new() }),
    }
    reads
}

/// The reads of one expression of a rule.
pub(crate) fn in_expression(node: &Value) -> Vec<ContextRead> {
    let mut reads = Vec::new();
    collect(node, &mut reads);
    reads
}

/// The strings of a string literal, or of a set of them.
fn texts_of(node: &Value) -> Option<Vec<String>> {
    let items = node["Set"].as_array().map_or(std::slice::from_ref(node), Vec::as_slice);
    items.iter().map(|item| item["Value"].as_str().map(str::to_owned)).collect()
}

fn collect(node: &Value, reads: &mut Vec<ContextRead>) {
    let compared =
        ["==", "!=", "contains", "containsAny", "containsAll"].iter().find_map(|operator| {
            let left = &node[operator]["left"];
            let right = &node[operator]["right"];
            let read =
                |one, other| Some(ContextRead { path: path_of(one)?, texts: texts_of(other)? });
            read(left, right).or_else(|| read(right, left))
        });
    match (compared.or_else(|| Some(ContextRead { path: path_of(node)?, texts: Vec::new() })), node)
    {
        (Some(read), _) => reads.push(read),
        (None, Value::Array(items)) => items.iter().for_each(|item| collect(item, reads)),
        (None, Value::Object(fields)) => fields.values().for_each(|field| collect(field, reads)),
        _ => {}
    }
}

/// The attribute path of an expression such as `context.a.b` or `context.a has b`.
pub(crate) fn path_of(node: &Value) -> Option<Vec<String>> {
    if node["Var"] == "context" {
        return Some(Vec::new());
    }
    let access = node.get(".").or_else(|| node.get("has"))?;
    let mut path = path_of(&access["left"])?;
    let attributes =
        access["attr"].as_array().map_or(std::slice::from_ref(&access["attr"]), Vec::as_slice);
    path.extend(attributes.iter().filter_map(Value::as_str).map(str::to_owned));
    Some(path)
}

impl ContextRead {
    /// Checks this read against the type of the context.
    pub(crate) fn check(&self, context: &ArgType) -> Result<(), BadContextRead> {
        let mut kind = context;
        let mut prefix = "context".to_owned();
        let bad_read = |word: &str, message: String, known: Vec<&str>| {
            let suggestion = closest(word, known.iter().copied());
            let remedy = match suggestion {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("it has: {}", known.join(", ")),
            };
            Err(BadContextRead {
                word: word.to_owned(),
                message: format!("{message}; {remedy}"),
                has_suggestion: suggestion.is_some(),
            })
        };
        for name in &self.path {
            let ArgType::Record { fields, is_open } = kind else { return Ok(()) };
            match fields.get(name) {
                Some(field) => (kind, prefix) = (&field.kind, format!("{prefix}.{name}")),
                None if *is_open => return Ok(()),
                None => {
                    let known = fields.keys().map(String::as_str).collect();
                    return bad_read(name, format!("{prefix} has no `{name}`"), known);
                }
            }
        }
        let item = if let ArgType::List(item) = kind { item } else { kind };
        let ArgType::Text(Some(choices)) = item else { return Ok(()) };
        self.texts.iter().find(|text| !choices.contains(text)).map_or(Ok(()), |text| {
            bad_read(
                text,
                format!("{prefix} is never {text:?}"),
                choices.iter().map(String::as_str).collect(),
            )
        })
    }
}
