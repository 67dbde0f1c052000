//! Finds the account that a connector has at its upstream, if its grant (the access that an operator allows it)
//! takes a sign-in in a browser.

use std::sync::Arc;

use purser_core::{ConnectorName, TenantId};
use purser_egress::{Secrets, Subject, UpstreamAccount};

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
