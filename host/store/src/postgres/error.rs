//! Converts PostgreSQL's errors to those of the `Store` port.

use std::error::Error as _;

use purser_ports::StoreError;

/// Returns an error's message without the server's detail, which can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub(crate) fn unavailable(error: tokio_postgres::Error) -> StoreError {
    StoreError::Unavailable(format!("PostgreSQL: {}", describe(&error)))
}

pub(super) fn timed_out(_: tokio::time::error::Elapsed) -> StoreError {
    StoreError::Unavailable("PostgreSQL did not answer in time".into())
}
