//! From the text of one file, in JSON or YAML, to its value.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::error::FileError;

pub(crate) fn parse(text: &str) -> Result<Value, FileError> {
    let text = text.trim_start_matches('\u{feff}');
    // YAML may begin with a brace too, but would make something else of JSON with a comment or curly quotes.
    if text.trim_start().starts_with('{') { from_json(text) } else { from_yaml(text) }
}

/// Fails at a key that an object has twice, down to a path's methods. One of the two would be lost.
#[derive(Clone, Copy)]
struct Distinct {
    levels: u8,
}

impl<'de> Visitor<'de> for Distinct {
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

impl<'de> DeserializeSeed<'de> for Distinct {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

fn from_json(text: &str) -> Result<Value, FileError> {
    let distinct =
        Distinct { levels: 2 }.deserialize(&mut serde_json::Deserializer::from_str(text));
    Ok(distinct.and_then(|()| serde_json::from_str(text))?)
}

fn from_yaml(text: &str) -> Result<Value, FileError> {
    // The largest public descriptions have some millions of nodes.
    const MOST: usize = 20_000_000;
    let options = serde_saphyr::options! {
        // So that `on` and `no` among an enum's values stay words.
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_events: MOST,
            max_nodes: MOST,
            max_depth: 128,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let advice_for_programmers = ", set DuplicateKeyPolicy in Options if acceptable";
        FileError::Yaml(error.to_string().replace(advice_for_programmers, ""))
    })
}
