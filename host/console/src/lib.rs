//! Web pages for approvers and operators, rendered here and complete without script.
//!
//! A page reads and acts only through the engine's `Operator`, so it can show and do no more than the
//! same token could on the command line.

mod assets;
mod binding;
mod chart;
mod door;
mod fields;
mod inventory;
mod layout;
mod pages;
mod parts;
mod recheck_cache;
mod sentence;
mod session;
mod sign_in;
mod site;

use std::sync::Arc;

use axum::Router;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use purser_engine::Engine;

pub use self::inventory::{Ability, Connector, Inventory, LoadState, Version};
use self::layout::{Failure, Page};
use self::pages::{connectors, inbox, overview, request, run, runs};
use self::recheck_cache::RecheckCache;

struct Console {
    engine: Arc<Engine>,
    inventory: Arc<dyn Inventory>,
    rechecks: RecheckCache,
}

/// `/console`, and all below it.
pub fn routes(engine: Arc<Engine>, inventory: Arc<dyn Inventory>) -> Router {
    let console = Arc::new(Console { engine, inventory, rechecks: RecheckCache::default() });
    let signed_in = Router::new()
        .route("/console", get(inbox::show))
        .route("/console/", get(inbox::show))
        .route("/console/approvals/{id}", get(request::show).post(request::answer))
        .route("/console/runs", get(runs::show))
        .route("/console/runs/{id}", get(run::show).post(run::act))
        .route("/console/connectors", get(connectors::list))
        .route("/console/connectors/{name}", get(connectors::show))
        .route("/console/overview", get(overview::show).post(overview::switch))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/{*rest}", get(async || Page::from(Failure::not_found("page"))))
        .layer(from_fn_with_state(Arc::clone(&console), session::require));
    Router::new()
        .route("/console/sign-in", get(sign_in::show).post(sign_in::with_token))
        .route("/console/sign-in/provider", get(sign_in::begin))
        .route("/console/sign-in/callback", get(sign_in::finish).post(sign_in::finish))
        .route("/console/assets/{file}", get(assets::serve))
        .merge(signed_in)
        .layer(from_fn_with_state(Arc::clone(&console), door::admit))
        .layer(map_response(door::harden))
        .with_state(console)
}
