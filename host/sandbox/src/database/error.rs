//! Why a statement, a commit or a flush failed. The connector is shown these texts.

use rusqlite::ErrorCode;

use crate::bindings::purser::connector::sql as wit;

#[derive(Debug, thiserror::Error)]
pub enum SqlError {
    #[error("{0}")]
    Denied(&'static str),
    #[error("{0}")]
    Constraint(String),
    #[error("the call's time ran out; see limits.compute_time and call_time")]
    TimedOut,
    #[error("{0}")]
    ValueTooLarge(String),
    #[error("a query may return at most {rows} rows and {mib} MiB")]
    ResultTooLarge { rows: usize, mib: usize },
    #[error("the transaction was abandoned")]
    Abandoned,
    /// The database is locked or its disk is failing. A later call may work.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Invalid(String),
}

impl SqlError {
    pub(super) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        let (code, why) = match error {
            rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg),
            error => (error.sqlite_error_code(), error.to_string()),
        };
        match code {
            Some(ErrorCode::AuthorizationForStatementDenied) => Self::Denied(
                "the host denies ATTACH, PRAGMA, transaction control and temporary objects",
            ),
            Some(ErrorCode::ReadOnly) => {
                Self::Denied("this call is read-only, and the statement writes")
            }
            Some(ErrorCode::ConstraintViolation) => Self::Constraint(why),
            Some(ErrorCode::OperationInterrupted) => Self::TimedOut,
            Some(ErrorCode::TooBig) => Self::ValueTooLarge(why),
            Some(
                ErrorCode::DatabaseBusy
                | ErrorCode::DatabaseLocked
                | ErrorCode::DiskFull
                | ErrorCode::SystemIoFailure
                | ErrorCode::OutOfMemory,
            ) => Self::Unavailable(why),
            // SQLite's own text would give the guest a path of the host.
            Some(ErrorCode::CannotOpen) => Self::unavailable("the database cannot be opened"),
            _ => Self::Invalid(why),
        }
    }
}

impl From<purser_sqlite::Error> for SqlError {
    fn from(error: purser_sqlite::Error) -> Self {
        if let purser_sqlite::Error::Sqlite(error) = error {
            return error.into();
        }
        tracing::error!("a connector's database cannot be used: {error}");
        Self::unavailable(error)
    }
}

impl From<SqlError> for wit::Error {
    fn from(error: SqlError) -> Self {
        use SqlError as Cause;
        let case = match error {
            Cause::Denied(_) => Self::Denied,
            Cause::Constraint(_) => Self::Constraint,
            Cause::TimedOut | Cause::ValueTooLarge(_) | Cause::ResultTooLarge { .. } => Self::Limit,
            Cause::Abandoned | Cause::Unavailable(_) => Self::Unavailable,
            Cause::Invalid(_) => Self::Invalid,
        };
        case(error.to_string())
    }
}
