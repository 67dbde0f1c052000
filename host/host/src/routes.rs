//! The HTTP routes: MCP, the console, the operator API, metrics and health checks.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::get;
use purser_api::Services;
use purser_engine::Engine;
use purser_mcp::Surface;

use crate::accounts::UserAccounts;
use crate::host::Host;
use crate::inventory::ConnectorInventory;
use crate::{metrics, slack};

impl Host {
    /// Returns what the console and the operator API work with.
    pub fn services(&self) -> Services {
        let engine = Arc::clone(&self.engine);
        let inventory = ConnectorInventory(Arc::clone(&self.connectors));
        let accounts =
            UserAccounts { engine: Arc::clone(&engine), connectors: Arc::clone(&self.connectors) };
        Services { engine, inventory: Arc::new(inventory), accounts: Arc::new(accounts) }
    }
}

pub(crate) fn all(host: &Host, surface: Surface) -> Router {
    let engine = &host.engine;
    let mcp = purser_mcp::http::routes(Arc::clone(engine), Arc::clone(&host.origin_check), surface);
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", metrics::route(host))
        .route("/slack/interactions", slack::route())
        .with_state(Arc::clone(engine))
        .merge(mcp)
        .merge(console_alone(host))
}

pub(crate) fn console_alone(host: &Host) -> Router {
    let Services { engine, inventory, accounts } = host.services();
    purser_console::routes(engine, inventory, accounts)
        .merge(purser_api::routes(host.services()))
        .route("/", get(async || Redirect::to("console")))
        .route(
            purser_egress::CLIENT_DOCUMENT_PATH,
            crate::sign_in::client_document_route(&host.engine),
        )
}

async fn readiness(State(engine): State<Arc<Engine>>) -> (StatusCode, String) {
    match engine.readiness().await {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
    }
}
