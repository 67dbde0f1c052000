//! The interface to an OpenID Connect identity provider.

use std::collections::BTreeMap;

use async_trait::async_trait;
use purser_core::token::{Groups, Secret};
use purser_core::{Principal, Problem, Timestamp};

#[derive(Debug, Clone, thiserror::Error)]
pub enum IdentityError {
    /// The token or the code is not valid, so the caller needs another.
    #[error(transparent)]
    Unauthenticated(Problem),
    /// The provider is not configured for this request.
    #[error(transparent)]
    Refused(Problem),
    /// The provider cannot be reached now. The caller may try again later.
    #[error(transparent)]
    Unavailable(Problem),
}

/// The identity that a verified token asserts.
#[derive(Debug, Clone)]
pub struct Identity {
    pub principal: Principal,
    pub groups: Groups,
    pub expires_at: Timestamp,
    /// The values that may identify the same person in the provider's other tokens, by the name of their
    /// claim.
    pub identifiers: BTreeMap<String, String>,
}

/// One browser's sign-in at the provider, by the authorisation code flow with PKCE.
#[derive(Clone)]
pub struct SignInAttempt {
    pub redirect_uri: String,
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

#[async_trait]
pub trait IdentityProvider: Send + Sync {
    async fn verify(&self, token: &Secret) -> Result<Identity, IdentityError>;

    fn issuer(&self) -> &str;

    /// The scopes that a client should request from the issuer.
    fn scopes(&self) -> &[String];

    /// Returns true if the provider's own access tokens are accepted. If not, it only signs people in.
    fn accepts_access_tokens(&self) -> bool;

    /// Returns true if people can sign in to the console through this provider.
    fn signs_in(&self) -> bool;

    /// Returns the URL to redirect the browser to.
    async fn sign_in_url(&self, attempt: &SignInAttempt) -> Result<String, IdentityError>;

    /// Exchanges the authorisation code that the browser brought back for the identity of who signed in.
    async fn redeem(&self, attempt: &SignInAttempt, code: &str) -> Result<Identity, IdentityError>;
}
