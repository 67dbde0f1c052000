//! An issuer's public keys, fetched when they are old or a token names one that is not among them.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use url::Url;

use crate::client::{client_for, describe, is_loopback, json_of};

/// A key that the issuer has withdrawn works for this long at most, while the issuer answers.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// While it does not answer.
const USABLE_FOR: Duration = Duration::from_hours(1);
/// For this long after a failed fetch, old keys serve without waiting for another.
const AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Anyone can send a token with a made-up key id, so fetches are this far apart.
const MIN_GAP: Duration = Duration::from_secs(1);
/// And only this many requests wait for one, so that they do not crowd out the rest.
const MAX_WAITING: usize = 128;

struct Key {
    id: Value,
    algorithm: Value,
    key: Arc<DecodingKey>,
}

pub(crate) struct Keys {
    issuer: String,
    /// Absent if it is to be discovered.
    url: Option<Url>,
    cached: Mutex<Option<(Instant, Vec<Key>)>>,
    failed_at: Mutex<Option<Instant>>,
    waiting: Arc<Semaphore>,
    /// Held while fetching. It has the time at which the last fetch ended, and how.
    last_fetch: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

/// Keys that came over plain HTTP could be anyone's.
pub(crate) fn secure_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok();
    url.filter(|url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)))
        .ok_or_else(|| format!("{text:?} is not an https URL"))
}

impl Keys {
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

    /// The keys that may have signed a token. It fails if the issuer's keys cannot be had.
    pub(crate) async fn candidates(
        self: &Arc<Self>,
        header: &Header,
    ) -> Result<Vec<Arc<DecodingKey>>, String> {
        let (found, age) = self.find(header);
        let has_just_failed =
            || self.failed_at.lock().is_some_and(|at| at.elapsed() < AFTER_FAILURE);
        if !found.is_empty() && (age < FRESH_FOR || has_just_failed()) {
            return Ok(found);
        }
        // In a task of its own, so that a caller who hangs up does not make room for another fetch.
        let keys = Arc::clone(self);
        let refreshed = match Arc::clone(&self.waiting).try_acquire_owned() {
            Ok(place) => tokio::spawn(async move { (keys.refresh().await, place).0 })
                .await
                .map_err(|it| it.to_string())?,
            Err(_) => Err("too many tokens are waiting for them".into()),
        };
        match refreshed {
            Ok(()) => Ok(self.find(header).0),
            Err(why) if found.is_empty() => Err(why),
            Err(_) => Ok(found),
        }
    }

    fn find(&self, header: &Header) -> (Vec<Arc<DecodingKey>>, Duration) {
        let cached = self.cached.lock();
        let Some((at, keys)) = cached.as_ref().filter(|(at, _)| at.elapsed() < USABLE_FOR) else {
            return (Vec::new(), USABLE_FOR);
        };
        let fitting = keys
            .iter()
            .filter(|it| header.kid.as_ref().is_none_or(|id| it.id == *id) && it.suits(header.alg));
        (fitting.map(|it| Arc::clone(&it.key)).collect(), at.elapsed())
    }

    /// Callers that wait together share one fetch.
    async fn refresh(&self) -> Result<(), String> {
        let asked_at = Instant::now();
        let mut last = self.last_fetch.lock().await;
        match &*last {
            Some((at, outcome)) if *at > asked_at => return outcome.clone(),
            Some((at, _)) => sleep_until(*at + MIN_GAP).await,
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

    async fn fetch(&self) -> Result<Vec<Key>, String> {
        let url = match &self.url {
            Some(url) => url.clone(),
            None => self.discover().await?,
        };
        let document = get(url).await?;
        let listed = document["keys"].as_array().ok_or("its key set has no `keys`")?;
        // A set may hold keys for other uses, and of kinds that are not known here.
        let for_signing = listed.iter().filter(|it| it["kty"] != "oct" && it["use"] != "enc");
        let keys = for_signing.filter_map(|it| {
            let key =
                DecodingKey::from_jwk(&serde_json::from_value::<Jwk>(it.clone()).ok()?).ok()?;
            Some(Key { id: it["kid"].clone(), algorithm: it["alg"].clone(), key: key.into() })
        });
        Ok(keys.collect())
    }

    async fn discover(&self) -> Result<Url, String> {
        let found = discover(&self.issuer, "jwks_uri").await;
        found.map_err(|why| format!("{why}; if it has no discovery, set oidc.jwks_url"))
    }

    /// Fetches the keys now.
    pub(crate) async fn check(&self) -> Result<(), String> {
        if self.fetch().await?.is_empty() {
            Err("it has no key to sign with".into())
        } else {
            Ok(())
        }
    }
}

/// One of the URLs in an issuer's discovery document.
pub(crate) async fn discover(issuer: &str, endpoint: &str) -> Result<Url, String> {
    let base = issuer.trim_end_matches('/');
    let document = get(secure_url(&format!("{base}/.well-known/openid-configuration"))?).await?;
    if document["issuer"] != issuer {
        let own = &document["issuer"];
        return Err(format!("it calls itself {own}, and oidc.issuer must be the same"));
    }
    secure_url(document[endpoint].as_str().unwrap_or_default())
        .map_err(|why| format!("its {endpoint} {why}"))
}

impl Key {
    fn suits(&self, algorithm: Algorithm) -> bool {
        self.key.family().algorithms().contains(&algorithm)
            && (self.algorithm.is_null() || self.algorithm == json!(algorithm))
    }
}

async fn get(url: Url) -> Result<Value, String> {
    let response = client_for(&url)?.get(url).send().await.map_err(describe)?;
    if !response.status().is_success() {
        return Err(format!("it answered {}", response.status()));
    }
    json_of(response).await
}
