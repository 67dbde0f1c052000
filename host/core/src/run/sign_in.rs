//! What a run reports when its user has not signed in to a connector's upstream (the external service).
//! That can happen on a *per-user* connector, which acts with each user's own account.

use serde::Serialize;
use serde_json::json;

use super::state::Run;
use super::status::Status;
use crate::{ConnectorName, Digest, Principal};

/// Where the user of a run can connect their own account.
#[derive(Debug, Clone, Serialize)]
pub struct SignInNotice {
    pub connector: ConnectorName,
    /// A page of the console. It carries no authority.
    pub url: String,
    /// True if sending the same call again would run it, and could repeat no effect.
    #[serde(skip)]
    pub can_resend: bool,
}

/// Returns the text by which a link says whom it was made for. It is no secret, and names nobody.
pub fn link_recipient(user: &Principal) -> String {
    format!("{:.16}", Digest::of_json(json!(["account link", user])))
}

impl Run {
    /// Whether the run has failed without effect, and has not used up an idempotency key.
    pub fn can_be_resent(&self) -> bool {
        self.status() == Status::Failed
            && !self.has_had_effect()
            && self.submissions.iter().all(|submission| !submission.named)
    }
}
