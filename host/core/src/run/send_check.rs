//! Decides whether a step that was allowed earlier may still be sent.
//!
//! Time can pass between the decision to send a step and an attempt. Meanwhile the caller's scopes, the
//! connector's settings or the policy may have changed.

use super::event::Proposal;
use super::state::Run;
use super::verdict::{History, PolicyDecision, Verdict};
use crate::authority::Authority;
use crate::catalog::Catalog;
use crate::{Problem, mapping};

/// The refusal of a step whose connector has other settings than when the step was decided.
pub fn settings_changed() -> Problem {
    Problem::new(
        "settings_changed",
        "The connector's settings changed after this step was decided.",
    )
}

impl Run {
    /// Checks the current step's intent, `proposal`, against the caller's authority, the catalogue
    /// and the policy as they are now. `evaluate` is given the history that the step was assessed
    /// with, because the current totals include the step itself.
    pub fn require_sendable(
        &self,
        proposal: &Proposal,
        caller: &Authority,
        catalog: &Catalog,
        evaluate: impl FnOnce(History) -> Verdict,
    ) -> Result<(), Problem> {
        let step = self.current();
        caller.require(&step.planned.capability, &step.planned.scopes)?;
        if let Some((entry, capability)) = catalog.get(&step.planned.capability) {
            let declared = &capability.declared;
            // An operator's classification also applies to steps that were decided on an earlier version.
            let is_reclassified = entry.capability_set.has_overrides()
                && ((declared.risk, declared.keyed) != (proposal.risk, proposal.keyed)
                    || !mapping::are_current(declared, &proposal.facts));
            if is_reclassified || (proposal.risk.is_write() && entry.settings != proposal.settings)
            {
                return Err(settings_changed());
            }
        }
        let history = step.assessed.as_ref().map(|(_, verdict)| verdict.history);
        let verdict = evaluate(history.unwrap_or_default());
        let was_shown = verdict.standing.is_some()
            || self.request_for(step.number).is_some_and(|request| request.covers(&verdict));
        match verdict.ruling {
            PolicyDecision::Allow => Ok(()),
            PolicyDecision::Ask { satisfied: true, .. } if was_shown => Ok(()),
            PolicyDecision::Deny(problem) => Err(problem),
            PolicyDecision::Ask { .. } if step.standing_use().is_some() => Err(Problem::new(
                "standing_approval_ended",
                "The standing approval that covered this step no longer does. Submit the step again to ask an approver.",
            )),
            PolicyDecision::Ask { .. } => Err(Problem::new(
                "policy_changed",
                "The policy changed, and now asks for an approval that this step lacks.",
            )),
        }
    }
}
