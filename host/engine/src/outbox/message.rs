//! Posts an approval request's one chat message, and keeps it equal to the request's *card* (what it should say).
//!
//! Each commit that may change a card adds an outbox entry, so several processes may work on one message. They take
//! turns through a lease in the message's stored state. An entry is finished only once an attempt has found nothing
//! to change, so a card that went out of date while it was being sent is corrected.

use std::time::Duration;

use purser_core::run::{Key, PendingRun, parse_stored_value};
use purser_core::{ApprovalId, Digest, RunId, TenantId, Timestamp};
use purser_ports::{Card, Chat, ChatCall, ChatError, DeliveryError, MessageId};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::card;
use super::receivers::{Delivery, MAX_RETRY_AFTER, postpone, take_slot};
use crate::context::Context;
use crate::error::Error;
use crate::stored;

/// How long one process may work on a message. It is longer than any call of the chat service.
const LEASE: Duration = Duration::from_secs(12);
/// How soon an entry is tried again while another process has the lease.
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(300);
/// How long after a request's expiry its message's state is kept, and failed updates are tried again.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

/// What is known of a request's message. This is a stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct State {
    /// Counts the leases, so that a compare-and-swap notices any turn that another process has taken.
    turns: u64,
    leased_until: Option<Timestamp>,
    message: Option<MessageId>,
    /// When a post began whose outcome is unknown.
    unconfirmed_post: Option<Timestamp>,
    /// The digest of the card that the message shows, if that is known.
    shown: Option<Digest>,
}

/// Takes one step towards making the message show the request as it is.
pub(super) async fn synchronise(
    context: &Context,
    run_id: &RunId,
    id: &ApprovalId,
) -> Result<Delivery, Error> {
    let Context { store, clock, .. } = context;
    let store = store.as_ref();
    let rules = context.rules.get();
    if !rules.has_chat() {
        return Ok(Delivery::Done);
    }
    // The state is read before the run, so that taking the lease proves that no newer card has been sent.
    let key = Digest::of_json(json!(["chat message", id]));
    let stored_state = store.key(key).await?;
    let state = parse_stored_value::<State>(stored_state.as_deref())?.unwrap_or_default();
    if state.leased_until.is_some_and(|until| clock.now() < until) {
        return Ok(Delivery::Deferred(clock.now() + LEASE_POLL_INTERVAL));
    }
    let records = store.records(run_id).await?;
    if records.is_empty() {
        return Ok(Delivery::Done);
    }
    let run = PendingRun::load(run_id.clone(), &records)?.into_run();
    let tenant = &run.principal.tenant;
    let Some(chat) = rules.tenants.get(tenant).and_then(|tenant| tenant.chat.as_deref()) else {
        return Ok(Delivery::Done);
    };
    let entries = PendingRun::parse_journal_records(&records)?;
    let Some(card) = card::of(context, chat, &run, &entries, id).await? else {
        return Ok(Delivery::Done);
    };
    let expiry = run.request(id).map(|request| request.expires_at);
    let expiry = expiry.or_else(|| run.batch(id).map(|batch| batch.expires_at()));
    let kept_until = expiry.unwrap_or(run.started_at) + KEPT_FOR;
    let may_exist = state.message.is_some() || state.unconfirmed_post.is_some();
    let is_needless = !may_exist && card.expires_at.is_none();
    if is_needless || state.shown == Some(digest_of(&card)) || kept_until <= clock.now() {
        return Ok(Delivery::Done);
    }

    let call = if state.message.is_some() { ChatCall::Update } else { ChatCall::Post };
    let (limit, interval) = chat.rate_limit(call);
    if let Some(next_slot) = take_slot(store, clock.as_ref(), limit, interval).await? {
        return Ok(Delivery::Deferred(next_slot));
    }
    let state_key = StateKey { context, tenant, key, kept_until };
    // This is what must be assumed if the process dies during the call.
    let leased = State {
        turns: state.turns + 1,
        leased_until: Some(clock.now() + LEASE),
        message: state.message.clone(),
        unconfirmed_post: if may_exist { state.unconfirmed_post } else { Some(clock.now()) },
        shown: None,
    };
    let Some(stored_lease) = state_key.swap(stored_state, &leased).await? else {
        return Ok(Delivery::Deferred(clock.now() + LEASE_POLL_INTERVAL));
    };
    let mut next = State { leased_until: None, ..leased };
    let outcome = call_chat(chat, &card, &state, &mut next).await;
    if let Err(ChatError::Throttled(wait)) = &outcome {
        postpone(store, limit, clock.now() + (*wait).min(MAX_RETRY_AFTER)).await?;
    }
    state_key.swap(Some(stored_lease), &next).await?;
    Ok(match outcome {
        Ok(()) => Delivery::Deferred(clock.now()),
        Err(error) => Delivery::Failed(DeliveryError::Failed(error.to_string())),
    })
}

fn digest_of(card: &Card) -> Digest {
    Digest::of_json(json!(card))
}

/// Makes the one call that `state` needs, and notes in `next` what that has established.
async fn call_chat(
    chat: &dyn Chat,
    card: &Card,
    state: &State,
    next: &mut State,
) -> Result<(), ChatError> {
    match (&state.message, state.unconfirmed_post) {
        (Some(message), _) => {
            chat.update(message, card).await?;
            next.shown = Some(digest_of(card));
        }
        (None, Some(posted_at)) => {
            next.message = chat.find(&card.request, posted_at).await?;
            next.unconfirmed_post = None;
        }
        (None, None) => {
            let posted = chat.post(card).await;
            if !matches!(posted, Err(ChatError::OutcomeUnknown(_))) {
                next.unconfirmed_post = None;
            }
            next.message = Some(posted?);
            next.shown = Some(digest_of(card));
        }
    }
    Ok(())
}

/// The place in the store of one message's [`State`].
struct StateKey<'a> {
    context: &'a Context,
    tenant: &'a TenantId,
    key: Key,
    kept_until: Timestamp,
}

impl StateKey<'_> {
    /// Returns the text that was stored, or `None` if the key did not hold `expected`.
    async fn swap(&self, expected: Option<String>, state: &State) -> Result<Option<String>, Error> {
        let write = stored::key_write(self.key, state, Some(self.kept_until));
        let text = write.value.clone();
        let is_stored =
            self.context.store.swap_key(Some(self.tenant.clone()), expected, write).await?;
        Ok(is_stored.then_some(text))
    }
}
