//! Signs a person in to Purser's web console, by OpenID Connect's authorisation code flow with PKCE.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use purser_core::token::Secret;
use purser_egress::client::{ClientError, client_for, read_json};
use purser_ports::SignInAttempt;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use crate::ProviderError;
use crate::provider::discover;
use crate::settings::LoginSettings;

/// Anyone can begin a sign-in, so the result of discovery is cached, and a failure briefly too.
const CACHE_TIME: Duration = Duration::from_mins(5);
const FAILURE_CACHE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Endpoints {
    authorization: Url,
    token: Url,
}

/// The expiry time and the cached result of OpenID Connect discovery.
type Discovered = (Instant, Result<Endpoints, ProviderError>);

/// What the provider gives for an authorisation code. Neither token has been verified.
pub(crate) struct Tokens {
    pub(crate) id: Secret,
    pub(crate) access: Option<Secret>,
}

#[derive(Clone)]
pub(crate) struct Login {
    issuer: String,
    pub(crate) settings: LoginSettings,
    discovered: Arc<tokio::sync::Mutex<Option<Discovered>>>,
}

impl Login {
    pub(crate) fn new(issuer: String, settings: LoginSettings) -> Self {
        Self { issuer, settings, discovered: Arc::default() }
    }

    async fn endpoints(&self) -> Result<Endpoints, ProviderError> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, known)) = discovered.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return known.clone();
        }
        let found = tokio::try_join!(
            discover(&self.issuer, "authorization_endpoint"),
            discover(&self.issuer, "token_endpoint")
        );
        let found = found.map(|(authorization, token)| Endpoints { authorization, token });
        let until = Instant::now() + if found.is_ok() { CACHE_TIME } else { FAILURE_CACHE_TIME };
        discovered.insert((until, found)).1.clone()
    }

    fn secret(&self, folder: &Path) -> Result<Option<String>, ProviderError> {
        let secret = self.settings.client_secret.as_ref().map(|secret| secret.read(folder));
        secret.transpose().map_err(|error| ProviderError::ClientSecret(error.into()))
    }

    /// Checks the client secret and the endpoints, without signing in.
    pub(crate) async fn check(&self, folder: &Path) -> Result<(), ProviderError> {
        self.secret(folder)?;
        self.endpoints().await.map(drop)
    }

    pub(crate) async fn url(&self, attempt: &SignInAttempt) -> Result<String, ProviderError> {
        let mut url = self.endpoints().await?.authorization;
        let others =
            self.settings.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", &attempt.redirect_uri),
            ("scope", &Vec::from_iter(["openid"].into_iter().chain(others)).join(" ")),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &BASE64URL_NOPAD.encode(&Sha256::digest(&attempt.verifier))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url.into())
    }

    /// Exchanges an authorisation code for tokens, which the caller must verify.
    pub(crate) async fn exchange(
        &self,
        attempt: &SignInAttempt,
        code: &str,
        folder: &Path,
    ) -> Result<Tokens, ProviderError> {
        let url = self.endpoints().await?.token;
        let id = &self.settings.client_id;
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &attempt.redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        let mut request = client_for(&url)?.post(url).header(ACCEPT, "application/json");
        match self.secret(folder)? {
            Some(secret) => {
                let [id, secret] = [id, &secret].map(|text| {
                    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
                });
                request = request.basic_auth(id, Some(secret));
            }
            None => fields.push(("client_id", id)),
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        let response = request.send().await.map_err(ClientError::from)?;
        let status = response.status();
        let answer = read_json(response).await.unwrap_or_default();
        match (answer["id_token"].as_str(), answer["error"].as_str()) {
            (Some(token), _) if status.is_success() => Ok(Tokens {
                id: Secret::presented(token),
                access: answer["access_token"].as_str().map(Secret::presented),
            }),
            (_, Some(error)) => Err(ProviderError::CodeRefused(format!("{error:.64}"))),
            _ => Err(ProviderError::NoIdToken(status)),
        }
    }
}
