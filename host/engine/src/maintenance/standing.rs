//! Revokes *standing approvals* when the token that granted them is revoked, or a user whom they name has left. Each
//! is an approver's leave for one user to call one capability again without a new approval request.

use purser_core::run::{Counter, Input, Lease, StandingApproval};
use purser_core::{StandingId, TenantId, Timestamp};
use purser_ports::{CommitError, Store};

use crate::assess::indexed_standing_approvals;
use crate::error::Error;
use crate::stored;

/// Revokes those of a tenant's standing approvals that match, and returns their ids. Revoke the tokens first, so that
/// they cannot grant another meanwhile.
pub async fn revoke_standing_approvals(
    store: &dyn Store,
    tenant: &TenantId,
    now: Timestamp,
    matches: impl Fn(&StandingApproval) -> bool,
) -> Result<Vec<StandingId>, Error> {
    let index = Counter::StandingInTenant(tenant).key();
    let mut revoked = Vec::new();
    for standing in indexed_standing_approvals(store, index, now).await? {
        if standing.revoked.is_none() && matches(&standing) {
            Box::pin(revoke(store, &standing.id, now)).await?;
            revoked.push(standing.id);
        }
    }
    Ok(revoked)
}

async fn revoke(store: &dyn Store, id: &StandingId, now: Timestamp) -> Result<(), Error> {
    let run_id = id.run().ok_or(Error::NoSuchRun)?;
    loop {
        let mut pending_run = stored::pending_run(store, &run_id).await?.ok_or(Error::NoSuchRun)?;
        pending_run.feed(Input::RevokeStanding { id: id.clone(), by: None }, now)?;
        match store.commit(pending_run.commit(Lease::Leave, now)).await {
            Ok(()) => return Ok(()),
            Err(CommitError::Stale | CommitError::LeaseLost) => {}
            Err(CommitError::Store(error)) => return Err(error.into()),
        }
    }
}
