//! Delivers the transactional outbox. An entry is stored in the same commit as the decision that makes a
//! step wait for a person. It is posted to the tenant's webhook at least once, unless the step stops
//! waiting first. An entry for a change of an approval request posts or updates its message in Slack.

mod batch;
mod card;
mod message;
mod receivers;

use std::sync::Arc;
use std::time::Duration;

use purser_core::Timestamp;
use purser_core::run::{OutboxTopic, Run, Status};
use purser_ports::{Notification, NotificationKind, OutboxEntry};
use tokio::time::sleep;

use self::receivers::{Delivery, Receivers};
use crate::context::Context;
use crate::error::Error;
use crate::stored;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const BACKLOG_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long a process holds an entry before another may try it. It is longer than any attempt.
const ENTRY_LEASE: Duration = Duration::from_secs(15);
const ENTRIES_PER_POLL: usize = 16;
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(10);
/// People act on a chat message, so one that is out of date is corrected sooner.
const MAX_CHAT_RETRY_DELAY: Duration = Duration::from_mins(1);
/// Entries that wait for one receiver are spread over up to this time, so that they are not all due at once.
const MAX_JITTER: Duration = Duration::from_secs(5);

/// Whether the topic is an approval request that has had one approval, and may turn out to need another.
fn may_reopen(run: &Run, topic: &OutboxTopic) -> bool {
    let step = run.current();
    let request = run.request_for(step.number).filter(|request| request.id.as_str() == topic.id());
    request.is_some() && step.status() == Status::Pending
}

pub(crate) struct Outbox {
    context: Arc<Context>,
    receivers: Receivers,
}

impl Outbox {
    pub(crate) fn new(context: Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context, receivers: Receivers::default() })
    }

    /// Polls for due entries until the engine shuts down.
    pub(crate) async fn run(self: Arc<Self>) {
        let Context { store, stopping, rules, .. } = &*self.context;
        let mut pause = POLL_INTERVAL;
        while stopping.run_until_cancelled(sleep(pause)).await.is_some() {
            // An error is ignored here, because the scheduler logs a store that is unavailable.
            let entries = store.lease_outbox_entries(ENTRIES_PER_POLL, ENTRY_LEASE).await;
            let entries = entries.unwrap_or_default();
            // Without Slack, the entries for changes are only removed, and must not hold up a webhook's.
            let has_backlog_to_remove = entries.len() == ENTRIES_PER_POLL
                && !rules.get().has_chat()
                && entries.iter().any(|entry| matches!(entry.topic, OutboxTopic::Changed(_)));
            pause = if has_backlog_to_remove { BACKLOG_POLL_INTERVAL } else { POLL_INTERVAL };
            for entry in entries {
                let outbox = Arc::clone(&self);
                tokio::spawn(async move {
                    if let Err(error) = outbox.process(entry).await {
                        tracing::error!("a notification will be tried again: {error}");
                    }
                });
            }
        }
    }

    async fn process(&self, entry: OutboxEntry) -> Result<(), Error> {
        let retry_at = self.attempt(&entry).await?;
        Ok(self.context.store.release_outbox_entry(entry.topic, retry_at).await?)
    }

    /// Tries to deliver an entry. Returns when to try again, or `None` if the entry is finished with.
    async fn attempt(&self, entry: &OutboxEntry) -> Result<Option<Timestamp>, Error> {
        if let OutboxTopic::Changed(change) = &entry.topic {
            let delivery = message::synchronise(&self.context, &entry.run, &change.request).await?;
            return Ok(self.next_attempt(entry, delivery, "Slack", MAX_CHAT_RETRY_DELAY));
        }
        let Context { store, clock, rules, .. } = &*self.context;
        let rules = rules.get();
        let Some(run) = stored::run(store.as_ref(), &entry.run).await? else { return Ok(None) };
        let batch = run.batches().iter().find(|batch| batch.id.as_str() == entry.topic.id());
        if may_reopen(&run, &entry.topic)
            || batch.is_some_and(|batch| batch::may_reopen(&run, batch))
        {
            return Ok(Some(clock.now() + Duration::from_secs(1)));
        }
        let tenant = &run.principal.tenant;
        let notifier = rules.tenants.get(tenant).and_then(|rules| rules.notifier.as_deref());
        let Some(notifier) = notifier else { return Ok(None) };
        let notification = match batch {
            Some(batch) => batch::notification(&self.context, &run, batch).await?,
            None => self.notification(&run, &entry.topic),
        };
        let Some(notification) = notification else { return Ok(None) };
        let delivery =
            self.receivers.deliver(store.as_ref(), clock.as_ref(), notifier, &notification);
        let delivery = delivery.await?;
        // A deferral counts as an attempt too, so the delay is also bounded by the run's age.
        let max_delay = clock.now().since(run.started_at).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        Ok(self.next_attempt(entry, delivery, &format!("{tenant}'s webhook"), max_delay))
    }

    /// Returns when to try an entry again, or `None` if it is finished with.
    fn next_attempt(
        &self,
        entry: &OutboxEntry,
        delivery: Delivery,
        receiver: &str,
        max_delay: Duration,
    ) -> Option<Timestamp> {
        let Context { clock, random, .. } = &*self.context;
        match delivery {
            Delivery::Done => None,
            Delivery::Deferred(until) => {
                let max_jitter = POLL_INTERVAL.saturating_mul(entry.attempt).min(MAX_JITTER);
                let fraction = f64::from(u16::from_le_bytes(random.bytes())) / 65_536.0;
                Some(until + max_jitter.mul_f64(fraction))
            }
            Delivery::Failed(error) => {
                let backoff = Duration::from_millis(500) * (1 << entry.attempt.min(12));
                let delay = backoff.min(max_delay);
                let id = entry.topic.id();
                tracing::warn!(
                    "{receiver} was not notified of {id}, and is tried again after {delay:?}: {error}"
                );
                Some(clock.now() + delay)
            }
        }
    }

    /// Returns `None` if the step has stopped waiting for a person.
    fn notification(&self, run: &Run, topic: &OutboxTopic) -> Option<Notification> {
        let step = run.current();
        let (proposal, _) = step.assessed.as_ref()?;
        let (kind, url, command) = match topic {
            OutboxTopic::Approval(id) => {
                let request = run.open_request().filter(|request| {
                    request.id == *id && self.context.clock.now() < request.expires_at
                })?;
                let kind = NotificationKind::Approval {
                    approval_id: id.clone(),
                    reason: request.reason.clone(),
                    rules: request.rules.clone(),
                    expires_at: request.expires_at,
                    batch: None,
                };
                (kind, self.context.approval_url(id), format!("purser approvals show {id}"))
            }
            OutboxTopic::Changed(_) => return None,
            OutboxTopic::Uncertain(id) => {
                step.dispatch.as_ref().filter(|dispatch| {
                    dispatch.intent.operation_id == *id && step.awaits_settling()
                })?;
                let url =
                    self.context.public_url().map(|base| format!("{base}/console/runs/{}", run.id));
                (NotificationKind::Uncertain, url, format!("purser runs show {}", run.id))
            }
        };
        Some(Notification {
            id: topic.id().to_owned(),
            kind,
            tenant: run.principal.tenant.clone(),
            user: run.principal.user.clone(),
            run_id: run.id.clone(),
            step: step.number,
            capability: step.planned.capability.clone(),
            risk: proposal.risk,
            amount: proposal.facts.amount.clone(),
            target: proposal.facts.target.clone(),
            about: proposal.facts.summary(),
            url,
            command,
        })
    }
}
