//! A view of a JSON Schema that follows local `$ref`s and unwraps nullable unions.
//!
//! It offers only what coercion and signatures need. The `jsonschema` crate does the validation.

use serde_json::Value;

/// The most `$ref`s that are followed in a row, so that a cycle ends.
const MAX_REF_HOPS: usize = 16;
/// How many levels of nested unions are examined.
const MAX_NESTED_UNIONS: usize = 4;

/// One subschema of a JSON Schema document.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape<'a> {
    root: &'a Value,
    /// The subschema as written, before any `$ref` is followed. It holds the description and the
    /// default.
    written: &'a Value,
    /// The subschema that `written` resolves to.
    node: &'a Value,
}

impl<'a> Shape<'a> {
    pub(crate) fn root(root: &'a Value) -> Self {
        Self { root, written: root, node: root }.enter(root)
    }

    fn enter(self, written: &'a Value) -> Self {
        let hops = std::iter::successors(Some(written), |node| {
            // Following the `$ref` of a node that has its own fields would lose those fields.
            if node.get("properties").is_some() {
                return None;
            }
            let target = node["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
            target.and_then(|pointer| self.root.pointer(pointer)).or_else(|| sole_branch(node))
        });
        Self { root: self.root, written, node: hops.take(MAX_REF_HOPS).last().unwrap_or(written) }
    }

    pub(crate) fn keyword(self, name: &str) -> Option<&'a Value> {
        self.written.get(name).or_else(|| self.node.get(name)).filter(|value| !value.is_null())
    }

    /// The declared types other than `null`. If there are none, any type is allowed.
    pub(crate) fn types(self) -> impl Iterator<Item = &'a str> {
        let declared = match &self.node["type"] {
            Value::Array(names) => names.as_slice(),
            name => std::slice::from_ref(name),
        };
        declared.iter().filter_map(Value::as_str).filter(|name| *name != "null")
    }

    pub(crate) fn allows(self, kind: &str) -> bool {
        self.types().any(|name| name == kind)
    }

    /// Returns true if null is a valid value.
    pub(crate) fn takes_null(self) -> bool {
        self.admits_null(self.written, MAX_NESTED_UNIONS + 2)
    }

    fn admits_null(self, node: &Value, depth: usize) -> bool {
        let Some(below) = depth.checked_sub(1) else { return false };
        let admits = |part: &Value| self.admits_null(part, below);
        let list = |keyword: &str| node[keyword].as_array();
        let has_type = match &node["type"] {
            Value::Array(names) => names.iter().any(|name| name == "null"),
            name => name.is_null() || name == "null",
        };
        let target =
            node["$ref"].as_str().and_then(|target| self.root.pointer(target.strip_prefix('#')?));
        *node != false
            && has_type
            && list("enum").is_none_or(|values| values.contains(&Value::Null))
            && node.get("const").is_none_or(Value::is_null)
            && target.is_none_or(admits)
            && list("allOf").is_none_or(|parts| parts.iter().all(admits))
            && ["anyOf", "oneOf"].map(list).iter().flatten().all(|parts| parts.iter().any(admits))
    }

    /// The branches of each union, without `null`. A value must fit one branch of every list.
    pub(crate) fn unions(self) -> Vec<Vec<Self>> {
        let parts = |keyword: &str| {
            let parts = self.node[keyword].as_array().into_iter().flatten();
            parts.filter(|part| part["type"] != "null").map(move |part| self.enter(part))
        };
        let all = parts("allOf").map(|part| vec![part]);
        let any = ["anyOf", "oneOf"].map(|keyword| Vec::from_iter(parts(keyword)));
        all.chain(any).filter(|branches| !branches.is_empty()).collect()
    }

    /// The branches of a union that has no type of its own, or else the shape itself.
    pub(crate) fn alternatives(self) -> Vec<Self> {
        let mut found = vec![self];
        for _ in 0..MAX_NESTED_UNIONS {
            let split = |shape: Self| match shape.unions().pop() {
                Some(branches) if shape.types().next().is_none() => branches,
                _ => vec![shape],
            };
            found = found.into_iter().flat_map(split).collect();
        }
        found
    }

    /// The allowed values other than null, if the schema is an `enum`, a `const` or a union of
    /// those.
    pub(crate) fn choices(self) -> Option<Vec<&'a Value>> {
        let listed = |node: &'a Value| match (node.get("enum"), node.get("const")) {
            (Some(Value::Array(values)), _) => Some(values.iter().collect::<Vec<_>>()),
            (_, value) => value.map(|value| vec![value]),
        };
        let mut values = listed(self.node).or_else(|| {
            Some(branches(self.node)?.map(listed).collect::<Option<Vec<_>>>()?.concat())
        })?;
        values.retain(|value| !value.is_null());
        Some(values)
    }

    pub(crate) fn properties(self) -> impl Iterator<Item = (&'a str, Shape<'a>)> {
        let properties = self.node["properties"].as_object().into_iter().flatten();
        properties.map(move |(name, schema)| (name.as_str(), self.enter(schema)))
    }

    /// The fields that an agent is shown. A top-level `readOnly` field is accepted if given, but is
    /// not shown.
    pub(crate) fn offered_properties(self) -> impl Iterator<Item = (&'a str, Shape<'a>)> {
        let is_root = std::ptr::eq(self.written, self.root);
        self.properties().filter(move |(name, field)| {
            !is_root || self.requires(name) || field.keyword("readOnly") != Some(&Value::Bool(true))
        })
    }

    pub(crate) fn property(self, name: &str) -> Option<Self> {
        self.node["properties"].get(name).map(|schema| self.enter(schema))
    }

    pub(crate) fn requires(self, name: &str) -> bool {
        self.node["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|required| required == name))
    }

    /// The fields whose presence makes `name` required, by `dependentRequired`.
    pub(crate) fn dependants(self, name: &str) -> impl Iterator<Item = &'a str> {
        let rules = self.node["dependentRequired"].as_object().into_iter().flatten();
        let rules = rules.filter(move |(other, needed)| {
            *other != name
                && needed.as_array().is_some_and(|fields| fields.iter().any(|field| field == name))
        });
        rules.map(|(other, _)| other.as_str())
    }

    /// The shape that any value fits.
    pub(crate) fn anything(self) -> Self {
        self.enter(&Value::Null)
    }

    /// Returns true if the schema explicitly forbids unlisted fields.
    pub(crate) fn is_closed(self) -> bool {
        self.node["additionalProperties"] == false
    }

    /// The shape of unlisted fields, if any are allowed. JSON Schema allows them by default. Here a
    /// schema has to say so, because a misspelt argument must not be silently ignored.
    pub(crate) fn extras(self) -> Option<Self> {
        const COMPOSING_KEYWORDS: [&str; 8] = [
            "patternProperties",
            "allOf",
            "anyOf",
            "oneOf",
            "$ref",
            "then",
            "else",
            "dependentSchemas",
        ];
        let has = |keyword| self.node.get(keyword).is_some();
        let is_free_form =
            self.properties().next().is_none() && !std::ptr::eq(self.written, self.root);
        let is_composed = COMPOSING_KEYWORDS.into_iter().any(has);
        match self.node.get("additionalProperties") {
            Some(Value::Bool(false)) if !is_composed => None,
            // The schema of other fields does not apply to those that match a pattern.
            Some(schema) if !has("patternProperties") => Some(self.enter(schema)),
            _ => (is_free_form || is_composed).then(|| self.anything()),
        }
    }

    pub(crate) fn items(self) -> Self {
        let is_tuple = self.node.get("prefixItems").is_some();
        self.enter(if is_tuple { &Value::Null } else { &self.node["items"] })
    }

    /// The shape at a JSON pointer into a value.
    pub(crate) fn at(self, pointer: &str) -> Option<Self> {
        pointer.split('/').skip(1).try_fold(self, |shape, part| {
            if shape.allows("array") { Some(shape.items()) } else { shape.property(part) }
        })
    }

    /// The description's first line in brackets, to append to an error. It often names the unit.
    pub(crate) fn note(self) -> String {
        let description = self.keyword("description").and_then(Value::as_str).unwrap_or_default();
        match description.lines().next().map(|line| line.trim_end_matches('.')) {
            Some(line) if !line.is_empty() => format!(" ({line})"),
            _ => String::new(),
        }
    }
}

fn branches(node: &Value) -> Option<impl Iterator<Item = &Value>> {
    let branches = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| node[key].as_array())?;
    Some(branches.iter().filter(|branch| branch["type"] != "null"))
}

/// The only branch of a union other than `null`, if there is just one.
fn sole_branch(node: &Value) -> Option<&Value> {
    let mut branches = branches(node).filter(|_| node.get("type").is_none())?;
    branches.next().filter(|_| branches.next().is_none())
}
