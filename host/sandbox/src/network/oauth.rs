//! OAuth access tokens. A vendor may end the old pair when it gives a new one, so one process
//! refreshes at a time, the result is stored before it is used, and no call's end interrupts that.

use std::sync::Arc;
use std::time::Duration;

use data_encoding::BASE64;
use http::Method;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use purser_core::boundary::{Delay, Refusal};
use purser_core::manifest::{Credential, TokenEndpoint};
use purser_core::run::Key;
use purser_core::{Digest, Problem, Timestamp};
use purser_ports::clock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::client::Failure;
use super::credentials::{header, unusable};
use super::{Network, superseded};
use crate::grant::http_url;

const REFRESH_WITHIN: Duration = Duration::from_secs(15);
/// After this, a process that began a refresh is taken for dead.
const LEASE: Duration = Duration::from_secs(20);

/// What is kept of one credential, encrypted. It is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Tokens {
    access: Option<String>,
    /// A little before its end.
    renew_at: Option<Timestamp>,
    /// The latest that the vendor has given.
    refresh: Option<String>,
    refreshing_until: Option<Timestamp>,
}

/// Where a credential's tokens are kept, and the operator's secrets for it.
struct Account {
    key: Key,
    endpoint: TokenEndpoint,
    client_id: String,
    client_secret: String,
    refresh_token: Option<String>,
}

impl Tokens {
    fn usable(&self) -> Option<&String> {
        self.access.as_ref().filter(|_| self.renew_at.is_none_or(|at| clock::now() < at))
    }
}

fn later(after_ms: Option<u64>, why: impl std::fmt::Display) -> Refusal {
    let message = format!("No access token could be had for the connector: {why}.");
    Refusal::Retry(Delay { after_ms, cause: Problem::new("token_endpoint_unavailable", message) })
}

impl Network {
    /// With the other secrets that stand behind it.
    pub(super) async fn access_token(
        self: &Arc<Self>,
        credential: &Credential,
        private: bool,
    ) -> Result<(String, Vec<String>), Refusal> {
        let account = Arc::new(self.account(credential).await?);
        let mut tokens = self.tokens(&account).await?.1;
        if tokens.usable().is_none() {
            let (network, account) = (Arc::clone(self), Arc::clone(&account));
            let renewal =
                self.outside.renewals.spawn(async move { network.renew(&account, private).await });
            tokens = renewal.await.map_err(|error| later(None, error))??;
        }
        let others =
            [Some(account.client_secret.clone()), account.refresh_token.clone(), tokens.refresh];
        Ok((tokens.access.unwrap_or_default(), others.into_iter().flatten().collect()))
    }

    /// Makes the next request get a new token; with `refused`, only if that is still the one in use.
    pub(super) async fn discard_token(
        &self,
        credential: &Credential,
        refused: Option<&str>,
    ) -> Result<(), Refusal> {
        let account = self.account(credential).await?;
        loop {
            let (stored, tokens) = self.tokens(&account).await?;
            // A refresh that is under way replaces it anyway.
            let is_busy = self.is_being_refreshed(&tokens).await?;
            let is_in_use = tokens
                .access
                .as_deref()
                .is_some_and(|it| refused.is_none_or(|refused| refused == it));
            if is_busy
                || !is_in_use
                || self.keep(&account, stored, &Tokens { access: None, ..tokens }).await?.is_some()
            {
                return Ok(());
            }
        }
    }

    async fn account(&self, credential: &Credential) -> Result<Account, Refusal> {
        let endpoint =
            credential.token_endpoint().ok_or_else(|| unusable("it has no token_url"))?.clone();
        let refresh_token = match credential {
            Credential::OauthRefresh(_) => Some(self.secret("refresh_token").await?),
            _ => None,
        };
        let (client_id, client_secret) =
            (self.secret("client_id").await?, self.secret("client_secret").await?);
        // The URL is in the key, so that a token is never sent to another endpoint than gave it. So
        // are the secrets that the tokens descend from: a new one starts afresh, and a mistyped one
        // does not cost the rotated token of the right one.
        let key = Digest::of_json(json!([
            "oauth",
            self.tenant,
            self.connector,
            endpoint.token_url,
            endpoint.scope.as_ref().filter(|_| refresh_token.is_none()),
            client_id,
            refresh_token.as_ref().unwrap_or(&client_secret),
        ]));
        Ok(Account { key, endpoint, client_id, client_secret, refresh_token })
    }

    async fn now(&self) -> Result<Timestamp, Refusal> {
        self.outside.vault.now().await.map_err(|why| later(None, why))
    }

    async fn is_being_refreshed(&self, tokens: &Tokens) -> Result<bool, Refusal> {
        let Some(until) = tokens.refreshing_until else { return Ok(false) };
        Ok(self.now().await? < until)
    }

    /// As they are stored, and as they are.
    async fn tokens(&self, account: &Account) -> Result<(Option<String>, Tokens), Refusal> {
        let vault = &self.outside.vault;
        let Some(stored) = vault.read(account.key).await.map_err(|why| later(None, why))? else {
            return Ok((None, Tokens::default()));
        };
        let opened = vault.open(&account.key.to_string(), &stored);
        match opened.and_then(|text| serde_json::from_str(&text).map_err(|it| it.to_string())) {
            Ok(tokens) => Ok((Some(stored), tokens)),
            // The right key may come back, and a rotated refresh token exists nowhere else.
            Err(why) if account.refresh_token.is_some() => {
                Err(unusable(format_args!("as for its stored tokens, {why}")))
            }
            Err(_) => Ok((Some(stored), Tokens::default())),
        }
    }

    /// Gives what is now stored, or nothing if that was not `expected`.
    async fn keep(
        &self,
        account: &Account,
        expected: Option<String>,
        tokens: &Tokens,
    ) -> Result<Option<String>, Refusal> {
        let vault = &self.outside.vault;
        let sealed =
            vault.seal(&account.key.to_string(), &json!(tokens).to_string()).map_err(unusable)?;
        let swapped = vault.swap(&self.tenant, account.key, expected, sealed.clone()).await;
        Ok(swapped.map_err(|why| later(None, why))?.then_some(sealed))
    }

    async fn renew(&self, account: &Account, private: bool) -> Result<Tokens, Refusal> {
        let asked_at = clock::now();
        let mut last_failure = self.renewing.lock().await;
        let (old, lease) = loop {
            let (stored, tokens) = self.tokens(account).await?;
            match &*last_failure {
                _ if tokens.usable().is_some() => return Ok(tokens),
                // Those who waited behind a failure share it.
                Some((key, at, refusal)) if *key == account.key && *at > asked_at => {
                    return Err(refusal.clone());
                }
                _ if self.is_being_refreshed(&tokens).await? => {
                    sleep(Duration::from_millis(50)).await
                }
                _ => {
                    let leased = Tokens {
                        access: None,
                        refreshing_until: Some(self.now().await? + LEASE),
                        ..tokens
                    };
                    if let Some(lease) = self.keep(account, stored, &leased).await? {
                        break (Tokens { refreshing_until: None, ..leased }, lease);
                    }
                }
            }
        };
        let fetched = self.fetch(account, &old, private).await;
        *last_failure =
            fetched.as_ref().err().map(|refusal| (account.key, clock::now(), refusal.clone()));
        // A new refresh token exists nowhere else, so a store that is away is waited for.
        let (new, give_up_at) = (fetched.as_ref().unwrap_or(&old), clock::now() + LEASE);
        loop {
            let kept = async {
                let (stored, now) = self.tokens(account).await?;
                // This process may have been frozen past its lease. Then it must not put its failure, or
                // its tokens, in the place of newer ones.
                let is_overtaken = stored.as_ref() != Some(&lease)
                    && (fetched.is_err() || now.refresh != old.refresh);
                Ok(is_overtaken || self.keep(account, stored, new).await?.is_some())
            };
            match kept.await {
                Ok(true) if fetched.is_ok() => {
                    self.collect_superseded(account).await;
                    return fetched;
                }
                Ok(true) => return fetched,
                Err(refusal) if clock::now() > give_up_at => return Err(refusal),
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn collect_superseded(&self, account: &Account) {
        let Account { key, endpoint, refresh_token, .. } = account;
        // This names the credential as the key of its tokens does, but without its secrets.
        let index = Digest::of_json(json!([
            "oauth rows",
            self.tenant,
            self.connector,
            endpoint.token_url,
            endpoint.scope.as_ref().filter(|_| refresh_token.is_none()),
            refresh_token.is_some(),
        ]));
        if let Err(why) = superseded::collect(&self.outside.vault, &self.tenant, index, *key).await
        {
            tracing::warn!("superseded OAuth tokens could not be removed: {why}");
        }
    }

    async fn fetch(
        &self,
        account: &Account,
        old: &Tokens,
        private: bool,
    ) -> Result<Tokens, Refusal> {
        let response = self.outside.clients.send(token_request(account, old)?, private).await;
        let response = response.map_err(|failure| match failure {
            Failure::Private => unusable(format_args!("as for its token_url, {failure}")),
            _ => later(None, failure),
        })?;
        let (status, body) = (
            response.status(),
            serde_json::from_slice::<Value>(response.body()).unwrap_or_default(),
        );
        if status.is_server_error() || matches!(status.as_u16(), 408 | 429) {
            let wait = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
            return Err(later(
                wait.map(|secs| secs.saturating_mul(1_000)),
                format_args!("it answered {status}"),
            ));
        }
        let Some(access) = body["access_token"].as_str().filter(|_| status.is_success()) else {
            // Only the standard codes are quoted: a description might repeat a secret.
            let codes = [
                "invalid_grant",
                "invalid_client",
                "invalid_scope",
                "invalid_request",
                "unauthorized_client",
            ];
            let code = codes.into_iter().find(|code| body["error"] == *code).unwrap_or("no token");
            return Err(unusable(format_args!("its token endpoint answered {status} with {code}")));
        };
        let life =
            body["expires_in"].as_u64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let life = life.filter(|secs| *secs > 0).map(Duration::from_secs);
        Ok(Tokens {
            access: Some(access.to_owned()),
            renew_at: life
                .map(|life| clock::now() + life - (life / 10).min(Duration::from_secs(60))),
            refresh: body["refresh_token"].as_str().map(str::to_owned).or(old.refresh.clone()),
            refreshing_until: None,
        })
    }
}

fn token_request(account: &Account, old: &Tokens) -> Result<reqwest::Request, Refusal> {
    let Account { endpoint, client_id, client_secret, refresh_token, .. } = account;
    let mut request =
        reqwest::Request::new(Method::POST, http_url(&endpoint.token_url).map_err(unusable)?);
    let mut form = Serializer::new(String::new());
    match refresh_token {
        Some(first) => form
            .append_pair("grant_type", "refresh_token")
            .append_pair("refresh_token", old.refresh.as_ref().unwrap_or(first)),
        None => form.append_pair("grant_type", "client_credentials"),
    };
    form.extend_pairs(endpoint.scope.iter().map(|scope| ("scope", scope)));
    let headers = request.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    if endpoint.client_in_body {
        form.append_pair("client_id", client_id).append_pair("client_secret", client_secret);
    } else {
        let [id, secret] =
            [client_id, client_secret].map(|it| byte_serialize(it.as_bytes()).collect::<String>());
        headers.extend([header(
            AUTHORIZATION,
            &format!("Basic {}", BASE64.encode(format!("{id}:{secret}").as_bytes())),
        )?]);
    }
    (*request.body_mut(), *request.timeout_mut()) =
        (Some(form.finish().into()), Some(REFRESH_WITHIN));
    Ok(request)
}
