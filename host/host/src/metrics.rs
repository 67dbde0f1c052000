//! Serves `/metrics`, even while the store is unavailable. The gauges then keep their last values, and a recently
//! accepted token is still accepted, because a Prometheus alert would clear if its series vanished.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use purser_core::token::Secret;
use purser_core::{Digest, Problem, TenantId};
use purser_engine::{Engine, Error};
use purser_ports::TenantStatus;
use purser_telemetry::Telemetry;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::host::Host;

/// The limit on each of a scrape's two store reads, so that both fit in Prometheus's default of ten seconds.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// A token that has not scraped for this long is forgotten.
const SCRAPER_TTL: Duration = Duration::from_mins(5);

struct MetricsEndpoint {
    engine: Arc<Engine>,
    telemetry: Arc<Telemetry>,
    /// The tenant and last scrape of each token that was accepted, by the token's digest.
    scrapers: Mutex<BTreeMap<Digest, (TenantId, Instant)>>,
    last_known: Mutex<BTreeMap<TenantId, TenantStatus>>,
}

pub(crate) fn route(host: &Host) -> MethodRouter<Arc<Engine>> {
    get(scrape).with_state(Arc::new(MetricsEndpoint {
        engine: Arc::clone(&host.engine),
        telemetry: Arc::clone(&host.telemetry),
        scrapers: Mutex::default(),
        last_known: Mutex::default(),
    }))
}

async fn scrape(State(endpoint): State<Arc<MetricsEndpoint>>, headers: HeaderMap) -> Response {
    let scraped = async {
        let only = if endpoint.engine.rules().open_metrics {
            None
        } else {
            Some(endpoint.tenant_of(&purser_mcp::http::bearer(&headers)?).await?)
        };
        Ok(endpoint.render(only.as_ref()).await)
    };
    match scraped.await {
        Ok(text) => {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
        }
        Err(Error::Unauthenticated(why)) => {
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], format!("{why}\n"))
                .into_response()
        }
        Err(_) => {
            (StatusCode::SERVICE_UNAVAILABLE, "The token cannot be checked now.\n").into_response()
        }
    }
}

impl MetricsEndpoint {
    /// Returns the tenant whose series a token may read.
    async fn tenant_of(&self, token: &Secret) -> Result<TenantId, Error> {
        let checked =
            timeout(STORE_TIMEOUT, self.engine.operator(token)).await.unwrap_or_else(|_| {
                let problem =
                    Problem::new("store_unavailable", "The token was not checked in time.");
                Err(Error::Unavailable(problem))
            });
        let checked = checked.map(|operator| operator.authority().principal.tenant.clone());
        let mut scrapers = self.scrapers.lock().await;
        scrapers.retain(|_, (_, scraped_at)| scraped_at.elapsed() < SCRAPER_TTL);
        let tenant = match (checked, scrapers.remove(&token.digest())) {
            (Err(Error::Store(_) | Error::Unavailable(_)), Some((tenant, _))) => tenant,
            (checked, _) => checked?,
        };
        scrapers.insert(token.digest(), (tenant.clone(), Instant::now()));
        Ok(tenant)
    }

    /// Renders the series of one tenant, or of all.
    async fn render(&self, only: Option<&TenantId>) -> String {
        let read = timeout(STORE_TIMEOUT, self.engine.tenant_statuses(only)).await;
        let mut last_known = self.last_known.lock().await;
        if let Ok(Ok(statuses)) = read {
            last_known
                .extend(statuses.iter().map(|status| (status.tenant.clone(), status.clone())));
            return self.telemetry.metrics(&statuses, true, only);
        }
        let rules = self.engine.rules();
        last_known.retain(|tenant, _| rules.tenants.contains_key(tenant));
        let statuses =
            last_known.values().filter(|status| only.is_none_or(|only| *only == status.tenant));
        self.telemetry.metrics(&Vec::from_iter(statuses.cloned()), false, only)
    }
}
