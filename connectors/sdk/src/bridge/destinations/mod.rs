//! Searches an imported capability's argument schema for destinations: the arguments that say where
//! a write sends data or money. The operator reviews what it finds.

mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde_json::Value;

use self::names::{Address, Words};

/// References can make a small schema expand without bound, so the search stops at these limits.
const MAX_NODES: usize = 20_000;
const MAX_DEPTH: usize = 64;
const NON_ADDRESS_FORMATS: [&str; 6] = ["date", "date-time", "time", "duration", "path", "binary"];

/// The destinations in a schema, each as an argument's name, a JSON pointer, or two of those joined.
#[derive(Debug, Default)]
pub(super) struct Destinations {
    pub(super) all: BTreeSet<String>,
    /// Those that hold a URL or a host.
    pub(super) urls: BTreeSet<String>,
    /// True if every valid call names its recipient in one of them.
    pub(super) has_required_recipient: bool,
}

pub(super) fn find(capability_name: &str, args_schema: &Value) -> Destinations {
    let mut search = Search {
        root: args_schema,
        capability: Words::of(capability_name),
        path: Vec::new(),
        ancestors: Vec::new(),
        nodes: 0,
        leaves: Vec::new(),
        is_incomplete: false,
    };
    let has_recipient = search.visit(args_schema, Field::default());
    let mut found = Destinations {
        has_required_recipient: has_recipient && !search.is_incomplete,
        ..Destinations::default()
    };
    for (path, address) in &search.leaves {
        if *address == Address::Url {
            found.urls.insert(entry(path));
        }
        found.all.insert(entry(path));
    }
    join_repositories(&search.leaves, &mut found.all);
    found
}

/// Replaces a repository's name and the owner beside it with one entry, as in `{owner}/{repo}`.
fn join_repositories(leaves: &[(Vec<&str>, Address)], entries: &mut BTreeSet<String>) {
    let named = |test: fn(&Words) -> bool| {
        let paths = leaves.iter().map(|(path, _)| path);
        Vec::from_iter(paths.filter(|path| path.last().is_some_and(|name| test(&Words::of(name)))))
    };
    let repositories = named(Words::is_repository_name);
    for owner in named(Words::is_repository_owner) {
        let parent = &owner[..owner.len() - 1];
        for repository in repositories.iter().filter(|path| path[..path.len() - 1] == *parent) {
            let parts = [entry(owner), entry(repository)];
            entries.retain(|listed| !parts.contains(listed));
            entries.insert(format!("{{{}}}", parts.join("}/{")));
        }
    }
}

/// Writes a path as an argument's name if it can, and else as a JSON pointer.
fn entry(path: &[&str]) -> String {
    match path {
        [name] if !name.starts_with('/') => (*name).to_owned(),
        _ => {
            let escaped = path.iter().map(|part| part.replace('~', "~0").replace('/', "~1"));
            format!("/{}", Vec::from_iter(escaped).join("/"))
        }
    }
}

/// What a field's name says about its value.
#[derive(Clone, Copy, Default)]
struct Field {
    address: Option<Address>,
    may_be_numeric: bool,
}

struct Search<'a> {
    root: &'a Value,
    capability: Words,
    /// The path to the value being visited, with `*` for every item.
    path: Vec<&'a str>,
    /// The schemas being visited, to detect recursion.
    ancestors: Vec<&'a Value>,
    nodes: usize,
    leaves: Vec<(Vec<&'a str>, Address)>,
    /// True if a call could hold an address that no leaf covers.
    is_incomplete: bool,
}

impl<'a> Search<'a> {
    /// Records the addresses below `schema`. Returns true if every value of it has a recipient.
    fn visit(&mut self, schema: &'a Value, field: Field) -> bool {
        self.nodes += 1;
        let is_recursive = self.ancestors.iter().any(|ancestor| std::ptr::eq(*ancestor, schema));
        if is_recursive || self.nodes > MAX_NODES || self.ancestors.len() > MAX_DEPTH {
            self.is_incomplete = true;
            return false;
        }
        let format = schema["format"].as_str().unwrap_or_default();
        if *schema == false
            || schema.get("enum").or(schema.get("const")).is_some()
            || NON_ADDRESS_FORMATS.contains(&format)
        {
            return false;
        }
        self.ancestors.push(schema);
        let mut has_recipient = self.visit_leaf(schema, field);
        has_recipient |= self.visit_properties(schema, field);
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        for part in self.target(schema).into_iter().chain(list("allOf")) {
            has_recipient |= self.visit(part, field);
        }
        let branches = list("anyOf").chain(list("oneOf"));
        let by_branch = Vec::from_iter(branches.map(|branch| self.visit(branch, field)));
        has_recipient |= !by_branch.is_empty() && !by_branch.contains(&false);

        self.path.push("*");
        for item in schema.get("items").into_iter().chain(list("prefixItems")) {
            has_recipient |= self.visit(item, field);
        }
        if schema["additionalProperties"].is_object() {
            self.visit(&schema["additionalProperties"], Field::default());
        }
        self.path.pop();
        self.ancestors.pop();
        has_recipient && !declares(schema, "null")
    }

    /// Records a value that has no described parts, if it is an address.
    fn visit_leaf(&mut self, schema: &Value, field: Field) -> bool {
        let has_parts = ["properties", "items", "prefixItems", "$ref", "allOf", "anyOf", "oneOf"]
            .iter()
            .any(|keyword| schema.get(keyword).is_some());
        let is_opaque = !has_parts
            && (schema.get("type").is_none()
                || declares(schema, "array")
                || (declares(schema, "object") && field.address == Some(Address::Recipient)));
        let is_numeric = declares(schema, "integer") || declares(schema, "number");
        let can_hold_address =
            declares(schema, "string") || is_opaque || (is_numeric && field.may_be_numeric);
        let address = field.address.or(schema["format"].as_str().and_then(Address::of_format));
        let Some(address) = address.filter(|_| can_hold_address) else { return false };
        // Purser reads every item of a list of addresses, so the path can end at the list.
        let length = self.path.iter().rposition(|part| *part != "*").map_or(0, |last| last + 1);
        let path = self.path[..length].to_vec();
        if path.first().is_some_and(|name| self.is_argument(name)) {
            self.leaves.push((path, address));
        } else {
            self.is_incomplete = true;
        }
        address.is_recipient()
    }

    fn visit_properties(&mut self, schema: &'a Value, parent: Field) -> bool {
        let Some(properties) = schema["properties"].as_object() else { return false };
        let named = properties.iter().map(|(name, property)| (name, Words::of(name), property));
        let mut named = Vec::from_iter(named);
        named.retain(|(_, words, _)| !words.is_sender());
        let has_repository = named.iter().any(|(_, words, _)| words.is_repository());
        let has_repository_name = named.iter().any(|(_, words, _)| words.is_repository_name());
        let has_address =
            named.iter().any(|(_, words, _)| words.address().is_some() || words.is_identifier());
        let required = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();

        let mut has_recipient = false;
        for (name, words, property) in named {
            let address = match (parent.address, words.address()) {
                _ if words.has_other_meaning(property, &self.capability) => None,
                (Some(Address::Recipient), Some(Address::Other)) => Some(Address::Recipient),
                (_, Some(own)) => Some(own),
                // If no field stands out as the recipient's address, they all make it up.
                (Some(Address::Recipient), None) if !has_address => Some(Address::Recipient),
                (Some(Address::Recipient | Address::Contact), None) if words.is_identifier() => {
                    parent.address
                }
                // A repository's name means nothing without its owner's.
                _ if has_repository && name == "owner" => Some(Address::Other),
                _ if has_repository_name && words.is_repository_owner() => Some(Address::Other),
                _ => None,
            };
            // The email address of a nested object, such as `reply_to`, need not be the recipient's.
            let is_nested = !self.path.is_empty() && self.path != ["body"];
            let is_in_recipient = parent.address.is_some_and(Address::is_recipient);
            let address = match address {
                Some(Address::Contact) if is_nested && !is_in_recipient => Some(Address::Other),
                other => other,
            };
            self.path.push(name);
            let field = Field { address, may_be_numeric: words.may_be_numeric() };
            let is_recipient = self.visit(property, field);
            self.path.pop();
            has_recipient |= is_recipient && required.iter().any(|listed| listed == name);
        }
        has_recipient
    }

    fn target(&self, schema: &Value) -> Option<&'a Value> {
        self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// Returns true if a declaration may name this argument. One that only a branch of a top-level
    /// union describes cannot be named.
    fn is_argument(&self, name: &str) -> bool {
        let schemas = std::iter::successors(Some(self.root), |schema| self.target(schema));
        let properties = schemas.take(MAX_DEPTH).find_map(|schema| schema.get("properties"));
        properties.is_some_and(|properties| properties.get(name).is_some())
    }
}

fn declares(schema: &Value, kind: &str) -> bool {
    let types = &schema["type"];
    types == kind || types.as_array().is_some_and(|types| types.iter().any(|listed| listed == kind))
}
