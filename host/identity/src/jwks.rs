//! Caches an issuer's public keys. They are fetched again when they are stale, or when a token names
//! an unknown key.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use url::Url;

use crate::ProviderError;
use crate::provider::{discover, get_json};

/// The longest that a withdrawn key keeps working, while the issuer is reachable.
const CACHE_TIME: Duration = Duration::from_mins(5);
/// The longest that cached keys are used, while the issuer is unreachable.
const MAX_AGE: Duration = Duration::from_hours(1);
/// For this long after a failed fetch, stale keys are used without waiting for another fetch.
const FAILURE_BACKOFF: Duration = Duration::from_secs(30);
/// Anyone can send a token with a made-up key id, so fetches are at least this far apart.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// Only this many requests may wait for a fetch, so that they do not crowd out other requests.
const MAX_WAITING: usize = 128;

struct Key {
    id: Value,
    algorithm: Value,
    key: Arc<DecodingKey>,
}

pub(crate) struct KeySet {
    issuer: String,
    /// If absent, the URL comes from the issuer's discovery document.
    url: Option<Url>,
    cached: Mutex<Option<(Instant, Vec<Key>)>>,
    failed_at: Mutex<Option<Instant>>,
    waiting: Arc<Semaphore>,
    /// The lock is held during a fetch. The value is the end time and the result of the latest one.
    last_fetch: tokio::sync::Mutex<Option<(Instant, Result<(), ProviderError>)>>,
}

impl KeySet {
    pub(crate) fn new(issuer: String, url: Option<Url>) -> Self {
        Self {
            issuer,
            url,
            cached: Mutex::default(),
            failed_at: Mutex::default(),
            waiting: Semaphore::new(MAX_WAITING).into(),
            last_fetch: Default::default(),
        }
    }

    /// Returns the keys that may have signed a token.
    pub(crate) async fn candidates(
        self: &Arc<Self>,
        header: &Header,
    ) -> Result<Vec<Arc<DecodingKey>>, ProviderError> {
        let (found, age) = self.find(header);
        let has_just_failed =
            || self.failed_at.lock().is_some_and(|at| at.elapsed() < FAILURE_BACKOFF);
        if !found.is_empty() && (age < CACHE_TIME || has_just_failed()) {
            return Ok(found);
        }
        // The fetch is a task of its own, so that a caller who disconnects cannot start another sooner.
        let keys = Arc::clone(self);
        let refreshed = match Arc::clone(&self.waiting).try_acquire_owned() {
            Ok(permit) => {
                let refresh = tokio::spawn(async move { (keys.refresh().await, permit).0 });
                refresh.await.unwrap_or(Err(ProviderError::Busy))
            }
            Err(_) => Err(ProviderError::Busy),
        };
        match refreshed {
            Ok(()) => Ok(self.find(header).0),
            Err(why) if found.is_empty() => Err(why),
            Err(_) => Ok(found),
        }
    }

    /// Returns the cached keys that match a token's header, and the age of the cache.
    fn find(&self, header: &Header) -> (Vec<Arc<DecodingKey>>, Duration) {
        let cached = self.cached.lock();
        let Some((at, keys)) = cached.as_ref().filter(|(at, _)| at.elapsed() < MAX_AGE) else {
            return (Vec::new(), MAX_AGE);
        };
        let has_id = |key: &&Key| header.kid.as_ref().is_none_or(|id| key.id == *id);
        let matching = keys.iter().filter(has_id).filter(|key| key.supports(header.alg));
        (matching.map(|key| Arc::clone(&key.key)).collect(), at.elapsed())
    }

    /// Callers that wait together share one fetch.
    async fn refresh(&self) -> Result<(), ProviderError> {
        let asked_at = Instant::now();
        let mut last = self.last_fetch.lock().await;
        match &*last {
            Some((at, outcome)) if *at > asked_at => return outcome.clone(),
            Some((at, _)) => sleep_until(*at + MIN_FETCH_INTERVAL).await,
            None => {}
        }
        let outcome =
            self.fetch().await.map(|keys| *self.cached.lock() = Some((Instant::now(), keys)));
        if let Err(why) = &outcome {
            *self.failed_at.lock() = Some(Instant::now());
            tracing::error!("the keys of {} could not be fetched: {why}", self.issuer);
        }
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn fetch(&self) -> Result<Vec<Key>, ProviderError> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => discover(&self.issuer, "jwks_uri")
                .await
                .map_err(|error| ProviderError::KeysNotDiscovered(error.into()))?,
        };
        let document = get_json(url).await?;
        let listed = document["keys"].as_array().ok_or(ProviderError::MalformedKeySet)?;
        // A set may hold keys for other uses, and of unknown types.
        let for_signing = listed.iter().filter(|jwk| jwk["kty"] != "oct" && jwk["use"] != "enc");
        let keys = for_signing.filter_map(|jwk| {
            let key =
                DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(jwk.clone()).ok()?).ok()?;
            Some(Key { id: jwk["kid"].clone(), algorithm: jwk["alg"].clone(), key: key.into() })
        });
        Ok(keys.collect())
    }

    /// Checks that the issuer publishes a signing key, without using the cache.
    pub(crate) async fn check(&self) -> Result<(), ProviderError> {
        if self.fetch().await?.is_empty() { Err(ProviderError::NoSigningKey) } else { Ok(()) }
    }
}

impl Key {
    fn supports(&self, algorithm: Algorithm) -> bool {
        self.key.family().algorithms().contains(&algorithm)
            && (self.algorithm.is_null() || self.algorithm == json!(algorithm))
    }
}
