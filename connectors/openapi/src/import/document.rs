//! The description as a whole: its files, following its references, and where its service is.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::percent_decode_str;
use purser_sdk::bridge::{File, Options};
use serde_json::Value;

use super::error::{FileError, Unsupported};
use super::parse::parse;
pub(crate) use crate::call::styles::text as text_of;

const MAX_HOPS: usize = 32;
/// Below these keys, a key is a name that the author chose, and no keyword.
const MAPS_OF_NAMES: [&str; 10] = [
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
const DATA: [&str; 5] = ["example", "examples", "default", "enum", "const"];

/// Every reference in it has been rewritten as `FILE#POINTER`. `FILE` is a URL, or a path from the main
/// file's folder, or empty for the main file.
pub(crate) struct Document {
    pub(crate) root: Value,
    others: BTreeMap<String, Result<Value, FileError>>,
    /// The files that it refers to and the host has yet to supply.
    pub(crate) missing: BTreeSet<String>,
}

impl Document {
    pub(crate) fn read(bytes: &[u8], options: &Options) -> Result<Self, FileError> {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let mut root = parse(text.ok_or(FileError::NotText)?)?;
        let version = text_of(&root["openapi"]);
        match (version.split('.').take(2).collect::<Vec<_>>().as_slice(), root.get("swagger")) {
            (["3", "0" | "1" | "2"], _) => {}
            (_, Some(_)) => return Err(FileError::Swagger),
            ([""], _) => return Err(FileError::NoVersion),
            _ => return Err(FileError::OtherVersion(version.clone())),
        }
        let source = options.source.as_deref().unwrap_or_default();
        let main = source.split('?').next().and_then(|it| it.rsplit(['/', '\\']).next());
        let mut references = References { main: main.unwrap_or_default(), files: BTreeSet::new() };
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
        Ok(Self { root, others, missing })
    }

    /// What one `$ref` names.
    pub(crate) fn target(&self, reference: &str) -> Result<&Value, Unsupported> {
        self.target_within(reference, MAX_HOPS)
    }

    fn target_within(&self, reference: &str, hops: usize) -> Result<&Value, Unsupported> {
        let hops = hops.checked_sub(1).ok_or(Unsupported::CircularReference)?;
        let (file, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let absent = || Unsupported::DanglingReference(reference.trim_end_matches('#').into());
        let mut node = match self.others.get(file) {
            _ if file.is_empty() => &self.root,
            Some(Ok(node)) => node,
            Some(Err(why)) => {
                return Err(Unsupported::UnreadableFile {
                    file: file.into(),
                    cause: why.to_string(),
                });
            }
            None => return Err(absent()),
        };
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return anchored(node, &fragment).ok_or_else(absent);
        }
        for step in fragment.split('/').skip(1).map(|key| format!("/{key}")) {
            // The way there may itself lead through a reference.
            if let (None, Some(reference)) = (node.pointer(&step), node["$ref"].as_str()) {
                node = self.target_within(reference, hops)?;
            }
            node = node.pointer(&step).ok_or_else(absent)?;
        }
        Ok(node)
    }

    /// The node itself, or where its references end.
    pub(crate) fn follow<'a>(&'a self, mut node: &'a Value) -> Result<&'a Value, Unsupported> {
        for _ in 0..MAX_HOPS {
            let Some(reference) = node["$ref"].as_str() else { return Ok(node) };
            node = self.target(reference)?;
        }
        Err(Unsupported::CircularReference)
    }
}

fn anchored<'a>(node: &'a Value, anchor: &str) -> Option<&'a Value> {
    let mut children = items(node).chain(entries(node).map(|(_, child)| child));
    (node["$anchor"] == anchor)
        .then_some(node)
        .or_else(|| children.find_map(|it| anchored(it, anchor)))
}

struct References<'a> {
    /// The main file's own name.
    main: &'a str,
    /// The other files that have been referred to.
    files: BTreeSet<String>,
}

impl References<'_> {
    /// `node` stands under `key` in `file`. A file that only an extension refers to, such as a code
    /// sample, is not `needed`.
    fn rewrite(&mut self, node: &mut Value, file: &str, key: &str, is_needed: bool) {
        match node {
            Value::Array(list) => {
                list.iter_mut().for_each(|it| self.rewrite(it, file, "", is_needed))
            }
            Value::Object(fields) => {
                let holds_names =
                    MAPS_OF_NAMES.contains(&key) || (key.is_empty() && !file.is_empty());
                for (name, child) in fields {
                    match child {
                        Value::String(reference) if name == "$ref" => {
                            *reference = self.resolve(reference, file, is_needed)
                        }
                        _ if holds_names => self.rewrite(child, file, name, is_needed),
                        _ if DATA.contains(&name.as_str()) => {}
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
            _ => join(file, &percent_decode_str(path).decode_utf8_lossy()),
        };
        let target = if target == self.main { String::new() } else { target };
        self.files.extend((is_needed && !target.is_empty()).then(|| target.clone()));
        format!("{target}#{fragment}")
    }
}

/// `path` as seen from `file`, with the `.` and `..` that can be taken out.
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

/// `yes` and `no` stay words in YAML 1.2, and must not be taken for absent.
pub(crate) fn flag(node: &Value, name: &'static str) -> Result<Option<bool>, Unsupported> {
    match &node[name] {
        Value::Null => Ok(None),
        value => value
            .as_bool()
            .map(Some)
            .ok_or_else(|| Unsupported::NotBoolean { name, value: value.clone() }),
    }
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(crate) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The URL of each of a list of servers, with its variables at their defaults.
pub(crate) fn server_urls(servers: &Value) -> impl Iterator<Item = String> {
    items(servers).map(|server| {
        let fill = |url: String, (name, variable): (&String, &Value)| {
            url.replace(&format!("{{{name}}}"), &text_of(&variable["default"]))
        };
        // YAML makes 1.1 of an unquoted 1.10. Such a variable is left open, so the operator has to give the URL.
        let url = entries(&server["variables"])
            .filter(|(_, it)| !it["default"].is_f64())
            .fold(text_of(&server["url"]), fill);
        url.trim_end_matches('/').to_owned()
    })
}

/// Makes a server's URL absolute, if it is not, by where the description came from.
pub(crate) fn absolute(url: &str, source: Option<&str>) -> Option<String> {
    let is_whole = |url: &&str| url.starts_with("https://") || url.starts_with("http://");
    if url.contains("://") || url.contains('{') {
        return Some(url).filter(|url| is_whole(url) && !url.contains('{')).map(str::to_owned);
    }
    let (scheme, rest) = source.filter(is_whole)?.split(['?', '#']).next()?.split_once("://")?;
    let (host, folder) =
        (rest.split('/').next()?, rest.rsplit_once('/').map_or(rest, |(it, _)| it));
    Some(match url {
        _ if url.starts_with("//") => format!("{scheme}:{url}"),
        _ if url.is_empty() || url.starts_with('/') => format!("{scheme}://{host}{url}"),
        _ => format!("{scheme}://{folder}/{url}"),
    })
}
