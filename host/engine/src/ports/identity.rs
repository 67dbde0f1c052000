use async_trait::async_trait;
use purser_core::token::{Groups, Secret};
use purser_core::{Principal, Timestamp};

use crate::Error;

/// What a verified token says.
#[derive(Debug, Clone)]
pub struct Identity {
    pub principal: Principal,
    pub groups: Groups,
    pub expires_at: Timestamp,
}

#[async_trait]
pub trait IdentityProvider: Send + Sync {
    /// Fails with [`Error::Unauthenticated`], or with [`Error::Unavailable`] if it cannot tell now.
    async fn verify(&self, token: &Secret) -> Result<Identity, Error>;

    fn issuer(&self) -> &str;

    /// What a client is to ask the issuer for.
    fn scopes(&self) -> &[String];
}
