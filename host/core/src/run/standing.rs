//! A *standing approval* lets one user call one capability (a connector's operation) again without a new approval
//! request, for a time and a number of calls. An approver grants it while approving a request.
//!
//! Its grant and its revocation are events of the run that made that request, so the journal protects them as it
//! does any approval. That run's *shares* (its entries in counters that span runs) let other runs find it, and each
//! step that is sent under it has a share in the counter of its uses.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::approval::{Approval, Approver, Channel};
use super::commit::{Key, Share};
use super::counter::Counter;
use super::event::Event;
use super::input::CommandError;
use super::request::ApprovalRequest;
use super::state::{Run, Step};
use crate::boundary::Target;
use crate::token::Groups;
use crate::{ApprovalId, Digest, Principal, StandingId, Timestamp, TokenId, UserId};

/// What an approver allows. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandingGrant {
    /// The request that the approver was shown.
    pub request: ApprovalId,
    pub by: Approver,
    /// The token that it was granted with, and then that token's ancestors. Revoking any of them revokes the grant.
    pub tokens: Vec<TokenId>,
    /// The approver's groups, if they signed in at an identity provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<Groups>,
    /// False if only the request's own target is covered.
    pub any_target: bool,
    pub max_calls: u32,
    pub expires_at: Timestamp,
    pub note: Option<String>,
}

/// A standing approval, as the events of its run describe it.
#[derive(Debug, Clone)]
pub struct StandingApproval {
    pub id: StandingId,
    /// The user whose calls it covers.
    pub user: Principal,
    pub capability: String,
    pub grant: StandingGrant,
    /// The request that it was granted on, as it was then.
    pub request: ApprovalRequest,
    pub granted_at: Timestamp,
    /// Who revoked it, and when. Nobody is named if it ended with a token or a user.
    pub revoked: Option<(Option<UserId>, Timestamp)>,
}

/// The standing approval that covers a step. It is stored with policy's decision on that step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StandingUse {
    pub id: StandingId,
    /// The approver, with the roles that they had at the grant and still have. The channel is `Standing`.
    pub by: Approver,
    pub expires_at: Timestamp,
    pub note: Option<String>,
}

impl StandingUse {
    /// Returns the approval that policy is shown.
    pub fn approval(&self) -> Approval {
        Approval {
            by: Approver { channel: Channel::Standing, ..self.by.clone() },
            valid_until: self.expires_at,
            note: self.note.clone(),
            remember: BTreeSet::new(),
            siblings: None,
        }
    }
}

impl StandingApproval {
    /// How long a standing approval stays in the listing after it has expired.
    const LISTED_FOR: Duration = Duration::from_hours(24);

    /// The store key that a revocation writes. The commit that marks a step as sent requires it to be absent.
    pub fn revocation_key(id: &StandingId) -> Key {
        Digest::of_json(json!(["standing_revoked", id]))
    }

    /// The store key that holds when the home was last restored from a backup.
    pub fn restore_key() -> Key {
        Digest::of_json(json!(["restored_at"]))
    }

    /// The only target that is covered, as it is named in counters. `None` stands for any.
    pub fn target(&self) -> Option<Target> {
        self.request.proposal.facts.target_key().filter(|_| !self.grant.any_target)
    }

    /// The user whose calls it covers, and its approver.
    pub fn parties(&self) -> [&Principal; 2] {
        [&self.user, &self.grant.by.principal]
    }

    pub fn listed_until(&self) -> Timestamp {
        self.grant.expires_at + Self::LISTED_FOR
    }
}

impl Step {
    /// The standing approval under which Purser decided to send the step, if there is one.
    pub fn standing_use(&self) -> Option<&StandingUse> {
        let (_, verdict) = self.assessed.as_ref().filter(|_| self.dispatch.is_some())?;
        verdict.standing.as_deref()
    }
}

impl Run {
    /// The standing approvals that were granted on this run's requests, oldest first.
    pub fn standing_approvals(&self) -> &[StandingApproval] {
        &self.standing_approvals
    }

    pub fn standing_approval(&self, id: &StandingId) -> Option<&StandingApproval> {
        self.standing_approvals.iter().find(|standing| standing.id == *id)
    }

    pub(super) fn apply_to_standing_approvals(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::StandingGranted { id, grant } => {
                let Some(request) = self.request(&grant.request).cloned() else { return };
                let Some(step) = self.step(request.step) else { return };
                let standing = StandingApproval {
                    id: id.clone(),
                    user: self.principal.clone(),
                    capability: step.planned.capability.clone(),
                    grant: StandingGrant::clone(grant),
                    request,
                    granted_at: at,
                    revoked: None,
                };
                self.standing_approvals.push(standing);
            }
            Event::StandingRevoked { id, by } => {
                let mut granted = self.standing_approvals.iter_mut();
                if let Some(standing) = granted.find(|standing| standing.id == *id) {
                    standing.revoked = Some((by.clone(), at));
                }
            }
            _ => {}
        }
    }

    /// Returns the index entries of the standing approvals granted here, and the uses of any by this run's steps.
    /// Each has the amount 1. A step that certainly had no effect gives its use back.
    pub(super) fn standing_shares(&self) -> Vec<Share> {
        let index_entry = |counter: Counter, until| Share {
            counter: counter.key(),
            until,
            run: Some(self.id.clone()),
        };
        let mut shares = Vec::new();
        for standing in &self.standing_approvals {
            let in_tenant = Counter::StandingInTenant(&self.principal.tenant);
            shares.push(index_entry(in_tenant, standing.listed_until()));
            if standing.revoked.is_none() {
                let target = standing.target();
                let for_call =
                    Counter::StandingFor(&self.principal, &standing.capability, target.as_ref());
                shares.push(index_entry(for_call, standing.grant.expires_at));
            }
        }
        let effective = self.steps().iter().filter(|step| step.may_have_effect());
        shares.extend(effective.filter_map(Step::standing_use).map(|used| Share {
            counter: Counter::StandingUses(&used.id).key(),
            until: used.expires_at + StandingApproval::LISTED_FOR,
            run: None,
        }));
        shares
    }
}

/// Returns the event of a grant. Its request must be someone else's, and either open or approved by the granter.
pub(super) fn grant(
    run: &Run,
    grant: Box<StandingGrant>,
    now: Timestamp,
) -> Result<Event, CommandError> {
    let approver = &grant.by.principal;
    let request = run.request(&grant.request).filter(|_| approver.tenant == run.principal.tenant);
    let request = request.ok_or(CommandError::NoSuchRequest)?;
    if *approver == run.principal {
        return Err(CommandError::OwnRequest);
    }
    if !request.approvals.iter().any(|approval| approval.by.principal == *approver) {
        request.check_open(run, now)?;
    }
    Ok(Event::StandingGranted { id: run.id.standing(run.standing_approvals.len() + 1), grant })
}

/// Returns the event of a revocation, unless there is nothing left to revoke.
pub(super) fn revoke(run: &Run, id: StandingId, by: Option<UserId>) -> Option<Event> {
    let is_in_force = run.standing_approval(&id)?.revoked.is_none();
    is_in_force.then_some(Event::StandingRevoked { id, by })
}
