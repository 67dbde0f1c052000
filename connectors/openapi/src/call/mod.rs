//! Makes one request of a binding and its arguments.

mod body;
mod path;
mod result;
pub(crate) mod styles;

use std::fmt::Display;

use purser_sdk::bridge::Call;
use purser_sdk::http::{self, Request};
use purser_sdk::{Error, Facts, Operation, Result};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::binding::{Binding, Parameter, Place, Style};

/// What could not be sent is refused before anyone is asked to approve it.
pub(crate) fn prepare(call: &Call) -> Result<Facts> {
    let binding: Binding = call.binding()?;
    let (target, _) = request(&binding, &call.args, false)?;
    Ok(Facts::default().show("Request", format_args!("{} {target:.2000}", binding.method)))
}

pub(crate) fn invoke(call: &Call, operation: Option<&Operation>) -> Result<Value> {
    let binding: Binding = call.binding()?;
    let (_, mut request) = request(&binding, &call.args, operation.is_none())?;
    let key = binding.key_header.as_ref().zip(operation);
    let key = key.map(|(header, it)| (header.clone(), idempotency_key(it, binding.key_length)));
    request.headers.extend(key.clone());
    let request = if operation.is_some() { request } else { request.read_only() };
    let result = request
        .send()
        .and_then(|response| result::of(&binding, &call.args, &response, operation.is_some()));
    // Whoever settles the step looks for it at the service by this key.
    result.map_err(|error| match key {
        Some((header, key)) if error.code() == "outcome_unknown" => {
            Error::unknown(format!("{} It was sent with {header}: {key}.", error.message()))
        }
        _ => error,
    })
}

/// A UUID that follows from the operation id. Some services take no other key, and do not say so.
fn idempotency_key(operation: &Operation, max_length: Option<usize>) -> String {
    let mut bytes: [u8; 32] = Sha256::digest(operation.id()).into();
    // These bits say version 4, which is the one that services check for.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex: String = bytes[..16].iter().map(|byte| format!("{byte:02x}")).collect();
    let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
    match max_length {
        Some(length) if length < uuid.len() => format!("{hex:.length$}"),
        _ => uuid,
    }
}

fn refusal(argument: &str, why: impl Display) -> Error {
    Error::invalid(format!("{argument} {why}."))
}

/// What the parameters outside the path come to.
#[derive(Default)]
struct Written {
    query: Vec<String>,
    cookies: Vec<String>,
    headers: Vec<(String, String)>,
}

impl Written {
    fn add(&mut self, binding: &Binding, parameter: &Parameter, value: &Value) -> Result<()> {
        let Parameter { name, encoding, .. } = parameter;
        let refuse = |why: styles::StyleError| refusal(&parameter.argument, why);
        let is_taken =
            |key: &str| key != name && binding.parameters.iter().any(|it| it.name == key);
        styles::require_own_names(value, *encoding, is_taken).map_err(refuse)?;
        match (parameter.place, value) {
            (Place::Path, _) => {}
            (Place::Query, _) => {
                self.query.extend(styles::in_query(name, value, *encoding).map_err(refuse)?)
            }
            (Place::QueryString, Value::Object(fields)) if encoding.style != Style::Json => {
                self.query.push(body::form(&[], fields)?)
            }
            (Place::QueryString, _) => self.query.push(http::encode(&styles::text(value))),
            (Place::Cookie, _) => {
                self.cookies.extend(styles::in_query(name, value, *encoding).map_err(refuse)?)
            }
            (Place::Header, _) => {
                let text = styles::in_header(value, *encoding).map_err(refuse)?;
                self.headers.push((name.clone(), text));
            }
        }
        Ok(())
    }
}

/// With its path and query.
fn request(
    binding: &Binding,
    args: &Map<String, Value>,
    is_read: bool,
) -> Result<(String, Request)> {
    let mut written = Written::default();
    for parameter in &binding.parameters {
        if let Some(value) = args.get(&parameter.argument).or(parameter.default.as_ref()) {
            written.add(binding, parameter, value)?;
        }
    }
    let Written { query, cookies, mut headers } = written;
    headers.extend((!cookies.is_empty()).then(|| ("Cookie".into(), cookies.join("; "))));

    let mut target = path::fill(binding, args, is_read)?;
    for pair in query.iter().filter(|pair| !pair.is_empty()) {
        target.push(if target.contains('?') { '&' } else { '?' });
        target += pair;
    }
    let mut request = http::request(&binding.method, &target);
    if let Some((media_type, text)) = body::of(binding, args)? {
        headers.push(("Content-Type".into(), media_type));
        request.body = text.into();
    }
    for (name, value) in &binding.headers {
        if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
            headers.push((name.clone(), value.clone()));
        }
    }
    request.headers = headers;
    Ok((target, request))
}
