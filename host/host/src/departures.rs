//! Ends what users who have been taken out of purser.toml leave behind, which would otherwise serve the next
//! user of the same name: their console sessions, their connected clients, the standing approvals that name them,
//! and their tokens for upstreams (the external services that connectors call).

use std::time::Duration;

use purser_core::run::StandingApproval;
use purser_core::token::Token;
use purser_core::{ConnectorName, Principal};
use purser_egress::{Subject, Vault};
use purser_engine::Engine;
use purser_engine::maintenance::revoke_standing_approvals;
use purser_ports::clock;

use crate::config::Config;
use crate::error::{Result, other};

/// How long purser.toml must stay the same before a user who is not in it counts as gone. A file that is half
/// saved can be valid, and lack most users.
pub(crate) const SETTLE_TIME: Duration = Duration::from_secs(10);

/// Returns the test of whether a user has left. Nobody leaves with their whole tenant, since an emptied file
/// looks the same. Where an identity provider admits users who were never in the file, only those who were in
/// `before` can leave.
fn departure_test(before: &Config, now: &Config) -> impl Fn(&Principal) -> bool {
    let earlier = before.directory();
    let current = now.directory();
    let tenants = Vec::from_iter(now.tenants.keys().cloned());
    move |user: &Principal| {
        let is_federated = earlier.federation.tenants.contains(&user.tenant)
            || current.federation.tenants.contains(&user.tenant);
        tenants.contains(&user.tenant)
            && current.roles_of(user, None).is_none()
            && (!is_federated || earlier.roles_of(user, None).is_some())
    }
}

/// `now` must have been in force for [`SETTLE_TIME`].
pub(crate) async fn sweep(
    engine: &Engine,
    vault: &Vault,
    before: &Config,
    now: &Config,
) -> Result<()> {
    let has_left = departure_test(before, now);
    // A newer token is for a user who has just been added, in a change that this server has yet to read.
    let issued_by = clock::now() - SETTLE_TIME / 2;
    let is_left_behind = |token: &Token| token.issued_at <= issued_by && has_left(&token.principal);
    let revoked = engine.issuer().revoke_sign_ins(is_left_behind).await?;
    if revoked > 0 {
        tracing::info!("revoked {revoked} sessions and clients, of users who have left");
    }
    let store = engine.issuer().store;
    for tenant in now.tenants.keys() {
        let is_left_behind = |standing: &StandingApproval| {
            standing.granted_at <= issued_by && standing.parties().into_iter().any(&has_left)
        };
        for id in revoke_standing_approvals(store, tenant, clock::now(), is_left_behind).await? {
            tracing::info!("revoked the standing approval {id}, which names a user who has left");
        }
        let is_left_behind = |_: &ConnectorName, subject: &Subject| {
            let Subject::User(user) = subject else { return false };
            has_left(&Principal { tenant: tenant.clone(), user: user.clone() })
        };
        let removed = vault.forget_sign_ins(tenant, is_left_behind).await.map_err(other)?;
        if removed > 0 {
            tracing::info!(
                "removed {removed} sign-ins to upstreams, of users who have left {tenant}"
            );
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_leaves_only_a_tenant_that_is_still_in_the_file() {
        let parse = |text: &str| toml_edit::de::from_str::<Config>(text).unwrap();
        let before = parse("[tenants.t.users]\nann = {}\nbob = {}");
        let ann: Principal = "t/ann".parse().unwrap();
        for (text, has_left) in [
            ("[tenants.t.users]\nbob = {}", true),
            ("[tenants.t.users]\nann = {}", false),
            ("[tenants.other.users]\nbob = {}", false),
            ("", false),
        ] {
            assert_eq!(departure_test(&before, &parse(text))(&ann), has_left, "{text}");
        }
    }
}
