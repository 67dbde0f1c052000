//! An operation's parameters and body, as one object of arguments. `body` has the body's part in that.

use purser_sdk::bridge::{Options, offer_nulls};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::document::{Document, entries, flag, items, text_of};
use super::error::Unsupported;
use super::schema;
use super::security::Security;
use crate::binding::{Body, Encoding, Format, Parameter, Place, Style};

/// The host sets these.
const NOT_ARGUMENTS: [&str; 3] = ["content-length", "host", "accept-encoding"];
/// These would make the request another one, or the host does not pass them on.
const FORBIDDEN: [&str; 12] = [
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
const KEY_HEADERS: [&str; 2] = ["idempotency-key", "x-idempotency-key"];

#[derive(Default)]
pub(crate) struct Arguments {
    pub(super) properties: Map<String, Value>,
    pub(super) required: Vec<String>,
    /// What each field of an optional body needs beside it.
    pub(super) dependent: Map<String, Value>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) body: Option<Body>,
    /// Headers that the description gives one value.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) key_header: Option<String>,
    pub(crate) key_length: Option<usize>,
}

impl Arguments {
    /// With whether it has `set_null`.
    pub(crate) fn schema(&self) -> (Value, bool) {
        let mut schema =
            json!({"type": "object", "properties": self.properties, "required": self.required});
        if !self.dependent.is_empty() {
            schema["dependentRequired"] = json!(self.dependent);
        }
        let is_json = self.body.as_ref().is_some_and(|it| it.format == Format::Json);
        let is_of_body = |name: &str| {
            is_json
                && self.parameters.iter().all(|it| it.argument != name)
                && self.properties[name]["readOnly"] != true
        };
        let takes_nulls = offer_nulls(&mut schema, is_of_body);
        (schema, takes_nulls)
    }

    /// Under the first of `names` that is free.
    pub(super) fn add(
        &mut self,
        names: [String; 2],
        schema: Value,
        is_required: bool,
    ) -> Result<String, Unsupported> {
        let name = names.iter().find(|it| !self.properties.contains_key(*it));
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
        let (name, location) = (text_of(&parameter["name"]), text_of(&parameter["in"]));

        let place = Place::deserialize(&parameter["in"])
            .map_err(|_| Unsupported::UnknownPlace(name.clone()))?;
        let (is_required, lower) = (
            flag(parameter, "required")? == Some(true) || place == Place::Path,
            name.to_ascii_lowercase(),
        );
        flag(parameter, "explode")?;
        let content = entries(document.follow(&parameter["content"])?).next();
        let declared = match content {
            Some((_, media)) => &document.follow(media)?["schema"],
            None => &parameter["schema"],
        };
        let default = default_of(document.follow(declared)?);
        let credential = security.credential(options);
        let is_credential = |key: &str| {
            let own = credential.and_then(|it| it[key].as_str());
            own.is_some_and(|it| it.eq_ignore_ascii_case(&name))
        };
        match (place, lower.as_str()) {
            (Place::Header, "authorization") => {
                let is_lacking = is_required && credential.is_none() && options.auth.is_none();
                return if is_lacking { Err(Unsupported::NoCredential) } else { Ok(()) };
            }
            (Place::Header, lower) if NOT_ARGUMENTS.contains(&lower) || is_credential("header") => {
                return Ok(());
            }
            (Place::Query, _) if is_credential("parameter") => return Ok(()),
            (Place::Cookie, _) if is_credential("cookie") => return Ok(()),
            (Place::Header, lower) if KEY_HEADERS.contains(&lower) => {
                let length = document.follow(declared)?["maxLength"].as_u64();
                self.key_length = length.and_then(|length| length.try_into().ok());
                self.key_header = Some(name);
                return Ok(());
            }
            (Place::Header, lower) if FORBIDDEN.contains(&lower) => {
                return if is_required { Err(Unsupported::ForbiddenHeader(name)) } else { Ok(()) };
            }
            // These two follow from the body and the responses, unless the description fixes them.
            (Place::Header, "accept" | "content-type") if default.is_some() || !is_required => {
                self.headers.extend(default.map(|value| (name, text_of(&value))));
                return Ok(());
            }
            (Place::Header, "content-type") => return Ok(()),
            _ => {}
        }

        let encoding = match (content, place) {
            (Some((media_type, _)), _) if Format::of(media_type) == Some(Format::Json) => {
                Some(Encoding::JSON)
            }
            (_, Place::Path | Place::Header) => encoding_of(parameter, Style::Simple),
            _ => encoding_of(parameter, Style::Form),
        };
        let encoding = encoding.ok_or_else(|| Unsupported::UnknownStyle(name.clone()))?;
        let mut schema = Value::from(schema::of_input(document, declared)?);
        schema::settle(&mut schema);
        if let Some(own) = parameter["description"].as_str().map(schema::short) {
            let more = text_of(&schema["description"]);
            schema["description"] =
                if more.starts_with(&own) { more } else { format!("{own} {more}") }.trim().into();
        }
        if encoding.style != Style::Json {
            schema::disallow_null(&mut schema);
            // Given an object, one of no declared type would become parameters of any name.
            if ["type", "anyOf", "enum", "const"].iter().all(|it| schema.get(it).is_none()) {
                let is_nested = encoding.style == Style::DeepObject || place == Place::QueryString;
                let kinds = ["string", "number", "boolean", "array", "object"];
                schema["type"] = json!(kinds[..kinds.len() - usize::from(!is_nested)]);
            }
        }
        // The service needs the parameter, so its default is not left for the service to apply.
        let default = default.filter(|_| is_required && place != Place::Path);
        let names = [name.clone(), format!("{name}_{location}")];
        let argument = self.add(names, schema, is_required && default.is_none())?;
        let has_slashes = place == Place::Path
            && (parameter["x-multi-segment"] == true || encoding.allow_reserved);
        self.parameters.push(Parameter { argument, name, place, encoding, has_slashes, default });
        Ok(())
    }
}

/// A schema's default, or else the only value that it allows.
fn default_of(schema: &Value) -> Option<Value> {
    let only = items(&schema["enum"]).next().filter(|_| items(&schema["enum"]).count() == 1);
    schema.get("default").or(schema.get("const")).or(only).filter(|it| !it.is_null()).cloned()
}

pub(super) fn encoding_of(parameter: &Value, usual: Style) -> Option<Encoding> {
    let style = parameter.get("style").map_or(Ok(usual), Style::deserialize).ok()?;
    Some(Encoding {
        style,
        explode: parameter["explode"]
            .as_bool()
            .unwrap_or(matches!(style, Style::Form | Style::Cookie)),
        allow_reserved: parameter["allowReserved"] == true,
    })
}
