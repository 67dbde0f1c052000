//! Reads an operation's `responses`: the result schema, the media type to accept, and the headers
//! and redirects to return.

use serde_json::Value;

use super::body::media_options;
use super::document::{Document, entries};
use super::{files, schema};
use crate::binding::{Format, Responses};

/// Headers that are never returned, because they describe the transfer or hold a credential.
const WITHHELD_HEADERS: [&str; 5] =
    ["content-type", "content-encoding", "transfer-encoding", "connection", "set-cookie"];

#[derive(Default)]
pub(super) struct ResponseInfo {
    pub(super) accept: Option<String>,
    /// The result's schema, or null if it is unknown.
    pub(super) schema: Value,
    pub(super) responses: Responses,
}

/// Ignores any response that cannot be resolved, since a call works without this information.
pub(super) fn read(document: &Document, declared: &Value, method: &str) -> ResponseInfo {
    let declared = document.dereference(declared).unwrap_or(&Value::Null);
    let has_success = entries(declared).any(|(status, _)| status.starts_with('2'));
    let mut info = ResponseInfo::default();
    let mut options = Vec::new();
    let Responses { media_types, headers, redirects } = &mut info.responses;
    for (status, response) in entries(declared) {
        let redirect =
            status.parse().ok().filter(|status| is_result_redirect(*status, method, has_success));
        let is_success = status.starts_with('2') || (status == "default" && !has_success);
        let (true, Ok(response)) =
            (is_success || redirect.is_some(), document.dereference(response))
        else {
            continue;
        };
        redirects.extend(redirect);
        for (name, _) in entries(document.dereference(&response["headers"]).unwrap_or(&Value::Null))
        {
            let is_same = |other: &str| other.eq_ignore_ascii_case(name);
            if !WITHHELD_HEADERS.into_iter().chain(headers.iter().map(String::as_str)).any(is_same)
            {
                headers.push(name.clone());
            }
        }
        if status.starts_with('2') {
            let content = document.dereference(&response["content"]).unwrap_or(&Value::Null);
            media_types.extend(entries(content).map(|(name, _)| name.clone()));
            options.extend(media_options(document, content).unwrap_or_default());
        }
    }
    if let Some(best) = options.into_iter().min_by_key(|option| option.format) {
        let schema = schema::for_result(document, &best.media["schema"]);
        let is_json = best.format == Format::Json && !files::is_file(&best.media["schema"]);
        info.schema = schema.filter(|_| is_json).unwrap_or_default();
        info.accept = Some(best.media_type.to_owned());
    }
    media_types.sort();
    media_types.dedup();
    info
}

/// Returns true if a documented 3xx status is the operation's result, and not only a notice that
/// the URL has moved. For a write, 307 and 308 mean that the write was not made.
fn is_result_redirect(status: u16, method: &str, has_success: bool) -> bool {
    match (status, method) {
        (303, _) => true,
        (302 | 304 | 307, "GET" | "HEAD" | "QUERY") => true,
        (302, _) => !has_success,
        _ => false,
    }
}
