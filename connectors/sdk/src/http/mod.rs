//! An HTTP client for the connector's [`Origin`](crate::Origin). Its errors tell Purser whether a
//! write may have taken effect.
//!
//! ```no_run
//! # use purser_sdk::{Operation, Result, http};
//! # fn f(id: &str, operation: &Operation) -> Result<serde_json::Value> {
//! http::post("/orders").segment(id).path("/cancel").header("Idempotency-Key", operation.id()).fetch()
//! # }
//! ```

mod json;
mod request;
mod response;

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};

use serde::de::DeserializeOwned;

pub use self::json::parse_json;
pub use self::request::{Request, encode};
pub use self::response::Response;
use crate::error::HAS_WRITTEN;
use crate::host::{self, SendError};
use crate::{Error, Result};

/// Starts a request. `path` is relative to the setting `base_url`, unless it is an absolute URL.
/// Add arguments with [`Request::segment`] and [`Request::query`], which escape them, and not with
/// `format!`.
pub fn request(method: &str, path: &str) -> Request {
    let is_absolute = path.starts_with("https://") || path.starts_with("http://");
    let base = if is_absolute { None } else { crate::setting("base_url") };
    Request {
        method: method.to_owned(),
        url: base.map_or_else(|| path.to_owned(), |base| join_url(&base, path)),
        headers: Vec::new(),
        body: Vec::new(),
        is_write: !matches!(method, "GET" | "HEAD" | "QUERY"),
        timeout: None,
        build_error: None,
    }
}

/// Appends a path to a base URL. If both have a query, the base's comes first.
fn join_url(base: &str, path: &str) -> String {
    let base = base.split('#').next().unwrap_or_default();
    let (base, base_query) = base.split_once('?').unwrap_or((base, ""));
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let query = Vec::from_iter([base_query, query].into_iter().filter(|part| !part.is_empty()));
    let separator = if query.is_empty() { "" } else { "?" };
    format!("{}{path}{separator}{}", base.trim_end_matches('/'), query.join("&"))
}

/// Starts a GET request. See [`request`].
pub fn get(path: &str) -> Request {
    request("GET", path)
}

/// Starts a POST request. See [`request`].
pub fn post(path: &str) -> Request {
    request("POST", path)
}

/// Returns the error for a request that may have arrived, but whose response did not.
fn response_lost(is_write: bool, why: impl Display) -> Error {
    let message = format!("No answer came: {why}.");
    if is_write { Error::unknown(message) } else { Error::retry("response_lost", message, None) }
}

/// A response body that is read as a stream.
pub struct Body {
    reader: BufReader<Box<dyn Read>>,
    is_write: bool,
}

impl Body {
    /// Waits for more of the body and returns it. The result is empty at the end of the body.
    pub fn next_bytes(&mut self) -> Result<Vec<u8>> {
        // `unknown_if_written` turns an error into an unknown outcome if this call may already have changed
        // something.
        let bytes = self
            .reader
            .fill_buf()
            .map_err(|why| response_lost(self.is_write, why).unknown_if_written())?
            .to_vec();
        self.reader.consume(bytes.len());
        Ok(bytes)
    }

    /// Reads the rest of the body.
    pub fn whole(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader
            .read_to_end(&mut bytes)
            .map_err(|why| response_lost(self.is_write, why).unknown_if_written())?;
        Ok(bytes)
    }
}

impl Request {
    /// Sends the request and returns the response, whatever its status. If a write gets no
    /// response, its outcome is unknown.
    pub fn send(self) -> Result<Response> {
        let (mut response, body) = self.open()?;
        response.body = body.whole()?;
        Ok(response)
    }

    /// Like [`Self::send`], but returns the body separately. If the request accepts
    /// `text/event-stream` and the response is one, the body can be read as it arrives.
    pub fn open(self) -> Result<(Response, Body)> {
        if let Some(build_error) = self.build_error {
            return Err(build_error.unknown_if_written());
        }
        let (mut response, reader) = host::open(&self).map_err(|failure| {
            let error = match failure {
                SendError::Refused(why) => {
                    Error::rejected("request_refused", format!("The request was not sent: {why}."))
                }
                SendError::Unreachable => {
                    Error::retry("vendor_unreachable", "The vendor cannot be reached.", None)
                }
                SendError::ResponseLost(why) => response_lost(self.is_write, why),
            };
            error.unknown_if_written()
        })?;
        response.is_write = self.is_write;
        HAS_WRITTEN.set(HAS_WRITTEN.get() || (self.is_write && !response.is_refusal()));
        Ok((response, Body { reader: BufReader::new(reader), is_write: self.is_write }))
    }

    /// Sends the request, [checks](Response::checked) the status, and parses the body as JSON.
    pub fn fetch<T: DeserializeOwned>(self) -> Result<T> {
        self.send()?.checked()?.json()
    }
}
