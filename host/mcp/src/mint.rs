//! `POST /tokens` mints a short-lived `mcp` token, with fewer permissions, for the caller's user.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, to_bytes};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CACHE_CONTROL;
use purser_core::authority::Scopes;
use purser_core::{Problem, parse_duration};
use purser_engine::Error;
use purser_engine::tokens::{Minter, Narrowing};
use serde::Deserialize;
use serde_json::json;

const MAX_BODY: usize = 16 << 10;

/// An unknown field is refused, since ignoring one would give a wider token than was meant.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct MintRequest {
    scopes: Option<Scopes>,
    ttl: Option<Lifetime>,
    max_calls: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "ttl is a number of seconds above zero, or text such as \"15m\"")]
enum Lifetime {
    Seconds(NonZeroU32),
    Text(String),
}

fn bad_body(cause: impl Display) -> Error {
    Error::Refused(Problem::new("invalid_request", format!("The body is wrong: {cause}.")))
}

pub(crate) async fn mint(minter: Minter<'_>, body: Body) -> Result<Response, Error> {
    let body = to_bytes(body, MAX_BODY).await.map_err(|_| bad_body("it is longer than 16 KiB"))?;
    let MintRequest { scopes, ttl, max_calls } = match body.trim_ascii() {
        [] => MintRequest::default(),
        text => serde_json::from_slice(text).map_err(bad_body)?,
    };
    let lifetime = ttl.map(|ttl| match ttl {
        Lifetime::Seconds(seconds) => Ok(Duration::from_secs(seconds.get().into())),
        Lifetime::Text(text) => parse_duration(&text),
    });
    let lifetime = lifetime.transpose().map_err(bad_body)?;
    let (token, secret) = minter.mint(Narrowing { scopes, lifetime, max_calls }).await?;
    let reply = json!({
        "token": secret.reveal(),
        "id": token.id,
        "scopes": token.scopes,
        "expires_at": token.expires_at,
        "max_calls": token.max_calls(),
    });
    Ok((StatusCode::CREATED, [(CACHE_CONTROL, "no-store")], Json(reply)).into_response())
}
