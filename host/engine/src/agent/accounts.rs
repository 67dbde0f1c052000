//! Tells an agent where its user can connect an account to a *per-user* connector (one that acts with each
//! user's own credential), and waits until they have.

use std::time::Duration;

use purser_core::ConnectorName;
use purser_core::boundary::SIGN_IN_REQUIRED;
use purser_core::catalog::connector_of;
use purser_core::run::{Report, Run, SignInNotice, link_recipient};
use tokio::time::{sleep, timeout};

use super::Agent;

/// The store is polled, because the sign-in may end in another process.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Agent {
    /// Whether any connector of the tenant acts with each user's own account.
    pub fn has_per_user_connector(&self) -> bool {
        !self.context.connectors.per_user(&self.principal().tenant).is_empty()
    }

    pub async fn must_sign_in(&self, connector: &ConnectorName) -> bool {
        self.context.connectors.must_sign_in(self.principal(), connector.as_str()).await
    }

    /// Returns false if the user has connected no account within `limit`, or the engine is stopping.
    pub async fn wait_for_account(&self, connector: &ConnectorName, limit: Duration) -> bool {
        let connected = async {
            while self.must_sign_in(connector).await {
                sleep(POLL_INTERVAL).await;
            }
        };
        let waited = self.context.stopping.run_until_cancelled(timeout(limit, connected)).await;
        matches!(waited, Some(Ok(())))
    }

    /// Adds the link to the report of a run that has stopped because its user must sign in to an upstream.
    pub(super) fn add_sign_in_link(&self, run: &Run, report: &mut Report) {
        let Some((capability, error)) = report.steps.iter_mut().find_map(|step| {
            let error = step.error.as_mut().filter(|error| error.code == SIGN_IN_REQUIRED)?;
            Some((&step.capability, error))
        }) else {
            return;
        };
        let failed_call = report.script.as_ref().and_then(|summary| summary.failed_call.as_ref());
        let capability = failed_call.map_or(capability, |(_, capability)| capability);
        let mut per_user = self.context.connectors.per_user(&run.principal.tenant).into_iter();
        let connector = per_user.find(|name| name.as_str() == connector_of(capability));
        let Some(connector) = connector else { return };
        let recipient = link_recipient(&run.principal);
        let base = self.context.public_url();
        let url = base.map(|base| format!("{base}/console/accounts/{connector}?for={recipient}"));
        let advice = match &url {
            Some(url) => format!(" Give the user this link, which works only for them: {url}"),
            None => " They can do so on the Accounts page of Purser's console.".into(),
        };
        error.message += &advice;
        if let Some(error) = &mut report.error {
            error.message += &advice;
        }
        report.sign_in =
            url.map(|url| SignInNotice { connector, url, can_resend: run.can_be_resent() });
    }
}
