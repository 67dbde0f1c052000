//! Finds users' own accounts at the upstreams (external services) of connectors whose grant has `per_user`.

use purser_core::boundary::Refusal;
use purser_core::{ConnectorName, Digest, Principal, TenantId};
use purser_egress::{Lapse, SignInStatus, UpstreamAccount};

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

    /// Returns the digest of the sign-in that the user's calls are made with: their own, or the shared one.
    pub(crate) async fn sign_in_digest(
        &self,
        user: &Principal,
        name: &str,
    ) -> Result<Option<Digest>, Refusal> {
        let Some((connector, ..)) = self.find(&user.tenant, name) else { return Ok(None) };
        let subject = connector.subject(Some(&user.user));
        let Some(account) = connector.network.account(subject) else { return Ok(None) };
        let is_own = connector.grant.per_user;
        let lapse = match Box::pin(account.status()).await {
            Ok(SignInStatus::SignedIn { lapse: Some(Lapse::Ended), .. }) if is_own => {
                Some(Lapse::Ended)
            }
            Ok(SignInStatus::SignedIn { id, .. }) => return Ok(Some(id)),
            // The call that needs a shared sign-in reports what is wrong with it.
            Ok(_) | Err(Refusal::Rejected(_)) if !is_own => return Ok(None),
            Ok(_) => None,
            Err(refusal) => return Err(refusal),
        };
        Err(Refusal::Rejected(account.sign_in_required(lapse.as_ref())))
    }
}
