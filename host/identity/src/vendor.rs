//! What is known about particular identity providers, and the warnings that `purser doctor` gives about
//! `[oidc]` settings that do not suit them.

use serde_json::Value;
use url::Url;

use crate::OidcSettings;
use crate::provider::secure_url;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vendor {
    Entra,
    Okta,
    Google,
    Other,
}

impl Vendor {
    pub(crate) fn of(issuer: &str) -> Self {
        let issuer = secure_url(issuer);
        let host = issuer.as_ref().and_then(Url::host_str).unwrap_or_default();
        let okta_domains = [".okta.com", ".oktapreview.com", ".okta-emea.com"];
        match host {
            "login.microsoftonline.com" | "login.microsoftonline.us" => Self::Entra,
            "accounts.google.com" => Self::Google,
            _ if okta_domains.iter().any(|domain| host.ends_with(domain)) => Self::Okta,
            _ => Self::Other,
        }
    }
}

/// Returns true for a Workspace or Gmail account. Google verifies any other address only once, so someone
/// who has left a company can keep a personal account that has their address there.
pub(crate) fn google_hosts_address(claims: &Value) -> bool {
    claims["hd"].is_string()
        || claims["email"].as_str().is_some_and(|address| address.ends_with("@gmail.com"))
}

impl OidcSettings {
    /// Lists the settings that are known not to work with this issuer's defaults, each with its remedy.
    pub fn concerns(&self) -> Vec<&'static str> {
        let vendor = Vendor::of(&self.issuer);
        let is_entra = vendor == Vendor::Entra;
        let is_okta_org = vendor == Vendor::Okta && !self.issuer.contains("/oauth2/");
        let audience = self.audience.as_deref();
        let console = self.console.as_ref();
        let sign_in_lacks = |wanted: &str| {
            console.is_some_and(|console| console.scopes.iter().all(|scope| scope != wanted))
        };
        let has_two_subjects =
            audience.is_some() && console.is_some() && self.user_claim() == "sub";
        let concerns = [
            (
                self.roles.is_empty() && !self.roles_from_users,
                "[oidc.roles] is empty, so no token has a role; map a group to one, or set oidc.roles_from_users",
            ),
            (
                self.roles_from_users && self.user_claim() == "preferred_username",
                "with oidc.roles_from_users, whoever can choose their user name at the provider can take the roles of a user in purser.toml; set oidc.user_claim to email or sub",
            ),
            (
                console.is_some_and(|console| Some(console.client_id.as_str()) == audience)
                    && self.scopes.is_empty(),
                "oidc.audience is the console's client id, and a token without a scope is refused as an ID token; add a scope to oidc.scopes, or remove oidc.audience if the provider only signs people in",
            ),
            (
                is_entra && audience.is_some_and(|audience| audience.contains("://")),
                "a v2 token from Entra ID has the application's client id as its audience; put that in oidc.audience, and set requestedAccessTokenVersion to 2 in the application's manifest",
            ),
            (
                is_entra && audience.is_some() && self.scopes.is_empty(),
                "Entra ID issues a token for Purser only to a client that asks for one of its scopes; add one to oidc.scopes",
            ),
            (
                is_entra && sign_in_lacks("profile"),
                "without `profile` in oidc.console.scopes, Entra ID does not say who an approver is, so they cannot approve; add it",
            ),
            (
                is_entra && has_two_subjects,
                "Entra ID gives a person another `sub` for each application, so they can be two users here; set oidc.user_claim to oid",
            ),
            (
                vendor == Vendor::Okta && has_two_subjects,
                "Okta's access tokens and ID tokens differ in `sub` by default, so a person can be two users here; set oidc.user_claim to a claim that is equal in both",
            ),
            (
                is_okta_org && audience.is_some(),
                "the access tokens of Okta's org authorisation server are for Okta alone; remove oidc.audience, or set oidc.issuer to a custom server, such as /oauth2/default",
            ),
            (
                is_okta_org && self.roles_claim() == "groups" && sign_in_lacks("groups"),
                "Okta sends a person's groups only if it is asked to; add `groups` to oidc.console.scopes",
            ),
            (
                vendor == Vendor::Google && audience.is_some(),
                "Google's access tokens are not JWTs, so agents cannot use them; remove oidc.audience, and let clients sign in through [oidc.console]",
            ),
            (
                vendor == Vendor::Google
                    && !self.roles.is_empty()
                    && matches!(self.roles_claim(), "roles" | "groups"),
                "Google sends no roles or groups; set oidc.roles_claim to hd, or use oidc.roles_from_users",
            ),
        ];
        concerns.into_iter().filter_map(|(applies, concern)| applies.then_some(concern)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_personal_account_with_a_company_address_is_not_hosted_by_google() {
        let accounts = [
            json!({"email": "pat@example.com", "hd": "example.com"}),
            json!({"email": "pat@gmail.com"}),
            json!({"email": "pat@example.com"}),
        ];
        assert_eq!(accounts.each_ref().map(google_hosts_address), [true, true, false]);
    }

    #[test]
    fn a_warning_about_access_tokens_is_given_only_where_they_are_accepted() {
        for (issuer, remedy) in [
            ("https://login.microsoftonline.com/id/v2.0", "set oidc.user_claim to oid"),
            ("https://example.okta.com", "for Okta alone"),
            ("https://example.okta.com/oauth2/default", "equal in both"),
            ("https://accounts.google.com", "remove oidc.audience"),
        ] {
            let concerns = |audience: Option<&str>| {
                let settings = json!({
                    "issuer": issuer, "audience": audience, "tenant": "t",
                    "roles_from_users": true, "console": {"client_id": "c"},
                });
                serde_json::from_value::<OidcSettings>(settings).unwrap().concerns()
            };
            assert!(concerns(None).is_empty(), "{issuer}");
            assert!(concerns(Some("a")).iter().any(|concern| concern.contains(remedy)), "{issuer}");
        }
    }
}
