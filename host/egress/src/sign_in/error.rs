//! Why a sign-in to an upstream could not begin or complete.

use purser_core::boundary::Refusal;
use purser_ports::StoreError;

use crate::{SecretReadError, VaultError};

/// None of these quotes a secret. Some quote the upstream, so print them as untrusted text.
#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("{url:.200} cannot be reached: {cause}")]
    Unreachable { url: String, cause: String },
    #[error(
        "the server names {0:.200}, which is on this machine or a private network; pass --allow-private if that is right"
    )]
    PrivateUrl(String),
    #[error("the server names {0:.200}, which is not an https URL")]
    InsecureUrl(String),
    #[error("{0:.200} publishes no OAuth metadata, so Purser cannot sign in there")]
    NoMetadata(String),
    #[error("the server's OAuth metadata lacks {0}")]
    Incomplete(&'static str),
    #[error("the server's OAuth metadata is for {named:.200}, and not for {actual:.200}")]
    OtherResource { named: String, actual: String },
    #[error("the issuer is given as {named:.200}, and it must be {expected:.200}")]
    OtherIssuer { named: String, expected: String },
    #[error("the authorisation server does not support PKCE with S256")]
    NoPkce,
    #[error(
        "the authorisation server takes only clients that are registered by hand; register one with the redirect URI {0}, and pass --client-id, with --client-secret-env if it has a secret; to send a token of your own instead, use --auth bearer"
    )]
    NeedsClient(String),
    #[error(
        "the authorisation server refuses to register Purser ({answer:.300}); register a client with the redirect URI {redirect_uri}, and pass --client-id; a server that takes an API key needs --auth"
    )]
    NotRegistered { answer: String, redirect_uri: String },
    #[error(
        "the client in the secret client_id belongs to {0:.200}, and the server names another issuer; pass the --client-id of a client that is registered there"
    )]
    ClientOfOtherIssuer(String),
    #[error("that address does not belong to this sign-in")]
    WrongState,
    #[error("the sign-in took too long, or the connector has changed; begin again")]
    Expired,
    #[error("the authorisation server answered {0:.300}")]
    Denied(String),
    #[error("the code was not exchanged for a token: {0}")]
    Exchange(String),
    #[error(transparent)]
    Secret(#[from] SecretReadError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("{0}")]
    Storage(String),
}

impl From<StoreError> for SignInError {
    fn from(error: StoreError) -> Self {
        Self::Vault(error.into())
    }
}

impl From<Refusal> for SignInError {
    fn from(refusal: Refusal) -> Self {
        Self::Storage(match refusal {
            Refusal::Rejected(problem) => problem.message,
            Refusal::Retry(delay) => delay.cause.message,
        })
    }
}
