//! Translates a name in `x-purser` (an operation's proposal for its line in purser.toml) to the
//! argument that an agent passes. They differ if a parameter was renamed to avoid a clash, or if the
//! whole request body became one argument.

use serde_json::Value;

use super::document::{entries, items};
use super::error::ExtensionError;
use crate::binding::Binding;

pub(super) struct ArgumentNames<'a> {
    pub(super) args_schema: &'a Value,
    pub(super) binding: &'a Binding,
}

impl ArgumentNames<'_> {
    /// Returns every argument that `name` may mean, as a name or a JSON pointer. The list is never
    /// empty, and an argument of that very name comes first. `key` is for the error.
    pub(super) fn all(&self, key: &str, name: &str) -> Result<Vec<String>, ExtensionError> {
        let is_pointer = name.starts_with('/');
        let pointer = if is_pointer { name.to_owned() } else { format!("/{}", escape(name)) };
        let path = Vec::from_iter(pointer.split('/').skip(1).map(unescape));
        let mut found = Vec::new();
        if lists(self.args_schema, &path) {
            found.push(name.to_owned());
        }
        // A pointer into an argument is exact, so that an author can choose between two meanings.
        if found.is_empty() || !is_pointer {
            let renamed = self
                .binding
                .parameters
                .iter()
                .filter(|parameter| parameter.name == name && parameter.argument != name);
            found.extend(renamed.map(|parameter| parameter.argument.clone()));
            let body = self.binding.body.as_ref().and_then(|body| body.argument.as_deref());
            let body = body.filter(|body| lists(&self.args_schema["properties"][*body], &path));
            found.extend(body.map(|body| format!("/{body}{pointer}")));
        }
        if found.is_empty() {
            let known = entries(&self.args_schema["properties"]).map(|(name, _)| name.as_str());
            return Err(ExtensionError::UnknownArgument {
                key: key.to_owned(),
                name: name.to_owned(),
                known: Vec::from_iter(known).join(", "),
            });
        }
        Ok(found)
    }

    /// Returns the closest meaning of `name`, such as a path's `id` and not the body's copy of it.
    pub(super) fn first(&self, key: &str, name: &str) -> Result<String, ExtensionError> {
        Ok(self.all(key, name)?.swap_remove(0))
    }

    /// Returns the meaning of `name`, and fails if it has several.
    pub(super) fn only(&self, key: &str, name: &str) -> Result<String, ExtensionError> {
        match &self.all(key, name)?[..] {
            [only] => Ok(only.clone()),
            several => Err(ExtensionError::AmbiguousArgument {
                key: key.to_owned(),
                meanings: several.join(" or "),
            }),
        }
    }

    /// Returns the top-level argument that a name or a JSON pointer is in.
    pub(super) fn argument_of(name: &str) -> String {
        let first = name.strip_prefix('/').and_then(|path| path.split('/').next());
        first.map_or_else(|| name.to_owned(), unescape)
    }
}

fn escape(name: &str) -> String {
    name.replace('~', "~0").replace('/', "~1")
}

fn unescape(part: &str) -> String {
    part.replace("~1", "/").replace("~0", "~")
}

/// Returns true if the schema lists the path's first part, and allows the rest.
fn lists(schema: &Value, path: &[String]) -> bool {
    let Some((first, rest)) = path.split_first() else { return true };
    let is_item = first == "*" || first.parse::<usize>().is_ok();
    let item = schema.get("items").filter(|_| is_item);
    let child = schema["properties"].get(first).or(item);
    child.is_some_and(|child| lists(child, rest) || is_undescribed(child))
        || items(&schema["anyOf"]).any(|branch| lists(branch, path))
}

/// Returns true if a value may have parts, and the schema does not say which.
fn is_undescribed(schema: &Value) -> bool {
    ["properties", "items", "anyOf"].iter().all(|keyword| schema.get(keyword).is_none())
        && schema["type"].as_str().is_none_or(|kind| matches!(kind, "object" | "array"))
}
