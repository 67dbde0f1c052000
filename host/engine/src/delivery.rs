//! Posts an announcement no faster than its receiver allows. The time of a receiver's next turn is
//! kept in the store, so that all processes and tenants that post to it share one rate.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::run::{Key, KeyWrite, read_key};
use purser_core::{Digest, Timestamp};
use purser_ports::{Clock, DeliveryError, Notification, Notifier, Store};
use serde_json::json;

use crate::Error;

/// A longer `Retry-After` is cut to this, so that one wrong answer cannot silence a webhook for days.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How often an announcement to a receiver that is gone looks for a new URL.
const GONE_RECHECK: Duration = Duration::from_secs(30);

pub(crate) enum Delivery {
    Done,
    /// Nothing was posted, and nothing may be before this time.
    Deferred(Timestamp),
    Failed(DeliveryError),
}

#[derive(Default)]
pub(crate) struct Receivers {
    /// Those that have answered 410 since this process started.
    gone: Mutex<HashSet<Digest>>,
}

impl Receivers {
    pub(crate) async fn deliver(
        &self,
        store: &dyn Store,
        clock: &dyn Clock,
        notifier: &dyn Notifier,
        notification: &Notification,
    ) -> Result<Delivery, Error> {
        let receiver = match notifier.receiver() {
            Ok(receiver) => receiver,
            Err(error) => return Ok(Delivery::Failed(error)),
        };
        if self.gone.lock().contains(&receiver) {
            return Ok(Delivery::Deferred(clock.now() + GONE_RECHECK));
        }
        let key = Digest::of_json(json!(["webhook", receiver]));
        if let Some(next_turn) = take_turn(store, clock, key, notifier.interval()).await? {
            return Ok(Delivery::Deferred(next_turn));
        }
        match notifier.notify(notification).await {
            Ok(()) => Ok(Delivery::Done),
            Err(error @ DeliveryError::Gone) => {
                self.gone.lock().insert(receiver);
                tracing::error!(
                    "{}'s webhook is disabled, because {error}; change its url in purser.toml, or \
                     restart the server to try the same one again",
                    notification.tenant
                );
                Ok(Delivery::Deferred(clock.now() + GONE_RECHECK))
            }
            Err(error) => {
                if let DeliveryError::Throttled { retry_after, .. } = error {
                    postpone(store, key, clock.now() + retry_after.min(MAX_RETRY_AFTER)).await?;
                }
                Ok(Delivery::Failed(error))
            }
        }
    }
}

fn turn_at(key: Key, at: Timestamp) -> KeyWrite {
    KeyWrite { key, value: json!(at).to_string(), idle_from: Some(at) }
}

/// Takes the receiver's turn if that has come. Otherwise it returns when the next one comes.
async fn take_turn(
    store: &dyn Store,
    clock: &dyn Clock,
    key: Key,
    interval: Duration,
) -> Result<Option<Timestamp>, Error> {
    loop {
        let stored = store.key(key).await?;
        let now = clock.now();
        let next_turn = read_key::<Timestamp>(stored.as_deref())?.filter(|at| now < *at);
        if next_turn.is_some() || interval.is_zero() {
            return Ok(next_turn);
        }
        if store.swap_key(None, stored, turn_at(key, now + interval)).await? {
            return Ok(None);
        }
    }
}

/// Moves the receiver's next turn to `until`, unless it is later already.
async fn postpone(store: &dyn Store, key: Key, until: Timestamp) -> Result<(), Error> {
    loop {
        let stored = store.key(key).await?;
        let is_later = read_key::<Timestamp>(stored.as_deref())?.is_some_and(|at| until <= at);
        if is_later || store.swap_key(None, stored, turn_at(key, until)).await? {
            return Ok(());
        }
    }
}
