//! Gives Purser a client id at an upstream's authorisation server: the operator's own, the URL of Purser's
//! client ID metadata document, or one from dynamic registration (RFC 7591), in that order.

use std::time::Duration;

use purser_core::Timestamp;
use purser_core::run::Key;
use purser_ports::clock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::discovery::{AuthorizationServer, Fetcher};
use super::{SignInError, Subject, UpstreamAccount};
use crate::client::is_loopback;
use crate::token_endpoint::Client;
use crate::{Secrets, http_url};

/// Where, below its public URL, Purser serves [`client_document`].
pub const CLIENT_DOCUMENT_PATH: &str = "/client-metadata.json";
/// The redirect URI of the command line.
pub const LOOPBACK_REDIRECT: &str = "http://127.0.0.1:8719/callback";
const CONSOLE_REDIRECT_PATH: &str = "/console/connect/callback";
/// Servers limit how often one address may register, so users share a registration. A server may also
/// forget one, and tells only the browser, so they do not share it for long.
const SHARED_FOR: Duration = Duration::from_hours(24);
const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct SharedRegistration {
    /// The issuer and the request that the client was registered with.
    request: Value,
    client: Client,
    until: Timestamp,
}

fn client_metadata(redirect_uris: &[&str], auth_method: &str) -> Value {
    json!({
        "client_name": "Purser",
        "redirect_uris": redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth_method,
    })
}

/// Returns Purser's client ID metadata document. Only an https URL can have one.
pub fn client_document(public_url: &str) -> Option<Value> {
    let base = public_url.trim_end_matches('/');
    let console = format!("{base}{CONSOLE_REDIRECT_PATH}");
    let mut document = client_metadata(&[&console, LOOPBACK_REDIRECT], "none");
    document["client_id"] = format!("{base}{CLIENT_DOCUMENT_PATH}").into();
    base.starts_with("https://").then_some(document)
}

impl UpstreamAccount {
    /// Returns the client that the operator has registered, if they have stored its id.
    pub(super) async fn preregistered_client(
        &self,
        server: &AuthorizationServer,
    ) -> Result<Option<Client>, SignInError> {
        let Some(id) = self.secrets().read_if_set("client_id").await? else { return Ok(None) };
        let secret = self.secrets().read_if_set("client_secret").await?;
        // The upstream chooses the issuer, and must not be able to have the secret sent to another.
        if let Some(issuer) = &server.issuer {
            let Secrets { egress, tenant, .. } = self.secrets();
            let key = self.key(&format!("oauth issuer of {id}"), &Subject::Shared);
            match egress.vault.read_row(key).await? {
                Some(first) if first != *issuer => {
                    return Err(SignInError::ClientOfOtherIssuer(first));
                }
                Some(_) => {}
                None => egress.vault.overwrite_row(tenant, key, issuer.clone()).await?,
            }
        }
        let takes_only_post = server.lists(AUTH_METHODS, "client_secret_post")
            && !server.lists(AUTH_METHODS, "client_secret_basic");
        Ok(Some(Client { id, secret, in_body: self.flow.client_in_body || takes_only_post }))
    }

    pub(super) async fn own_client(
        &self,
        server: &AuthorizationServer,
        redirect_uri: &str,
        public_url: Option<&str>,
        scope: &str,
    ) -> Result<Client, SignInError> {
        if let Some(id) = self.document_url(server, redirect_uri, public_url).await {
            return Ok(Client { id, secret: None, in_body: true });
        }
        let Some(url) = &server.registration_url else {
            return Err(SignInError::NeedsClient(redirect_uri.into()));
        };
        let methods = ["none", "client_secret_post", "client_secret_basic"];
        let method = methods.into_iter().find(|method| server.lists(AUTH_METHODS, method));
        let mut metadata = client_metadata(&[redirect_uri], method.unwrap_or("none"));
        let is_native = http_url(redirect_uri).is_ok_and(|uri| is_loopback(&uri));
        metadata["application_type"] = if is_native { "native" } else { "web" }.into();
        if !scope.is_empty() {
            metadata["scope"] = scope.into();
        }
        let grant_types = "grant_types_supported";
        if server.metadata[grant_types].is_array() && !server.lists(grant_types, "refresh_token") {
            metadata["grant_types"] = json!(["authorization_code"]);
        }

        let Secrets { egress, tenant, .. } = self.secrets();
        let request = json!([server.issuer, url.as_str(), server.token_url.as_str(), metadata]);
        let is_users = self.subject != Subject::Shared;
        // A user's sign-in may have lapsed because the server has forgotten the client that it was made with.
        let lapsed = self.tokens().await.ok().filter(|tokens| tokens.lapse().is_some());
        let suspect = lapsed.and_then(|tokens| tokens.sign_in).map(|sign_in| sign_in.client.id);
        // For the same reason, their last sign-in may never have come back from the server.
        let unanswered = egress.vault.read_row(self.attempt_key()).await?;
        let stored = egress.vault.read_row(self.registration_key()).await?;
        if let Some(shared) =
            stored.and_then(|text| serde_json::from_str::<SharedRegistration>(&text).ok())
            && is_users
            && shared.request == request
            && suspect.as_ref() != Some(&shared.client.id)
            && unanswered.as_ref() != Some(&shared.client.id)
            && clock::now() < shared.until
        {
            return Ok(shared.client);
        }
        let response = self.fetcher().json(url, Some(&metadata)).await?;
        let answer = serde_json::from_slice::<Value>(response.body()).unwrap_or_default();
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty());
        let Some(id) = text("client_id").filter(|_| response.status().is_success()) else {
            // The endpoint was only a default, and any server that takes an API key answers 401 too.
            if server.metadata.is_null() {
                return Err(SignInError::NoMetadata(url.origin().ascii_serialization()));
            }
            let reason = text("error_description").or(text("error")).unwrap_or_default();
            let answer = format!("{} {reason}", response.status()).trim_end().into();
            return Err(SignInError::NotRegistered { answer, redirect_uri: redirect_uri.into() });
        };
        let method = text("token_endpoint_auth_method").or(method);
        let client = Client {
            id: id.into(),
            secret: text("client_secret")
                .filter(|_| text("token_endpoint_auth_method") != Some("none"))
                .map(str::to_owned),
            in_body: method == Some("client_secret_post"),
        };
        if is_users {
            let expiry = answer["client_secret_expires_at"].as_i64().filter(|secs| *secs > 0);
            let expiry = expiry.map(|secs| Timestamp::from_millis(secs.saturating_mul(1_000)));
            let until = expiry.into_iter().fold(clock::now() + SHARED_FOR, Timestamp::min);
            let shared = json!(SharedRegistration { request, client: client.clone(), until });
            let shared = shared.to_string();
            egress.vault.overwrite_row(tenant, self.registration_key(), shared).await?;
        }
        Ok(client)
    }

    /// The key of the registration that users share.
    pub(super) fn registration_key(&self) -> Key {
        self.key("oauth client", &Subject::Shared)
    }

    /// The key of the client id that the subject's last sign-in began with, until that sign-in succeeds.
    pub(super) fn attempt_key(&self) -> Key {
        self.key("oauth attempt", &self.subject)
    }

    /// Returns the URL of Purser's metadata document, if the server takes one and is likely to reach it.
    async fn document_url(
        &self,
        server: &AuthorizationServer,
        redirect_uri: &str,
        public_url: Option<&str>,
    ) -> Option<String> {
        let document = client_document(public_url?)?;
        let is_listed = document["redirect_uris"].as_array()?.contains(&redirect_uri.into());
        if !is_listed || server.metadata["client_id_metadata_document_supported"] != true {
            return None;
        }
        let id = document["client_id"].as_str()?;
        // A Purser on a private network, or one that is not running, does better to register.
        if server.registration_url.is_some() {
            let url = http_url(id).ok()?;
            let from_outside = Fetcher { may_be_private: false, ..self.fetcher() };
            let served = from_outside.json(&url, None).await.ok()?;
            if serde_json::from_slice::<Value>(served.body()).ok()? != document {
                return None;
            }
        }
        Some(id.into())
    }
}
