//! Web pages for approvers and operators, and for anyone who connects an MCP client. They are rendered on the server, and work without
//! JavaScript.
//!
//! A page reads and acts only through the engine's `Operator`, so it can show and do no more than the
//! same token could on the command line.

mod accounts;
mod action;
mod arguments;
mod assets;
mod base_url;
mod binding;
mod chart;
mod error;
mod fields;
mod filtered_list;
mod inventory;
mod invitation;
mod layout;
mod long_cookie;
mod middleware;
mod notes;
mod pages;
mod recheck_cache;
mod session;
mod sign_in;
mod single_sign_on;
mod state;
mod widgets;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::routing::{get, post};
use purser_engine::Engine;

pub use self::accounts::{Account, Accounts, BegunSignIn};
use self::error::PageError;
pub use self::inventory::{
    Capability, Connector, HeldVersion, Inventory, LoadState, MisnamedFile, Version,
};
use self::pages::{
    clients, connectors, consent, effects, inbox, overview, place, request, run, runs, several,
};
use self::recheck_cache::RecheckCache;
use self::state::Console;

/// Returns the routes for `/console` and every path below it.
pub fn routes(
    engine: Arc<Engine>,
    inventory: Arc<dyn Inventory>,
    accounts: Arc<dyn Accounts>,
) -> Router {
    let console =
        Arc::new(Console { engine, inventory, accounts, rechecks: RecheckCache::default() });
    let signed_in = Router::new()
        .route("/console", get(inbox::show))
        .route("/console/", get(inbox::show))
        .route("/console/approvals/{id}", get(request::show).post(request::answer))
        .route("/console/approvals/{id}/next", get(place::open_next))
        .route("/console/several", get(several::outcomes).post(several::decide))
        .route("/console/several/review", get(several::review))
        .route("/console/session", get(async || StatusCode::NO_CONTENT))
        .route("/console/runs", get(runs::show))
        .route("/console/runs/{id}", get(run::show).post(run::settle_or_cancel))
        .route("/console/effects", get(effects::show))
        .route("/console/effects.csv", get(effects::export))
        .route("/console/standing", get(pages::standing::show).post(pages::standing::revoke))
        .route("/console/clients", get(clients::show).post(clients::revoke))
        .route("/console/connectors", get(connectors::list))
        .route("/console/connectors/{name}", get(connectors::show))
        .route("/console/accounts", get(pages::accounts::list))
        .route(
            "/console/accounts/{name}",
            get(pages::accounts::show).post(pages::accounts::disconnect),
        )
        .route("/console/accounts/{name}/connect", get(pages::accounts::begin))
        .route("/console/connect/callback", get(pages::accounts::finish))
        .route("/console/overview", get(overview::show).post(overview::set_paused))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/{*rest}", get(async || PageError::NotFound("page")))
        .layer(from_fn_with_state(Arc::clone(&console), middleware::require_session));
    let authorize = Router::new()
        .route("/console/authorize", get(consent::show).post(consent::answer))
        .route_layer(from_fn_with_state(Arc::clone(&console), middleware::require_session))
        .route_layer(from_fn_with_state(Arc::clone(&console), consent::check_request));
    Router::new()
        .route("/console/sign-in", get(sign_in::show).post(sign_in::with_token))
        .route("/console/sign-in/link", get(sign_in::with_link))
        .route("/console/sign-in/provider", get(single_sign_on::begin))
        .route("/console/sign-in/callback", get(single_sign_on::finish))
        .route("/console/invitation", get(invitation::show).post(invitation::accept))
        .route("/console/assets/{file}", get(assets::serve))
        .merge(authorize)
        .merge(signed_in)
        .layer(from_fn_with_state(Arc::clone(&console), middleware::check_origin))
        .layer(map_response(middleware::security_headers))
        .with_state(console)
}
