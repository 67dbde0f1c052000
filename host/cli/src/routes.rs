//! All that is served over HTTP, and the routes for whoever watches the process.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use purser_engine::{Engine, Error};
use purser_mcp::{OriginCheck, Surface};

use crate::host::Host;
use crate::inventory::OfSandbox;
use crate::scrape::Scrapes;

pub(crate) fn all(host: &Host, origin_check: Arc<OriginCheck>, surface: Surface) -> Router {
    let (engine, inventory) = (&host.engine, OfSandbox(Arc::clone(&host.sandbox)));
    Router::new()
        .route("/", get(async || Redirect::to("console")))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics).with_state(Arc::new(Scrapes::new(Arc::clone(engine)))))
        .with_state(Arc::clone(engine))
        .merge(purser_mcp::http::routes(Arc::clone(engine), origin_check, surface))
        .merge(purser_console::routes(Arc::clone(engine), Arc::new(inventory)))
}

async fn readiness(State(engine): State<Arc<Engine>>) -> (StatusCode, String) {
    match engine.readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}

async fn metrics(State(scrapes): State<Arc<Scrapes>>, headers: HeaderMap) -> Response {
    let scraped = async {
        let only = if scrapes.engine.rules().open_metrics {
            None
        } else {
            Some(scrapes.tenant_of(&purser_mcp::http::bearer(&headers)?).await?)
        };
        Ok(scrapes.render(only.as_ref()).await)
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
