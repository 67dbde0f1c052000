//! Refuses a connection pooler in transaction mode, such as PgBouncer's.
//!
//! Such a pooler runs each transaction in whichever server session is free, so the time limits and
//! prepared statements of a session are silently lost. It does not announce its mode, so this looks
//! for the effect: two connections that share a session, or one that changes its session.

use purser_ports::StoreError;
use tokio::time::timeout;
use tokio_postgres::SimpleQueryMessage;

use super::error::{timed_out, unavailable};
use super::pool::{Pool, PooledConnection, QUERY_TIMEOUT};

/// Other clients of a busy pooler can hide the effect in one round.
const ROUNDS: usize = 4;

pub(super) async fn require_dedicated_sessions(one: &Pool, other: &Pool) -> Result<(), StoreError> {
    let (one, other) = tokio::try_join!(one.acquire(), other.acquire())?;
    let own = session(&one).await?;
    for _ in 0..ROUNDS {
        if session(&other).await? == own || session(&one).await? != own {
            return Err(StoreError::Damaged(
                "the database's URL leads to a connection pooler in transaction mode, which loses \
                 the session settings that Purser relies on; connect to PostgreSQL directly, or set \
                 pool_mode = session"
                    .into(),
            ));
        }
    }
    Ok(())
}

/// Returns the id of the server's process. It prepares no statement, which such a pooler could lose.
async fn session(connection: &PooledConnection) -> Result<Option<String>, StoreError> {
    let answer =
        timeout(QUERY_TIMEOUT, connection.client().simple_query("SELECT pg_backend_pid()")).await;
    let messages = answer.map_err(timed_out)?.map_err(unavailable)?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    }))
}
