//! Parses one file of an OpenAPI document, in JSON or YAML.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::error::FileError;

pub(crate) fn parse(text: &str) -> Result<Value, FileError> {
    let text = text.trim_start_matches('\u{feff}');
    // YAML may also begin with a brace, but a YAML parser would silently misread JSON that has a
    // comment or curly quotes.
    if text.trim_start().starts_with('{') { from_json(text) } else { from_yaml(text) }
}

/// Fails on a duplicate key at the top level, in `paths` or in a path item, because one of the two
/// values would be lost.
#[derive(Clone, Copy)]
struct UniqueKeys {
    /// How many more levels to check below this one.
    levels: u8,
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut keys = BTreeSet::new();
        while let Some(key) = map.next_key::<String>()? {
            if keys.contains(&key) {
                return Err(A::Error::custom(format!("the key {key:?} is there twice")));
            }
            match self.levels {
                2 if key == "paths" => map.next_value_seed(Self { levels: 1 })?,
                1 if key.starts_with('/') => map.next_value_seed(Self { levels: 0 })?,
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
            keys.insert(key);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for UniqueKeys {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

fn from_json(text: &str) -> Result<Value, FileError> {
    let checked =
        UniqueKeys { levels: 2 }.deserialize(&mut serde_json::Deserializer::from_str(text));
    Ok(checked.and_then(|()| serde_json::from_str(text))?)
}

fn from_yaml(text: &str) -> Result<Value, FileError> {
    // The largest public documents have some millions of nodes.
    const MAX_NODES: usize = 20_000_000;
    let options = serde_saphyr::options! {
        // Keeps `on` and `no` as strings among an enum's values.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: MAX_NODES,
            max_nodes: MAX_NODES,
            max_depth: 128,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let advice_for_programmers = ", set DuplicateKeyPolicy in Options if acceptable";
        FileError::Yaml(error.to_string().replace(advice_for_programmers, ""))
    })
}
