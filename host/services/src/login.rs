//! The console as an OpenID Connect client: the authorisation code flow, with PKCE.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use purser_core::token::Secret;
use purser_ports::SignInAttempt;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use crate::client::{client_for, describe, json_of};
use crate::hidden::Hidden;
use crate::jwks::discover;

/// Anyone can begin a sign-in, so the issuer's answer is kept: a refusal only briefly.
const FRESH_FOR: Duration = Duration::from_mins(5);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// `[oidc.console]` in purser.toml.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LoginSettings {
    pub(crate) client_id: String,
    client_secret: Option<Hidden>,
    /// Besides `openid`.
    #[serde(default = "usual_scopes")]
    pub(crate) scopes: Vec<String>,
}

fn usual_scopes() -> Vec<String> {
    vec!["profile".into(), "email".into()]
}

#[derive(Clone)]
struct Endpoints {
    authorization: Url,
    token: Url,
}

/// With the time until which it holds.
type Discovered = (Instant, Result<Endpoints, String>);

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

    async fn endpoints(&self) -> Result<Endpoints, String> {
        let mut discovered = self.discovered.lock().await;
        if let Some((_, known)) = discovered.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return known.clone();
        }
        let found = tokio::try_join!(
            discover(&self.issuer, "authorization_endpoint"),
            discover(&self.issuer, "token_endpoint")
        );
        let found = found.map(|(authorization, token)| Endpoints { authorization, token });
        let until = Instant::now() + if found.is_ok() { FRESH_FOR } else { AFTER_FAILURE };
        discovered.insert((until, found)).1.clone()
    }

    fn secret(&self, folder: &Path) -> Result<Option<String>, String> {
        let secret = self.settings.client_secret.as_ref().map(|it| it.read(folder));
        secret.transpose().map_err(|why| format!("as for oidc.console.client_secret, {why}"))
    }

    /// Says why nobody could sign in, short of trying.
    pub(crate) async fn check(&self, folder: &Path) -> Result<(), String> {
        self.secret(folder)?;
        self.endpoints().await.map(drop)
    }

    pub(crate) async fn url(&self, attempt: &SignInAttempt) -> Result<String, String> {
        let mut url = self.endpoints().await?.authorization;
        let others = self.settings.scopes.iter().map(String::as_str).filter(|it| *it != "openid");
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

    /// Trades a code for an ID token, which is yet to be verified.
    pub(crate) async fn id_token(
        &self,
        attempt: &SignInAttempt,
        code: &str,
        folder: &Path,
    ) -> Result<Secret, String> {
        let (url, id) = (self.endpoints().await?.token, &self.settings.client_id);
        let mut fields = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &attempt.redirect_uri),
            ("code_verifier", &attempt.verifier),
        ];
        let mut request = client_for(&url)?.post(url).header(ACCEPT, "application/json");
        match self.secret(folder)? {
            Some(secret) => {
                let [id, secret] = [id, &secret]
                    .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
                request = request.basic_auth(id, Some(secret));
            }
            None => fields.push(("client_id", id)),
        }
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
        let response = request.send().await.map_err(describe)?;
        let (status, answer) = (response.status(), json_of(response).await.unwrap_or_default());
        match (answer["id_token"].as_str(), answer["error"].as_str()) {
            (Some(token), _) if status.is_success() => Ok(Secret::presented(token)),
            (_, Some(error)) => {
                Err(format!("it refused the code with {:?}", format!("{error:.64}")))
            }
            _ => Err(format!("it answered {status}, with no ID token")),
        }
    }
}
