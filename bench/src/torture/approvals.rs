//! The two people of a torture run's approvals: a user whose scripts (JavaScript programs) need approval
//! for every write, and an approver who decides in the console of a server that may be killed meanwhile.

use anyhow::Result;
use purser_harness::{Client, Home};

use super::submission::WRITES_PER_SCRIPT;
use crate::homes::ADMIN;

const REQUESTER: &str = "acme/trainee";
/// The row of a request that the approver declines. Only a request for all of a script's writes has it, and
/// it is then the last write.
pub(super) const ROW_LEFT_OUT: usize = WRITES_PER_SCRIPT;

pub(super) struct Approvals {
    pub(super) requester_token: String,
    approver_token: String,
}

impl Approvals {
    /// Adds the requester, and the rule that asks about their writes.
    pub(super) fn set_up(home: &Home) -> Result<Self> {
        home.purser(&["user", "set", REQUESTER, "--roles", "admin"])?;
        // Clients submit faster than the approver can decide on servers that keep dying.
        home.configure("[tenants.acme.budgets]\nwaiting_approvals = \"off\"")?;
        let rule = format!(
            r#"forbid (principal == User::"{REQUESTER}",
            action in [Action::"write", Action::"send", Action::"financial"], resource)
            unless {{ context.approval.count >= 1 }};"#
        );
        std::fs::write(home.root().join("policies/trainee.cedar"), rule)?;
        Ok(Self {
            requester_token: home.token(REQUESTER, "mcp")?,
            approver_token: home.token(ADMIN, "operator")?,
        })
    }

    /// Approves the rows that a request's page offers, except the one that is always left out. This may
    /// lose to another client, and the script's next reply shows whether the request still waits.
    pub(super) async fn decide(&self, client: &mut Client, id: &str) -> Result<()> {
        let path = format!("/console/approvals/{id}");
        let cookie = client.sign_in(&self.approver_token).await?;
        let page = client.get(&path, &[("host", "localhost"), ("cookie", &cookie)]).await?.text();
        let offered =
            (1..=WRITES_PER_SCRIPT).filter(|row| page.contains(&format!(r#"name="r-{row}""#)));
        let offered = Vec::from_iter(offered);
        if offered.is_empty() {
            return Ok(());
        }
        let rows = Vec::from_iter(offered.iter().map(usize::to_string)).join(",");
        let ticks =
            offered.iter().filter(|row| **row != ROW_LEFT_OUT).map(|row| format!("&r-{row}=1"));
        let form = format!("do=approve&rows={rows}{}", String::from_iter(ticks));
        client.submit_as_operator(&self.approver_token, &path, &form).await.map(drop)
    }
}
