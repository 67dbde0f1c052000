//! Stores and refreshes a connector's OAuth access tokens.
//!
//! An upstream may revoke the old tokens when it issues new ones. So one process refreshes at a time,
//! under a lease; the result is stored before it is used; and a refresh outlives the call that began it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use purser_core::boundary::Refusal;
use purser_core::manifest::Credential;
use purser_core::run::Key;
use purser_core::{Digest, Timestamp};
use purser_ports::clock;
use serde_json::json;
use tokio::time::sleep;

use crate::secrets::unusable;
use crate::sign_in::SignIn;
use crate::token_endpoint::{Registration, Tokens, retry_later};
use crate::{Secrets, Vault, superseded};

/// After this time, a process that began a refresh is presumed dead.
const LEASE: Duration = Duration::from_secs(20);

/// It is held during a refresh. Its value is the latest refresh's failure, if it failed.
type RefreshLock = tokio::sync::Mutex<Option<(Timestamp, Refusal)>>;

pub(crate) struct OAuthClient {
    pub(crate) secrets: Secrets,
    /// One for each row that is being refreshed, so that no user waits for another's refresh.
    locks: parking_lot::Mutex<BTreeMap<Key, Weak<RefreshLock>>>,
}

/// A database row that holds tokens.
pub(crate) struct TokenRow {
    pub(crate) key: Key,
    pub(crate) source: TokenSource,
}

pub(crate) enum TokenSource {
    /// Secrets that an operator has set.
    Secrets {
        registration: Arc<Registration>,
        /// The key of the row that lists every token row which this credential has used, under any secrets.
        index_key: Key,
    },
    /// A sign-in in a browser, which the row describes.
    SignIn,
}

impl OAuthClient {
    pub(crate) fn new(secrets: Secrets) -> Self {
        Self { secrets, locks: Default::default() }
    }

    /// Returns a usable access token, and the other secrets of the credential.
    pub(crate) async fn access_token(
        self: &Arc<Self>,
        credential: &Credential,
        may_be_private: bool,
    ) -> Result<(String, Vec<String>), Refusal> {
        let (row, registration) = self.row(credential).await?;
        let tokens = self.usable_tokens(row, may_be_private).await?;
        let Registration { client_secret, refresh_token, .. } = &*registration;
        let others = [Some(client_secret.clone()), refresh_token.clone(), tokens.refresh];
        Ok((tokens.access.unwrap_or_default(), others.into_iter().flatten().collect()))
    }

    /// Returns the row's tokens, after a refresh if one is due. A sign-in that has ended has none.
    pub(crate) async fn usable_tokens(
        self: &Arc<Self>,
        row: TokenRow,
        may_be_private: bool,
    ) -> Result<Tokens, Refusal> {
        let tokens = self.load(&row).await?.1;
        if tokens.is_usable() {
            return Ok(tokens);
        }
        let client = Arc::clone(self);
        let refresh = async move { client.refresh(&row, may_be_private).await };
        let refresh = self.secrets.egress.refreshes.spawn(refresh);
        refresh.await.map_err(|error| retry_later(None, error))?
    }

    pub(crate) async fn discard_token(
        &self,
        credential: &Credential,
        refused: Option<&str>,
    ) -> Result<(), Refusal> {
        let (row, _) = self.row(credential).await?;
        self.discard(&row, refused).await
    }

    /// Makes the next request get a new access token. If `refused` is given, this happens only if
    /// that token is still the stored one.
    pub(crate) async fn discard(
        &self,
        row: &TokenRow,
        refused: Option<&str>,
    ) -> Result<(), Refusal> {
        loop {
            let (stored, tokens) = self.load(row).await?;
            let is_refused = |access: &str| refused.is_none_or(|refused| refused == access);
            // A refresh in progress replaces the token anyway.
            if self.is_being_refreshed(&tokens).await?
                || !tokens.access.as_deref().is_some_and(is_refused)
                || self.swap(row, stored, &Tokens { access: None, ..tokens }).await?.is_some()
            {
                return Ok(());
            }
        }
    }

    async fn row(&self, credential: &Credential) -> Result<(TokenRow, Arc<Registration>), Refusal> {
        let Secrets { tenant, connector, .. } = &self.secrets;
        let endpoint =
            credential.token_endpoint().ok_or_else(|| unusable("it has no token_url"))?.clone();
        let refresh_token = match credential {
            Credential::OauthRefresh(_) => Some(self.secrets.read("refresh_token").await?),
            _ => None,
        };
        let client_id = self.secrets.read("client_id").await?;
        let client_secret = self.secrets.read("client_secret").await?;
        let url = &endpoint.token_url;
        let scope = endpoint.scope.as_ref().filter(|_| refresh_token.is_none());
        let root_secret = refresh_token.as_ref().unwrap_or(&client_secret);
        // The key covers the URL, so that a token is sent only to the endpoint that issued it. It covers
        // the secrets too: a new secret gets new tokens, and a mistyped one does not overwrite the
        // rotated refresh token of the right one.
        let key = Digest::of_json(json!([
            "oauth",
            tenant,
            connector,
            url,
            scope,
            client_id,
            root_secret
        ]));
        let index_key = Digest::of_json(json!([
            "oauth rows",
            tenant,
            connector,
            url,
            scope,
            refresh_token.is_some()
        ]));
        let registration =
            Arc::new(Registration { endpoint, client_id, client_secret, refresh_token });
        let source = TokenSource::Secrets { registration: Arc::clone(&registration), index_key };
        Ok((TokenRow { key, source }, registration))
    }

    fn vault(&self) -> &Vault {
        &self.secrets.egress.vault
    }

    async fn lease_time(&self) -> Result<Timestamp, Refusal> {
        self.vault().lease_time().await.map_err(|error| retry_later(None, error))
    }

    async fn is_being_refreshed(&self, tokens: &Tokens) -> Result<bool, Refusal> {
        let Some(until) = tokens.refreshing_until else { return Ok(false) };
        Ok(self.lease_time().await? < until)
    }

    /// Returns the stored ciphertext, which [`Self::swap`] takes, and the tokens in it.
    pub(crate) async fn load(&self, row: &TokenRow) -> Result<(Option<String>, Tokens), Refusal> {
        let stored = self.vault().store.key(row.key).await;
        let Some(stored) = stored.map_err(|error| retry_later(None, error))? else {
            return Ok((None, Tokens::default()));
        };
        let corrupt = |cause: String| unusable(format_args!("its tokens are unreadable: {cause}"));
        let text = self.vault().decrypt(&row.key.to_string(), &stored);
        let text = text.map_err(|error| corrupt(error.to_string()));
        let is_irreplaceable = match &row.source {
            TokenSource::Secrets { registration, .. } => registration.refresh_token.is_some(),
            TokenSource::SignIn => true,
        };
        match text.and_then(|text| {
            serde_json::from_str(&text).map_err(|error| corrupt(error.to_string()))
        }) {
            // A rotated refresh token exists nowhere else, and the right secrets.key may yet be restored.
            Err(refusal) if is_irreplaceable => Err(refusal),
            tokens => Ok((Some(stored), tokens.unwrap_or_default())),
        }
    }

    /// Compare-and-swap. Returns the new ciphertext, or `None` if the stored one was not `expected`.
    pub(crate) async fn swap(
        &self,
        row: &TokenRow,
        expected: Option<String>,
        tokens: &Tokens,
    ) -> Result<Option<String>, Refusal> {
        let encrypted = self.vault().encrypt(&row.key.to_string(), &json!(tokens).to_string());
        let encrypted = encrypted.map_err(unusable)?;
        let swapped = self.vault().swap(&self.secrets.tenant, row.key, expected, encrypted.clone());
        Ok(swapped.await.map_err(|error| retry_later(None, error))?.then_some(encrypted))
    }

    fn lock_of(&self, row: &TokenRow) -> Arc<RefreshLock> {
        let mut locks = self.locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&row.key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(row.key, Arc::downgrade(&lock));
        lock
    }

    async fn refresh(&self, row: &TokenRow, may_be_private: bool) -> Result<Tokens, Refusal> {
        let asked_at = clock::now();
        let lock = self.lock_of(row);
        let mut last_failure = lock.lock().await;
        let is_sign_in = matches!(row.source, TokenSource::SignIn);
        let (old, lease) = loop {
            let (stored, tokens) = self.load(row).await?;
            match &*last_failure {
                _ if tokens.is_usable() || (is_sign_in && tokens.refresh.is_none()) => {
                    return Ok(tokens);
                }
                // Callers that queued behind a failed refresh get its failure.
                Some((at, refusal)) if *at > asked_at => {
                    return Err(refusal.clone());
                }
                _ if self.is_being_refreshed(&tokens).await? => {
                    sleep(Duration::from_millis(50)).await
                }
                _ => {
                    let refreshing_until = Some(self.lease_time().await? + LEASE);
                    let leased = Tokens { access: None, refreshing_until, ..tokens };
                    if let Some(lease) = self.swap(row, stored, &leased).await? {
                        break (Tokens { refreshing_until: None, ..leased }, lease);
                    }
                }
            }
        };
        let transport = &self.secrets.egress.transport;
        let fetched = match &row.source {
            TokenSource::Secrets { registration, .. } => {
                registration.fetch(transport, &old, may_be_private).await
            }
            TokenSource::SignIn => SignIn::refresh(&self.secrets, &old, may_be_private).await,
        };
        *last_failure = fetched.as_ref().err().map(|refusal| (clock::now(), refusal.clone()));
        // A new refresh token exists nowhere else, so this retries while the store is unavailable.
        let new = fetched.as_ref().unwrap_or(&old);
        let give_up_at = clock::now() + LEASE;
        loop {
            let is_done = async {
                let (stored, current) = self.load(row).await?;
                // This process may have been paused past its lease. Then neither its failure nor its
                // tokens may overwrite newer tokens.
                let has_failed = new.access.is_none();
                let is_overtaken = stored.as_ref() != Some(&lease)
                    && (has_failed || current.refresh != old.refresh);
                Ok(is_overtaken || self.swap(row, stored, new).await?.is_some())
            };
            match is_done.await {
                Ok(true) => break,
                Err(refusal) if clock::now() > give_up_at => return Err(refusal),
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
        let tokens = fetched?;
        if let TokenSource::Secrets { index_key, .. } = &row.source
            && let Err(error) =
                superseded::remove(self.vault(), &self.secrets.tenant, *index_key, row.key).await
        {
            tracing::warn!("superseded OAuth tokens could not be removed: {error}");
        }
        Ok(tokens)
    }
}
