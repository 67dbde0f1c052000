//! Builds an HTTP request, escaping the values that go into its URL or form.

use std::fmt::Display;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use crate::Error;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A request that has not been sent.
#[derive(Debug, Clone)]
#[must_use]
pub struct Request {
    /// The method, such as `GET`.
    pub method: String,
    /// The absolute URL, with its query.
    pub url: String,
    /// The headers, without the credential, which Purser adds.
    pub headers: Vec<(String, String)>,
    /// The body, which may be empty.
    pub body: Vec<u8>,
    pub(super) is_write: bool,
    #[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
    pub(crate) timeout: Option<Duration>,
    /// An error from a builder method, which is returned when the request is sent.
    pub(super) build_error: Option<Error>,
}

/// Percent-encodes text so that it is safe anywhere in a URL or a form.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

fn pair(name: &str, value: impl Display) -> String {
    format!("{}={}", encode(name), encode(&value.to_string()))
}

impl Request {
    /// Adds one escaped segment to the path. No value can make it lead to another path.
    pub fn segment(mut self, segment: impl Display) -> Self {
        let segment = segment.to_string();
        if matches!(segment.as_str(), "" | "." | "..") {
            self.build_error = Some(Error::invalid(format!("{segment:?} is not an id.")));
        }
        self.path(&format!("/{}", encode(&segment)))
    }

    /// Appends text to the path without escaping it.
    pub fn path(mut self, path: &str) -> Self {
        self.url.insert_str(self.url.find('?').unwrap_or(self.url.len()), path);
        self
    }

    /// Adds a parameter to the query.
    pub fn query(mut self, name: &str, value: impl Display) -> Self {
        self.url.push(if self.url.contains('?') { '&' } else { '?' });
        self.url += &pair(name, value);
        self
    }

    /// Adds a parameter to the query, if it has a value.
    pub fn query_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |request, value| request.query(name, value))
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Display) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// Sets a JSON body.
    pub fn json(mut self, body: &impl Serialize) -> Self {
        match serde_json::to_vec(body) {
            Ok(body) => self.body = body,
            Err(error) => self.build_error = Some(Error::invalid(error.to_string())),
        }
        self.header("Content-Type", "application/json")
    }

    /// Sets a URL-encoded form as the body.
    pub fn form<'a>(mut self, fields: impl IntoIterator<Item = (&'a str, impl Display)>) -> Self {
        let pairs: Vec<_> = fields.into_iter().map(|(name, value)| pair(name, value)).collect();
        self.body = pairs.join("&").into();
        self.header("Content-Type", "application/x-www-form-urlencoded")
    }

    /// Marks the request as changing nothing whatever its method, as with a search by POST. Without
    /// this, a later failure in the same call is an unknown outcome.
    pub fn read_only(self) -> Self {
        Self { is_write: false, ..self }
    }

    /// Marks a request as one that has an effect, even if its method is GET.
    pub fn with_effect(self) -> Self {
        Self { is_write: true, ..self }
    }

    /// Sets a timeout for the response and its body, to give up before the call's own deadline.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}
