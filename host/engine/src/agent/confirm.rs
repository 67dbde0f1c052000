//! In-band confirmation: the requester answers an approval request in a form that their own client
//! shows. A tenant enables this for chosen risks.

use data_encoding::HEXLOWER;
use purser_core::run::{ApprovalRequest, CommandError, Input, PolicyDecision, Report, Run};
use purser_core::{ApprovalId, Digest, RunId};
use serde_json::json;

use super::Agent;
use crate::error::Error;

/// An approval request, to show to the person at the MCP client.
#[derive(Debug, Clone)]
pub struct Form {
    /// An opaque value that the answer must include. Only its digest is stored.
    pub state: String,
    pub run_id: RunId,
    pub capability: String,
    pub request: ApprovalRequest,
}

impl Agent {
    /// Whether the tenant has enabled in-band confirmation for any risk.
    pub fn may_confirm(&self) -> bool {
        let rules = self.context.rules.load();
        rules.tenants.get(&self.principal().tenant).is_some_and(|tenant| !tenant.in_band.is_empty())
    }

    /// Returns a form for the approval request that `report` waits on, if confirming it would be
    /// enough. `call` is the digest of the call that the answer must come with. Unless `again` is
    /// set, an approval request gets only one form, so that polling does not ask repeatedly.
    pub async fn offer(
        &self,
        report: &Report,
        call: Digest,
        again: bool,
    ) -> Result<Option<Form>, Error> {
        // A duplicate waits on the approval request of an earlier run, so that request's
        // run may not be the report's.
        let Some((id, requesting_run)) =
            report.approval.as_ref().and_then(|notice| Some((&notice.id, notice.id.run()?)))
        else {
            return Ok(None);
        };
        let run = self.own_run(&requesting_run).await?;
        let step = run.current();
        let allows_in_band = step.assessed.as_ref().is_some_and(|(proposal, verdict)| {
            matches!(verdict.ruling, PolicyDecision::Ask { in_band: true, .. })
                && self.context.rules.load().allows_in_band(&run.principal.tenant, proposal.risk)
        });
        let may_answer = self.could_submit(&run);
        let request = run
            .request(id)
            .filter(|request| allows_in_band && may_answer && (again || request.forms.is_empty()));
        let Some(request) = request else { return Ok(None) };

        if run.takes_untrusted_content() {
            self.taints.taint(self.principal()).await?;
        }
        let state = format!(
            "{}.{id}.{}",
            report.run_id,
            HEXLOWER.encode(&self.context.random.bytes::<24>())
        );
        let offer = Input::FormOffered { id: id.clone(), nonce: self.nonce(&state, call) };
        match self.context.intervene(&requesting_run, offer).await {
            Ok(_) => Ok(Some(Form {
                state,
                run_id: report.run_id.clone(),
                capability: step.planned.capability.clone(),
                request: request.clone(),
            })),
            Err(Error::Command(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Takes the answer to a form, and reports its run. Anything but a yes leaves the approval request open.
    pub async fn answer_form(
        &self,
        state: &str,
        call: Digest,
        is_yes: bool,
    ) -> Result<Report, Error> {
        let invalid_state = || {
            let message =
                "That requestState was not issued to you for this call. Nothing was done.";
            Error::refused("invalid_request_state", message)
        };
        let (run, id) = parse_state(state).ok_or_else(invalid_state)?;
        let requesting_run = id.run().ok_or_else(invalid_state)?;
        let may_answer = match self.own_run(&requesting_run).await {
            Err(Error::NoSuchRun) => return Err(invalid_state()),
            found => self.could_submit(&found?),
        };
        if is_yes && may_answer {
            let confirmation = Input::FormConfirmed { id, nonce: self.nonce(state, call) };
            match self.context.intervene(&requesting_run, confirmation).await {
                Err(Error::Command(CommandError::UnknownForm | CommandError::NoSuchRequest)) => {
                    return Err(invalid_state());
                }
                // A client sends its answer again after a broken stream.
                Ok(_) | Err(Error::Command(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.wait_behind(&requesting_run, &run).await
    }

    /// Whether the caller has the scopes of every step. That is required because a form shows values from
    /// earlier steps, and confirming it starts later ones.
    fn could_submit(&self, run: &Run) -> bool {
        run.steps().iter().all(|step| self.authority.has_scopes(&step.planned.scopes))
    }

    /// Binds a form to this user and this call.
    fn nonce(&self, state: &str, call: Digest) -> Digest {
        Digest::of_json(json!([state, self.authority.principal, call]))
    }
}

fn parse_state(state: &str) -> Option<(RunId, ApprovalId)> {
    let mut parts = state.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
