//! Finds users' own accounts at the upstreams (external services) of connectors whose grant has `per_user`.

use purser_core::boundary::Refusal;
use purser_core::{ConnectorName, Digest, Principal, TenantId};
use purser_egress::{Lapse, SignInStatus, UpstreamAccount};
use serde_json::json;

use crate::ConnectorHost;

impl ConnectorHost {
    /// The list comes from the grants, so it is complete while connectors are still loading.
    pub(crate) fn per_user_connectors(&self, tenant: &TenantId) -> Vec<ConnectorName> {
        let snapshot = self.snapshot.load();
        let grants = snapshot.setup.grants.get(tenant).into_iter().flatten();
        grants.filter(|(_, grant)| grant.per_user).map(|(name, _)| name.clone()).collect()
    }

    /// Returns `None` unless the connector acts with each user's own account.
    pub fn own_account(&self, user: &Principal, name: &str) -> Option<UpstreamAccount> {
        let (connector, ..) = self.find(&user.tenant, name)?;
        if !connector.grant.per_user {
            return None;
        }
        connector.network.account(connector.subject(Some(&user.user)))
    }

    /// Returns a digest that stands for the user's current sign-in.
    pub(crate) async fn sign_in_digest(
        &self,
        user: &Principal,
        name: &str,
    ) -> Result<Option<Digest>, Refusal> {
        let Some(account) = self.own_account(user, name) else { return Ok(None) };
        let lapse = match Box::pin(account.status()).await? {
            SignInStatus::SignedIn { lapse: Some(Lapse::Ended), .. } => Some(Lapse::Ended),
            SignInStatus::SignedIn { id, .. } => {
                return Ok(Some(Digest::of_json(json!([user, id]))));
            }
            SignInStatus::Missing | SignInStatus::Supplied => None,
        };
        Err(Refusal::Rejected(account.sign_in_required(lapse.as_ref())))
    }
}
