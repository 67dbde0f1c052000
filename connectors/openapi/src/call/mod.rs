//! Calls an OpenAPI operation: builds the HTTP request from the agent's arguments and the binding
//! (the request template that was stored when the OpenAPI document was imported), and sends it.

mod body;
mod download;
mod path;
mod result;
pub(crate) mod styles;
mod upload;

use std::fmt::Display;

use purser_sdk::bridge::Call;
use purser_sdk::http::{self, Request};
use purser_sdk::{Error, Facts, Operation, Result};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use self::upload::Uploads;
use crate::binding::{Binding, Location, Parameter, Style};

/// Builds the request without sending it, so that invalid arguments are refused before anyone is
/// asked to approve them.
pub(crate) fn prepare(call: &Call) -> Result<Facts> {
    let binding: Binding = call.binding()?;
    let mut uploads = Uploads::default();
    let target = if binding.downloads_url {
        download::request_for(&call.args)?.url
    } else {
        build_request(&binding, &call.args, false, &mut uploads)?.0
    };
    let facts = Facts::default().show("Request", format_args!("{} {target:.2000}", binding.method));
    Ok(uploads.summaries.iter().fold(facts, |facts, summary| facts.show("File", summary)))
}

pub(crate) fn invoke(call: &Call, operation: Option<&Operation>) -> Result<Value> {
    let binding: Binding = call.binding()?;
    if binding.downloads_url {
        return download::from_url(&call.args);
    }
    let (_, mut request) =
        build_request(&binding, &call.args, operation.is_none(), &mut Uploads::default())?;
    let key = binding.key_header.as_ref().zip(operation);
    let key = key.map(|(header, operation)| {
        (header.clone(), idempotency_key(operation, binding.key_length))
    });
    request.headers.extend(key.clone());
    let request = if operation.is_some() { request.with_effect() } else { request.read_only() };
    let sent = if operation.is_none() && binding.method == "GET" && binding.responses.is_download()
    {
        download::follow(request, &binding.responses.redirects)
    } else {
        let url = request.url.clone();
        request.send().map(|response| (response, url))
    };
    let result = sent.and_then(|(response, url)| {
        result::from_response(&binding, &call.args, &response, &url, operation.is_some())
    });
    // An operator who resolves an unknown outcome needs the idempotency key to find the write.
    result.map_err(|error| match key {
        Some((header, key)) if error.code() == "outcome_unknown" => {
            Error::unknown(format!("{} It was sent with {header}: {key}.", error.message()))
        }
        _ => error,
    })
}

/// Derives a UUID from the operation id. Some upstreams accept only a UUID as an idempotency key,
/// without documenting that.
fn idempotency_key(operation: &Operation, max_length: Option<usize>) -> String {
    let mut bytes: [u8; 32] = Sha256::digest(operation.id()).into();
    // Set the version and variant bits of a version 4 UUID, which upstreams check for.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex: String = bytes[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    match max_length {
        Some(length) if length < uuid.len() => format!("{hex:.length$}"),
        _ => uuid,
    }
}

fn invalid_argument(argument: &str, why: impl Display) -> Error {
    Error::invalid(format!("{argument} {why}."))
}

/// The serialised query, cookie and header parameters.
#[derive(Default)]
struct EncodedParameters {
    query: Vec<String>,
    cookies: Vec<String>,
    headers: Vec<(String, String)>,
}

impl EncodedParameters {
    fn add(&mut self, binding: &Binding, parameter: &Parameter, value: &Value) -> Result<()> {
        let Parameter { name, encoding, .. } = parameter;
        let refuse = |why: styles::StyleError| invalid_argument(&parameter.argument, why);
        let is_taken =
            |key: &str| key != name && binding.parameters.iter().any(|other| other.name == key);
        styles::reject_name_clashes(value, *encoding, is_taken).map_err(refuse)?;
        match (parameter.location, value) {
            (Location::Path, _) => {}
            (Location::Query, _) => {
                self.query.extend(styles::in_query(name, value, *encoding).map_err(refuse)?)
            }
            (Location::QueryString, Value::Object(fields)) if encoding.style != Style::Json => {
                self.query.push(body::form(&[], fields)?)
            }
            (Location::QueryString, _) => self.query.push(http::encode(&styles::text(value))),
            (Location::Cookie, _) => {
                self.cookies.extend(styles::in_query(name, value, *encoding).map_err(refuse)?)
            }
            (Location::Header, _) => {
                let text = styles::in_header(value, *encoding).map_err(refuse)?;
                self.headers.push((name.clone(), text));
            }
        }
        Ok(())
    }
}

/// Returns the request's path and query, for the preview, and the request itself.
fn build_request(
    binding: &Binding,
    args: &Map<String, Value>,
    is_read: bool,
    uploads: &mut Uploads,
) -> Result<(String, Request)> {
    let mut encoded = EncodedParameters::default();
    for parameter in &binding.parameters {
        if let Some(value) = args.get(&parameter.argument).or(parameter.default.as_ref()) {
            encoded.add(binding, parameter, value)?;
        }
    }
    let EncodedParameters { query, cookies, mut headers } = encoded;
    headers.extend((!cookies.is_empty()).then(|| ("Cookie".into(), cookies.join("; "))));

    let mut target = path::fill(binding, args, is_read)?;
    for pair in query.iter().filter(|pair| !pair.is_empty()) {
        target.push(if target.contains('?') { '&' } else { '?' });
        target += pair;
    }
    let mut request = http::request(&binding.method, &target);
    if let Some((media_type, bytes)) = body::build(binding, args, uploads)? {
        headers.push(("Content-Type".into(), media_type));
        request.body = bytes;
    }
    for (name, value) in &binding.headers {
        if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
            headers.push((name.clone(), value.clone()));
        }
    }
    request.headers = headers;
    Ok((target, request))
}
