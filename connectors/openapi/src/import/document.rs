//! Loads an OpenAPI document, which may span several files, and resolves its `$ref`s and servers.

use std::collections::{BTreeMap, BTreeSet};

use purser_sdk::bridge::{File, Options};
use serde_json::Value;

use super::error::{FileError, Unsupported};
use super::parse::parse;
use super::swagger;
use crate::call::styles::decoded;
pub(crate) use crate::call::styles::text as text_of;

/// How many references in a row are followed before they count as a cycle.
const MAX_HOPS: usize = 32;
/// In the objects under these keywords, keys are names that the author chose and not keywords.
const NAME_MAP_KEYWORDS: [&str; 10] = [
    "properties",
    "headers",
    "schemas",
    "$defs",
    "definitions",
    "parameters",
    "responses",
    "requestBodies",
    "securitySchemes",
    "encoding",
];
/// The values of these keywords are data, in which `$ref` is a field like any other.
const DATA_KEYWORDS: [&str; 5] = ["example", "examples", "default", "enum", "const"];

/// A parsed OpenAPI document. Every `$ref` in it has been rewritten as `FILE#POINTER`, where `FILE`
/// is a URL, a path from the main file's folder, or empty for the main file.
pub(crate) struct Document {
    /// The main file. A Swagger 2.0 file has been converted to OpenAPI 3.
    pub(crate) root: Value,
    /// The other files by name, and a converted main file's original under the empty name.
    others: BTreeMap<String, Result<Value, FileError>>,
    /// The referenced files that Purser has not supplied yet.
    pub(crate) missing: BTreeSet<String>,
}

impl Document {
    pub(crate) fn read(bytes: &[u8], options: &Options) -> Result<Self, FileError> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let mut root = parse(text.ok_or(FileError::NotText)?)?;
        let version = text_of(&root["openapi"]);
        let numbers = Vec::from_iter(version.split('.').take(2));
        let is_swagger = match (numbers.as_slice(), text_of(&root["swagger"]).as_str()) {
            (["3", "0" | "1" | "2"], _) => false,
            (_, "2.0" | "2") => true,
            ([""], "") => return Err(FileError::NoVersion),
            ([""], other) => return Err(FileError::OtherSwaggerVersion(other.into())),
            _ => return Err(FileError::OtherVersion(version.clone())),
        };
        let source = options.source.as_deref().unwrap_or_default();
        let main = source.split('?').next().and_then(|path| path.rsplit(['/', '\\']).next());
        let mut references =
            ReferenceRewriter { main: main.unwrap_or_default(), files: BTreeSet::new() };
        references.rewrite(&mut root, "", "", true);
        let others = options.files.iter().map(|(name, file)| {
            let mut parsed = match file {
                File::Text(text) => parse(text),
                File::Error(why) => Err(FileError::Unread(why.clone())),
            };
            parsed.iter_mut().for_each(|value| references.rewrite(value, name, "", true));
            (name.clone(), parsed)
        });
        let others: BTreeMap<_, _> = others.collect();
        let mut missing = references.files;
        missing.retain(|name| !others.contains_key(name));
        let mut document = Self { root, others, missing };
        if is_swagger && document.missing.is_empty() {
            let converted = swagger::convert(&document, source);
            let original = std::mem::replace(&mut document.root, converted);
            document.others.insert(String::new(), Ok(original));
        }
        Ok(document)
    }

    /// Returns the node that one `$ref` points to.
    pub(crate) fn target(&self, reference: &str) -> Result<&Value, Unsupported> {
        self.target_within(reference, MAX_HOPS)
    }

    fn target_within(&self, reference: &str, hops: usize) -> Result<&Value, Unsupported> {
        let hops = hops.checked_sub(1).ok_or(Unsupported::CircularReference)?;
        let (file, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let absent = || Unsupported::DanglingReference(reference.trim_end_matches('#').into());
        let mut node = match self.others.get(file) {
            None if file.is_empty() => &self.root,
            Some(Ok(node)) => node,
            Some(Err(why)) => {
                return Err(Unsupported::UnreadableFile {
                    file: file.into(),
                    cause: why.to_string(),
                });
            }
            None => return Err(absent()),
        };
        let fragment = decoded(fragment);
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return find_anchor(node, &fragment).ok_or_else(absent);
        }
        for step in fragment.split('/').skip(1).map(|key| format!("/{key}")) {
            // A node along the pointer may itself be a reference.
            if let (None, Some(reference)) = (node.pointer(&step), node["$ref"].as_str()) {
                node = self.target_within(reference, hops)?;
            }
            node = node.pointer(&step).ok_or_else(absent)?;
        }
        Ok(node)
    }

    /// Follows a chain of `$ref`s to its end. Any other node is returned unchanged.
    pub(crate) fn dereference<'a>(&'a self, mut node: &'a Value) -> Result<&'a Value, Unsupported> {
        for _ in 0..MAX_HOPS {
            let Some(reference) = node["$ref"].as_str() else { return Ok(node) };
            node = self.target(reference)?;
        }
        Err(Unsupported::CircularReference)
    }
}

fn find_anchor<'a>(node: &'a Value, anchor: &str) -> Option<&'a Value> {
    let mut children = items(node).chain(entries(node).map(|(_, child)| child));
    (node["$anchor"] == anchor)
        .then_some(node)
        .or_else(|| children.find_map(|child| find_anchor(child, anchor)))
}

struct ReferenceRewriter<'a> {
    main: &'a str,
    /// The other files that have been referred to.
    files: BTreeSet<String>,
}

impl ReferenceRewriter<'_> {
    /// Rewrites the references in `node`, which is the value of `key` in `file`. `is_needed` is
    /// false inside an `x-` extension, so that files such as code samples are not requested.
    fn rewrite(&mut self, node: &mut Value, file: &str, key: &str, is_needed: bool) {
        match node {
            Value::Array(list) => {
                list.iter_mut().for_each(|item| self.rewrite(item, file, "", is_needed))
            }
            Value::Object(fields) => {
                let holds_names =
                    NAME_MAP_KEYWORDS.contains(&key) || (key.is_empty() && !file.is_empty());
                for (name, child) in fields {
                    match child {
                        Value::String(reference) if name == "$ref" => {
                            *reference = self.resolve(reference, file, is_needed)
                        }
                        _ if holds_names => self.rewrite(child, file, name, is_needed),
                        _ if DATA_KEYWORDS.contains(&name.as_str()) => {}
                        _ => self.rewrite(child, file, name, is_needed && !name.starts_with("x-")),
                    }
                }
            }
            _ => {}
        }
    }

    fn resolve(&mut self, reference: &str, file: &str, is_needed: bool) -> String {
        let (path, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let target = match path {
            "" => file.to_owned(),
            _ if path.contains("://") => path.to_owned(),
            _ => join(file, &decoded(path)),
        };
        let target = if target == self.main { String::new() } else { target };
        self.files.extend((is_needed && !target.is_empty()).then(|| target.clone()));
        format!("{target}#{fragment}")
    }
}

/// Resolves `path` relative to `file`, removing `.` and `..` where possible.
fn join(file: &str, path: &str) -> String {
    let mut parts = Vec::from_iter(file.split('/'));
    parts.pop();
    if path.starts_with('/') {
        // The scheme and the host of a URL stay.
        parts.truncate(if file.contains("://") { 3 } else { 0 });
        return parts.join("/") + path;
    }
    for part in path.split('/') {
        match part {
            "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            part => parts.push(part),
        }
    }
    parts.join("/")
}

/// Reads an optional boolean. YAML 1.2 parses `yes` and `no` as strings, so any other type is an
/// error and not treated as absent.
pub(crate) fn flag(node: &Value, name: &'static str) -> Result<Option<bool>, Unsupported> {
    match &node[name] {
        Value::Null => Ok(None),
        value => value
            .as_bool()
            .map(Some)
            .ok_or_else(|| Unsupported::NotBoolean { name, value: value.clone() }),
    }
}

/// Iterates over an array's items. Any other value has none.
pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Iterates over an object's entries. Any other value has none.
pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// Returns each server's URL, with its variables replaced by their defaults.
pub(crate) fn server_urls(servers: &Value) -> impl Iterator<Item = String> {
    items(servers).map(|server| {
        let fill = |url: String, (name, variable): (&String, &Value)| {
            url.replace(&format!("{{{name}}}"), &text_of(&variable["default"]))
        };
        // YAML reads an unquoted 1.10 as 1.1. A variable with such a default is left unfilled, so
        // that the operator has to give the URL.
        let url = entries(&server["variables"])
            .filter(|(_, variable)| !variable["default"].is_f64())
            .fold(text_of(&server["url"]), fill);
        url.trim_end_matches('/').to_owned()
    })
}

/// Resolves a server's URL against the document's own. Returns `None` if the result would not be a
/// complete HTTP URL.
pub(crate) fn absolute(url: &str, source: Option<&str>) -> Option<String> {
    let is_http = |url: &&str| url.starts_with("https://") || url.starts_with("http://");
    if url.contains("://") || url.contains('{') {
        return Some(url).filter(|url| is_http(url) && !url.contains('{')).map(str::to_owned);
    }
    let (scheme, rest) = source.filter(is_http)?.split(['?', '#']).next()?.split_once("://")?;
    let host = rest.split('/').next()?;
    let folder = rest.rsplit_once('/').map_or(rest, |(folder, _)| folder);
    Some(match url {
        _ if url.starts_with("//") => format!("{scheme}:{url}"),
        _ if url.is_empty() || url.starts_with('/') => format!("{scheme}://{host}{url}"),
        _ => format!("{scheme}://{folder}/{url}"),
    })
}
