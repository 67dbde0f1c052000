//! Begins, completes and ends a sign-in to an upstream: OAuth's authorisation code flow with PKCE.

use std::collections::BTreeMap;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use purser_core::run::Key;
use purser_core::{Digest, Timestamp};
use purser_ports::clock;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::challenge::{scope_set, scope_text};
use super::{SignIn, SignInError, Subject, UpstreamAccount};
use crate::Secrets;
use crate::token_endpoint::{TokenError, Tokens};

const PENDING_FOR: Duration = Duration::from_hours(1);

/// A sign-in that waits for the browser to come back. It holds secrets, so encrypt it wherever it is kept.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingSignIn {
    /// The random `state` parameter, which the browser brings back.
    pub state: String,
    pub expires_at: Timestamp,
    /// The row that the tokens are for, which stands for the tenant, connector, upstream and subject.
    row: Key,
    verifier: String,
    redirect_uri: String,
    issuer: Option<String>,
    /// True if the server has said that its redirect names the issuer (RFC 9207).
    requires_issuer: bool,
    sign_in: SignIn,
}

fn random_text() -> String {
    BASE64URL_NOPAD.encode(&rand::random::<[u8; 32]>())
}

impl PendingSignIn {
    /// Returns the authorisation code in the query of the redirect.
    fn code(&self, query: &str) -> Result<String, SignInError> {
        let mut given =
            BTreeMap::from_iter(url::form_urlencoded::parse(query.as_bytes()).into_owned());
        let state = given.remove("state").unwrap_or_default();
        // Comparing digests takes a time that says nothing about the state.
        if Digest::of_bytes(state.as_bytes()) != Digest::of_bytes(self.state.as_bytes()) {
            return Err(SignInError::WrongState);
        }
        let named = given.remove("iss");
        if let Some(expected) = &self.issuer
            && named.as_ref().map_or(self.requires_issuer, |named| named != expected)
        {
            let named = named.unwrap_or_else(|| "nothing".into());
            return Err(SignInError::OtherIssuer { named, expected: expected.clone() });
        }
        if let Some(error) = given.remove("error") {
            let detail = given.remove("error_description").map(|detail| format!(": {detail}"));
            return Err(SignInError::Denied(error + &detail.unwrap_or_default()));
        }
        given.remove("code").ok_or_else(|| SignInError::Denied("without a code".into()))
    }
}

impl UpstreamAccount {
    /// Finds the authorisation server, registers Purser there if need be, and returns the http or https URL
    /// to open in the subject's browser. `public_url` is Purser's own, for its metadata document.
    pub async fn begin(
        &self,
        redirect_uri: &str,
        public_url: Option<&str>,
    ) -> Result<(String, PendingSignIn), SignInError> {
        let server = self.authorization_server().await?;
        let chosen = self.flow.scope.as_deref().map(scope_set);
        let mut scopes = chosen.unwrap_or_else(|| server.scopes.clone());
        // A sign-in that cannot be read is about to be replaced.
        if let Some(earlier) = self.tokens().await.ok().and_then(|tokens| tokens.sign_in)
            && let Some(wanted) = earlier.wanted_scopes
        {
            scopes.extend(earlier.scopes.into_iter().chain(wanted));
        }
        // Asking for this alone would replace the server's default scopes.
        if !scopes.is_empty() && server.lists("scopes_supported", "offline_access") {
            scopes.insert("offline_access".into());
        }
        let scope = scope_text(&scopes);
        let preregistered = self.preregistered_client(&server).await?;
        let is_preregistered = preregistered.is_some();
        let client = match preregistered {
            Some(client) => client,
            None => self.own_client(&server, redirect_uri, public_url, &scope).await?,
        };
        if !is_preregistered && self.subject != Subject::Shared {
            let Secrets { egress, tenant, .. } = self.secrets();
            egress.vault.overwrite_row(tenant, self.attempt_key(), client.id.clone()).await?;
        }

        let state = random_text();
        let verifier = random_text();
        let challenge = BASE64URL_NOPAD.encode(&Sha256::digest(verifier.as_bytes()));
        let mut parameters = vec![
            ("response_type", "code"),
            ("client_id", client.id.as_str()),
            ("redirect_uri", redirect_uri),
            ("state", state.as_str()),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
        ];
        parameters.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        parameters.extend(server.resource.as_deref().map(|resource| ("resource", resource)));
        // The endpoint may have parameters of its own, but none may stand in for one of these.
        let own = server.authorize_url.query_pairs();
        let own = own.filter(|(name, _)| parameters.iter().all(|(taken, _)| name != taken));
        let mut url = server.authorize_url.clone();
        url.query_pairs_mut().clear().extend_pairs(own).extend_pairs(&parameters);

        let sign_in = SignIn {
            id: random_text(),
            since: clock::now(),
            client,
            is_preregistered,
            token_url: server.token_url.into(),
            revocation_url: server.revocation_url.map(String::from),
            resource: server.resource,
            scopes,
            wanted_scopes: None,
            is_refused: false,
        };
        let pending = PendingSignIn {
            state,
            expires_at: clock::now() + PENDING_FOR,
            row: self.row().key,
            verifier,
            redirect_uri: redirect_uri.into(),
            issuer: server.issuer,
            requires_issuer: server.metadata["authorization_response_iss_parameter_supported"]
                == true,
            sign_in,
        };
        Ok((url.into(), pending))
    }

    /// Exchanges the code in the redirect's `query` for tokens, and stores them in place of any earlier ones.
    /// It fails if `pending` was begun for another tenant, connector, upstream or subject.
    pub async fn complete(&self, pending: &PendingSignIn, query: &str) -> Result<(), SignInError> {
        let Secrets { egress, tenant, connector, .. } = self.secrets();
        let code = pending.code(query)?;
        if pending.row != self.row().key || pending.expires_at < clock::now() {
            return Err(SignInError::Expired);
        }
        let SignIn { token_url, resource, .. } = &pending.sign_in;
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code.as_str()),
            ("redirect_uri", pending.redirect_uri.as_str()),
            ("code_verifier", pending.verifier.as_str()),
        ];
        form.extend(resource.as_deref().map(|resource| ("resource", resource)));
        let transport = &egress.transport;
        let mut client = pending.sign_in.client.clone();
        let mut issued =
            client.request_tokens(transport, token_url, &form, self.may_be_private).await;
        // Nothing tells Purser how the operator's client was registered to send its secret.
        if pending.sign_in.is_preregistered
            && client.secret.is_some()
            && issued.as_ref().is_err_and(TokenError::blames_client)
        {
            client.in_body = !client.in_body;
            issued = client.request_tokens(transport, token_url, &form, self.may_be_private).await;
        }
        let is_client_unknown = issued.as_ref().is_err_and(TokenError::blames_client);
        // An operator who signs in again also gets users out of a registration that the server has forgotten.
        if is_client_unknown || self.subject == Subject::Shared {
            egress.vault.remove_row(self.registration_key()).await?;
        }
        let issued = issued.map_err(|error| SignInError::Exchange(error.to_string()))?;
        let sign_in = SignIn { since: clock::now(), client, ..pending.sign_in.clone() };
        let tokens = json!(Tokens { sign_in: Some(sign_in), ..issued }).to_string();
        egress.vault.remove_row(self.attempt_key()).await?;
        let owner = (connector.clone(), self.subject.clone());
        egress.vault.add_to_index(tenant, pending.row, owner).await?;
        Ok(egress.vault.overwrite_row(tenant, pending.row, tokens).await?)
    }

    /// Removes the subject's tokens, and asks the server to revoke them if it has an endpoint for that.
    /// Returns false if the subject was not signed in.
    pub async fn sign_out(&self) -> Result<bool, SignInError> {
        let Secrets { egress, tenant, connector, .. } = self.secrets();
        let Tokens { access, refresh, sign_in, .. } = self.tokens().await.unwrap_or_default();
        let forgotten = egress
            .vault
            .forget_sign_ins(tenant, |name, subject| name == connector && *subject == self.subject)
            .await?;
        if let Some(sign_in) = sign_in
            && let (Some(url), Some(token)) = (&sign_in.revocation_url, refresh.or(access))
        {
            let client = sign_in.current_client(self.secrets()).await?;
            let form = [("token", token.as_str())];
            let revoked = client.post(&egress.transport, url, &form, self.may_be_private).await;
            if !revoked.is_ok_and(|response| response.status().is_success()) {
                tracing::warn!(
                    "the upstream of {tenant}/{connector} did not revoke a token that Purser has removed"
                );
            }
        }
        Ok(forgotten > 0)
    }
}
