//! Imports an OpenAPI document. Each operation becomes a capability (an operation that agents can
//! call), or is reported as skipped with the reason.

mod argument_names;
mod arguments;
mod body;
mod document;
mod error;
mod extension;
mod files;
mod parse;
mod responses;
mod schema;
mod security;
mod swagger;

use std::collections::{BTreeMap, BTreeSet};

use purser_sdk::Error;
use purser_sdk::bridge::{Capability, Class, Imported, Options, matches};
use serde_json::{Value, json};

use self::argument_names::ArgumentNames;
use self::arguments::Arguments;
use self::document::{Document, absolute, entries, items, server_urls, text_of};
use self::error::{ExtensionError, Unsupported};
use self::extension::Extension;
use self::security::Security;
use crate::binding::{Binding, Location, globs, template_parts};

const METHODS: [&str; 9] =
    ["get", "head", "query", "post", "put", "patch", "delete", "options", "trace"];
/// An OpenAPI document never says how long the upstream remembers an idempotency key, so a short
/// time is assumed.
const KEY_LIFETIME_SECS: u64 = 3_600;
const MAX_DESCRIPTION: usize = 4_000;

struct Operation<'a> {
    name: String,
    /// The HTTP method, in upper case.
    method: String,
    path: &'a str,
    /// The path's segments, with `*` for each parameter.
    globs: Vec<String>,
    /// The Path Item Object, which holds what all operations at this path share.
    path_item: &'a Value,
    /// The Operation Object.
    definition: &'a Value,
}

/// What the import of every operation shares.
struct Service<'a> {
    document: &'a Document,
    options: &'a Options,
    server: String,
    security: Security,
    operations_by_method: BTreeMap<&'a str, Vec<&'a Operation<'a>>>,
}

pub(crate) fn import(bytes: Option<Vec<u8>>, options: &Options) -> purser_sdk::Result<Imported> {
    let bytes =
        bytes.ok_or_else(|| Error::invalid("pass the OpenAPI document as --openapi SPEC"))?;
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
        .map(|key| text_of(&document.dereference(&root["info"]).unwrap_or(&Value::Null)[key]));
    for (name, _) in entries(&root["webhooks"]) {
        imported.offer(options, name, &[], |_| Err(Unsupported::Webhook.to_string()));
    }

    let chosen =
        operations.iter().filter(|operation| options.chooses(&operation.name, &operation.tags()));
    let chosen: Vec<_> = chosen.collect();
    let operation_server = || chosen.iter().find_map(|operation| operation.servers().next());
    let mut service = Service {
        document,
        options,
        server: server_urls(&root["servers"]).next().or_else(operation_server).unwrap_or_default(),
        security: Security::choose(
            document,
            options,
            &Vec::from_iter(chosen.iter().map(|operation| operation.definition)),
        ),
        operations_by_method: BTreeMap::new(),
    };
    for operation in &operations {
        service.operations_by_method.entry(&operation.method).or_default().push(operation);
    }
    let mut read_posts = BTreeSet::new();
    for operation in &operations {
        let mut accepted_notes = Vec::new();
        imported.offer(options, &operation.name, &operation.tags(), |name| {
            let mut notes = Vec::new();
            let capability =
                service.capability(operation, &mut notes).map_err(|why| why.to_string())?;
            let is_named_as_read = options.is_read(name);
            match (operation.method.as_str(), is_named_as_read || capability.class == Class::Read) {
                ("GET" | "HEAD" | "QUERY", _) | (_, false) => {}
                ("POST", true) => {
                    let segments = operation
                        .globs
                        .iter()
                        .map(|glob| if glob.contains('*') { "*" } else { glob });
                    read_posts.insert(Vec::from_iter(segments).join("/"));
                }
                _ if is_named_as_read => return Err(Unsupported::CannotBeRead.to_string()),
                _ => return Err(Unsupported::from(ExtensionError::CannotBeRead).to_string()),
            }
            // The notes are about a write, so they do not apply to what `--read` makes a read.
            if !is_named_as_read {
                accepted_notes = notes;
            }
            Ok(capability)
        });
        for note in accepted_notes {
            imported.skip(&format!("{} of {}", extension::KEY, operation.name), &note);
        }
    }
    files::offer_download(&mut imported);
    let credentials = service.security.credentials();
    let mut origin = json!({
        "url": absolute(&service.server, options.source.as_deref()),
        "setting": "base_url",
        "credential": credentials.first(),
        "read_posts": read_posts,
    });
    if credentials.len() > 1 {
        origin["extra_credentials"] = json!(credentials[1..]);
    }
    imported.origin = Some(origin);
    Ok(imported)
}

/// Lists the document's operations under unique names, and records unreadable ones as skipped.
fn operations<'a>(
    document: &'a Document,
    imported: &mut Imported,
) -> Result<Vec<Operation<'a>>, Unsupported> {
    let mut found = Vec::new();
    let mut names = BTreeSet::new();
    for (path, declared) in entries(document.dereference(&document.root["paths"])?)
        .filter(|(key, _)| !key.starts_with("x-"))
    {
        if !path.starts_with('/') {
            imported.skip(
                path,
                "this key of `paths` does not start with a slash; is it indented too little?",
            );
            continue;
        }
        let Ok(resolved) =
            document.dereference(declared).inspect_err(|why| imported.skip(path, &why.to_string()))
        else {
            continue;
        };
        // Some documents tell two operations at one path apart by a fragment.
        let path = path.split('#').next().unwrap_or_default();
        let inline = entries(declared).filter(|(key, _)| resolved.get(key).is_none());
        let path_item = if declared.get("parameters").is_some() { declared } else { resolved };
        let standard = entries(resolved).chain(inline);
        let standard = standard
            .filter(|(key, _)| METHODS.iter().any(|method| method.eq_ignore_ascii_case(key)));
        for (key, definition) in standard.chain(entries(&resolved["additionalOperations"])) {
            let method = key.to_ascii_uppercase();
            let lower = key.to_ascii_lowercase();
            let words =
                path.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
            let generated_name = Vec::from_iter(std::iter::once(&lower[..]).chain(words)).join("_");
            let Ok(definition) = document
                .dereference(definition)
                .inspect_err(|why| imported.skip(&generated_name, &why.to_string()))
            else {
                continue;
            };
            let id = Some(text_of(&definition["operationId"])).filter(|id| !id.is_empty());
            let id = id.unwrap_or_else(|| generated_name.clone());
            // Two operations may have one id, though they should not.
            let numbered = (2_u32..).map(|number| format!("{id}_{generated_name}_{number}"));
            let candidates =
                [id.clone(), format!("{id}_{lower}"), format!("{id}_{generated_name}")];
            let mut candidates = candidates.into_iter().chain(numbered);
            let name = candidates.find(|name| names.insert(name.clone())).unwrap_or_default();
            found.push(Operation { name, method, path, globs: globs(path), path_item, definition });
        }
    }
    Ok(found)
}

impl Operation<'_> {
    fn tags(&self) -> Vec<&str> {
        items(&self.definition["tags"]).filter_map(Value::as_str).collect()
    }

    /// Returns the servers that the operation or its path declares in place of the document's.
    fn servers(&self) -> impl Iterator<Item = String> {
        server_urls(self.definition.get("servers").unwrap_or(&self.path_item["servers"]))
    }

    /// Returns true if some argument values would turn this path into `other`'s, as `me` turns
    /// `/users/{id}` into `/users/me`.
    fn may_match(&self, other: &Self, has_slashes: bool) -> bool {
        let ours = &self.globs;
        let theirs = &other.globs;
        let is_narrower = |ours: &String, theirs: &String| {
            ours != theirs && ours.contains('*') && matches(ours, theirs)
        };
        let overlaps = |(ours, theirs): (&String, &String)| {
            ours == theirs || is_narrower(ours, theirs) || is_narrower(theirs, ours)
        };
        if theirs.len() > ours.len() {
            let fixed_prefix = ours.iter().take_while(|glob| !glob.contains('*'));
            return has_slashes && fixed_prefix.zip(theirs).all(overlaps);
        }
        ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(overlaps)
            && ours.iter().zip(theirs).any(|(ours, theirs)| is_narrower(ours, theirs))
    }
}

impl Service<'_> {
    /// Adds to `notes` whatever in the operation's `x-purser` is not taken as it was written.
    fn capability(
        &self,
        operation: &Operation,
        notes: &mut Vec<String>,
    ) -> Result<Capability, Unsupported> {
        let Operation { path, definition, .. } = *operation;
        let method = operation.method.as_str();
        if matches!(method, "OPTIONS" | "TRACE" | "CONNECT") {
            return Err(Unsupported::Method(method.into()));
        }
        if let Some(why) = definition[swagger::UNSUPPORTED].as_str() {
            return Err(Unsupported::Unconverted(why.into()));
        }
        if !path.starts_with('/') || operation.globs.iter().any(|glob| glob == "..") {
            return Err(Unsupported::OutsideBase(path.into()));
        }
        if let Some(other) =
            operation.servers().next().filter(|_| operation.servers().all(|url| url != self.server))
        {
            return Err(Unsupported::OtherServer(other));
        }
        self.security.check_supported(self.document, definition)?;
        let arguments = self.arguments(operation)?;
        let described = responses::read(self.document, &definition["responses"], method);
        let (args_schema, takes_nulls) = arguments.schema();
        let Arguments { parameters, body, mut headers, key_header, key_length, .. } = arguments;
        headers.extend(described.accept.map(|media_type| ("Accept".into(), media_type)));
        let has_slashes = parameters.iter().any(|parameter| parameter.has_slashes);
        let conflicting_paths = self.operations_by_method[method]
            .iter()
            .filter(|other| operation.may_match(other, has_slashes));
        let conflicting_paths = conflicting_paths.map(|other| other.path.to_owned()).collect();
        let is_keyed = self.options.trust_hints && key_header.is_some();
        let binding = Binding {
            method: method.to_owned(),
            path: path.into(),
            conflicting_paths,
            parameters,
            body,
            headers,
            key_header,
            key_length,
            takes_nulls,
            responses: described.responses,
            downloads_url: false,
        };

        let mut capability = Capability::new(args_schema.clone(), &binding);
        let deprecated = if definition["deprecated"] == true { "It is deprecated." } else { "" };
        let text = |key: &str| {
            let text =
                self.document.dereference(definition.get(key).unwrap_or(&operation.path_item[key]));
            text.map(text_of).unwrap_or_default()
        };
        let description = format!("{:.MAX_DESCRIPTION$}", text("description"));
        let parts =
            [&text("summary")[..], &description, &format!("{} {path}", binding.method), deprecated];
        capability.description =
            Vec::from_iter(parts.into_iter().map(str::trim).filter(|part| !part.is_empty()))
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
        if operation.path_item.get(extension::KEY).is_some() {
            return Err(ExtensionError::OnPath.into());
        }
        let mut is_vouched_read = false;
        if let Some(proposal) = definition.get(extension::KEY) {
            let proposal = self.document.dereference(proposal)?;
            is_vouched_read = self.options.trust_hints && proposal["risk"] == "read";
            let extension = Extension {
                names: ArgumentNames { args_schema: &args_schema, binding: &binding },
                trust_hints: self.options.trust_hints,
                capability: &mut capability,
                notes,
            };
            extension.apply(proposal)?;
        }
        // The service may fetch a URL that it is given, and so carry data to that host.
        if capability.class == Class::Read && !is_vouched_read && capability.takes_url() {
            capability.class = Class::Fetch;
            capability.keyed_for = Some(KEY_LIFETIME_SECS);
        }
        Ok(capability)
    }

    fn arguments(&self, operation: &Operation) -> Result<Arguments, Unsupported> {
        let document = self.document;
        let mut parameters = Vec::<&Value>::new();
        // An operation's parameter overrides its path's parameter of the same name and location.
        let shared = items(document.dereference(&operation.path_item["parameters"])?);
        for parameter in
            shared.chain(items(document.dereference(&operation.definition["parameters"])?))
        {
            let parameter = document.dereference(parameter)?;
            parameters.retain(|earlier| {
                (&earlier["name"], &earlier["in"]) != (&parameter["name"], &parameter["in"])
            });
            parameters.push(parameter);
        }
        parameters.sort_by_key(|parameter| parameter["in"] != "path");
        let mut arguments = Arguments::default();
        for parameter in parameters {
            arguments.add_parameter(document, parameter, &self.security, self.options)?;
        }
        let is_described = |name: &&str| {
            arguments
                .parameters
                .iter()
                .any(|parameter| parameter.location == Location::Path && parameter.name == *name)
        };
        if let Some(name) = template_parts(operation.path)
            .filter_map(|(_, name)| name)
            .find(|name| !is_described(name))
        {
            return Err(Unsupported::UndescribedParameter(name.into()));
        }
        let body = document.dereference(&operation.definition["requestBody"])?;
        match operation.method.as_str() {
            "GET" | "HEAD" if body["required"] == true => return Err(Unsupported::ReadWithBody),
            "GET" | "HEAD" => {}
            _ => arguments.add_body(document, body)?,
        }
        Ok(arguments)
    }
}
