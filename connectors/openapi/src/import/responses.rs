//! What a description says of an operation's results.

use serde_json::Value;

use super::body::offered;
use super::document::{Document, entries};
use super::error::Unsupported;
use super::schema;
use crate::binding::{Format, Responses};

/// These describe the transfer, or hold a credential.
const WITHHELD_HEADERS: [&str; 5] =
    ["content-type", "content-encoding", "transfer-encoding", "connection", "set-cookie"];

#[derive(Default)]
pub(super) struct Described {
    /// The media type to ask for.
    pub(super) accept: Option<String>,
    /// Of the result, or null.
    pub(super) schema: Value,
    pub(super) responses: Responses,
}

/// A response that cannot be read is passed over, since a call needs none of this.
pub(super) fn read(
    document: &Document,
    all: &Value,
    method: &str,
) -> Result<Described, Unsupported> {
    let all = document.follow(all).unwrap_or(&Value::Null);
    let has_success = entries(all).any(|(status, _)| status.starts_with('2'));
    let (mut described, mut texts) = (Described::default(), Vec::new());
    let Responses { media_types, headers, redirects } = &mut described.responses;
    for (status, response) in entries(all) {
        let redirect =
            status.parse().ok().filter(|status| is_outcome(*status, method, has_success));
        let is_success = status.starts_with('2') || (status == "default" && !has_success);
        let (true, Ok(response)) = (is_success || redirect.is_some(), document.follow(response))
        else {
            continue;
        };
        redirects.extend(redirect);
        for (name, _) in entries(document.follow(&response["headers"]).unwrap_or(&Value::Null)) {
            let is_it = |other: &str| other.eq_ignore_ascii_case(name);
            if !WITHHELD_HEADERS.into_iter().chain(headers.iter().map(String::as_str)).any(is_it) {
                headers.push(name.clone());
            }
        }
        if status.starts_with('2') {
            let content = document.follow(&response["content"]).unwrap_or(&Value::Null);
            media_types.extend(entries(content).map(|(name, _)| name.clone()));
            texts.extend(offered(document, content).unwrap_or_default());
        }
    }
    match texts.into_iter().min_by_key(|it| it.format) {
        Some(best) => {
            let schema = schema::of_result(document, &best.media["schema"]);
            described.schema = schema.filter(|_| best.format == Format::Json).unwrap_or_default();
            described.accept = Some(best.media_type.to_owned());
        }
        // A write is of use without its result.
        None if method == "GET" && !media_types.is_empty() && redirects.is_empty() => {
            return Err(Unsupported::BinaryResult(media_types[0].clone()));
        }
        None => {}
    }
    media_types.sort();
    media_types.dedup();
    Ok(described)
}

/// Whether a described status is a result, and not only word that the operation has moved. 307 and 308
/// say that a write was not made here.
fn is_outcome(status: u16, method: &str, has_success: bool) -> bool {
    match (status, method) {
        (303, _) => true,
        (302 | 304 | 307, "GET" | "HEAD" | "QUERY") => true,
        (302, _) => !has_success,
        _ => false,
    }
}
