//! Serves the operations over HTTP. A caller presents an `operator` token as a bearer token. No cookie is read, so a
//! web page on another site can do nothing here.

use std::io;
use std::sync::{Arc, LazyLock};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use purser_core::Problem;
use purser_core::token::Secret;
use purser_engine::{Error, effects_csv};
use schemars::SchemaGenerator;
use serde_json::Value;

use crate::effects::EffectFilters;
use crate::openapi::{self, Described};
use crate::operation::{Caller, Operation, PREFIX, Route, Services};
use crate::{approvals, decisions, effects, error, input, runs, standing, systems, tenant};

const EXPORT: Route = Route::get("export_effects", "/effects.csv");

/// The routes and their descriptions. One call adds to both, so they cannot differ.
struct Table {
    router: Router<Services>,
    described: Vec<Described>,
}

impl Table {
    fn serve<O: Operation>(mut self) -> Self {
        // Most processes never serve the API, so a schema is generated when it is first needed.
        let generate: fn() -> Value = input::schema_of::<O>;
        let schema = Arc::new(LazyLock::new(generate));
        let handler = move |State(services): State<Services>, request: Request| {
            let schema = Arc::clone(&schema);
            async move {
                let response = Box::pin(run::<O>(services, &schema, request)).await;
                response.unwrap_or_else(|cause| error::respond(&cause))
            }
        };
        let method = if O::ROUTE.is_post { post(handler) } else { get(handler) };
        self.router = self.router.route(&format!("{PREFIX}{}", O::ROUTE.path), method);
        self.described.push(Described {
            route: O::ROUTE,
            input: generate,
            media_type: "application/json",
            output: SchemaGenerator::subschema_for::<O::Output>,
        });
        self
    }
}

/// Returns the routes for `/api/v1` and every path below it.
pub fn routes(services: Services) -> Router {
    let Table { router, mut described } = Table { router: Router::new(), described: Vec::new() }
        .serve::<tenant::GetCaller>()
        .serve::<approvals::ListInbox>()
        .serve::<approvals::ListApprovals>()
        .serve::<approvals::GetApproval>()
        .serve::<approvals::GetSummary>()
        .serve::<approvals::GetNext>()
        .serve::<decisions::Approve>()
        .serve::<decisions::Decline>()
        .serve::<decisions::ReviewSeveral>()
        .serve::<decisions::DecideSeveral>()
        .serve::<standing::GetOffer>()
        .serve::<standing::ListStanding>()
        .serve::<standing::RevokeStanding>()
        .serve::<runs::ListRuns>()
        .serve::<runs::GetRun>()
        .serve::<runs::GetRunState>()
        .serve::<runs::CancelRun>()
        .serve::<runs::SettleStep>()
        .serve::<effects::ListEffects>()
        .serve::<tenant::GetKillSwitch>()
        .serve::<tenant::PauseWrites>()
        .serve::<tenant::ResumeWrites>()
        .serve::<tenant::ListHeldWrites>()
        .serve::<tenant::GetOverview>()
        .serve::<systems::ListConnectors>()
        .serve::<systems::GetConnector>()
        .serve::<systems::ListClients>()
        .serve::<systems::RevokeClient>()
        .serve::<systems::ListAccounts>()
        .serve::<systems::DisconnectAccount>();
    described.push(Described {
        route: EXPORT,
        input: input::schema_of::<EffectFilters>,
        media_type: "text/csv",
        output: SchemaGenerator::subschema_for::<String>,
    });
    let described = Arc::new(described);
    let describe = move |State(services): State<Services>| {
        let url = services.engine.public_url().unwrap_or_else(|| "/".to_owned());
        std::future::ready(Json(openapi::document(&described, &url)))
    };
    router
        .route(&format!("{PREFIX}{}", EXPORT.path), get(export))
        .route(&format!("{PREFIX}/openapi.json"), get(describe))
        .method_not_allowed_fallback(wrong_method)
        .route(PREFIX, any(unknown_path))
        .route(&format!("{PREFIX}/"), any(unknown_path))
        .route(&format!("{PREFIX}/{{*rest}}"), any(unknown_path))
        .route_layer(map_response(private_headers))
        .with_state(services)
}

async fn authenticate(services: Services, headers: &HeaderMap) -> Result<Caller, Error> {
    let header = headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
    let bearer = header
        .and_then(|header| header.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let Some((_, token)) = bearer else {
        let message = "Send `Authorization: Bearer TOKEN`, with a token from \
                       `purser token issue TENANT/USER --for operator`.";
        return Err(Error::Unauthenticated(Problem::new("missing_token", message)));
    };
    let operator = services.engine.operator(&Secret::presented(token.trim())).await?;
    Ok(Caller { services, operator })
}

async fn run<O: Operation>(
    services: Services,
    schema: &Value,
    request: Request,
) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let caller = authenticate(services, &head.headers).await?;
    let operation: O = input::read(O::ROUTE, schema, Request::from_parts(head, body)).await?;
    // An operation has its own task, so that a caller who disconnects cannot leave a decision half made.
    let task = tokio::spawn(async move {
        operation.run(&caller).await.map(|output| Json(output).into_response())
    });
    task.await.map_err(|cause| Error::Internal(cause.to_string()))?
}

async fn export(State(services): State<Services>, request: Request) -> Response {
    csv(services, request).await.unwrap_or_else(|cause| error::respond(&cause))
}

/// Streams every effect that matches. A failure on the way breaks the connection, so a part never looks like the whole.
async fn csv(services: Services, request: Request) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let caller = authenticate(services, &head.headers).await?;
    let schema = input::schema_of::<EffectFilters>();
    let filters: EffectFilters =
        input::read(EXPORT, &schema, Request::from_parts(head, body)).await?;
    let chunks = caller.operator.export_effects(filters.into_query()?).map(|chunk| {
        let rows = chunk.inspect_err(|cause| tracing::error!("an export failed: {cause}"));
        effects_csv::lines(&rows.map_err(|cause| io::Error::other(cause.to_string()))?)
    });
    let header = effects_csv::HEADER.as_bytes().to_vec();
    let body = Body::from_stream(stream::iter([Ok::<_, io::Error>(header)]).chain(chunks));
    Ok(([(CONTENT_TYPE, "text/csv; charset=utf-8")], body).into_response())
}

async fn wrong_method() -> Response {
    let message =
        "This path does not take that method. The Allow header names those that it takes.";
    error::failure(StatusCode::METHOD_NOT_ALLOWED, Problem::new("method_not_allowed", message))
}

async fn unknown_path() -> Response {
    error::respond(&error::not_found(
        "There is no such operation. /api/v1/openapi.json lists them.",
    ))
}

async fn private_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
