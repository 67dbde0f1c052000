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
    pub(crate) audience: String,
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
    pub roles: BTreeMap<String, Vec<RoleName>>,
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
    pub(crate) fn validate(&self) -> Result<(), SettingsError> {
        secure_url(&self.issuer)
            .ok_or_else(|| SettingsError::InsecureIssuer(self.issuer.clone()))?;
        if self.audience.is_empty() {
            return Err(SettingsError::EmptyAudience);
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

    /// Lists the settings that are known not to work with this issuer's defaults, each with its remedy.
    pub fn concerns(&self) -> Vec<&'static str> {
        let issuer = secure_url(&self.issuer);
        let host = issuer.as_ref().and_then(url::Url::host_str).unwrap_or_default();
        let is_entra = host == "login.microsoftonline.com";
        let is_okta = host.ends_with(".okta.com") || host.ends_with(".oktapreview.com");
        let console = self.console.as_ref();
        let has_realm_roles = self.roles_claim.as_deref() == Some("realm_access.roles");
        let concerns = [
            (
                self.roles.is_empty(),
                "[oidc.roles] is empty, so no token has a role; map a group to one",
            ),
            (
                console.is_some_and(|console| console.client_id == self.audience)
                    && self.scopes.is_empty(),
                "oidc.audience is the console's client id, and a token without a scope is refused as an ID token; add a scope to oidc.scopes",
            ),
            (
                is_entra && self.audience.contains("://"),
                "a v2 token from Entra ID has the application's client id as its audience; put that in oidc.audience, and set requestedAccessTokenVersion to 2 in the application's manifest",
            ),
            (
                is_entra && self.scopes.is_empty(),
                "Entra ID issues a token for Purser only to a client that asks for one of its scopes; add one to oidc.scopes",
            ),
            (
                is_entra
                    && console.is_some_and(|console| {
                        !console.scopes.iter().any(|scope| scope == "profile")
                    }),
                "without `profile` in oidc.console.scopes, Entra ID does not say who an approver is, so they cannot approve; add it",
            ),
            (
                is_okta && !self.issuer.contains("/oauth2/"),
                "the access tokens of Okta's org authorisation server are for Okta alone; set oidc.issuer to a custom server, such as /oauth2/default",
            ),
            (
                host == "accounts.google.com",
                "Google's access tokens are not JWTs, so agents cannot use them; give agents tokens from `purser token issue`",
            ),
            (
                has_realm_roles && console.is_some(),
                "Keycloak leaves realm_access.roles out of ID tokens by default, so nobody could sign in; turn on \"Add to ID token\" in its realm roles mapper",
            ),
        ];
        concerns.into_iter().filter_map(|(applies, concern)| applies.then_some(concern)).collect()
    }
}
