//! From a description to capabilities. An operation is imported, or listed with the reason why not.

mod arguments;
mod body;
mod document;
mod error;
mod parse;
mod responses;
mod schema;
mod security;

use std::collections::{BTreeMap, BTreeSet};

use purser_sdk::Error;
use purser_sdk::bridge::{Capability, Class, Imported, Options, matches};
use serde_json::{Value, json};

use self::arguments::Arguments;
use self::document::{Document, absolute, entries, items, server_urls, text_of};
use self::error::Unsupported;
use self::security::Security;
use crate::binding::{Binding, Place, globs, pieces};

const METHODS: [&str; 9] =
    ["get", "head", "query", "post", "put", "patch", "delete", "options", "trace"];
/// A description never says how long its service keeps a key, so little is counted on.
const KEY_LIFETIME_SECS: u64 = 3_600;
const MAX_DESCRIPTION: usize = 4_000;

struct Operation<'a> {
    name: String,
    /// In upper case.
    method: String,
    path: &'a str,
    /// The path's segments.
    globs: Vec<String>,
    /// What the operations at its path share.
    item: &'a Value,
    own: &'a Value,
}

struct Service<'a> {
    document: &'a Document,
    options: &'a Options,
    server: String,
    security: Security,
    /// By method.
    alike: BTreeMap<&'a str, Vec<&'a Operation<'a>>>,
}

pub(crate) fn import(bytes: Option<Vec<u8>>, options: &Options) -> purser_sdk::Result<Imported> {
    let bytes = bytes.ok_or_else(|| Error::invalid("name its description with --openapi SPEC"))?;
    let document =
        &Document::read(&bytes, options).map_err(|why| Error::invalid(why.to_string()))?;
    let mut imported = Imported::default();
    if !document.missing.is_empty() {
        imported.needs.clone_from(&document.missing);
        return Ok(imported);
    }
    let root = &document.root;
    let operations =
        operations(document, &mut imported).map_err(|why| Error::invalid(why.to_string()))?;
    [imported.summary, imported.version] = ["title", "version"]
        .map(|key| text_of(&document.follow(&root["info"]).unwrap_or(&Value::Null)[key]));
    for (name, _) in entries(&root["webhooks"]) {
        imported
            .offer(options, name, &[], |_| Err("it is a webhook, which the service sends".into()));
    }

    let chosen = operations.iter().filter(|it| options.chooses(&it.name, &it.tags()));
    let chosen: Vec<_> = chosen.collect();
    let of_operations = || chosen.iter().find_map(|it| it.servers().next());
    let mut service = Service {
        document,
        options,
        server: server_urls(&root["servers"]).next().or_else(of_operations).unwrap_or_default(),
        security: Security::of(document, options, &Vec::from_iter(chosen.iter().map(|it| it.own))),
        alike: BTreeMap::new(),
    };
    for operation in &operations {
        service.alike.entry(&operation.method).or_default().push(operation);
    }
    let mut read_posts = BTreeSet::new();
    for operation in &operations {
        imported.offer(options, &operation.name, &operation.tags(), |name| {
            let capability = service.capability(operation).map_err(|why| why.to_string())?;
            match (operation.method.as_str(), options.is_read(name)) {
                ("GET" | "HEAD" | "QUERY", _) | (_, false) => {}
                ("POST", true) => {
                    let segments =
                        operation.globs.iter().map(|it| if it.contains('*') { "*" } else { it });
                    read_posts.insert(Vec::from_iter(segments).join("/"));
                }
                _ => {
                    return Err(
                        "--read names it, and only a GET, HEAD, QUERY or POST can be a read".into(),
                    );
                }
            }
            Ok(capability)
        });
    }
    imported.origin = Some(json!({
        "url": absolute(&service.server, options.source.as_deref()),
        "setting": "base_url",
        "credential": service.security.credential(options),
        "read_posts": read_posts,
    }));
    Ok(imported)
}

fn operations<'a>(
    document: &'a Document,
    imported: &mut Imported,
) -> Result<Vec<Operation<'a>>, Unsupported> {
    let (mut found, mut names) = (Vec::new(), BTreeSet::new());
    for (path, written) in
        entries(document.follow(&document.root["paths"])?).filter(|(key, _)| !key.starts_with("x-"))
    {
        if !path.starts_with('/') {
            imported.skip(path, "it stands among the paths, and does not start with a slash; is it indented too little?");
            continue;
        }
        let Ok(referred) =
            document.follow(written).inspect_err(|why| imported.skip(path, &why.to_string()))
        else {
            continue;
        };
        // Some descriptions tell two operations at one path apart by a fragment.
        let path = path.split('#').next().unwrap_or_default();
        let beside = entries(written).filter(|(key, _)| referred.get(key).is_none());
        let item = if written.get("parameters").is_some() { written } else { referred };
        let standard = entries(referred).chain(beside);
        let standard =
            standard.filter(|(key, _)| METHODS.iter().any(|it| it.eq_ignore_ascii_case(key)));
        for (key, own) in standard.chain(entries(&referred["additionalOperations"])) {
            let (method, lower) = (key.to_ascii_uppercase(), key.to_ascii_lowercase());
            let words =
                path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
            let made_up = Vec::from_iter(std::iter::once(&lower[..]).chain(words)).join("_");
            let Ok(own) =
                document.follow(own).inspect_err(|why| imported.skip(&made_up, &why.to_string()))
            else {
                continue;
            };
            let id = Some(text_of(&own["operationId"])).filter(|it| !it.is_empty());
            let id = id.unwrap_or_else(|| made_up.clone());
            // Two operations may have one id, though they should not.
            let numbered = (2_u32..).map(|number| format!("{id}_{made_up}_{number}"));
            let candidates = [id.clone(), format!("{id}_{lower}"), format!("{id}_{made_up}")];
            let mut candidates = candidates.into_iter().chain(numbered);
            let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
            found.push(Operation { name, method, path, globs: globs(path), item, own });
        }
    }
    Ok(found)
}

impl Operation<'_> {
    fn tags(&self) -> Vec<&str> {
        items(&self.own["tags"]).filter_map(Value::as_str).collect()
    }

    /// Its own, if it has any.
    fn servers(&self) -> impl Iterator<Item = String> {
        server_urls(self.own.get("servers").unwrap_or(&self.item["servers"]))
    }

    /// Whether some arguments would make this path one that `other` has fixed text in.
    fn may_spell(&self, other: &Self, has_slashes: bool) -> bool {
        let (own, theirs) = (&self.globs, &other.globs);
        let is_narrower = |own: &String, theirs: &String| {
            own != theirs && own.contains('*') && matches(own, theirs)
        };
        let overlaps = |(own, theirs): (&String, &String)| {
            own == theirs || is_narrower(own, theirs) || is_narrower(theirs, own)
        };
        if theirs.len() > own.len() {
            let up_to_a_parameter = own.iter().take_while(|it| !it.contains('*'));
            return has_slashes && up_to_a_parameter.zip(theirs).all(overlaps);
        }
        own.len() == theirs.len()
            && own.iter().zip(theirs).all(overlaps)
            && own.iter().zip(theirs).any(|(own, theirs)| is_narrower(own, theirs))
    }
}

impl Service<'_> {
    fn capability(&self, operation: &Operation) -> Result<Capability, Unsupported> {
        let Operation { path, own, .. } = *operation;
        let method = operation.method.as_str();
        if matches!(method, "OPTIONS" | "TRACE" | "CONNECT") {
            return Err(Unsupported::Method(method.into()));
        }
        if !path.starts_with('/') || operation.globs.iter().any(|it| it == "..") {
            return Err(Unsupported::OutsideBase(path.into()));
        }
        if let Some(other) =
            operation.servers().next().filter(|_| operation.servers().all(|it| it != self.server))
        {
            return Err(Unsupported::OtherServer(other));
        }
        self.security.admit(self.document, own)?;
        let arguments = self.arguments(operation)?;
        let described = responses::read(self.document, &own["responses"], method)?;
        let (args_schema, takes_nulls) = arguments.schema();
        let Arguments { parameters, body, mut headers, key_header, key_length, .. } = arguments;
        headers.extend(described.accept.map(|media_type| ("Accept".into(), media_type)));
        let has_slashes = parameters.iter().any(|it| it.has_slashes);
        let rivals = self.alike[method].iter().filter(|it| operation.may_spell(it, has_slashes));
        let rivals = rivals.map(|it| it.path.to_owned()).collect();
        let is_keyed = self.options.trust_hints && key_header.is_some();
        let binding = Binding {
            method: method.to_owned(),
            path: path.into(),
            rivals,
            parameters,
            body,
            headers,
            key_header,
            key_length,
            takes_nulls,
            responses: described.responses,
        };

        let mut capability = Capability::new(args_schema, &binding);
        let deprecated = if own["deprecated"] == true { "It is deprecated." } else { "" };
        let text = |key: &str| {
            let text = self.document.follow(own.get(key).unwrap_or(&operation.item[key]));
            text.map(text_of).unwrap_or_default()
        };
        let description = format!("{:.MAX_DESCRIPTION$}", text("description"));
        let parts =
            [&text("summary")[..], &description, &format!("{} {path}", binding.method), deprecated];
        capability.description =
            Vec::from_iter(parts.into_iter().map(str::trim).filter(|it| !it.is_empty()))
                .join("\n\n");
        capability.keywords = operation.tags().into_iter().map(str::to_owned).collect();
        capability.result_schema = described.schema;
        capability.idempotent = matches!(method, "PUT" | "DELETE");
        capability.keyed_for = is_keyed.then_some(KEY_LIFETIME_SECS);
        capability.class = match method {
            "GET" | "HEAD" | "QUERY" => Class::Read,
            "POST" | "PUT" | "PATCH" if self.options.trust_hints => Class::Write,
            _ => Class::Destructive,
        };
        Ok(capability)
    }

    fn arguments(&self, operation: &Operation) -> Result<Arguments, Unsupported> {
        let (document, mut parameters) = (self.document, Vec::<&Value>::new());
        // An operation's own take the place of its path's.
        let shared = items(document.follow(&operation.item["parameters"])?);
        for parameter in shared.chain(items(document.follow(&operation.own["parameters"])?)) {
            let parameter = document.follow(parameter)?;
            parameters
                .retain(|it| (&it["name"], &it["in"]) != (&parameter["name"], &parameter["in"]));
            parameters.push(parameter);
        }
        parameters.sort_by_key(|it| it["in"] != "path");
        let mut arguments = Arguments::default();
        for parameter in parameters {
            arguments.add_parameter(document, parameter, &self.security, self.options)?;
        }
        let is_described = |name: &&str| {
            arguments.parameters.iter().any(|it| it.place == Place::Path && it.name == *name)
        };
        if let Some(name) =
            pieces(operation.path).filter_map(|(_, name)| name).find(|it| !is_described(it))
        {
            return Err(Unsupported::UndescribedParameter(name.into()));
        }
        let body = document.follow(&operation.own["requestBody"])?;
        match operation.method.as_str() {
            "GET" | "HEAD" if body["required"] == true => return Err(Unsupported::ReadWithBody),
            "GET" | "HEAD" => {}
            _ => arguments.add_body(document, body)?,
        }
        Ok(arguments)
    }
}
