//! The OAuth 2.1 authorisation server, without its pages and its HTTP.
//!
//! A *connection* is one person's consent to one client. It is stored as a token whose secret nobody holds,
//! and the client's access tokens are its children. So revoking it ends them all, and their unsent work.

mod authorize;
mod clients;
mod connections;
mod exchange;
mod signed;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use purser_core::oauth::OAuthError;
use purser_ports::{ClientDocuments, StoreError};

pub use self::authorize::{Authorization, AuthorizeError};
pub use self::clients::Registration;
pub use self::connections::Connection;
pub(crate) use self::connections::forget_removed;
pub use self::exchange::IssuedTokens;
pub(crate) use self::turns::Turns;
use crate::context::Context;
use crate::error::Error;

/// The settings of `[oauth]` in purser.toml.
#[derive(Clone)]
pub struct OAuthRules {
    pub access_token_lifetime: Duration,
    /// How long a connection lasts without a refresh.
    pub idle_lifetime: Duration,
    /// How long a connection lasts after a sign-in at the identity provider, whose groups it keeps.
    pub provider_lifetime: Duration,
    /// Whether clients are sent to the identity provider for tokens, even if people can sign in here.
    pub prefer_provider: bool,
    pub client_documents: Option<Arc<dyn ClientDocuments>>,
}

impl Default for OAuthRules {
    fn default() -> Self {
        Self {
            access_token_lifetime: Duration::from_hours(1),
            idle_lifetime: Duration::from_hours(30 * 24),
            provider_lifetime: Duration::from_hours(24),
            prefer_provider: false,
            client_documents: None,
        }
    }
}

/// Why the registration, token or revocation endpoint did not do as a client asked.
#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    /// The client must change its request, or have its user sign in again.
    #[error(transparent)]
    Refused(#[from] OAuthError),
    /// The client may send the same request again later.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl From<StoreError> for EndpointError {
    fn from(error: StoreError) -> Self {
        Self::Failed(error.into())
    }
}

/// The steps of OAuth that need nobody to be signed in. The others are methods of
/// [`Operator`](crate::Operator).
pub struct AuthorizationServer<'a>(pub(crate) &'a Context);

impl AuthorizationServer<'_> {
    /// The server's `issuer`, which is Purser's public URL.
    pub fn issuer(&self) -> String {
        self.0.public_url().unwrap_or_default()
    }
}
