//! The authorisation endpoint: checks a client's request, and turns a signed-in person's consent into a
//! *connection* (the stored consent, from which the client's tokens descend) and a code.

use std::collections::BTreeSet;
use std::time::Duration;

use purser_core::Digest;
use purser_core::authority::{ScopePattern, Scopes};
use purser_core::catalog::Catalog;
use purser_core::oauth::{CodeRequest, ErrorCode, OAuthError, Parameters, Redirect, document_url};
use purser_core::token::{Audience, ConnectedClient, Token};
use tokio::time::timeout;

use super::exchange::Code;
use super::{AuthorizationServer, EndpointError};
use crate::error::Error;
use crate::identity::tokens::{Issuer, Narrowing};
use crate::operator::Operator;

const CODE_LIFETIME: Duration = Duration::from_mins(5);
/// How long a request waits for connectors to load, since they define the scopes.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum AuthorizeError {
    /// The client or its redirect URI is not valid. The person is shown this, and is sent nowhere.
    #[error(transparent)]
    Untrusted(#[from] OAuthError),
    /// Something else in the request is wrong. `redirect_url` reports that to the client.
    #[error("{error}")]
    Invalid { error: OAuthError, redirect_url: String },
    #[error(transparent)]
    Failed(#[from] Error),
}

/// A valid request, as it is put to the person who is signed in.
#[derive(Debug, Clone)]
pub struct Authorization {
    pub client: ConnectedClient,
    pub redirect: Redirect,
    /// The scopes that the client would get: those that it asked for and the person has, without wildcards.
    pub scopes: Vec<ScopePattern>,
    /// `None` if the client asked for no scope in particular.
    requested: Option<Scopes>,
    challenge: String,
}

impl Authorization {
    /// Returns true if, unless the person narrows it, the connection follows their roles as those change.
    pub fn asks_for_everything(&self) -> bool {
        self.requested.is_none()
    }

    /// Returns the URL that tells the client that the person refused.
    pub fn deny(&self) -> String {
        self.redirect.with_error(&ErrorCode::AccessDenied.because("The person did not allow it."))
    }
}

impl AuthorizationServer<'_> {
    /// Checks an authorisation request's query string before anyone has signed in. A client with a metadata
    /// document passes, because only a signed-in person can make Purser fetch one.
    pub async fn check_request(&self, query: &str) -> Result<(), AuthorizeError> {
        let parameters = Parameters::parse(query.as_bytes());
        if document_url(parameters.required("client_id")?).is_none() {
            self.read_request(&parameters).await?;
        }
        Ok(())
    }

    async fn read_request(
        &self,
        parameters: &Parameters,
    ) -> Result<(ConnectedClient, Redirect, CodeRequest), AuthorizeError> {
        let id = parameters.required("client_id")?;
        let metadata = self.metadata_of(id).await.map_err(|error| match error {
            EndpointError::Refused(error) => AuthorizeError::Untrusted(error),
            EndpointError::Failed(error) => AuthorizeError::Failed(error),
        })?;
        let issuer = self.issuer();
        let redirect = Redirect::choose(&metadata, parameters, &issuer)?;
        let request = CodeRequest::parse(parameters, &issuer).map_err(|error| {
            AuthorizeError::Invalid { redirect_url: redirect.with_error(&error), error }
        })?;
        let client = ConnectedClient {
            id_digest: Digest::of_bytes(id.as_bytes()),
            name: metadata.name,
            document_host: document_url(id).and_then(|url| url.host_str().map(str::to_owned)),
            redirect_host: redirect.host(),
        };
        Ok((client, redirect, request))
    }
}

impl Operator {
    /// Returns this session's token, under the user as whom the person's agents call.
    async fn session_as_agent(&self) -> Result<Token, Error> {
        let session = self.context.store.token(&self.authority().token).await?;
        let session = session
            .ok_or_else(|| Error::unauthenticated("token_revoked", "The session has ended."))?;
        let principal = self.context.rules.get().agent_of(&session.principal);
        Ok(Token { principal, ..session })
    }

    /// Checks the query string of an authorisation request. It stores nothing, so call it once to show the
    /// request, and again when the person answers.
    pub async fn authorization(&self, query: &str) -> Result<Authorization, AuthorizeError> {
        let parameters = Parameters::parse(query.as_bytes());
        let (client, redirect, request) =
            AuthorizationServer(&self.context).read_request(&parameters).await?;
        let connectors = &self.context.connectors;
        timeout(LOAD_TIMEOUT, connectors.loaded()).await.ok();
        let catalog = connectors.catalog(&self.authority().principal.tenant);
        let requested = meant_for_purser(request.scopes, &catalog);
        let session = self.session_as_agent().await?;
        let agent = self.context.rules.get().directory.authority(&session);
        let agent = agent.map_err(Error::Unauthenticated)?;
        let scopes = scopes_in(&catalog)
            .into_iter()
            .filter(|scope| requested.as_ref().is_none_or(|asked| asked.covers(scope)))
            .filter(|scope| agent.has_scopes(std::slice::from_ref(*scope)))
            .filter_map(|scope| scope.parse().ok())
            .collect();
        Ok(Authorization { client, redirect, scopes, requested, challenge: request.challenge })
    }

    /// Records the person's consent, and returns the URL that gives the client its code. `narrowed_to` is
    /// `None` if they allow all that was asked for.
    pub async fn grant(
        &self,
        authorization: &Authorization,
        narrowed_to: Option<Scopes>,
    ) -> Result<String, Error> {
        let context = &*self.context;
        let session = self.session_as_agent().await?;
        let scopes = granted_scopes(authorization, narrowed_to)?;
        let issuer = Issuer::from_context(context);
        let rules = context.rules.get();
        let now = context.clock.now();
        let ends_at =
            session.groups.as_ref().map(|_| session.issued_at + rules.oauth.provider_lifetime);
        // The connection outlives the session. If the person signed in with an operator token, the
        // connection is that token's child, and so keeps its limits and ends with it.
        let connection = Token {
            id: issuer.new_id(),
            audience: Audience::Mcp,
            client: Some(authorization.client.clone()),
            issued_at: now,
            expires_at: None,
            is_replaced: false,
            last_used_at: None,
            ..session
        };
        // It lasts as long as its code, until that is redeemed. Its secret is dropped.
        let narrowing = Narrowing { scopes, lifetime: Some(CODE_LIFETIME), max_calls: None };
        let (connection, _) = issuer.add(&rules.directory, connection, narrowing, None).await?;
        let code = Code {
            connection: connection.id.clone(),
            challenge: authorization.challenge.clone(),
            redirect_uri: authorization.redirect.uri().to_string(),
            expires_at: now + CODE_LIFETIME,
            ends_at,
            nonce: AuthorizationServer(context).nonce(),
        };
        let code = AuthorizationServer(context).issue_code(&connection, &code).await?;
        tracing::info!(
            tenant = connection.principal.tenant.as_str(),
            user = connection.principal.user.as_str(),
            token_id = connection.id.as_str(),
            "allowed a client to connect"
        );
        Ok(authorization.redirect.with_code(&code))
    }
}

fn scopes_in(catalog: &Catalog) -> BTreeSet<&String> {
    catalog.capabilities().flat_map(|capability| &capability.scopes).collect()
}

/// Returns the requested scopes that name one of the catalogue's connectors, or `None` if the client asks
/// for everything. A word such as `user.read` has the form of a scope, but is meant for another server.
pub(super) fn meant_for_purser(mut requested: Scopes, catalog: &Catalog) -> Option<Scopes> {
    if requested.covers("*") {
        return None;
    }
    let known = scopes_in(catalog);
    requested.0.retain(|pattern| known.iter().any(|scope| pattern.shares_connector_with(scope)));
    (!requested.0.is_empty()).then_some(requested)
}

/// Returns the scopes that a connection is limited to. None of them goes beyond what the person was shown.
fn granted_scopes(
    authorization: &Authorization,
    narrowed_to: Option<Scopes>,
) -> Result<Option<Scopes>, Error> {
    if narrowed_to.is_none() && authorization.asks_for_everything() {
        return Ok(None);
    }
    let is_kept = |scope: &&ScopePattern| {
        narrowed_to.as_ref().is_none_or(|kept| kept.covers(&scope.to_string()))
    };
    let scopes = Scopes(authorization.scopes.iter().filter(is_kept).cloned().collect());
    if scopes.0.is_empty() {
        let message = "The client would have no scope. Choose at least one, or deny the request.";
        return Err(Error::refused("missing_scope", message));
    }
    Ok(Some(scopes))
}
