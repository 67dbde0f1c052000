//! Downloads files: turns a response into a file for the agent, follows redirects within the service's
//! origin, and fetches a URL that the OpenAPI document does not describe, if the operator allows its path.

use data_encoding::BASE64;
use purser_sdk::bridge::matches;
use purser_sdk::http::{self, Request, Response};
use purser_sdk::{Error, Result};
use serde_json::{Map, Value, json};

use super::styles::decoded;
use crate::DOWNLOAD_PATHS;
use crate::binding::{Format, MAX_FILE_BYTES, OCTET_STREAM, base_media_type};

const MAX_REDIRECTS: usize = 5;
/// A text file up to this size is also returned as text, so that a model can read it.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// Returns the result for a response whose body is a file. `url` names the file if no header does.
pub(super) fn file_result(response: &Response, url: &str) -> Value {
    let media_type =
        response.header("content-type").map_or_else(|| OCTET_STREAM.to_owned(), base_media_type);
    let mut file =
        json!({"type": "file", "name": file_name(response, url), "mimeType": media_type});
    // Purser sets this header if it has changed the body.
    if response.header("purser-scrubbed").is_some() {
        file["omitted"] =
            "The file holds the connector's credential, and would be damaged without it.".into();
    } else if response.body.len() > MAX_FILE_BYTES {
        file["size"] = response.body.len().into();
        file["omitted"] = format!("A file may have {} MiB at most.", MAX_FILE_BYTES >> 20).into();
    } else {
        file["data"] = BASE64.encode(&response.body).into();
    }
    let mut result = json!({"status": response.status, "content_type": media_type});
    result["_content"] = vec![file].into();
    result
}

/// Returns the name in `Content-Disposition`, or else the URL's last segment, without any folder.
fn file_name(response: &Response, url: &str) -> String {
    let disposition = response.header("content-disposition").unwrap_or_default();
    let parameter = |name: &str| {
        let start = disposition.to_ascii_lowercase().find(name)? + name.len();
        let rest = disposition[start..].trim_start();
        match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => rest.split(';').next(),
        }
    };
    let extended = parameter("filename*=").and_then(|value| value.splitn(3, '\'').nth(2));
    let name = extended.map(decoded).or_else(|| parameter("filename=").map(str::to_owned));
    let name = name.unwrap_or_else(|| decoded(url.split('?').next().unwrap_or_default()));
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default().replace(char::is_control, "");
    match name.trim() {
        "" | "." | ".." => "file".to_owned(),
        name => name[..name.floor_char_boundary(255)].to_owned(),
    }
}

/// Returns a URL's scheme, host and port.
fn origin_of(url: &str) -> &str {
    let host_start = url.find("://").map_or(0, |at| at + 3);
    url[host_start..].find(['/', '?', '#']).map_or(url, |end| &url[..host_start + end])
}

/// Resolves `reference` against `base`. Returns `None` if it leads to another origin.
fn within_origin(base: &str, reference: &str) -> Option<String> {
    let origin = origin_of(base);
    let reference = reference.split('#').next()?;
    let url = if reference.starts_with("//") {
        format!("{}:{reference}", origin.split(':').next()?)
    } else if reference.starts_with('/') {
        format!("{origin}{reference}")
    } else if reference.split(['/', '?']).next()?.contains(':') {
        reference.to_owned()
    } else {
        let path = base[origin.len()..].split('?').next()?;
        format!("{origin}{}/{reference}", path.rsplit_once('/').map_or("", |(folder, _)| folder))
    };
    origin_of(&url)
        .eq_ignore_ascii_case(origin)
        .then(|| format!("{origin}{}", &url[origin.len()..]))
}

/// Sends a GET, and follows its redirects within the origin, except those with a status in `results`.
/// Returns the last response and its URL.
pub(super) fn follow(mut request: Request, results: &[u16]) -> Result<(Response, String)> {
    for hop in 0..=MAX_REDIRECTS {
        let response = request.clone().send()?;
        let is_redirect =
            matches!(response.status, 301..=303 | 307 | 308) && !results.contains(&response.status);
        let location = response.header("location").filter(|_| is_redirect);
        if let Some(url) = location.and_then(|location| within_origin(&request.url, location)) {
            request.url = url;
            continue;
        }
        let media_type = response.header("content-type").map(base_media_type);
        if hop > 0 && response.is_success() && media_type.as_deref() == Some("text/html") {
            let why = "The service redirected to a web page, such as one for signing in.";
            return Err(Error::rejected("redirected", why));
        }
        return Ok((response, request.url));
    }
    Err(Error::rejected(
        "redirected",
        format!("The service redirected more than {MAX_REDIRECTS} times."),
    ))
}

/// Returns true if a path, with any query, is one that `pattern` allows. A `*` stays within one segment, and
/// a query needs a pattern that ends in `?*`.
fn is_allowed(pattern: &str, target: &str) -> bool {
    let (pattern, path) = match pattern.strip_suffix("?*") {
        Some(pattern) => (pattern, target.split('?').next().unwrap_or_default()),
        None => (pattern, target),
    };
    let is_match = |(glob, segment): (&str, &str)| {
        // Many servers and proxies decode a path before they route it, and some do so twice.
        let plain = decoded(&decoded(segment));
        let is_risky = |c: char| c.is_control() || matches!(c, '/' | '\\' | ';' | '?' | '#');
        !matches!(plain.trim(), "" | "." | "..")
            && !plain.contains(is_risky)
            && matches(glob, &plain)
    };
    pattern.starts_with('/')
        && pattern.split('/').count() == path.split('/').count()
        && pattern.split('/').zip(path.split('/')).skip(1).all(is_match)
}

/// Returns the request for the argument `url`, if the setting `download_paths` allows it.
pub(super) fn request_for(args: &Map<String, Value>) -> Result<Request> {
    let base = http::get("").url;
    let origin = origin_of(&base);
    let patterns = purser_sdk::setting(DOWNLOAD_PATHS).unwrap_or_default();
    let url = args.get("url").and_then(Value::as_str).and_then(|url| within_origin(&base, url));
    let url = url.filter(|url| {
        patterns.split(',').any(|pattern| is_allowed(pattern.trim(), &url[origin.len()..]))
    });
    url.map(|url| http::get(&url)).ok_or_else(|| {
        Error::invalid(format!(
            "url must be at {origin}, with a path that the operator has listed in {DOWNLOAD_PATHS}: \
             {patterns:?}."
        ))
    })
}

/// Downloads the argument `url`. Whatever the body holds, it is returned as a file.
pub(super) fn from_url(args: &Map<String, Value>) -> Result<Value> {
    let (response, url) = follow(request_for(args)?, &[])?;
    if let (300..=399, Some(target)) = (response.status, response.header("location")) {
        let why = format!("The service redirected to {target:.1000}, which is at another origin.");
        return Err(Error::rejected("redirected", why));
    }
    let response = response.checked()?;
    if response.header("content-encoding").is_some_and(|coding| coding != "identity") {
        let why = "The file is compressed, though no compression was requested.";
        return Err(Error::rejected("unreadable_response", why));
    }
    let mut result = file_result(&response, &url);
    let is_text = response.header("content-type").and_then(Format::parse).is_some();
    if is_text
        && response.body.len() <= MAX_TEXT_BYTES
        && let Some(text) = response.exact_text()
    {
        // Purser drops `_text` with the media if the capability has `hide`.
        result["_text"] = text.into_owned().into();
    }
    Ok(result)
}
