//! Confirmation through the requester's own client, for the risks that a tenant opts in.

use data_encoding::HEXLOWER;
use purser_core::run::{CommandError, Input, Report, Request, Ruling, Run};
use purser_core::{ApprovalId, Digest, RunId};
use serde_json::json;

use crate::{Agent, Error};

/// A question for the person at the client.
#[derive(Debug, Clone)]
pub struct Form {
    /// The answer must bring this back. Only its digest is stored.
    pub state: String,
    pub run_id: RunId,
    pub capability: String,
    pub request: Request,
}

impl Agent {
    /// Whether the tenant has opted any risk in.
    pub fn may_confirm(&self) -> bool {
        let rules = self.engine.rules.load();
        rules.tenants.get(&self.principal().tenant).is_some_and(|it| !it.in_band.is_empty())
    }

    /// A form for the request that `report` waits on, if a yes would settle it. `call` is the digest
    /// of the call that the answer must come with. Unless `again`, a request gets only one form, so
    /// that polling does not ask again and again.
    pub async fn offer(
        &self,
        report: &Report,
        call: Digest,
        again: bool,
    ) -> Result<Option<Form>, Error> {
        // A twin waits on the request of an earlier run.
        let Some((id, asker)) =
            report.approval.as_ref().and_then(|it| Some((&it.id, it.id.run()?)))
        else {
            return Ok(None);
        };
        let run = self.own(&asker).await?;
        let step = run.current();
        let would_do = step.assessed.as_ref().is_some_and(|(proposal, verdict)| {
            matches!(verdict.ruling, Ruling::Ask { in_band: true, .. })
                && self.engine.rules.load().allows_in_band(&run.principal.tenant, proposal.risk)
        });
        let may_answer = self.could_submit(&run);
        let request =
            run.request(id).filter(|it| would_do && may_answer && (again || it.forms.is_empty()));
        let Some(request) = request else { return Ok(None) };

        if run.takes_untrusted_content() {
            self.taint().await?;
        }
        let state = format!(
            "{}.{id}.{}",
            report.run_id,
            HEXLOWER.encode(&self.engine.random.bytes::<24>())
        );
        let offer = Input::FormOffered { id: id.clone(), nonce: self.nonce(&state, call) };
        match self.engine.intervene(&asker, offer).await {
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

    /// Takes the answer to a form, and reports its run. Anything but a yes leaves the request open.
    pub async fn answer_form(
        &self,
        state: &str,
        call: Digest,
        is_yes: bool,
    ) -> Result<Report, Error> {
        let foreign = || {
            let message =
                "That requestState was not issued to you for this call. Nothing was done.";
            Error::refused("invalid_request_state", message)
        };
        let (run, id) = parse(state).ok_or_else(foreign)?;
        let asker = id.run().ok_or_else(foreign)?;
        let may_answer = match self.own(&asker).await {
            Err(Error::NoSuchRun) => return Err(foreign()),
            found => self.could_submit(&found?),
        };
        if is_yes && may_answer {
            match self
                .engine
                .intervene(&asker, Input::FormConfirmed { id, nonce: self.nonce(state, call) })
                .await
            {
                Err(Error::Command(CommandError::UnknownForm | CommandError::NoSuchRequest)) => {
                    return Err(foreign());
                }
                // A client sends its answer again after a broken stream.
                Ok(_) | Err(Error::Command(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.wait_behind(&asker, &run).await
    }

    /// A form shows values from earlier steps, and its yes sets off later ones.
    fn could_submit(&self, run: &Run) -> bool {
        run.steps().iter().all(|step| self.authority.missing(&step.planned.scopes).is_none())
    }

    /// This agent as its token stands now, for a call that has waited on a person.
    pub async fn renewed(&self) -> Result<Self, Error> {
        let authority =
            self.engine.authority_now(&self.authority.token, &self.engine.rules()).await?;
        Ok(Self { authority: authority.map_err(Error::Unauthenticated)?, ..self.clone() })
    }

    fn nonce(&self, state: &str, call: Digest) -> Digest {
        Digest::of_json(json!([state, self.authority.principal, call]))
    }
}

fn parse(state: &str) -> Option<(RunId, ApprovalId)> {
    let mut parts = state.split('.');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
