//! Gathers the input that a draft asks for: from the store, the policy and the connectors.

use purser_core::boundary::Outcome;
use purser_core::run::{Clearance, Dispatch, Input, Next, PendingRun, Ruling, Run, Status};
use purser_core::{Problem, Timestamp, result};
use purser_ports::{Attempt, Call, Permit, RunSpan, Work};
use tokio::time::Instant;

use crate::assess::{Halt, Submitter};
use crate::prepared::PrepareCache;
use crate::read_set::ReadSet;
use crate::{Engine, Error};

/// What a driver has at hand for gathering an input.
#[derive(Clone, Copy)]
pub(crate) struct Means<'a> {
    pub(crate) submitter: Option<&'a Submitter>,
    pub(crate) prepared: &'a PrepareCache,
    pub(crate) permit: Option<&'a Permit>,
    pub(crate) run_span: &'a dyn RunSpan,
}

impl Engine {
    pub(crate) async fn perform_effect(
        &self,
        pending_run: &PendingRun,
        next: Next,
        means: Means<'_>,
    ) -> Result<(Input, ReadSet), Error> {
        let Means { submitter, prepared, permit, run_span } = means;
        let (run, store, mut read_set) =
            (pending_run.run(), self.store.as_ref(), ReadSet::default());
        let input = match (next, run.current().dispatch.as_ref()) {
            (Next::Assess, _) => {
                match self.assess(pending_run, submitter, prepared, &mut read_set, run_span).await {
                    Ok(assessment) => Input::Assessed(Box::new(assessment)),
                    Err(Halt::Step(input)) => input,
                    Err(Halt::Engine(error)) => return Err(error),
                }
            }
            (Next::Watch(key), _) => Input::DuplicateChecked(
                run.precedent_of_follower(&read_set.key(store, key).await?).into(),
            ),
            (Next::CheckQueue, _) => {
                let proposal = run.current().assessed.as_ref().map(|(proposal, _)| proposal);
                Input::QueueChecked(self.run_ahead(run, proposal, &mut read_set).await?)
            }
            (Next::CheckSwitch, _) => Input::KillSwitchChecked {
                paused: read_set.is_paused(store, &run.principal.tenant).await?,
            },
            (Next::Clear, Some(dispatch)) => {
                Input::SendChecked(self.clear(run, dispatch, &mut read_set).await?)
            }
            (Next::Send { step, attempt: number }, Some(dispatch)) => {
                let call = Call { not_after: dispatch.send_by(), permit, ..call(run, dispatch) };
                let write = dispatch
                    .intent
                    .proposal
                    .risk
                    .is_write()
                    .then(|| attempt(dispatch, self.clock.now()));
                let began = Instant::now();
                let outcome = self.connectors.invoke(call, write).await;
                run_span.worked(run, Work::Attempt(number, &outcome), began.elapsed());
                Input::ConnectorReplied { step, attempt: number, outcome }
            }
            (Next::Reconcile, Some(dispatch)) => {
                let began = Instant::now();
                let finding = self
                    .connectors
                    .reconcile(call(run, dispatch), attempt(dispatch, self.clock.now()))
                    .await;
                run_span.worked(run, Work::Reconcile(&finding), began.elapsed());
                Input::Reconciled(finding)
            }
            (Next::TakeOver, _) => Input::SenderLost,
            _ => return Err(Error::Internal(format!("nothing can be gathered for {next:?}"))),
        };
        Ok((input, read_set))
    }

    /// Turns a read's result into a denial if it does not fit the budget of rows.
    pub(crate) async fn meter(
        &self,
        pending_run: &PendingRun,
        input: Input,
        read_set: &mut ReadSet,
    ) -> Result<Input, Error> {
        let run = pending_run.run();
        if let Input::ConnectorReplied { outcome: Outcome::Done(output), .. } = &input
            && run.counts_rows
            && !run.current().is_write()
            && let Some(problem) =
                self.check_rows(pending_run, result::rows(&output.result), read_set).await?
        {
            return Ok(Input::Rejected(Status::Denied, problem));
        }
        Ok(input)
    }

    /// An intent does not outlive the authority it was recorded under. Its history is that of the
    /// intent, since the totals now include the step itself.
    async fn clear(
        &self,
        run: &Run,
        dispatch: &Dispatch,
        read_set: &mut ReadSet,
    ) -> Result<Clearance, Error> {
        let (rules, step, proposal) =
            (self.rules.load_full(), run.current(), &dispatch.intent.proposal);
        let history =
            step.assessed.as_ref().map(|(_, verdict)| verdict.history).unwrap_or_default();
        let allowed = self.authority_now(&run.token_id, &rules).await?.and_then(|caller| {
            caller.require(&step.planned.capability, &step.planned.scopes)?;
            let catalog = self.connectors.catalog(&run.principal.tenant);
            if let Some((mount, capability)) = catalog.get(&step.planned.capability) {
                let declared = &capability.declared;
                // An operator's class binds the versions before this one too.
                let is_reclassed = mount.offer.is_revised()
                    && (declared.risk, declared.keyed) != (proposal.risk, proposal.keyed);
                if is_reclassed || (proposal.risk.is_write() && mount.settings != proposal.settings)
                {
                    let message = "The connector's settings changed after this step was decided.";
                    return Err(Problem::new("settings_changed", message));
                }
            }
            let verdict = rules.rule(&caller, run, proposal, history);
            let was_shown = run.request_for(step.number).is_some_and(|it| it.covers(&verdict));
            match verdict.ruling {
                Ruling::Allow => Ok(()),
                Ruling::Ask { satisfied: true, .. } if was_shown => Ok(()),
                Ruling::Deny(problem) => Err(problem),
                Ruling::Ask { .. } => Err(Problem::new(
                    "policy_changed",
                    "The policy changed, and now asks for an approval that this step lacks.",
                )),
            }
        });
        let (store, tenant) = (self.store.as_ref(), &run.principal.tenant);
        Ok(match allowed {
            Err(problem) => Clearance::Denied(problem),
            Ok(()) if proposal.risk.is_write() && read_set.is_paused(store, tenant).await? => {
                Clearance::Paused
            }
            Ok(()) => Clearance::Go,
        })
    }
}

fn call<'a>(run: &'a Run, dispatch: &'a Dispatch) -> Call<'a> {
    let proposal = &dispatch.intent.proposal;
    Call {
        principal: &run.principal,
        run: &run.id,
        capability: &run.current().planned.capability,
        component: proposal.component,
        settings: proposal.risk.is_write().then_some(proposal.settings),
        args: &proposal.args,
        select: &run.current().planned.select,
        not_after: None,
        permit: None,
    }
}

fn attempt(dispatch: &Dispatch, now: Timestamp) -> Attempt<'_> {
    Attempt {
        operation_id: &dispatch.intent.operation_id,
        number: dispatch.attempts,
        first_sent_at: dispatch.first_sent_at.unwrap_or(now),
        facts: &dispatch.intent.proposal.facts,
        reference: dispatch.reference.as_deref(),
    }
}
