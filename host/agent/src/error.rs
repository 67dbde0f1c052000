//! Why an agent run cannot start or continue. A failed model call is not an error, but a stored event.

use purser_core::Problem;
use reqwest::StatusCode;

/// Why this process stopped driving a run. The run's stored state is intact, and it can be resumed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the run's checkpoint cannot be stored: {0}")]
    Store(Box<dyn std::error::Error + Send + Sync>),
    #[error("another process has taken over the run")]
    TakenOver,
    #[error("Purser does not answer: {0}")]
    Purser(PurserError),
}

/// Why a request to Purser brought no reply that the run can use.
#[derive(Debug, thiserror::Error)]
pub enum PurserError {
    #[error("{cause}")]
    Unreachable { cause: String },
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error("the server answered {0} without JSON, so it may not be Purser")]
    NotJson(StatusCode),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("the server does not offer the tools discover, execute and inspect")]
    MissingTools,
    /// The reply is a temporary error, such as an exhausted rate budget.
    #[error("{code}")]
    Transient { code: String },
    #[error("checking on the pending run failed with {code}")]
    RunUnavailable { code: serde_json::Value },
    #[error("the user could not be marked again as having read untrusted content")]
    TaintNotRenewed,
}

/// A setting that the user must change before a run can start.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SetupError {
    #[error("write the URL as http://HOST:PORT/mcp")]
    BadMcpUrl,
    #[error("{variable} is not an http or https URL")]
    BadBaseUrl { variable: &'static str },
    #[error("{variable} is {value:?}; set it to responses or chat_completions")]
    UnknownApi { variable: &'static str, value: String },
    #[error(
        "there is no model to use; set ANTHROPIC_API_KEY or OPENAI_API_KEY, or for another \
         endpoint ANTHROPIC_BASE_URL or OPENAI_BASE_URL"
    )]
    NoProvider,
    #[error("the model {model} needs {} or {} to be set", .variables[0], .variables[1])]
    MissingProvider { model: String, variables: [&'static str; 2] },
    #[error("{cause}")]
    HttpClient { cause: String },
    #[error("{0}")]
    BadPrices(purser_files::TomlError),
    #[error(
        "the model {0:?} has no price; give it one in the home's prices.toml, as `purser agent prices` shows"
    )]
    NoPrice(String),
}
