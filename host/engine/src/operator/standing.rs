//! Lists and revokes *standing approvals*. Each is an approver's leave for one user to call one capability (a
//! connector's operation) again without a new approval request, for a time and a number of calls.

use std::cmp::Reverse;

use purser_core::authority::Right;
use purser_core::boundary::{Money, Target};
use purser_core::run::{Counter, Input, StandingApproval};
use purser_core::{ApprovalId, StandingId, Timestamp, UserId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operator;
use crate::assess::{indexed_standing_approvals, last_loss, standing_approval};
use crate::error::Error;

/// The code of the refusal for a standing approval that does not exist, or that the operator may not see.
pub const NO_SUCH_STANDING_APPROVAL: &str = "standing_approval_not_found";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StandingStatus {
    Active,
    UsedUp,
    /// It covers nothing for now, and would again if the cause were undone.
    Suspended,
    Expired,
    Revoked,
    /// The journal has been restored or rolled back since the grant.
    Void,
}

/// A standing approval, as an operator is shown it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct StandingView {
    pub id: StandingId,
    pub status: StandingStatus,
    /// Why it is suspended or void.
    pub cause: Option<String>,
    /// The user whose calls it covers.
    pub user: UserId,
    pub capability: String,
    /// The only target that it covers. Null stands for any.
    pub target: Option<Target>,
    /// The largest amount that it covers in one call.
    pub max_amount: Option<Money>,
    /// The rules that it answers. A call about which another rule asks is not covered.
    pub rules: Vec<String>,
    pub calls_used: u32,
    pub max_calls: u32,
    pub approver: UserId,
    pub note: Option<String>,
    /// The request that it was granted on.
    pub approval_id: ApprovalId,
    pub granted_at: Timestamp,
    pub expires_at: Timestamp,
    /// Null also if it was revoked with the token that granted it, or with a user whom it names.
    pub revoked_by: Option<UserId>,
    pub revoked_at: Option<Timestamp>,
    /// Whether it could still cover a call, and this operator may revoke it.
    pub can_revoke: bool,
}

impl Operator {
    /// Lists standing approvals until a day after they expire, the active ones first and then the newest. An
    /// operator who sees no other user's requests sees only those for their own calls.
    pub async fn standing_approvals(&self) -> Result<Vec<StandingView>, Error> {
        let store = &*self.context.store;
        let now = self.context.clock.now();
        let index = Counter::StandingInTenant(&self.authority.principal.tenant).key();
        let lost_at = last_loss(store).await?;
        let mut views = Vec::new();
        for standing in indexed_standing_approvals(store, index, now).await? {
            if now < standing.listed_until() && self.sees_standing(&standing) {
                views.push(self.view_standing(standing, lost_at).await?);
            }
        }
        views.sort_by_key(|view| (view.status != StandingStatus::Active, Reverse(view.granted_at)));
        Ok(views)
    }

    /// Revokes a standing approval. No write is marked as sent under it after this has returned. Revoking it again
    /// changes nothing.
    pub async fn revoke_standing(&self, id: &StandingId) -> Result<StandingView, Error> {
        let absent =
            || Error::refused(NO_SUCH_STANDING_APPROVAL, "there is no such standing approval");
        let standing = standing_approval(&*self.context.store, id).await?;
        let standing = standing.filter(|found| self.sees_standing(found)).ok_or_else(absent)?;
        if !self.may_revoke(&standing) {
            self.require(Right::Approve, "approve")?;
        }
        let by = Some(self.authority.principal.user.clone());
        let revocation = Input::RevokeStanding { id: id.clone(), by };
        let run = self.context.intervene(&id.run().ok_or_else(absent)?, revocation).await?;
        self.view_standing(run.standing_approval(id).cloned().ok_or_else(absent)?, None).await
    }

    /// Returns true if an active standing approval for a step's user, capability and target does not cover the step's
    /// request because the user is tainted (has read untrusted content), and was not when it was granted.
    pub async fn taint_stops_standing(&self, id: &ApprovalId) -> Result<bool, Error> {
        let run = self.run_of(id).await?;
        let Some(request) = run.request(id).filter(|request| request.history.tainted) else {
            return Ok(false);
        };
        let store = &*self.context.store;
        let now = self.context.clock.now();
        let capability = run.current().planned.capability.as_str();
        let index = |target: Option<&Target>| {
            Counter::StandingFor(&run.principal, capability, target).key()
        };
        let own = request.proposal.facts.target_key().map(|own| index(Some(&own)));
        let indexes = [own, Some(index(None))];
        for index in indexes.into_iter().flatten() {
            for standing in indexed_standing_approvals(store, index, now).await? {
                if standing.request.history.tainted || !self.sees_standing(&standing) {
                    continue;
                }
                let lost_at = last_loss(store).await?;
                if self.view_standing(standing, lost_at).await?.status == StandingStatus::Active {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn sees_standing(&self, standing: &StandingApproval) -> bool {
        standing.user.tenant == self.authority.principal.tenant
            && (self.sees_all() || self.sees_escalated() || self.may_revoke(standing))
    }

    /// Revoking only takes a permission away, so the people whom it names may do that too.
    fn may_revoke(&self, standing: &StandingApproval) -> bool {
        self.has_any(&[Right::Approve, Right::Operate])
            || standing.parties().contains(&&self.authority.principal)
    }

    /// `lost_at` is when the journal last went back to an earlier state.
    pub(super) async fn view_standing(
        &self,
        standing: StandingApproval,
        lost_at: Option<Timestamp>,
    ) -> Result<StandingView, Error> {
        let now = self.context.clock.now();
        let uses = self.context.store.total(Counter::StandingUses(&standing.id).key(), now).await?;
        let calls_used = u32::try_from(uses).unwrap_or(u32::MAX);
        let (status, cause) = if standing.revoked.is_some() {
            (StandingStatus::Revoked, None)
        } else if now >= standing.grant.expires_at {
            (StandingStatus::Expired, None)
        } else if lost_at >= Some(standing.granted_at) {
            (StandingStatus::Void, Some("The journal has been restored to an earlier state."))
        } else if calls_used >= standing.grant.max_calls {
            (StandingStatus::UsedUp, None)
        } else if let Some(cause) = self.suspension(&standing) {
            (StandingStatus::Suspended, Some(cause))
        } else {
            (StandingStatus::Active, None)
        };
        let is_over = matches!(
            status,
            StandingStatus::Revoked | StandingStatus::Expired | StandingStatus::Void
        );
        let can_revoke = !is_over && self.may_revoke(&standing);
        let StandingApproval { id, user, capability, grant, request, granted_at, revoked } =
            standing;
        let (revoked_by, revoked_at) = revoked.unzip();
        Ok(StandingView {
            id,
            status,
            cause: cause.map(str::to_owned),
            user: user.user,
            capability,
            target: request.proposal.facts.target.filter(|_| !grant.any_target),
            max_amount: request.proposal.facts.amount,
            rules: request.rules,
            calls_used,
            max_calls: grant.max_calls,
            approver: grant.by.principal.user,
            note: grant.note,
            approval_id: grant.request,
            granted_at,
            expires_at: grant.expires_at,
            revoked_by: revoked_by.flatten(),
            revoked_at,
            can_revoke,
        })
    }

    /// Says why a standing approval covers no call at present, if that is so.
    fn suspension(&self, standing: &StandingApproval) -> Option<&'static str> {
        let rules = self.context.rules.get();
        let tenant = &standing.user.tenant;
        let shown = &standing.request.proposal;
        let catalog = self.context.connectors.catalog(tenant);
        let has_changed = catalog.get(&standing.capability).is_some_and(|(entry, capability)| {
            (entry.capability_set.component, entry.settings, capability.declared.risk)
                != (shown.component, shown.settings, shown.risk)
        });
        let limits = rules.standing_limits(tenant);
        if standing.use_under(&rules.directory).is_none() {
            Some("Its approver has lost the right to approve.")
        } else if !limits.risks.contains(&shown.risk) {
            Some("The tenant does not allow standing approvals for its risk.")
        } else if !limits.new_destinations && catalog.is_unclassed(&standing.capability) {
            Some("Nobody has said whom its imported capability reaches.")
        } else {
            has_changed.then_some("The connector's version or settings have changed.")
        }
    }
}
