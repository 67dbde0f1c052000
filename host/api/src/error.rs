//! Turns the engine's errors into HTTP statuses with a JSON body.

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use purser_core::Problem;
use purser_core::run::CommandError;
use purser_engine::{Error, NO_SUCH_STANDING_APPROVAL, STANDING_NOT_ALLOWED};
use purser_ports::StoreError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of every response whose status is not 200.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub error: Problem,
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::Refused(Problem::new("invalid_request", message))
}

pub(crate) fn not_found(message: impl Into<String>) -> Error {
    Error::Refused(Problem::new("not_found", message))
}

pub(crate) fn respond(error: &Error) -> Response {
    if matches!(error, Error::Store(_) | Error::Interrupted(_) | Error::Internal(_)) {
        tracing::error!("an API request failed: {error}");
    }
    let (status, problem) = describe(error);
    failure(status, problem)
}

/// Whether the present state does not allow what was asked for, so that nothing was changed.
pub(crate) fn is_conflict(error: &Error) -> bool {
    describe(error).0 == StatusCode::CONFLICT
}

fn describe(error: &Error) -> (StatusCode, Problem) {
    let plain = |code: &str| Problem::new(code, error.to_string());
    // The cause may name the database, so it goes only to the log.
    let logged = |code: &str, what: &str| {
        let message = format!(
            "{what}, and the server's log has the cause. If this was a decision, look again to see \
             whether it was recorded."
        );
        (StatusCode::SERVICE_UNAVAILABLE, Problem::new(code, message))
    };
    match error {
        Error::Unauthenticated(problem) => (StatusCode::UNAUTHORIZED, problem.clone()),
        Error::Refused(problem) => (status_of_refusal(&problem.code), problem.clone()),
        Error::OverBudget(problem) => (StatusCode::TOO_MANY_REQUESTS, problem.clone()),
        Error::Overloaded(problem) | Error::Unavailable(problem) => {
            (StatusCode::SERVICE_UNAVAILABLE, problem.clone())
        }
        Error::NoSuchRun | Error::Command(CommandError::NoSuchRequest) => {
            (StatusCode::NOT_FOUND, plain("not_found"))
        }
        Error::Command(CommandError::OwnRequest) => (StatusCode::FORBIDDEN, plain("own_request")),
        Error::Command(CommandError::AlreadyDecided(_) | CommandError::AlreadyApproved) => {
            (StatusCode::CONFLICT, plain("already_decided"))
        }
        Error::Command(_) => (StatusCode::CONFLICT, plain("not_applicable")),
        Error::Store(StoreError::Damaged(_)) => logged(
            "journal_damaged",
            "Records that this needs are damaged or have been changed, which an operator must look into",
        ),
        Error::Store(_) | Error::Interrupted(_) => {
            logged("store_unavailable", "Purser cannot use its journal")
        }
        Error::Internal(_) => logged("internal_error", "Purser failed"),
    }
}

fn status_of_refusal(code: &str) -> StatusCode {
    match code {
        "invalid_request" => StatusCode::BAD_REQUEST,
        "not_found" | NO_SUCH_STANDING_APPROVAL => StatusCode::NOT_FOUND,
        "too_large" => StatusCode::PAYLOAD_TOO_LARGE,
        "not_applicable" | "not_as_shown" | "no_rows" | STANDING_NOT_ALLOWED => {
            StatusCode::CONFLICT
        }
        _ => StatusCode::FORBIDDEN,
    }
}

pub(crate) fn failure(status: StatusCode, error: Problem) -> Response {
    let mut response = (status, Json(Failure { error })).into_response();
    let headers = response.headers_mut();
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
