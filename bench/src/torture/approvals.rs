//! The two people of a torture run's approvals: a user whose scripts (JavaScript programs) need approval
//! for every write, and an approver who decides in the console of a server that may be killed meanwhile.

use anyhow::Result;
use purser_harness::{Client, Home};

use crate::homes::ADMIN;

const REQUESTER: &str = "acme/trainee";

/// The form that approves the first three of a request's four rows, and so declines the last.
const ALL_BUT_THE_LAST: &str = "FORM";

pub(super) struct Approvals {
    pub(super) requester_token: String,
    approver_token: String,
}

impl Approvals {
    /// Adds the requester, and the rule that asks about their writes.
    pub(super) fn set_up(home: &Home) -> Result<Self> {
        home.purser(&["user", "set", REQUESTER, "--roles", "admin"])?;
        let rule = format!(
            r#"forbid (principal == User::"{REQUESTER}", action, resource)
            unless {{ action in Action::"read" || context.approval.count >= 1 }};"#
        );
        std::fs::write(home.root().join("policies/trainee.cedar"), rule)?;
        Ok(Self {
            requester_token: home.token(REQUESTER, "mcp")?,
            approver_token: home.token(ADMIN, "operator")?,
        })
    }

    /// Tries once to decide a request. It may fail, or lose to another client, and the script's next
    /// reply then shows whether the request still waits.
    pub(super) async fn try_to_decide(&self, client: &mut Client, id: &str) {
        let path = format!("/console/approvals/{id}");
        client.submit_as_operator(&self.approver_token, &path, ALL_BUT_THE_LAST).await.ok();
    }
}
