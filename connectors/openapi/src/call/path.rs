//! Substitutes arguments into a path template, and refuses any that would make the request reach
//! another operation.

use purser_sdk::bridge::matches;
use purser_sdk::{Error, Result};
use serde_json::{Map, Value};

use super::styles::{self, decoded};
use crate::ENCODED_SLASHES;
use crate::binding::{Binding, Location, globs, template_parts};

pub(crate) fn fill(binding: &Binding, args: &Map<String, Value>, is_read: bool) -> Result<String> {
    let allows_slashes = purser_sdk::setting(ENCODED_SLASHES).is_some_and(|value| value == "true");
    let mut path = String::new();
    for (text, name) in template_parts(&binding.path) {
        path += text;
        let mut parameters =
            binding.parameters.iter().filter(|parameter| parameter.location == Location::Path);
        let Some(parameter) = parameters.find(|parameter| Some(&parameter.name[..]) == name) else {
            continue;
        };
        let value = args.get(&parameter.argument).unwrap_or(&Value::Null);
        let encoded = styles::in_path(&parameter.name, value, parameter.encoding)
            .map_err(|why| super::invalid_argument(&parameter.argument, why))?;
        let refuse = |why| {
            Err(Error::invalid(format!("{} goes into a path, so it {why}.", parameter.argument)))
        };
        // Many servers and proxies decode a path before they route it, and some do so twice.
        let decoded_twice = decoded(&decoded(&encoded));
        let segments = Vec::from_iter(decoded_twice.split(['/', '\\']));
        if segments.iter().any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
            || segments.contains(&"")
        {
            return refuse("cannot be empty, . or .., nor have a part that is");
        }
        if segments.len() > 1 && !parameter.has_slashes && !allows_slashes {
            return refuse("cannot hold a slash, unless an operator sets encoded_slashes");
        }
        // Purser lets a read use a method such as POST only at a granted path, and these characters
        // could lead to a different one.
        let is_listed_read =
            is_read && !matches!(binding.method.as_str(), "GET" | "HEAD" | "QUERY");
        let is_risky = |c: char| c < '\u{10}' || matches!(c, ';' | '/' | '\\' | '%' | '?' | '#');
        if is_listed_read && decoded(&encoded).contains(is_risky) {
            return refuse("cannot hold ; / \\ % ? # or a control character in this read");
        }
        path += &encoded;
    }

    // Compare the path as a server that decodes it before routing would see it.
    let decoded_path = decoded(&path).to_lowercase();
    let is_matched = |template: &&String| {
        let globs = globs(&template.to_lowercase());
        let segments = Vec::from_iter(decoded_path.split('/'));
        globs.len() == segments.len()
            && globs.iter().zip(segments).all(|(glob, segment)| matches(glob, segment))
    };
    match binding.conflicting_paths.iter().find(is_matched) {
        Some(template) => Err(Error::invalid(format!(
            "These arguments spell {template}, which is another operation."
        ))),
        None => Ok(path),
    }
}
