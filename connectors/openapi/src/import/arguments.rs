//! Builds the JSON Schema of the arguments that an agent passes, from an OpenAPI operation's
//! parameters. `body.rs` adds the arguments for the request body.

use purser_sdk::bridge::{Options, offer_nulls};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::document::{Document, entries, flag, items, text_of};
use super::error::Unsupported;
use super::schema;
use super::security::Security;
use crate::binding::{Body, Encoding, Format, Location, Parameter, Style};

/// Headers that Purser sets itself.
const HOST_HEADERS: [&str; 3] = ["content-length", "host", "accept-encoding"];
/// Headers that would change which request is made, or that Purser does not forward.
const FORBIDDEN_HEADERS: [&str; 12] = [
    "range",
    "if-range",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "connection",
    "transfer-encoding",
    "upgrade",
    "keep-alive",
    "proxy-authorization",
];
const IDEMPOTENCY_KEY_HEADERS: [&str; 2] = ["idempotency-key", "x-idempotency-key"];

#[derive(Default)]
pub(crate) struct Arguments {
    pub(super) properties: Map<String, Value>,
    pub(super) required: Vec<String>,
    /// The schema's `dependentRequired`: for each field of an optional body, the fields that must
    /// be given with it.
    pub(super) dependent_required: Map<String, Value>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) body: Option<Body>,
    /// Headers whose value the document fixes.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) key_header: Option<String>,
    pub(crate) key_length: Option<usize>,
}

impl Arguments {
    /// Returns the argument schema, and whether it has the `set_null` argument.
    pub(crate) fn schema(&self) -> (Value, bool) {
        let mut schema =
            json!({"type": "object", "properties": self.properties, "required": self.required});
        if !self.dependent_required.is_empty() {
            schema["dependentRequired"] = json!(self.dependent_required);
        }
        let is_json = self.body.as_ref().is_some_and(|body| body.format == Format::Json);
        let is_body_field = |name: &str| {
            is_json
                && self.parameters.iter().all(|parameter| parameter.argument != name)
                && self.properties[name]["readOnly"] != true
        };
        let takes_nulls = offer_nulls(&mut schema, is_body_field);
        (schema, takes_nulls)
    }

    /// Adds an argument under the first of `names` that is free, and returns that name.
    pub(super) fn add(
        &mut self,
        names: [String; 2],
        schema: Value,
        is_required: bool,
    ) -> Result<String, Unsupported> {
        let name = names.iter().find(|name| !self.properties.contains_key(*name));
        let name = name.ok_or_else(|| Unsupported::NameClash(names[0].clone()))?;
        self.properties.insert(name.clone(), schema);
        self.required.extend(is_required.then(|| name.clone()));
        Ok(name.clone())
    }

    pub(crate) fn add_parameter(
        &mut self,
        document: &Document,
        parameter: &Value,
        security: &Security,
        options: &Options,
    ) -> Result<(), Unsupported> {
        let name = text_of(&parameter["name"]);
        let location = Location::deserialize(&parameter["in"])
            .map_err(|_| Unsupported::UnknownLocation(name.clone()))?;
        let is_required = flag(parameter, "required")? == Some(true) || location == Location::Path;
        let lower = name.to_ascii_lowercase();
        flag(parameter, "explode")?;
        let content = entries(document.dereference(&parameter["content"])?).next();
        let declared = match content {
            Some((_, media)) => &document.dereference(media)?["schema"],
            None => &parameter["schema"],
        };
        let default = default_of(document.dereference(declared)?);
        let credentials = security.credentials();
        let is_credential = |key: &str| {
            let mut names = credentials.iter().filter_map(|credential| credential[key].as_str());
            names.any(|used| used.eq_ignore_ascii_case(&name))
        };
        match (location, lower.as_str()) {
            (Location::Header, _) if options.fixes_header(&name) => return Ok(()),
            (Location::Header, "authorization") => {
                let lacks_credential =
                    is_required && credentials.is_empty() && options.auth.is_none();
                return if lacks_credential { Err(Unsupported::NoCredential) } else { Ok(()) };
            }
            (Location::Header, lower)
                if HOST_HEADERS.contains(&lower) || is_credential("header") =>
            {
                return Ok(());
            }
            (Location::Query, _) if is_credential("parameter") => return Ok(()),
            (Location::Cookie, _) if is_credential("cookie") => return Ok(()),
            (Location::Header, lower) if IDEMPOTENCY_KEY_HEADERS.contains(&lower) => {
                let length = document.dereference(declared)?["maxLength"].as_u64();
                self.key_length = length.and_then(|length| length.try_into().ok());
                self.key_header = Some(name);
                return Ok(());
            }
            (Location::Header, lower) if FORBIDDEN_HEADERS.contains(&lower) => {
                return if is_required { Err(Unsupported::ForbiddenHeader(name)) } else { Ok(()) };
            }
            // These two headers are derived from the body and the responses, unless the document
            // fixes their values.
            (Location::Header, "accept" | "content-type") if default.is_some() || !is_required => {
                self.headers.extend(default.map(|value| (name, text_of(&value))));
                return Ok(());
            }
            (Location::Header, "content-type") => return Ok(()),
            _ => {}
        }

        let encoding = match (content, location) {
            (Some((media_type, _)), _) if Format::parse(media_type) == Some(Format::Json) => {
                Some(Encoding::JSON)
            }
            (_, Location::Path | Location::Header) => encoding_of(parameter, Style::Simple),
            _ => encoding_of(parameter, Style::Form),
        };
        let encoding = encoding.ok_or_else(|| Unsupported::UnknownStyle(name.clone()))?;
        let mut schema = Value::from(schema::for_input(document, declared)?);
        schema::normalise_required(&mut schema);
        if let Some(own) = parameter["description"].as_str().map(schema::shorten) {
            let more = text_of(&schema["description"]);
            schema["description"] =
                if more.starts_with(&own) { more } else { format!("{own} {more}") }.trim().into();
        }
        if encoding.style != Style::Json {
            schema::disallow_null(&mut schema);
            // A parameter with no declared type must not accept an object, whose fields would
            // become query parameters of any name.
            if ["type", "anyOf", "enum", "const"]
                .iter()
                .all(|keyword| schema.get(keyword).is_none())
            {
                let is_nested =
                    encoding.style == Style::DeepObject || location == Location::QueryString;
                let kinds = ["string", "number", "boolean", "array", "object"];
                schema["type"] = json!(kinds[..kinds.len() - usize::from(!is_nested)]);
            }
        }
        // A required parameter must be in the request, so the bridge sends its default.
        let default = default.filter(|_| is_required && location != Location::Path);
        let names = [name.clone(), format!("{name}_{}", text_of(&parameter["in"]))];
        let argument = self.add(names, schema, is_required && default.is_none())?;
        let has_slashes = location == Location::Path
            && (parameter["x-multi-segment"] == true || encoding.allow_reserved);
        self.parameters.push(Parameter {
            argument,
            name,
            location,
            encoding,
            has_slashes,
            default,
        });
        Ok(())
    }
}

/// Returns a schema's default, or else the only value that it allows.
fn default_of(schema: &Value) -> Option<Value> {
    let only = items(&schema["enum"]).next().filter(|_| items(&schema["enum"]).count() == 1);
    schema.get("default").or(schema.get("const")).or(only).filter(|value| !value.is_null()).cloned()
}

/// Returns `None` if the parameter's style is unknown.
pub(super) fn encoding_of(parameter: &Value, default_style: Style) -> Option<Encoding> {
    let style = parameter.get("style").map_or(Ok(default_style), Style::deserialize).ok()?;
    Some(Encoding {
        style,
        explode: parameter["explode"]
            .as_bool()
            .unwrap_or(matches!(style, Style::Form | Style::Cookie)),
        allow_reserved: parameter["allowReserved"] == true,
    })
}
