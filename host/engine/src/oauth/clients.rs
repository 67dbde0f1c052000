//! Registers and recognises OAuth clients. A registration is not stored: the client's id is its metadata,
//! signed. So anonymous registrations can neither fill the database nor crowd out one another.
//!
//! A connection is one person's consent to one client.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use purser_core::oauth::{
    AuthMethod, ClientMetadata, ErrorCode, OAuthError, Parameters, document_url,
};
use purser_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};

use super::signed::{Signed, is_same_secret, signature};
use super::{AuthorizationServer, EndpointError};
use crate::context::Context;

/// After this long, a registration is valid only while a connection uses it.
const LIFETIME: Duration = Duration::from_hours(90 * 24);

/// The content of a registered client's id. The field names are a stored format.
#[derive(Serialize, Deserialize)]
struct ClientId {
    #[serde(rename = "m")]
    metadata: ClientMetadata,
    #[serde(rename = "e")]
    expires_at: Timestamp,
    /// Keeps apart two clients that register the same metadata, so that neither learns the other's secret.
    #[serde(rename = "u")]
    nonce: String,
}

impl Signed for ClientId {
    const PREFIX: &'static str = "client_";
}

pub struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub issued_at: Timestamp,
    pub metadata: ClientMetadata,
}

/// A client that has identified itself at the token or revocation endpoint.
pub(super) struct Caller {
    pub(super) id_digest: Digest,
    pub(super) has_expired: bool,
}

pub(super) fn unknown_client() -> OAuthError {
    ErrorCode::InvalidClient.because(
        "This client is not registered here, or its registration has expired. Remove the server \
         from the client, and add it again.",
    )
}

impl AuthorizationServer<'_> {
    /// Registers a client from the JSON body of its request (RFC 7591).
    pub fn register(&self, body: &[u8]) -> Result<Registration, OAuthError> {
        let Context { store, clock, random, .. } = self.0;
        let metadata = ClientMetadata::from_registration(body)?;
        let issued_at = clock.now();
        let nonce = BASE64URL_NOPAD.encode(&random.bytes::<12>());
        let content = ClientId { metadata, expires_at: issued_at + LIFETIME, nonce };
        let client_id = content.sign(&**store);
        let has_secret = content.metadata.auth_method != AuthMethod::None;
        let client_secret = has_secret.then(|| self.secret_of(&client_id));
        Ok(Registration { client_id, client_secret, issued_at, metadata: content.metadata })
    }

    fn secret_of(&self, client_id: &str) -> String {
        format!("purser_client_{}", signature(&*self.0.store, &format!("secret of {client_id}")))
    }

    /// Checks the secret of a client that was given one. It fetches no metadata document.
    pub(super) fn authenticate(&self, parameters: &Parameters) -> Result<Caller, OAuthError> {
        let id = parameters.required("client_id")?;
        let id_digest = Digest::of_bytes(id.as_bytes());
        if document_url(id).is_some() {
            return Ok(Caller { id_digest, has_expired: false });
        }
        let content = ClientId::verify(&*self.0.store, id).ok_or_else(unknown_client)?;
        let secret = parameters.optional("client_secret")?.unwrap_or_default();
        if content.metadata.auth_method != AuthMethod::None
            && !is_same_secret(secret, &self.secret_of(id))
        {
            return Err(ErrorCode::InvalidClient.because("The client_secret is missing or wrong."));
        }
        Ok(Caller { id_digest, has_expired: content.expires_at <= self.0.clock.now() })
    }

    /// Returns a client's metadata, from its id or from the document that its id names.
    pub(super) async fn metadata_of(&self, id: &str) -> Result<ClientMetadata, EndpointError> {
        let Context { store, clock, rules, .. } = self.0;
        if document_url(id).is_some() {
            let documents = rules.get().oauth.client_documents.clone();
            let fetched = documents.ok_or_else(unknown_client)?.fetch(id).await;
            let body =
                fetched.map_err(|problem| ErrorCode::InvalidClient.because(problem.message))?;
            return Ok(ClientMetadata::from_document(id, &body)?);
        }
        let content = ClientId::verify(&**store, id).ok_or_else(unknown_client)?;
        if content.expires_at <= clock.now() {
            let id_digest = Digest::of_bytes(id.as_bytes());
            let tokens = store.tokens().await?;
            let live = tokens
                .iter()
                .filter(|token| token.revoked_at.is_none() && !token.has_expired(clock.now()));
            let mut connected = live.filter_map(|token| token.client.as_ref());
            if !connected.any(|client| client.id_digest == id_digest) {
                return Err(unknown_client().into());
            }
        }
        Ok(content.metadata)
    }
}
