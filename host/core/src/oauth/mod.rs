//! The rules of Purser's OAuth 2.1 authorisation server, through which a person lets an MCP client act for
//! them: what a client may register, where a code may be sent, and what a request must hold.

mod client;
mod parameters;
mod redirect;
mod request;
mod resource;
#[cfg(test)]
mod tests;

pub use client::{AuthMethod, ClientMetadata, document_url};
pub use parameters::Parameters;
pub use redirect::Redirect;
pub use request::{CodeRequest, requested_scopes, verifies_challenge};
pub use resource::{base_url_as_typed, require_own_resource};

/// The `error` of an OAuth response.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorCode {
    AccessDenied,
    InvalidClient,
    InvalidClientMetadata,
    InvalidGrant,
    InvalidRedirectUri,
    InvalidRequest,
    InvalidScope,
    InvalidTarget,
    UnsupportedGrantType,
    UnsupportedResponseType,
}

impl ErrorCode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AccessDenied => "access_denied",
            Self::InvalidClient => "invalid_client",
            Self::InvalidClientMetadata => "invalid_client_metadata",
            Self::InvalidGrant => "invalid_grant",
            Self::InvalidRedirectUri => "invalid_redirect_uri",
            Self::InvalidRequest => "invalid_request",
            Self::InvalidScope => "invalid_scope",
            Self::InvalidTarget => "invalid_target",
            Self::UnsupportedGrantType => "unsupported_grant_type",
            Self::UnsupportedResponseType => "unsupported_response_type",
        }
    }

    pub fn because(self, description: impl Into<String>) -> OAuthError {
        OAuthError { code: self, description: description.into() }
    }
}

/// Why a client's request is refused. The description never quotes the request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{description}")]
pub struct OAuthError {
    pub code: ErrorCode,
    pub description: String,
}
