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

/// What a verified token says.
#[derive(Debug, Clone)]
pub struct Identity {
    pub principal: Principal,
    pub groups: Groups,
    pub expires_at: Timestamp,
    /// By claim, all that may identify the same person in the provider's other tokens.
    pub identifiers: BTreeMap<String, String>,
}

/// One pass of a browser through the provider's sign-in, by the authorisation code flow with PKCE.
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

    /// What a client is to ask the issuer for.
    fn scopes(&self) -> &[String];

    /// Whether people can sign in to the console through it.
    fn signs_in(&self) -> bool;

    /// Where to send the browser.
    async fn sign_in_url(&self, attempt: &SignInAttempt) -> Result<String, IdentityError>;

    /// Who has signed in, by the code that the browser brought back.
    async fn redeem(&self, attempt: &SignInAttempt, code: &str) -> Result<Identity, IdentityError>;
}
