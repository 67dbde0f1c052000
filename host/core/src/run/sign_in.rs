//! What a run reports when its user has not signed in to a connector's upstream (the external service).
//! That can happen on a *per-user* connector, which acts with each user's own account. This file also tells
//! whether a run has used such an account.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::state::{Run, Step};
use super::status::Status;
use crate::{ConnectorName, Digest, Principal};

/// Where the user of a run can connect their own account.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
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

impl Step {
    pub(super) fn is_per_user(&self) -> bool {
        self.assessed.as_ref().is_some_and(|(proposal, _)| proposal.per_user)
    }
}

impl Run {
    /// Whether the run has used any of these scopes in its user's own account. A script's result may hold
    /// anything that it has read, so every scope counts once one of its calls has used such an account.
    pub fn used_own_account(&self, scopes: &[String]) -> bool {
        let has_scope =
            |step: &Step| step.planned.scopes.iter().any(|scope| scopes.contains(scope));
        self.script.as_ref().is_some_and(|script| script.progress.per_user)
            || self.steps().iter().any(|step| step.is_per_user() && has_scope(step))
    }

    /// Whether the run has failed without effect, and has not used up an idempotency key.
    pub fn can_be_resent(&self) -> bool {
        self.status() == Status::Failed
            && !self.has_had_effect()
            && self.submissions.iter().all(|submission| !submission.named)
    }
}
