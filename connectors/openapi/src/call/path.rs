//! Fills in a path. No argument can make it that of another operation.

use percent_encoding::percent_decode_str;
use purser_sdk::bridge::matches;
use purser_sdk::{Error, Result};
use serde_json::{Map, Value};

use super::styles;
use crate::ENCODED_SLASHES;
use crate::binding::{Binding, Place, globs, pieces};

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub(crate) fn fill(binding: &Binding, args: &Map<String, Value>, is_read: bool) -> Result<String> {
    let takes_slashes = purser_sdk::setting(ENCODED_SLASHES).is_some_and(|it| it == "true");
    let mut path = String::new();
    for (text, name) in pieces(&binding.path) {
        path += text;
        let mut parameters = binding.parameters.iter().filter(|it| it.place == Place::Path);
        let Some(parameter) = parameters.find(|it| Some(&it.name[..]) == name) else { continue };
        let value = args.get(&parameter.argument).unwrap_or(&Value::Null);
        let written = styles::in_path(&parameter.name, value, parameter.encoding)
            .map_err(|why| super::refusal(&parameter.argument, why))?;
        let refuse = |why| {
            Err(Error::invalid(format!("{} goes into a path, so it {why}.", parameter.argument)))
        };
        // Many servers and proxies decode a path before they route it, and some do so twice.
        let twice = decoded(&decoded(&written));
        let segments = Vec::from_iter(twice.split(['/', '\\']));
        if segments.iter().any(|it| matches!(it.split(';').next(), Some("." | "..")))
            || segments.contains(&"")
        {
            return refuse("cannot be empty, . or .., nor have a part that is");
        }
        if segments.len() > 1 && !parameter.has_slashes && !takes_slashes {
            return refuse("cannot hold a slash, unless an operator sets encoded_slashes");
        }
        // The host lets a read use such a method only at a listed path, and these could lead to another.
        let is_listed_read =
            is_read && !matches!(binding.method.as_str(), "GET" | "HEAD" | "QUERY");
        let is_risky = |c: char| c < '\u{10}' || matches!(c, ';' | '/' | '\\' | '%' | '?' | '#');
        if is_listed_read && decoded(&written).contains(is_risky) {
            return refuse("cannot hold ; / \\ % ? # or a control character in this read");
        }
        path += &written;
    }

    // As a server that decodes first would see it.
    let whole = decoded(&path).to_lowercase();
    let is_spelt = |rival: &&String| {
        let (globs, segments) = (globs(&rival.to_lowercase()), Vec::from_iter(whole.split('/')));
        globs.len() == segments.len()
            && globs.iter().zip(segments).all(|(glob, it)| matches(glob, it))
    };
    match binding.rivals.iter().find(is_spelt) {
        Some(rival) => Err(Error::invalid(format!(
            "These arguments spell {rival}, which is another operation."
        ))),
        None => Ok(path),
    }
}
