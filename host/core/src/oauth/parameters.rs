//! The parameters of an OAuth request, from a query string or a form.

use data_encoding::BASE64;
use url::form_urlencoded;

use super::{ErrorCode, OAuthError};

/// It has no `Debug`, since a parameter may be a secret.
#[derive(Clone, Default)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// A parameter with an empty value counts as absent, as RFC 6749 says.
    pub fn parse(encoded: &[u8]) -> Self {
        let pairs = form_urlencoded::parse(encoded).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    /// Adds the `client_id` and `client_secret` that an `Authorization: Basic` header holds.
    pub fn add_basic_credentials(&mut self, encoded: &str) -> Result<(), OAuthError> {
        let decoded = BASE64.decode(encoded.trim().as_bytes()).unwrap_or_default();
        let decoded = String::from_utf8_lossy(&decoded);
        // An id that is a URL has colons of its own, which not every client escapes.
        let (id, secret) = decoded.rsplit_once(':').ok_or_else(|| {
            ErrorCode::InvalidClient.because("The Authorization header is not ID:SECRET in Base64.")
        })?;
        self.0.extend(Self::parse(format!("client_id={id}&client_secret={secret}").as_bytes()).0);
        Ok(())
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Fails if the parameter is given with two different values.
    pub fn optional(&self, name: &'static str) -> Result<Option<&str>, OAuthError> {
        let first = self.all(name).next();
        if self.all(name).any(|value| Some(value) != first) {
            return Err(ErrorCode::InvalidRequest.because(format!("The request has two {name}s.")));
        }
        Ok(first)
    }

    pub fn required(&self, name: &'static str) -> Result<&str, OAuthError> {
        self.optional(name)?
            .ok_or_else(|| ErrorCode::InvalidRequest.because(format!("The request has no {name}.")))
    }
}
