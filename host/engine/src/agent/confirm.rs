//! In-band confirmation: the requester answers an approval request in a form that their own client
//! shows. A tenant enables this for chosen risks.

use std::collections::BTreeSet;

use data_encoding::HEXLOWER;
use purser_core::run::{
    ApprovalRequest, Approver, BatchDecision, BatchEvent, Channel, CommandError, Input,
    PolicyDecision, Report, Run,
};
use purser_core::{ApprovalId, Digest, RunId};
use serde_json::json;

use super::Agent;
use crate::batch;
use crate::error::Error;

/// A form shows every call that it covers, so a script's request with more rows is left to an approver.
const MAX_FORM_ROWS: usize = 20;

/// An approval request, to show to the person at the MCP client.
#[derive(Debug, Clone)]
pub struct Form {
    /// An opaque value that the answer must include. Only its digest is stored.
    pub state: String,
    pub run_id: RunId,
    /// The capability and the request of each call that a yes would approve. Only a script has several.
    pub calls: Vec<(String, ApprovalRequest)>,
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
        let calls = self.confirmable_calls(&run, id, again).await?;
        if calls.is_empty() {
            return Ok(None);
        }

        let has_tainted_script =
            run.script.as_ref().is_some_and(|script| script.progress.is_tainted);
        if has_tainted_script || run.takes_untrusted_content() {
            self.taints.taint(self.principal()).await?;
        }
        let state = format!(
            "{}.{id}.{}",
            report.run_id,
            HEXLOWER.encode(&self.context.random.bytes::<24>())
        );
        let nonce = self.nonce(&state, call);
        let offer = match run.script {
            Some(_) => Input::Batch(BatchEvent::FormOffered { id: id.clone(), nonce }),
            None => Input::FormOffered { id: id.clone(), nonce },
        };
        match self.context.intervene(&requesting_run, offer).await {
            Ok(_) => Ok(Some(Form { state, run_id: report.run_id.clone(), calls })),
            Err(Error::Command(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Returns the calls that a form for the request `id` would show, or none if it must not have a form.
    async fn confirmable_calls(
        &self,
        run: &Run,
        id: &ApprovalId,
        again: bool,
    ) -> Result<Vec<(String, ApprovalRequest)>, Error> {
        let shown = |call: &Run, request: &ApprovalRequest| {
            let step = call.current();
            let allows_in_band = step.assessed.as_ref().is_some_and(|(proposal, verdict)| {
                matches!(verdict.ruling, PolicyDecision::Ask { in_band: true, .. })
                    && self
                        .context
                        .rules
                        .load()
                        .allows_in_band(&call.principal.tenant, proposal.risk)
            });
            let is_confirmable =
                allows_in_band && request.approvals.is_empty() && self.could_submit(call);
            is_confirmable.then(|| (step.planned.capability.clone(), request.clone()))
        };
        let Some(batch) = run.batch(id) else {
            let request = run.request(id).filter(|request| again || request.forms.is_empty());
            return Ok(Vec::from_iter(request.and_then(|request| shown(run, request))));
        };
        let open = batch.open_rows(self.context.clock.now());
        // After an approver's decision on some rows, the others are left to approvers too.
        let has_form = open.len() <= MAX_FORM_ROWS
            && batch.decisions.is_empty()
            && self.could_submit(run)
            && (again || batch.forms.is_empty());
        if !has_form {
            return Ok(Vec::new());
        }
        let rows = batch::rows(&*self.context.store, run, batch, open).await?;
        let calls: Option<Vec<_>> = rows.iter().map(|row| shown(&row.call, &row.request)).collect();
        Ok(calls.unwrap_or_default())
    }

    /// Returns the input by which a yes to the form with this nonce approves the request `id`.
    fn confirmation(&self, run: &Run, id: ApprovalId, nonce: Digest) -> Input {
        let Some(batch) = run.batch(&id) else { return Input::FormConfirmed { id, nonce } };
        Input::Batch(BatchEvent::Decided(Box::new(BatchDecision {
            id,
            by: Approver {
                principal: run.principal.clone(),
                roles: BTreeSet::new(),
                channel: Channel::InBand,
            },
            approved: batch.open_rows(self.context.clock.now()),
            declined: BTreeSet::new(),
            note: None,
            remember: BTreeSet::new(),
            form: Some(nonce),
        })))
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
        let requester = match self.own_run(&requesting_run).await {
            Err(Error::NoSuchRun) => return Err(invalid_state()),
            found => found?,
        };
        if is_yes && self.could_submit(&requester) {
            let confirmation = self.confirmation(&requester, id, self.nonce(state, call));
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
