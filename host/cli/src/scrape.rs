//! Answers `/metrics`, also while the store is unavailable. An alert clears when its series vanishes,
//! so the gauges then keep their last known values, and a scraper that was let in stays let in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use purser_core::token::Secret;
use purser_core::{Digest, Problem, TenantId};
use purser_engine::{Engine, Error};
use purser_ports::TenantStatus;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::host::TELEMETRY;

/// For each of a scrape's two reads, so that both fit in Prometheus's default of ten seconds.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// A token that has not scraped for this long is forgotten.
const REMEMBERED_FOR: Duration = Duration::from_mins(5);

pub(crate) struct Scrapes {
    pub(crate) engine: Arc<Engine>,
    /// By the digest of each token that was accepted, with the time of its last scrape.
    scrapers: Mutex<BTreeMap<Digest, (TenantId, Instant)>>,
    last_known: Mutex<BTreeMap<TenantId, TenantStatus>>,
}

impl Scrapes {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, scrapers: Mutex::default(), last_known: Mutex::default() }
    }

    /// The tenant whose series a token may read.
    pub(crate) async fn tenant_of(&self, token: &Secret) -> Result<TenantId, Error> {
        let checked =
            timeout(STORE_TIMEOUT, self.engine.operator(token)).await.unwrap_or_else(|_| {
                let problem =
                    Problem::new("store_unavailable", "The token was not checked in time.");
                Err(Error::Unavailable(problem))
            });
        let checked = checked.map(|operator| operator.authority().principal.tenant.clone());
        let mut scrapers = self.scrapers.lock().await;
        scrapers.retain(|_, (_, scraped_at)| scraped_at.elapsed() < REMEMBERED_FOR);
        let tenant = match (checked, scrapers.remove(&token.digest())) {
            (Err(Error::Store(_) | Error::Unavailable(_)), Some((tenant, _))) => tenant,
            (checked, _) => checked?,
        };
        scrapers.insert(token.digest(), (tenant.clone(), Instant::now()));
        Ok(tenant)
    }

    /// The series of one tenant, or of all.
    pub(crate) async fn render(&self, only: Option<&TenantId>) -> String {
        let read = timeout(STORE_TIMEOUT, self.engine.tenant_statuses(only)).await;
        let mut last_known = self.last_known.lock().await;
        if let Ok(Ok(conditions)) = read {
            last_known.extend(conditions.iter().map(|it| (it.tenant.clone(), it.clone())));
            return TELEMETRY.metrics(&conditions, true, only);
        }
        let rules = self.engine.rules();
        last_known.retain(|tenant, _| rules.tenants.contains_key(tenant));
        let shown = last_known.values().filter(|it| only.is_none_or(|only| *only == it.tenant));
        TELEMETRY.metrics(&Vec::from_iter(shown.cloned()), false, only)
    }
}
