//! Posts notifications no faster than their receiver allows. The earliest time of a receiver's next post is
//! kept in the store, so that all processes and tenants that post to it share one rate limit.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use purser_core::run::{Key, KeyWrite};
use purser_core::{Digest, Timestamp};
use purser_ports::{Clock, DeliveryError, Notification, Notifier, Store};
use serde_json::json;

use crate::error::Error;
use crate::stored;

/// A longer `Retry-After` is cut to this, so that one wrong response cannot silence a webhook for days.
pub(super) const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How often an entry for a receiver that answered 410 Gone checks whether a new URL has been configured.
const GONE_RECHECK_INTERVAL: Duration = Duration::from_secs(30);

pub(super) enum Delivery {
    Done,
    /// There is more to do, and it must wait until this time.
    Deferred(Timestamp),
    Failed(DeliveryError),
}

#[derive(Default)]
pub(super) struct Receivers {
    /// The receivers that have answered 410 Gone since this process started.
    gone: Mutex<HashSet<Digest>>,
}

impl Receivers {
    pub(super) async fn deliver(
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
            return Ok(Delivery::Deferred(clock.now() + GONE_RECHECK_INTERVAL));
        }
        let key = Digest::of_json(json!(["webhook", receiver]));
        if let Some(next_slot) = take_slot(store, clock, key, notifier.interval()).await? {
            return Ok(Delivery::Deferred(next_slot));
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
                Ok(Delivery::Deferred(clock.now() + GONE_RECHECK_INTERVAL))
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

fn next_slot_at(key: Key, at: Timestamp) -> KeyWrite {
    stored::key_write(key, at, Some(at))
}

/// Takes the receiver's current slot and returns `None`. If that slot is taken, it returns when the
/// next begins.
pub(super) async fn take_slot(
    store: &dyn Store,
    clock: &dyn Clock,
    key: Key,
    interval: Duration,
) -> Result<Option<Timestamp>, Error> {
    let take = |next_slot: Option<Timestamp>| {
        let now = clock.now();
        let wait_until = next_slot.filter(|at| now < *at);
        let must_store = wait_until.is_none() && !interval.is_zero();
        (must_store.then(|| next_slot_at(key, now + interval)), wait_until)
    };
    stored::update(store, None, key, take).await
}

/// Moves the receiver's next slot to `until`, unless it is later already.
pub(super) async fn postpone(store: &dyn Store, key: Key, until: Timestamp) -> Result<(), Error> {
    let delay = |next_slot: Option<Timestamp>| {
        (next_slot.is_none_or(|at| at < until).then(|| next_slot_at(key, until)), ())
    };
    stored::update(store, None, key, delay).await
}
