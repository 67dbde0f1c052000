//! Finds the account that a connector has at its upstream, if its grant (the access that an operator allows it)
//! takes a sign-in in a browser.

use std::sync::Arc;

use purser_core::boundary::{Delay, Refusal};
use purser_core::{ConnectorName, Digest, TenantId};
use purser_egress::{Secrets, SignInStatus, Subject, UpstreamAccount};

use crate::tenant_connector::TenantConnector;
use crate::{ConnectorHost, Grant};

impl ConnectorHost {
    /// Returns `None` if the grant takes no sign-in. The connector need not be installed yet.
    pub fn upstream_account(
        &self,
        tenant: &TenantId,
        name: &ConnectorName,
        grant: &Grant,
        subject: Subject,
    ) -> Option<UpstreamAccount> {
        let secrets = Secrets {
            egress: Arc::clone(&self.shared.egress),
            tenant: tenant.clone(),
            connector: name.clone(),
            sources: grant.secrets.clone(),
        };
        UpstreamAccount::find(secrets, &grant.origins, subject)
    }
}

impl TenantConnector {
    /// Returns a digest that stands for the operator's current sign-in, if calls are made with it. Purser cannot
    /// tell whether another sign-in is to the same account.
    pub(crate) async fn shared_sign_in_digest(&self) -> Result<Option<Digest>, Delay> {
        let account = self.network.account(Subject::Shared).filter(|_| !self.grant.per_user);
        let Some(account) = account else { return Ok(None) };
        match account.status().await {
            Ok(SignInStatus::SignedIn { id, .. }) => Ok(Some(Digest::of_bytes(id.as_bytes()))),
            Err(Refusal::Retry(delay)) => Err(delay),
            // The call that needs the sign-in reports what is wrong with it.
            _ => Ok(None),
        }
    }
}
