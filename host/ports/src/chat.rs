//! The trait through which approvers decide requests in a chat service, which is Slack.
//!
//! Each approval request has one message there. A *card* is what that message should say at present, and a *press*
//! is a person's click on one of its buttons.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use purser_core::{ApprovalId, Digest, Timestamp, UserId};
use serde::{Deserialize, Serialize};

/// The content of an approval request's message. It holds no argument and no result.
#[derive(Debug, Clone, Serialize)]
pub struct Card {
    pub request: ApprovalId,
    /// One sentence for a notification, in Purser's words alone.
    pub summary: &'static str,
    /// Paragraphs, as lists of lines. They may quote a connector, so they must be shown as plain text.
    pub paragraphs: Vec<Vec<String>>,
    /// Present while the request waits.
    pub expires_at: Option<Timestamp>,
    /// What the buttons decide. `None` if there are to be no buttons.
    pub buttons: Option<Subject>,
    /// The request's page in the console. It is not serialised, so that two servers with different URLs agree on
    /// whether a card has changed.
    #[serde(skip)]
    pub url: Option<String>,
}

/// What a button decides. It travels in the button, so a press covers only what its message showed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub request: ApprovalId,
    /// The rows that the message showed, if this is a script's request.
    pub rows: Option<BTreeSet<usize>>,
}

/// Where a posted message is. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageId {
    pub channel: String,
    pub id: String,
}

/// An HTTP request that claims to come from the chat service.
#[derive(Debug, Clone, Copy)]
pub struct Callback<'a> {
    pub timestamp: &'a str,
    pub signature: &'a str,
    pub body: &'a [u8],
}

/// A press that the chat service has vouched for.
#[derive(Debug, Clone)]
pub struct Press {
    pub subject: Subject,
    pub approves: bool,
    /// The chat service's ids of the person, and of the channel in which they pressed.
    pub account: String,
    pub channel: String,
    /// The user to whom the operator has mapped that account.
    pub user: Option<UserId>,
}

/// The calls that have a rate limit of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChatCall {
    Post,
    Update,
}

/// Why a call of the chat service failed. It is logged, so it must hold no secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ChatError {
    /// The call did nothing, and all calls of its kind should wait.
    #[error("Slack asked Purser to wait for {0:?}")]
    Throttled(Duration),
    /// The call did nothing.
    #[error("{0}")]
    Refused(String),
    /// The call may have taken effect.
    #[error("{0}")]
    OutcomeUnknown(String),
}

/// A callback was not signed for this app and workspace in the last few minutes.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("the request's signature, timestamp or workspace is not one that Purser accepts")]
pub struct Unverified;

/// One tenant's channel. Each async method makes one attempt, which must end within ten seconds.
#[async_trait]
pub trait Chat: Send + Sync {
    /// Returns an id that is equal for calls that share a rate limit, and the minimum time between two of them.
    fn rate_limit(&self, call: ChatCall) -> (Digest, Duration);

    /// Whether a message can show the whole card.
    fn fits(&self, card: &Card) -> bool;

    async fn post(&self, card: &Card) -> Result<MessageId, ChatError>;

    /// Looks for the message of a post that was attempted at `posted_at`, and whose outcome is unknown.
    async fn find(
        &self,
        request: &ApprovalId,
        posted_at: Timestamp,
    ) -> Result<Option<MessageId>, ChatError>;

    /// Replaces a message's content. It succeeds if the message has been deleted.
    async fn update(&self, message: &MessageId, card: &Card) -> Result<(), ChatError>;

    /// Shows lines of plain text to the person who pressed, and to nobody else.
    async fn reply(&self, press: &Press, lines: &[String]) -> Result<(), ChatError>;

    /// Returns `None` for a genuine callback that is no press of Approve or Decline.
    fn verify(&self, callback: Callback<'_>, now: Timestamp) -> Result<Option<Press>, Unverified>;
}
