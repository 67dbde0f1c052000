//! Requests to the connector's [`Origin`](crate::Origin). Failures become the outcome that is true of them.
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
use crate::host::{self, Failure};
use crate::{Error, Result};

/// `path` is below the setting `base_url`, unless it is a whole URL. Add arguments with
/// [`Request::segment`] and [`Request::query`], and not with `format!`.
pub fn request(method: &str, path: &str) -> Request {
    let is_whole = path.starts_with("https://") || path.starts_with("http://");
    let base = if is_whole { None } else { crate::setting("base_url") };
    Request {
        method: method.to_owned(),
        url: base.map_or_else(|| path.to_owned(), |base| below(&base, path)),
        headers: Vec::new(),
        body: Vec::new(),
        is_write: !matches!(method, "GET" | "HEAD" | "QUERY"),
        timeout: None,
        fault: None,
    }
}

/// The base's own query, if it has one, comes before the path's.
fn below(base: &str, path: &str) -> String {
    let base = base.split('#').next().unwrap_or_default();
    let (base, base_query) = base.split_once('?').unwrap_or((base, ""));
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let query = Vec::from_iter([base_query, query].into_iter().filter(|it| !it.is_empty()));
    let mark = if query.is_empty() { "" } else { "?" };
    format!("{}{path}{mark}{}", base.trim_end_matches('/'), query.join("&"))
}

/// See [`request`].
pub fn get(path: &str) -> Request {
    request("GET", path)
}

/// See [`request`].
pub fn post(path: &str) -> Request {
    request("POST", path)
}

/// A request that may have arrived, and whose answer did not.
fn lost(is_write: bool, why: impl Display) -> Error {
    let message = format!("No answer came: {why}.");
    if is_write { Error::unknown(message) } else { Error::retry("response_lost", message, None) }
}

/// The body of a response, as it comes.
pub struct Body {
    reader: BufReader<Box<dyn Read>>,
    is_of_write: bool,
}

impl Body {
    /// What has come and not been read, after waiting for any. It is empty at the end.
    pub fn next_bytes(&mut self) -> Result<Vec<u8>> {
        let bytes = self
            .reader
            .fill_buf()
            .map_err(|why| lost(self.is_of_write, why).incidental())?
            .to_vec();
        self.reader.consume(bytes.len());
        Ok(bytes)
    }

    /// All the rest.
    pub fn whole(mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader
            .read_to_end(&mut bytes)
            .map_err(|why| lost(self.is_of_write, why).incidental())?;
        Ok(bytes)
    }
}

impl Request {
    /// Gives the response, whatever its status. A write that got none is of unknown outcome.
    pub fn send(self) -> Result<Response> {
        let (mut response, body) = self.open()?;
        response.body = body.whole()?;
        Ok(response)
    }

    /// Like [`Self::send`], with the body apart. If the request accepts `text/event-stream` and the
    /// response is one, its lines can be read as they come.
    pub fn open(self) -> Result<(Response, Body)> {
        if let Some(fault) = self.fault {
            return Err(fault.incidental());
        }
        let (mut response, reader) = host::open(&self).map_err(|failure| {
            let error = match failure {
                Failure::Refused(why) => {
                    Error::rejected("request_refused", format!("The request was not sent: {why}."))
                }
                Failure::Unsent => {
                    Error::retry("vendor_unreachable", "The vendor cannot be reached.", None)
                }
                Failure::Broken(why) => lost(self.is_write, why),
            };
            error.incidental()
        })?;
        response.is_of_write = self.is_write;
        HAS_WRITTEN.set(HAS_WRITTEN.get() || (self.is_write && !response.is_refusal()));
        Ok((response, Body { reader: BufReader::new(reader), is_of_write: self.is_write }))
    }

    /// Sends it, [checks](Response::checked) the status, and reads the body as JSON.
    pub fn fetch<T: DeserializeOwned>(self) -> Result<T> {
        self.send()?.checked()?.json()
    }
}
