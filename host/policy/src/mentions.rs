//! Finds what a rule reads of the context, and whether that can exist.
//!
//! Cedar's validator accepts `context.args has amuont && …`, which is merely always false. In a
//! forbid, that would allow what the rule was written to stop.

use cedar_policy::Policy;
use purser_core::args::ArgType;
use purser_core::closest;
use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Mention {
    /// The attributes below `context`. It is empty if the context is used whole.
    pub(crate) path: Vec<String>,
    /// The text that it is compared with.
    equals: Option<String>,
}

pub(crate) struct Misreading {
    pub(crate) word: String,
    pub(crate) message: String,
}

pub(crate) fn of(policy: &Policy) -> Vec<Mention> {
    let mut found = Vec::new();
    match policy.to_json() {
        Ok(json) => collect(&json["conditions"], &mut found),
        Err(_) => found.push(Mention { path: Vec::new(), equals: None }),
    }
    found
}

fn collect(node: &Value, found: &mut Vec<Mention>) {
    let compared = |pair: &Value| {
        let sides = [(&pair["left"], &pair["right"]), (&pair["right"], &pair["left"])];
        sides.into_iter().find_map(|(one, other)| {
            Some(Mention { path: path_of(one)?, equals: Some(other["Value"].as_str()?.to_owned()) })
        })
    };
    let plain = || path_of(node).map(|path| Mention { path, equals: None });
    match (compared(&node["=="]).or_else(|| compared(&node["!="])).or_else(plain), node) {
        (Some(mention), _) => found.push(mention),
        (None, Value::Array(items)) => items.iter().for_each(|item| collect(item, found)),
        (None, Value::Object(fields)) => fields.values().for_each(|field| collect(field, found)),
        _ => {}
    }
}

fn path_of(node: &Value) -> Option<Vec<String>> {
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

impl Mention {
    pub(crate) fn check(&self, context: &ArgType) -> Result<(), Misreading> {
        let (mut kind, mut reached) = (context, "context".to_owned());
        let misread = |word: &str, message: String, known: Vec<&str>| {
            let remedy = match closest(word, known.iter().copied()) {
                Some(meant) => format!("did you mean {meant}?"),
                None => format!("it has: {}", known.join(", ")),
            };
            Err(Misreading { word: word.to_owned(), message: format!("{message}; {remedy}") })
        };
        for name in &self.path {
            let ArgType::Record { fields, is_open } = kind else { return Ok(()) };
            match fields.get(name) {
                Some(field) => (kind, reached) = (&field.kind, format!("{reached}.{name}")),
                None if *is_open => return Ok(()),
                None => {
                    let known = fields.keys().map(String::as_str).collect();
                    return misread(name, format!("{reached} has no `{name}`"), known);
                }
            }
        }
        match (kind, &self.equals) {
            (ArgType::Text(Some(choices)), Some(text)) if !choices.contains(text) => {
                let known = choices.iter().map(String::as_str).collect();
                misread(text, format!("{reached} is never {text:?}"), known)
            }
            _ => Ok(()),
        }
    }
}
