//! The errors of the console's pages and forms. Each message is shown to the reader.

use axum::http::StatusCode;
use purser_core::run::CommandError;
use purser_core::{Principal, Problem};
use purser_engine::Error;

pub(crate) const MAX_NOTE: usize = 2_000;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PageError {
    /// Also returned for another tenant's objects, so that their existence is not revealed.
    #[error("There is no such {0}, or it is not yours to see.")]
    NotFound(&'static str),
    #[error("The field {name} is wrong: {cause}.")]
    InvalidField { name: &'static str, cause: String },
    #[error("A note has {MAX_NOTE} characters at most. Nothing was done.")]
    NoteTooLong,
    #[error("That link was made for another user, and you are signed in as {0}. Nothing was done.")]
    AnothersLink(Principal),
    #[error("{0}")]
    Account(Problem),
    #[error("That form names no action.")]
    NoAction,
    #[error("That form names no step.")]
    NoStep,
    #[error("The range is one of 2h, 24h, 7d and 30d.")]
    UnknownRange,
    #[error("That form is over 64 KiB. Nothing was done.")]
    FormTooLarge,
    #[error("That form was sent from another site. Nothing was done.")]
    CrossSiteForm,
    #[error("That form is not from this sign-in. Nothing was done. Open the page again.")]
    WrongCsrfToken,
    #[error("Your sign-in had ended, so nothing was done. Sign in, and do it again.")]
    SessionExpired,
    #[error("That sign-in was not begun in this browser at {origin}, or took too long.")]
    UnknownSignIn { origin: String },
    #[error("The identity provider did not sign you in ({code:.64}).")]
    ProviderRefused { code: String },
    #[error(
        "Purser cannot use its journal, and its log has the cause. If you have just \
         made a decision, open the page again to see whether it was recorded."
    )]
    Journal,
    #[error("{}.", .1.to_string().trim_end_matches('.'))]
    Engine(StatusCode, Box<Error>),
}

impl PageError {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::InvalidField { .. }
            | Self::NoteTooLong
            | Self::Account(_)
            | Self::NoAction
            | Self::NoStep
            | Self::UnknownRange => StatusCode::BAD_REQUEST,
            Self::FormTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::CrossSiteForm
            | Self::AnothersLink(_)
            | Self::WrongCsrfToken
            | Self::UnknownSignIn { .. }
            | Self::ProviderRefused { .. } => StatusCode::FORBIDDEN,
            // This is shown as a notice on an otherwise normal sign-in page.
            Self::SessionExpired => StatusCode::OK,
            Self::Journal => StatusCode::SERVICE_UNAVAILABLE,
            Self::Engine(status, _) => *status,
        }
    }
}

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::NoSuchRun => return Self::NotFound("run"),
            Error::Command(CommandError::NoSuchRequest) => return Self::NotFound("request"),
            Error::Unauthenticated(_)
            | Error::Refused(_)
            | Error::Command(CommandError::OwnRequest) => StatusCode::FORBIDDEN,
            Error::Command(_) => StatusCode::CONFLICT,
            Error::OverBudget(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Overloaded(_) | Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Store(_) | Error::Interrupted(_) | Error::Internal(_) => {
                tracing::error!("a console page failed: {error}");
                return Self::Journal;
            }
        };
        Self::Engine(status, Box::new(error))
    }
}
