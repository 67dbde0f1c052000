//! Gives the 401s for one *connection* (a person's consent to an OAuth client) one at a time.
//!
//! Some clients refresh once for each 401. If several of their calls got one together, they would use one
//! refresh token twice, which ends the connection. So a 401 that closely follows another is held until the client
//! has its next refresh token. The turn is kept in the store, so this holds across replicas.

use std::time::Duration;

use purser_core::run::{Key, parse_stored_value};
use purser_core::token::{Audience, Secret, Token};
use purser_core::{Digest, Timestamp, TokenId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::exchange::credential_key;
use crate::context::Context;
use crate::error::Error;
use crate::identity::tokens::inherit_end;
use crate::stored;

/// How long a client has to refresh after a 401, before the next 401 is given anyway.
const TURN_LIFETIME: Duration = Duration::from_secs(3);
/// How long a client needs to receive and save a new refresh token.
const TIME_TO_SAVE: Duration = Duration::from_millis(300);
/// How long a 401 is held while the client does not refresh.
const MAX_IDLE_HOLD: Duration = Duration::from_secs(5);
/// How long a 401 is held while the client keeps refreshing for earlier ones.
const MAX_HOLD: Duration = Duration::from_secs(30);
/// How many 401s one process holds. Any more are given at once.
const MAX_HELD: usize = 128;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A connection's latest 401.
#[derive(Serialize, Deserialize)]
struct Turn {
    at: Timestamp,
    /// The stored digest of the connection's refresh token at that time.
    credential: Option<String>,
}

/// The store key of a connection's [`Turn`]. The garbage collector removes it with the connection.
pub(super) fn turn_key(connection: &TokenId) -> Key {
    Digest::of_json(json!(["oauth_turn", connection]))
}

/// Counts the 401s that this process holds, apart from the limits on requests with a valid token.
pub(crate) struct Turns(Semaphore);

impl Turns {
    pub(crate) fn new() -> Self {
        Self(Semaphore::new(MAX_HELD))
    }

    /// Returns when the request that presented `refused` may be given its 401. That is at once, unless the
    /// token is from a live connection.
    pub(crate) async fn wait(&self, context: &Context, refused: &Secret) {
        let Ok(Some(connection)) = live_connection_of(context, refused).await else { return };
        let Ok(_permit) = self.0.try_acquire() else { return };
        let turn = timeout(MAX_HOLD, take_turn(context, &connection));
        if let Some(Ok(Err(error))) = context.stopping.run_until_cancelled(turn).await {
            tracing::debug!("a 401 is given out of turn: {error}");
        }
    }
}

async fn live_connection_of(context: &Context, access: &Secret) -> Result<Option<Token>, Error> {
    let store = &*context.store;
    if !access.is_issued_by_purser() {
        return Ok(None);
    }
    let token = store.token_by_digest(access.digest()).await?;
    let Some(Token { audience: Audience::Mcp, parent: Some(parent), .. }) = token else {
        return Ok(None);
    };
    let Some(mut connection) = store.token(&parent).await? else { return Ok(None) };
    inherit_end(store, &mut connection).await?;
    let is_live = connection.client.is_some()
        && !connection.has_expired(context.clock.now())
        && context.rules.get().directory.authority(&connection).is_ok();
    Ok(is_live.then_some(connection))
}

async fn take_turn(context: &Context, connection: &Token) -> Result<(), Error> {
    let store = &*context.store;
    let key = turn_key(&connection.id);
    let mut seen_credential = None;
    let mut idle_since = Instant::now();
    while idle_since.elapsed() < MAX_IDLE_HOLD {
        // The turn is read first, so that a credential which differs from its own is a later one.
        let stored_turn = store.key(key).await?;
        let credential = store.key(credential_key(&connection.id)).await?;
        if credential != seen_credential {
            seen_credential.clone_from(&credential);
            idle_since = Instant::now();
        }
        let now = context.clock.now();
        let previous: Option<Turn> = parse_stored_value(stored_turn.as_deref())?;
        let pause = match previous.filter(|turn| now.since(turn.at) < TURN_LIFETIME) {
            None => Some(Duration::ZERO),
            Some(turn) => (turn.credential != credential).then_some(TIME_TO_SAVE),
        };
        if let Some(pause) = pause {
            let write = stored::key_write(key, Turn { at: now + pause, credential }, None);
            if store.swap_key(Some(connection.principal.tenant.clone()), stored_turn, write).await?
            {
                sleep(pause).await;
                return Ok(());
            }
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
