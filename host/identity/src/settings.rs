//! The `[oidc]` table of purser.toml, and its checks.

use std::collections::BTreeMap;

use purser_core::{RoleName, TenantId};
use purser_egress::SecretValue;
use serde::Deserialize;

use crate::provider::secure_url;

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("the issuer {0:?} is not an https URL")]
    InsecureIssuer(String),
    #[error("{0:?} is not an https URL")]
    InsecureKeySet(String),
    #[error("the audience is empty")]
    EmptyAudience,
    #[error(
        "[oidc] has no use: add [oidc.console] to sign people in, or an audience to accept the \
         provider's access tokens"
    )]
    NoUse,
    #[error(
        "oidc.scopes is for the provider's access tokens, which need oidc.audience; the scopes of a \
         sign-in go in oidc.console.scopes"
    )]
    ScopesWithoutAudience,
    #[error("the console's client_id is empty")]
    EmptyClientId,
    #[error("give either tenant, or tenant_claim with a table [oidc.tenants]")]
    AmbiguousTenant,
    #[error("{0:?} is not one OAuth scope")]
    MalformedScope(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcSettings {
    pub(crate) issuer: String,
    /// The audience of the provider's access tokens. Without it, the provider only signs people in.
    pub(crate) audience: Option<String>,
    pub(crate) jwks_url: Option<String>,
    #[serde(default)]
    pub(crate) scopes: Vec<String>,
    /// The tenant of every user.
    pub tenant: Option<TenantId>,
    pub(crate) tenant_claim: Option<String>,
    /// Maps each value of the tenant claim to a tenant.
    #[serde(default)]
    pub tenants: BTreeMap<String, TenantId>,
    pub(crate) user_claim: Option<String>,
    /// Accepts an e-mail address that a token does not mark as verified. This is for an issuer that
    /// lets nobody choose their own address.
    #[serde(default)]
    pub(crate) trust_email: bool,
    pub(crate) roles_claim: Option<String>,
    /// Maps each value of the roles claim to roles.
    #[serde(default)]
    pub roles: BTreeMap<String, Vec<RoleName>>,
    /// Also gives a person the roles of the user in purser.toml who has their name. This is for an issuer
    /// that has no groups.
    #[serde(default)]
    pub roles_from_users: bool,
    pub(crate) console: Option<LoginSettings>,
}

/// `[oidc.console]` in purser.toml.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LoginSettings {
    pub(crate) client_id: String,
    pub(crate) client_secret: Option<SecretValue>,
    /// The scopes to ask for besides `openid`.
    #[serde(default = "default_scopes")]
    pub(crate) scopes: Vec<String>,
}

fn default_scopes() -> Vec<String> {
    vec!["profile".into(), "email".into()]
}

impl OidcSettings {
    pub(crate) fn user_claim(&self) -> &str {
        self.user_claim.as_deref().unwrap_or("sub")
    }

    pub(crate) fn roles_claim(&self) -> &str {
        self.roles_claim.as_deref().unwrap_or("roles")
    }

    pub(crate) fn validate(&self) -> Result<(), SettingsError> {
        secure_url(&self.issuer)
            .ok_or_else(|| SettingsError::InsecureIssuer(self.issuer.clone()))?;
        match self.audience.as_deref() {
            Some("") => return Err(SettingsError::EmptyAudience),
            None if self.console.is_none() => return Err(SettingsError::NoUse),
            None if !self.scopes.is_empty() => return Err(SettingsError::ScopesWithoutAudience),
            _ => {}
        }
        if self.console.as_ref().is_some_and(|console| console.client_id.is_empty()) {
            return Err(SettingsError::EmptyClientId);
        }
        match (&self.tenant, &self.tenant_claim, self.tenants.is_empty()) {
            (Some(_), None, true) | (None, Some(_), false) => {}
            _ => return Err(SettingsError::AmbiguousTenant),
        }
        let is_allowed = |c: char| c.is_ascii_graphic() && !matches!(c, '"' | '\\');
        let console_scopes = self.console.iter().flat_map(|console| &console.scopes);
        let malformed =
            self.scopes.iter().chain(console_scopes).find(|scope| !scope.chars().all(is_allowed));
        malformed.map_or(Ok(()), |scope| Err(SettingsError::MalformedScope(scope.clone())))
    }
}
