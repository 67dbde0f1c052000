//! The token and revocation endpoints. A *connection* is a person's stored consent to a client.
//!
//! A connection has one live credential at a time: first its code, and then each refresh token in turn. The
//! store holds that one's digest, which is replaced by compare-and-swap. A credential that has Purser's
//! signature and another digest has been used before, so it ends the connection.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use purser_core::authority::Scopes;
use purser_core::oauth::{
    ErrorCode, OAuthError, Parameters, Redirect, requested_scopes, require_own_resource,
    verifies_challenge,
};
use purser_core::run::{Key, KeyWrite};
use purser_core::token::{Audience, Secret, Token};
use purser_core::{Digest, Timestamp, TokenId};
use purser_ports::TokenChange;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::authorize::meant_for_purser;
use super::clients::{Caller, unknown_client};
use super::signed::Signed;
use super::{AuthorizationServer, EndpointError};
use crate::context::Context;
use crate::error::Error;
use crate::identity::tokens::{Issuer, Narrowing, inherit_end};
use crate::{budget, stored};

/// The content of an authorisation code.
#[derive(Serialize, Deserialize)]
pub(super) struct Code {
    #[serde(rename = "c")]
    pub(super) connection: TokenId,
    #[serde(rename = "p")]
    pub(super) challenge: String,
    #[serde(rename = "r")]
    pub(super) redirect_uri: String,
    #[serde(rename = "e")]
    pub(super) expires_at: Timestamp,
    /// The time past which no refresh extends the connection.
    #[serde(rename = "z")]
    pub(super) ends_at: Option<Timestamp>,
    #[serde(rename = "u")]
    pub(super) nonce: String,
}

impl Signed for Code {
    const PREFIX: &'static str = "purser_code_";
}

/// The content of a refresh token. The field names are a stored format.
#[derive(Serialize, Deserialize)]
struct RefreshToken {
    #[serde(rename = "c")]
    connection: TokenId,
    #[serde(rename = "z")]
    ends_at: Option<Timestamp>,
    /// Random, so that a copy of the database and its key is not enough to make the token.
    #[serde(rename = "u")]
    nonce: String,
}

impl Signed for RefreshToken {
    const PREFIX: &'static str = "purser_refresh_";
}

/// A code or a refresh token that has Purser's signature.
struct Presented<'a> {
    text: &'a str,
    connection: TokenId,
    expires_at: Option<Timestamp>,
    ends_at: Option<Timestamp>,
}

pub struct IssuedTokens {
    pub access_token: Secret,
    pub expires_in: Duration,
    pub refresh_token: String,
    /// `None` if the access token has all of its user's scopes.
    pub scopes: Option<Scopes>,
}

/// The store key that holds the digest of a connection's live credential.
pub(super) fn credential_key(connection: &TokenId) -> Key {
    Digest::of_json(json!(["oauth_credential", connection]))
}

fn credential_write(connection: &TokenId, text: &str) -> KeyWrite {
    // The garbage collector removes the key together with its connection.
    let digest = Digest::of_bytes(text.as_bytes());
    stored::key_write(credential_key(connection), digest, None)
}

fn invalid_grant(description: &str) -> OAuthError {
    ErrorCode::InvalidGrant.because(description)
}

fn is_connection_of(token: &Token, caller: &Caller) -> bool {
    token.client.as_ref().is_some_and(|client| client.id_digest == caller.id_digest)
}

impl AuthorizationServer<'_> {
    pub(super) fn nonce(&self) -> String {
        BASE64URL_NOPAD.encode(&self.0.random.bytes::<24>())
    }

    /// Makes a code the first credential of a new connection.
    pub(super) async fn issue_code(
        &self,
        connection: &Token,
        code: &Code,
    ) -> Result<String, Error> {
        let text = code.sign(&*self.0.store);
        let tenant = Some(connection.principal.tenant.clone());
        self.0.store.swap_key(tenant, None, credential_write(&connection.id, &text)).await?;
        Ok(text)
    }

    /// Exchanges a code or a refresh token for an access token and the next refresh token.
    pub async fn exchange(&self, parameters: &Parameters) -> Result<IssuedTokens, EndpointError> {
        let grant_type = parameters.required("grant_type")?;
        if !["authorization_code", "refresh_token"].contains(&grant_type) {
            let description = "The grant_type must be authorization_code or refresh_token.";
            return Err(ErrorCode::UnsupportedGrantType.because(description).into());
        }
        let caller = self.authenticate(parameters)?;
        require_own_resource(parameters, &self.issuer())?;
        self.0.rules.wait_until_fresh().await?;
        let (presented, scopes) = if grant_type == "refresh_token" {
            (self.read_refresh_token(parameters)?, requested_scopes(parameters))
        } else {
            (self.read_code(parameters)?, Scopes::default())
        };
        let connection = self.live_connection(&presented, &caller).await?;
        self.rotate(connection, &presented, scopes).await
    }

    /// A request that fails here leaves the code and its connection as they are. Otherwise whoever saw a
    /// code in a URL could end the connection.
    fn read_code<'a>(&self, parameters: &'a Parameters) -> Result<Presented<'a>, OAuthError> {
        let text = parameters.required("code")?;
        let code = Code::verify(&*self.0.store, text)
            .ok_or_else(|| invalid_grant("The code is not one that this Purser has issued."))?;
        let verifier = parameters.optional("code_verifier")?.unwrap_or_default();
        if !verifies_challenge(verifier, &code.challenge) {
            return Err(invalid_grant(
                "The code_verifier is missing, or does not match the code_challenge.",
            ));
        }
        let redirect_uri = parameters.optional("redirect_uri")?;
        if redirect_uri.is_some_and(|given| !Redirect::is_same_uri(&code.redirect_uri, given)) {
            return Err(invalid_grant(
                "The redirect_uri is not the one that the code was sent to.",
            ));
        }
        let Code { connection, expires_at, ends_at, .. } = code;
        Ok(Presented { text, connection, expires_at: Some(expires_at), ends_at })
    }

    fn read_refresh_token<'a>(
        &self,
        parameters: &'a Parameters,
    ) -> Result<Presented<'a>, OAuthError> {
        let text = parameters.required("refresh_token")?;
        let RefreshToken { connection, ends_at, .. } = RefreshToken::verify(&*self.0.store, text)
            .ok_or_else(|| {
            invalid_grant("The refresh_token is not one that this Purser has issued.")
        })?;
        Ok(Presented { text, connection, expires_at: None, ends_at })
    }

    async fn live_connection(
        &self,
        presented: &Presented<'_>,
        caller: &Caller,
    ) -> Result<Token, EndpointError> {
        let Context { store, clock, rules, .. } = self.0;
        // A client whose registration is old must register again before it sends a person to sign in.
        let ended = || {
            let description = "The connection has expired or been revoked. Sign in again.";
            if caller.has_expired { unknown_client() } else { invalid_grant(description) }
        };
        let mut connection = store.token(&presented.connection).await?.ok_or_else(ended)?;
        if !is_connection_of(&connection, caller) {
            return Err(invalid_grant("The grant was issued to another client.").into());
        }
        inherit_end(&**store, &mut connection).await?;
        if connection.has_expired(clock.now())
            || rules.get().directory.authority(&connection).is_err()
        {
            return Err(ended().into());
        }
        Ok(connection)
    }

    /// The credential is replaced last, so that a request which fails on the way can be sent again.
    async fn rotate(
        &self,
        mut connection: Token,
        presented: &Presented<'_>,
        requested: Scopes,
    ) -> Result<IssuedTokens, EndpointError> {
        let Context { store, clock, .. } = self.0;
        let rules = self.0.rules.get();
        let id = &presented.connection;
        let expected = Some(credential_write(id, presented.text).value);
        if store.key(credential_key(id)).await? != expected {
            return Err(self.end_after_reuse(&connection).await);
        }
        let now = clock.now();
        if presented.expires_at.into_iter().chain(presented.ends_at).any(|at| at <= now) {
            return Err(invalid_grant("The grant has expired. Sign in again.").into());
        }
        budget::charge_request(self.0, &connection.principal)?;
        let scopes = self.narrowed(&connection, requested)?;

        let idle_at = now + rules.oauth.idle_lifetime;
        let expires_at = presented.ends_at.map_or(idle_at, |ends_at| ends_at.min(idle_at));
        store.change_token(id, TokenChange::SetExpiry(expires_at)).await?;
        store.change_token(id, TokenChange::Used(now)).await?;
        connection.expires_at = Some(expires_at);

        let issuer = Issuer::from_context(self.0);
        let child = issuer.child_of(connection.clone(), Audience::Mcp).await?;
        let lifetime = rules.oauth.access_token_lifetime;
        let narrowing = Narrowing { lifetime: Some(lifetime), ..Narrowing::default() };
        let (token, access_token) =
            issuer.add(&rules.directory, Token { scopes, ..child }, narrowing, None).await?;

        let next = RefreshToken {
            connection: id.clone(),
            ends_at: presented.ends_at,
            nonce: self.nonce(),
        };
        let refresh_token = next.sign(&**store);
        let tenant = Some(connection.principal.tenant.clone());
        if !store.swap_key(tenant, expected, credential_write(id, &refresh_token)).await? {
            return Err(self.end_after_reuse(&connection).await);
        }
        let expires_in = token.expires_at.map_or(lifetime, |at| at.since(token.issued_at));
        Ok(IssuedTokens { access_token, expires_in, refresh_token, scopes: token.scopes })
    }

    /// Returns the scopes of the next access token. Clients repeat the scopes that they first asked for, so
    /// one that the person withheld is left out and is not an error.
    fn narrowed(
        &self,
        connection: &Token,
        requested: Scopes,
    ) -> Result<Option<Scopes>, OAuthError> {
        let catalog = self.0.connectors.catalog(&connection.principal.tenant);
        let requested = meant_for_purser(requested, &catalog);
        let (Some(granted), Some(requested)) = (&connection.scopes, &requested) else {
            return Ok(connection.scopes.clone().or(requested));
        };
        let common = granted.intersection(requested);
        if common.0.is_empty() {
            return Err(ErrorCode::InvalidScope.because("The connection has none of these scopes."));
        }
        Ok(Some(common))
    }

    async fn end_after_reuse(&self, connection: &Token) -> EndpointError {
        let revocation = TokenChange::Revoke(self.0.clock.now());
        if let Err(error) = self.0.store.change_token(&connection.id, revocation).await {
            return error.into();
        }
        tracing::warn!(
            tenant = connection.principal.tenant.as_str(),
            user = connection.principal.user.as_str(),
            token_id = connection.id.as_str(),
            "a code or a refresh token was used twice, so its connection is revoked"
        );
        invalid_grant(
            "The grant has been used before, so its connection is revoked. Sign in again.",
        )
        .into()
    }

    /// Revokes a refresh token with its whole connection, or one access token (RFC 7009). A token that is
    /// unknown, or is not this client's, is left alone without an error.
    pub async fn revoke(&self, parameters: &Parameters) -> Result<(), EndpointError> {
        let Context { store, clock, .. } = self.0;
        let caller = self.authenticate(parameters)?;
        let text = parameters.required("token")?;
        let (revoked, connection) = match RefreshToken::verify(&**store, text) {
            Some(RefreshToken { connection, .. }) => (connection.clone(), connection),
            None => match store.token_by_digest(Secret::presented(text).digest()).await? {
                Some(Token { id, parent: Some(parent), .. }) => (id, parent),
                _ => return Ok(()),
            },
        };
        if store.token(&connection).await?.is_some_and(|token| is_connection_of(&token, &caller)) {
            store.change_token(&revoked, TokenChange::Revoke(clock.now())).await?;
        }
        Ok(())
    }
}
