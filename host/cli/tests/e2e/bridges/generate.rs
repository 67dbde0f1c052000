//! Generates schemas, values that fit them, and values that nearly do. The seed is fixed.

use proptest::test_runner::{RngAlgorithm, TestRng};
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use serde_json::{Map, Value, json};

use super::exact_json::parse;

/// Neither sorting them as text nor as numbers keeps this order.
const NAMES: [&str; 8] = ["zeta", "alpha", "10", "2", "Größe", "名前", "a.b", "two words"];
const STRINGS: &str = r#"["plain", "", "null", "true", "007", "1.10", "{\"a\":1}", " padded ", "a,b",
    "a+b c&d=e#f?", "100%25", "a/b", "\"quoted\"", "two\nlines", "\u0000", "é", "e\u0301", "日本🎉"]"#;
const INTEGERS: &str =
    "[0, -1, 42, 9007199254740993, -9223372036854775809, 123456789012345678901234567890]";
const NUMBERS: &str =
    "[7, 2.50, 100.0, -0.0, 1e+3, 6.02e-23, 0.1000000000000000055511, 18446744073709551616.5]";
/// The members of each family look alike, and mean different things.
const FAMILIES: &str = r#"[["UTC-1", "UTC+1", "UTC1"], ["m", "M"], ["Mb", "MB", "mb"], ["C", "C++", "C#"],
    ["<", "<=", ">"], ["1.1", "1.10", "11"], ["-name", "name", "+name"], [1, -1, 10], ["in_transit", "lost"]]"#;
/// These are what a model may put in place of any value.
const MISTAKES: &str = r#"[null, "null", "", "42", 42, "2.50", 2.5, "007", "true", true, [], {},
    "123456789012345678901234567890", "In Transit"]"#;

pub(crate) struct Generator(TestRng);

impl Generator {
    pub(crate) fn new() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::ChaCha))
    }

    pub(crate) fn one_in(&mut self, chances: u32) -> bool {
        self.0.random_ratio(1, chances)
    }

    fn pick(&mut self, list: &Value) -> Value {
        list.as_array().unwrap().choose(&mut self.0).unwrap().clone()
    }

    /// Generates the schema of a scalar that is never null.
    pub(crate) fn scalar(&mut self) -> Value {
        if !self.one_in(3) {
            let kinds = json!(["string", "string", "integer", "number", "boolean"]);
            return json!({"type": self.pick(&kinds)});
        }
        let mut family = self.pick(&parse(FAMILIES));
        let members = family.as_array_mut().unwrap();
        members.shuffle(&mut self.0);
        members.truncate(self.0.random_range(1..=2));
        json!({"enum": family})
    }

    fn schema(&mut self, depth: u32) -> Value {
        let Some(below) = depth.checked_sub(1) else { return self.scalar() };
        match self.0.random_range(0..8_u32) {
            0 | 1 => self.object(below),
            2 => json!({"type": "array", "items": self.schema(below)}),
            3 => json!({"anyOf": [self.schema(below), self.schema(below)]}),
            4 => {
                let mut schema = self.schema(below);
                match schema["type"].clone() {
                    Value::String(kind) => schema["type"] = json!([kind, "null"]),
                    _ => schema = json!({"anyOf": [schema, {"type": "null"}]}),
                }
                schema
            }
            _ => self.scalar(),
        }
    }

    /// Generates the schema of an object whose fields are nested at most this deep.
    pub(crate) fn object(&mut self, depth: u32) -> Value {
        let mut names = NAMES;
        names.shuffle(&mut self.0);
        let count: usize = self.0.random_range(1..=4);
        let mut schema = json!({"type": "object", "properties": {}, "required": []});
        for name in &names[..count] {
            let field = self.schema(depth);
            add_field(&mut schema, name, field, self.one_in(2));
        }
        schema
    }

    /// Generates a value that fits a generated schema. Its keys are in any order.
    pub(crate) fn value(&mut self, schema: &Value) -> Value {
        if let Some(members) = schema.get("enum") {
            return self.pick(members);
        }
        if let Some(branches) = schema.get("anyOf") {
            let branch = self.pick(branches);
            return self.value(&branch);
        }
        let kind = &schema["type"];
        let kind = if kind.is_array() { self.pick(kind) } else { kind.clone() };
        match kind.as_str().unwrap() {
            "string" => self.pick(&parse(STRINGS)),
            "integer" => self.pick(&parse(INTEGERS)),
            "number" => self.pick(&parse(NUMBERS)),
            "boolean" => self.one_in(2).into(),
            "array" => {
                let length: usize = self.0.random_range(0..=3);
                (0..length).map(|_| self.value(&schema["items"])).collect()
            }
            "object" => {
                let mut fields = Vec::from_iter(schema["properties"].as_object().unwrap());
                fields.shuffle(&mut self.0);
                let mut object = Map::new();
                for (name, field) in fields {
                    if requires(schema, name) || !self.one_in(4) {
                        object.insert(name.clone(), self.value(field));
                    }
                }
                object.into()
            }
            _ => Value::Null,
        }
    }

    /// Replaces one value somewhere inside a list or an object, with a look-alike if it has any.
    pub(crate) fn mutate(&mut self, value: &mut Value) {
        let mut children: Vec<&mut Value> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => fields.values_mut().collect(),
            _ => Vec::new(),
        };
        children.shuffle(&mut self.0);
        let Some(child) = children.pop() else { return };
        let families = parse(FAMILIES);
        let is_its_own = |family: &&Value| family.as_array().unwrap().contains(child);
        let family = families.as_array().unwrap().iter().find(is_its_own);
        match family {
            _ if self.one_in(4) => *child = self.pick(&parse(MISTAKES)),
            Some(family) => *child = self.pick(family),
            None if child.is_array() || child.is_object() => self.mutate(child),
            None => *child = self.pick(&parse(MISTAKES)),
        }
    }
}

pub(crate) fn add_field(object: &mut Value, name: &str, field: Value, is_required: bool) {
    object["properties"][name] = field;
    if is_required {
        object["required"].as_array_mut().unwrap().push(name.into());
    }
}

pub(crate) fn requires(object: &Value, name: &str) -> bool {
    object["required"].as_array().unwrap().iter().any(|required| required == name)
}
