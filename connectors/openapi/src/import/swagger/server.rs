//! Builds the base URL of a Swagger 2.0 document from its `schemes`, `host` and `basePath`.

use serde_json::Value;

use crate::import::document::{items, text_of};

/// `source` is the document's own URL or path. The result is only a path if no host is known, and
/// keeps any `{placeholder}`. In both cases the operator has to give the URL.
pub(super) fn url(root: &Value, source: &str) -> String {
    let path = format!("/{}", text_of(&root["basePath"]).trim_start_matches('/'));
    let fetched_from = source
        .split_once("://")
        .map(|(scheme, rest)| (scheme, rest.split(['/', '?', '#']).next().unwrap_or_default()));
    let declared = root["host"].as_str().map(|host| host.trim_end_matches('/'));
    let declared = declared.filter(|host| !host.is_empty());
    let Some(host) = declared.or(fetched_from.map(|(_, host)| host)) else { return path };
    // Some documents put a scheme in `host`, though they should not.
    if host.contains("://") {
        return format!("{host}{path}");
    }
    let lists = |wanted: &str| items(&root["schemes"]).any(|scheme| scheme == wanted);
    let is_unencrypted = match fetched_from.filter(|(_, own)| own.eq_ignore_ascii_case(host)) {
        Some(("http", _)) => lists("http") || !lists("https"),
        Some(_) => false,
        None => lists("http") && !lists("https"),
    };
    format!("{}://{host}{path}", if is_unencrypted { "http" } else { "https" })
}
