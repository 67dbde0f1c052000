//! What Purser knows of an OAuth client, from its registration (RFC 7591) or from its client ID metadata
//! document, which is a JSON file at the HTTPS URL that is the client's id.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::redirect::parse_acceptable;
use super::{ErrorCode, OAuthError};
use crate::text::is_invisible;

const MAX_NAME_CHARS: usize = 60;
const MAX_DOCUMENT_URL_BYTES: usize = 512;
/// A registered client's id holds its redirect URIs, and must fit in a URL.
const MAX_REGISTERED_URI_BYTES: usize = 1_024;
const MAX_REGISTERED_URIS: usize = 16;

/// How a client authenticates at the token endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    None,
    ClientSecretPost,
    ClientSecretBasic,
}

/// Registered clients' ids hold these fields, so their short names are a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientMetadata {
    /// The name that the client gives itself, which is untrusted text.
    #[serde(rename = "n")]
    pub name: Option<String>,
    #[serde(rename = "r")]
    pub redirect_uris: Vec<String>,
    #[serde(rename = "a")]
    pub auth_method: AuthMethod,
}

impl ClientMetadata {
    /// Reads a registration request. What Purser does not support is left out, and the response says what
    /// was kept, so that one odd redirect URI or grant type does not fail a client.
    pub fn from_registration(body: &[u8]) -> Result<Self, OAuthError> {
        let metadata = Self::from_json(&parse_object(body)?)?;
        let bytes: usize = metadata.redirect_uris.iter().map(String::len).sum();
        if metadata.redirect_uris.len() > MAX_REGISTERED_URIS || bytes > MAX_REGISTERED_URI_BYTES {
            return Err(ErrorCode::InvalidRedirectUri.because(format!(
                "Register at most {MAX_REGISTERED_URIS} redirect_uris, of \
                 {MAX_REGISTERED_URI_BYTES} bytes in all."
            )));
        }
        Ok(metadata)
    }

    /// Reads the metadata document that was fetched from `client_id`.
    pub fn from_document(client_id: &str, body: &[u8]) -> Result<Self, OAuthError> {
        let document = parse_object(body)?;
        if document["client_id"] != client_id {
            return Err(ErrorCode::InvalidClient
                .because("The client_id in the client's metadata document is not its URL."));
        }
        let is_public = match document["token_endpoint_auth_methods_supported"].as_array() {
            Some(methods) => methods.iter().any(|method| method == "none"),
            None => document["token_endpoint_auth_method"]
                .as_str()
                .is_none_or(|method| method == "none"),
        };
        if !is_public {
            return Err(ErrorCode::InvalidClient.because(
                "The client's metadata document must allow the token_endpoint_auth_method none.",
            ));
        }
        Ok(Self { auth_method: AuthMethod::None, ..Self::from_json(&document)? })
    }

    fn from_json(metadata: &Value) -> Result<Self, OAuthError> {
        let listed = metadata["redirect_uris"].as_array().into_iter().flatten();
        let acceptable =
            listed.filter_map(Value::as_str).filter(|text| parse_acceptable(text).is_some());
        let redirect_uris = Vec::from_iter(acceptable.map(str::to_owned));
        if redirect_uris.is_empty() {
            return Err(ErrorCode::InvalidRedirectUri.because(
                "The client's redirect_uris must list an https URL, an http URL on loopback, or a \
                 URI of its own scheme, with no fragment.",
            ));
        }
        let name = metadata["client_name"].as_str().unwrap_or_default().trim().chars();
        let name: String = name.filter(|c| !is_invisible(*c)).take(MAX_NAME_CHARS).collect();
        let auth_method = AuthMethod::deserialize(&metadata["token_endpoint_auth_method"]);
        Ok(Self {
            name: (!name.is_empty()).then_some(name),
            redirect_uris,
            auth_method: auth_method.unwrap_or(AuthMethod::None),
        })
    }
}

fn parse_object(body: &[u8]) -> Result<Value, OAuthError> {
    serde_json::from_slice(body).ok().filter(Value::is_object).ok_or_else(|| {
        ErrorCode::InvalidClientMetadata.because("The client's metadata is not a JSON object.")
    })
}

/// Returns the URL of a client's metadata document, if `client_id` is one. It must be in its normal form,
/// so that the host which a person is shown is the one that the text names.
pub fn document_url(client_id: &str) -> Option<Url> {
    Url::parse(client_id).ok().filter(|url| {
        url.scheme() == "https"
            && url.as_str() == client_id
            && client_id.len() <= MAX_DOCUMENT_URL_BYTES
            && url.path() != "/"
            && url.username().is_empty()
            && url.password().is_none()
            && url.fragment().is_none()
    })
}
