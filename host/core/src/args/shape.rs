//! A view of a JSON Schema that looks through local `$ref`s and "this or null".
//!
//! It is what coercion and signatures need, and no more. Validation is the `jsonschema` crate's.

use serde_json::Value;

const MAX_HOPS: usize = 16;
/// How far unions inside unions are looked into.
const MAX_NESTED_UNIONS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape<'a> {
    root: &'a Value,
    /// Where the schema was used. Its description and default stand there.
    site: &'a Value,
    node: &'a Value,
}

impl<'a> Shape<'a> {
    pub(crate) fn root(root: &'a Value) -> Self {
        Self { root, site: root, node: root }.enter(root)
    }

    fn enter(self, site: &'a Value) -> Self {
        let hops = std::iter::successors(Some(site), |node| {
            // Looking through a node that has fields of its own would lose those.
            if node.get("properties").is_some() {
                return None;
            }
            let target = node["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
            target.and_then(|pointer| self.root.pointer(pointer)).or_else(|| sole_branch(node))
        });
        Self { root: self.root, site, node: hops.take(MAX_HOPS).last().unwrap_or(site) }
    }

    pub(crate) fn keyword(self, name: &str) -> Option<&'a Value> {
        self.site.get(name).or_else(|| self.node.get(name)).filter(|value| !value.is_null())
    }

    /// The declared types other than `null`. None means any.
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

    /// Whether null is a valid value.
    pub(crate) fn takes_null(self) -> bool {
        self.admits_null(self.site, MAX_NESTED_UNIONS + 2)
    }

    fn admits_null(self, node: &Value, depth: usize) -> bool {
        let Some(below) = depth.checked_sub(1) else { return false };
        let admits = |part: &Value| self.admits_null(part, below);
        let list = |keyword: &str| node[keyword].as_array();
        let has_type = match &node["type"] {
            Value::Array(names) => names.iter().any(|name| name == "null"),
            name => name.is_null() || name == "null",
        };
        let target = node["$ref"].as_str().and_then(|it| self.root.pointer(it.strip_prefix('#')?));
        *node != false
            && has_type
            && list("enum").is_none_or(|values| values.contains(&Value::Null))
            && node.get("const").is_none_or(Value::is_null)
            && target.is_none_or(admits)
            && list("allOf").is_none_or(|parts| parts.iter().all(admits))
            && ["anyOf", "oneOf"].map(list).iter().flatten().all(|parts| parts.iter().any(admits))
    }

    /// Lists of branches, other than null, of which a value must fit one in each list.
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

    /// The values of a closed set.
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

    /// The fields that an agent is shown. A top-level one that the upstream calls read-only is accepted
    /// if given, but is not offered.
    pub(crate) fn offered_properties(self) -> impl Iterator<Item = (&'a str, Shape<'a>)> {
        let is_root = std::ptr::eq(self.site, self.root);
        self.properties().filter(move |(name, field)| {
            !is_root || self.requires(name) || field.keyword("readOnly") != Some(&Value::Bool(true))
        })
    }

    pub(crate) fn property(self, name: &str) -> Option<Self> {
        self.node["properties"].get(name).map(|schema| self.enter(schema))
    }

    pub(crate) fn requires(self, name: &str) -> bool {
        self.node["required"].as_array().is_some_and(|names| names.iter().any(|each| each == name))
    }

    /// The fields that need `name` beside them.
    pub(crate) fn dependants(self, name: &str) -> impl Iterator<Item = &'a str> {
        let rules = self.node["dependentRequired"].as_object().into_iter().flatten();
        let rules = rules.filter(move |(other, needed)| {
            *other != name && needed.as_array().is_some_and(|all| all.iter().any(|it| it == name))
        });
        rules.map(|(other, _)| other.as_str())
    }

    /// The shape that any value fits.
    pub(crate) fn anything(self) -> Self {
        self.enter(&Value::Null)
    }

    /// Whether it says outright that it has no other fields.
    pub(crate) fn is_closed(self) -> bool {
        self.node["additionalProperties"] == false
    }

    /// The shape of fields that are not listed, if any are allowed. JSON Schema allows them by
    /// default, but a misspelt argument must not vanish, so here a schema has to say so.
    pub(crate) fn extras(self) -> Option<Self> {
        const LISTING_FIELDS_ELSEWHERE: [&str; 8] = [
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
            self.properties().next().is_none() && !std::ptr::eq(self.site, self.root);
        let is_composed = LISTING_FIELDS_ELSEWHERE.into_iter().any(has);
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

    /// The description, to follow a complaint. It is where a unit is named.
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

fn sole_branch(node: &Value) -> Option<&Value> {
    let mut branches = branches(node).filter(|_| node.get("type").is_none())?;
    branches.next().filter(|_| branches.next().is_none())
}
