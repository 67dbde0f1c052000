//! Tells each tenant's webhook what waits for a person: at least once, for as long as it waits.

use std::sync::Arc;
use std::time::Duration;

use purser_core::ApprovalId;
use purser_core::run::{ApprovalNotice, PendingRun, Run, Status, Topic};
use purser_ports::{Notification, NotificationKind, OutboxEntry};
use tokio::time::sleep;

use crate::delivery::{Delivery, Receivers};
use crate::{Engine, Error};

const ROUND: Duration = Duration::from_millis(200);
/// Longer than an attempt. After it, another process may try.
const LEASE: Duration = Duration::from_secs(15);
const AT_A_TIME: usize = 16;
const MAX_WAIT: Duration = Duration::from_mins(10);
/// Announcements that wait for one receiver are spread over this time at most, so that they do not all come due at once.
const MAX_JITTER: Duration = Duration::from_secs(5);

/// A request that has had one answer, and may turn out to need another.
fn may_reopen(run: &Run, topic: &Topic) -> bool {
    let step = run.current();
    let request = run.request_for(step.number).filter(|it| it.id.as_str() == topic.id());
    request.is_some() && step.status() == Status::Pending
}

impl Engine {
    /// Runs until the engine shuts down.
    pub async fn deliver_notifications(self: Arc<Self>) {
        let receivers = Arc::new(Receivers::default());
        while self.stopping.run_until_cancelled(sleep(ROUND)).await.is_some() {
            // The scheduler reports a store that is away.
            for entry in self.store.lease_outbox_entries(AT_A_TIME, LEASE).await.unwrap_or_default()
            {
                let engine = Arc::clone(&self);
                let receivers = Arc::clone(&receivers);
                tokio::spawn(async move {
                    if let Err(error) = engine.tell(entry, &receivers).await {
                        tracing::error!("an announcement will be tried again: {error}");
                    }
                });
            }
        }
    }

    async fn tell(
        &self,
        OutboxEntry { topic, run, attempt }: OutboxEntry,
        receivers: &Receivers,
    ) -> Result<(), Error> {
        let (rules, mut again_at) = (self.rules.load_full(), None);
        let run = self.load(&run).await?.map(PendingRun::into_run);
        if run.as_ref().is_some_and(|run| may_reopen(run, &topic)) {
            again_at = Some(self.clock.now() + Duration::from_secs(1));
        } else if let Some(run) = run
            && let Some(notifier) =
                rules.tenants.get(&run.principal.tenant).and_then(|it| it.notifier.as_ref())
            && let Some(notification) = self.notification(&run, &topic)
        {
            match receivers
                .deliver(self.store.as_ref(), self.clock.as_ref(), notifier.as_ref(), &notification)
                .await?
            {
                Delivery::Done => {}
                Delivery::Deferred(next_turn) => {
                    let spread = ROUND.saturating_mul(attempt).min(MAX_JITTER);
                    again_at = Some(
                        next_turn
                            + spread.mul_f64(
                                f64::from(u16::from_le_bytes(self.random.bytes())) / 65_536.0,
                            ),
                    );
                }
                Delivery::Failed(why) => {
                    // A deferral counts as an attempt too, so the run's age also bounds the wait.
                    let age = self.clock.now().since(run.started_at).max(Duration::from_secs(1));
                    let backoff = Duration::from_millis(500) * (1 << attempt.min(12));
                    let wait = backoff.min(age).min(MAX_WAIT);
                    let (tenant, id) = (&run.principal.tenant, topic.id());
                    tracing::warn!(
                        "{tenant}'s webhook was not told of {id}, and is tried again after {wait:?}: {why}"
                    );
                    again_at = Some(self.clock.now() + wait);
                }
            }
        }
        Ok(self.store.release_outbox_entry(topic, again_at).await?)
    }

    /// Nothing, if the matter has been settled meanwhile.
    fn notification(&self, run: &Run, topic: &Topic) -> Option<Notification> {
        let step = run.current();
        let (proposal, _) = step.assessed.as_ref()?;
        let (matter, url, command) = match topic {
            Topic::Approval(id) => {
                let request = run
                    .open_request()
                    .filter(|it| it.id == *id && self.clock.now() < it.expires_at)?;
                let matter = NotificationKind::Approval {
                    approval_id: id.clone(),
                    reason: request.reason.clone(),
                    rules: request.rules.clone(),
                    expires_at: request.expires_at,
                };
                (matter, self.approval_url(id), format!("purser approvals show {id}"))
            }
            Topic::Uncertain(id) => {
                step.dispatch
                    .as_ref()
                    .filter(|it| it.intent.operation_id == *id && step.awaits_settling())?;
                let url = self.public_url().map(|it| format!("{it}/console/runs/{}", run.id));
                (NotificationKind::Uncertain, url, format!("purser runs show {}", run.id))
            }
        };
        Some(Notification {
            id: topic.id().to_owned(),
            kind: matter,
            tenant: run.principal.tenant.clone(),
            user: run.principal.user.clone(),
            run_id: run.id.clone(),
            step: step.number,
            capability: step.planned.capability.clone(),
            risk: proposal.risk,
            amount: proposal.facts.amount.clone(),
            target: proposal.facts.target.clone(),
            about: proposal.facts.about(),
            url,
            command,
        })
    }

    fn approval_url(&self, id: &ApprovalId) -> Option<String> {
        Some(format!("{}/console/approvals/{id}", self.public_url()?))
    }

    /// Says where a request is answered.
    pub(crate) fn link(&self, notice: &mut ApprovalNotice) {
        notice.url = self.approval_url(&notice.id);
        notice.command = Some(format!("purser approvals approve {}", notice.id));
    }
}
