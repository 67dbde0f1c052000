//! Signs in to an upstream (the service that a connector calls) in a browser, by OAuth's authorisation code flow.
//!
//! An [`UpstreamAccount`] is one [`Subject`]'s account at one connector's upstream. A sign-in is
//! [`UpstreamAccount::begin`], a visit to the URL that it gives, and [`UpstreamAccount::complete`].

mod challenge;
mod discovery;
mod error;
mod flow;
mod index;
mod registration;
mod stored;

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use purser_core::boundary::{Refusal, SIGN_IN_REQUIRED};
use purser_core::manifest::{CodeFlow, Credential, TokenEndpoint};
use purser_core::run::Key;
use purser_core::{Digest, Problem, Timestamp, UserId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::challenge::Challenge;
pub use self::error::SignInError;
pub use self::flow::PendingSignIn;
pub use self::registration::{CLIENT_DOCUMENT_PATH, LOOPBACK_REDIRECT, client_document};
pub use self::stored::Lapse;
pub(crate) use self::stored::SignIn;
use crate::oauth::{OAuthClient, TokenRow, TokenSource};
use crate::token_endpoint::Tokens;
use crate::{Origin, OriginGrant, Secrets};

/// Whose account a connector acts in.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// The account that an operator has signed in to.
    #[default]
    Shared,
    User(UserId),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SignInStatus {
    /// Nobody has signed in.
    Missing,
    /// Nobody has signed in, and the operator has stored a token as a secret.
    Supplied,
    SignedIn {
        /// Random, and new for each sign-in, which may be to another account. A refresh keeps it.
        id: Digest,
        since: Timestamp,
        /// Why the subject must sign in again, if they must.
        lapse: Option<Lapse>,
    },
}

impl SignInStatus {
    /// Returns false if no request can be sent until the subject signs in.
    pub fn has_token(&self) -> bool {
        !matches!(self, Self::Missing | Self::SignedIn { lapse: Some(Lapse::Ended), .. })
    }
}

#[derive(Clone)]
pub struct UpstreamAccount {
    oauth: Arc<OAuthClient>,
    flow: CodeFlow,
    may_be_private: bool,
    subject: Subject,
}

/// An access token from a sign-in, as one request carries it.
pub(crate) struct UsedToken {
    account: UpstreamAccount,
    pub(crate) sign_in_id: Digest,
    pub(crate) access: String,
    /// The sign-in's other secrets, which are scrubbed from the response too.
    pub(crate) others: Vec<String>,
    was_refused: bool,
}

impl UpstreamAccount {
    /// Returns `None` if none of these origins has a credential that comes from a sign-in.
    pub fn find(
        secrets: Secrets,
        origins: &BTreeMap<Origin, OriginGrant>,
        subject: Subject,
    ) -> Option<Self> {
        Self::among(&OAuthClient::new(secrets).into(), origins.values(), subject)
    }

    pub(crate) fn among<'a>(
        oauth: &Arc<OAuthClient>,
        origins: impl IntoIterator<Item = &'a OriginGrant>,
        subject: Subject,
    ) -> Option<Self> {
        let (flow, may_be_private) = origins.into_iter().find_map(|granted| {
            Some((granted.credentials().find_map(Credential::code_flow)?.clone(), granted.private))
        })?;
        Some(Self { oauth: Arc::clone(oauth), flow, may_be_private, subject })
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    fn secrets(&self) -> &Secrets {
        &self.oauth.secrets
    }

    /// Returns the key of a database row. It covers the upstream's URL, so a connector that is pointed at
    /// another server takes nothing along.
    fn key(&self, kind: &str, subject: &Subject) -> Key {
        let Secrets { tenant, connector, .. } = self.secrets();
        let CodeFlow { resource, token_url, .. } = &self.flow;
        Digest::of_json(json!([kind, tenant, connector, resource, token_url, subject]))
    }

    fn row(&self) -> TokenRow {
        TokenRow { key: self.key("oauth sign-in", &self.subject), source: TokenSource::SignIn }
    }

    async fn tokens(&self) -> Result<Tokens, Refusal> {
        Ok(self.oauth.load(&self.row()).await?.1)
    }

    /// Reads what is stored, and sends nothing.
    pub async fn status(&self) -> Result<SignInStatus, Refusal> {
        let tokens = self.tokens().await?;
        let lapse = tokens.lapse();
        Ok(match tokens.sign_in {
            Some(sign_in) => {
                SignInStatus::SignedIn { id: sign_in.digest(), since: sign_in.since, lapse }
            }
            None if self.supplied_credential().await?.is_some() => SignInStatus::Supplied,
            None => SignInStatus::Missing,
        })
    }

    /// Returns the credential that stands in for the shared sign-in, if there is no such sign-in and the
    /// operator has stored a token. A user's account never has one.
    pub(crate) async fn supplied_credential(&self) -> Result<Option<Credential>, Refusal> {
        let (Subject::Shared, Some(token_url)) = (&self.subject, &self.flow.token_url) else {
            return Ok(None);
        };
        if self.tokens().await?.sign_in.is_some() {
            return Ok(None);
        }
        if self.secrets().read_if_set("refresh_token").await?.is_some() {
            let token_url = token_url.clone();
            let client_in_body = self.flow.client_in_body;
            let endpoint = TokenEndpoint { token_url, scope: None, client_in_body };
            return Ok(Some(Credential::OauthRefresh(endpoint)));
        }
        let token = self.secrets().read_if_set("token").await?;
        Ok(token.map(|_| Credential::Bearer { secret: "token".into() }))
    }

    /// Says who must sign in, and why. `None` means that they have not signed in yet.
    pub fn sign_in_required(&self, lapse: Option<&Lapse>) -> Problem {
        let Secrets { tenant, connector, .. } = self.secrets();
        let command = format!("`purser connector login {connector} --tenant {tenant}`");
        let message = match (&self.subject, lapse) {
            (Subject::Shared, None) => format!(
                "Nobody has signed in for {connector}. Do not retry; an operator must sign in with {command}."
            ),
            (Subject::Shared, Some(lapse)) => format!(
                "The sign-in of {connector} {lapse}. Do not retry; an operator must sign in again with {command}."
            ),
            (Subject::User(user), None) => {
                format!("{tenant}/{user} must sign in to {connector} first.")
            }
            (Subject::User(user), Some(lapse)) => {
                format!("{tenant}/{user} must sign in to {connector} again: their sign-in {lapse}.")
            }
        };
        Problem::new(SIGN_IN_REQUIRED, message)
    }

    /// Returns a usable access token, after a refresh if one is due.
    pub(crate) async fn access_token(&self) -> Result<UsedToken, Refusal> {
        let mut tokens = self.tokens().await?;
        if !tokens.is_usable() && tokens.refresh.is_some() {
            tokens = self.oauth.usable_tokens(self.row(), self.may_be_private).await?;
        }
        let lapse = tokens.lapse();
        let access = tokens.access.filter(|_| lapse != Some(Lapse::Ended));
        let (Some(access), Some(sign_in)) = (access, tokens.sign_in) else {
            return Err(Refusal::Rejected(self.sign_in_required(lapse.as_ref())));
        };
        let sign_in_id = sign_in.digest();
        let others = tokens.refresh.into_iter().chain(sign_in.client.secret).collect();
        let was_refused = lapse == Some(Lapse::Refused);
        Ok(UsedToken { account: self.clone(), sign_in_id, access, others, was_refused })
    }

    /// Handles the upstream's refusal of an access token. Returns a problem unless a refresh may help.
    pub(crate) async fn on_refused(&self, access: &str, may_refresh: bool) -> Option<Problem> {
        let tokens = self.tokens().await.ok()?;
        let is_replaced = tokens.access.as_deref() != Some(access);
        if may_refresh && (is_replaced || tokens.refresh.is_some()) {
            // If this fails, so does the next attempt, which reports the cause.
            self.oauth.discard(&self.row(), Some(access)).await.ok();
            return None;
        }
        self.record(access, |sign_in| sign_in.is_refused = true).await;
        Some(self.sign_in_required(Some(&Lapse::Refused)))
    }

    /// Makes the next request refresh the access token, if that is possible.
    pub(crate) async fn discard_access_token(&self) {
        if self.tokens().await.is_ok_and(|tokens| tokens.refresh.is_some()) {
            self.oauth.discard(&self.row(), None).await.ok();
        }
    }

    /// Changes the sign-in, if `access` is still its access token. A failure loses only a status.
    async fn record(&self, access: &str, change: impl FnOnce(&mut SignIn)) {
        let row = self.row();
        let Ok((stored, mut tokens)) = self.oauth.load(&row).await else { return };
        if tokens.access.as_deref() == Some(access)
            && let Some(sign_in) = &mut tokens.sign_in
        {
            change(sign_in);
            self.oauth.swap(&row, stored, &tokens).await.ok();
        }
    }
}

impl UsedToken {
    /// Records what the upstream's response says of the token. Returns a problem if it lacks a scope.
    pub(crate) async fn observe(&self, status: StatusCode, headers: &HeaderMap) -> Option<Problem> {
        let Self { account, access, .. } = self;
        if status.is_success() && self.was_refused {
            account.record(access, |sign_in| sign_in.is_refused = false).await;
        }
        if status != StatusCode::FORBIDDEN {
            return None;
        }
        let challenge = Challenge::of(headers);
        if challenge.error.as_deref() != Some("insufficient_scope") {
            return None;
        }
        let wanted = challenge.scopes;
        let add = |sign_in: &mut SignIn| {
            sign_in.wanted_scopes.get_or_insert_default().extend(wanted.iter().cloned());
        };
        account.record(access, add).await;
        Some(account.sign_in_required(Some(&Lapse::LacksScope(wanted))))
    }
}
