//! The trait through which people are told that a step waits for them, such as a webhook.

use std::time::Duration;

use async_trait::async_trait;
use purser_core::boundary::{Money, Target};
use purser_core::manifest::Risk;
use purser_core::{ApprovalId, Digest, RunId, TenantId, Timestamp, UserId};
use serde::Serialize;

/// A notice that a step waits for a person. It holds no text that the agent wrote, and no result.
#[derive(Debug, Clone, Serialize)]
pub struct Notification {
    /// An id that is the same on every attempt, so that a receiver can drop duplicates.
    pub id: String,
    #[serde(flatten)]
    pub kind: NotificationKind,
    pub tenant: TenantId,
    pub user: UserId,
    pub run_id: RunId,
    pub step: usize,
    pub capability: String,
    pub risk: Risk,
    pub amount: Option<Money>,
    pub target: Option<Target>,
    /// The amount and the target, in words.
    pub about: Option<String>,
    pub url: Option<String>,
    pub command: String,
}

#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type")]
pub enum NotificationKind {
    #[serde(rename = "approval.requested")]
    Approval {
        approval_id: ApprovalId,
        reason: String,
        rules: Vec<String>,
        expires_at: Timestamp,
        #[serde(flatten)]
        batch: Option<BatchTotals>,
    },
    #[serde(rename = "step.uncertain")]
    Uncertain,
}

/// The size of an approval request that covers calls of a script.
#[derive(Debug, Clone, Serialize)]
pub struct BatchTotals {
    /// How many calls wait.
    pub rows: usize,
    /// The money that they move, by currency.
    pub totals: Vec<Money>,
}

/// Why a notification was not delivered. It is logged, so it must hold no secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum DeliveryError {
    /// The receiver wants no more notifications.
    #[error("the receiver answered 410 Gone")]
    Gone,
    /// Every notification to this receiver should wait.
    #[error("the receiver answered {status}")]
    Throttled { status: u16, retry_after: Duration },
    #[error("{0}")]
    Failed(String),
}

#[async_trait]
pub trait Notifier: Send + Sync {
    /// Returns an id that is equal for notifiers that post to the same URL.
    fn receiver(&self) -> Result<Digest, DeliveryError>;

    /// The minimum time between two posts that the receiver allows.
    fn interval(&self) -> Duration;

    /// Makes one attempt, which must end within ten seconds.
    async fn notify(&self, notification: &Notification) -> Result<(), DeliveryError>;
}
