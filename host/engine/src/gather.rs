//! Gathers the input that a draft asks for: from the store, the policy and the connectors.

use purser_core::authority::Authority;
use purser_core::boundary::{Delay, Facts, Refusal};
use purser_core::run::{
    Assessment, Clearance, Dispatch, Guard, Input, Key, Next, Proposal, Ruling, Run, Status,
    Switch, Verdict, read_key,
};
use purser_core::{Problem, TenantId};
use purser_policy::Question;
use serde::de::DeserializeOwned;

use crate::ports::{Attempt, Call};
use crate::{Engine, Error, Rules, clock};

type KeysRead = Vec<(Key, Option<String>)>;

/// An input, and the keys it rests on.
pub(crate) struct Gathered {
    pub(crate) input: Input,
    pub(crate) keys: KeysRead,
}

/// Why a step got no assessment.
enum Halt {
    Step(Input),
    Engine(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

fn denied(problem: Problem) -> Halt {
    Halt::Step(Input::Unfit(Status::Denied, problem))
}

fn failed(problem: Problem) -> Halt {
    Halt::Step(Input::Unfit(Status::Failed, problem))
}

impl Engine {
    pub(crate) async fn gather(
        &self,
        run: &Run,
        next: Next,
        submitter: Option<&Authority>,
    ) -> Result<Gathered, Error> {
        let mut keys = Vec::new();
        let dispatch = run.current().dispatch.as_ref();
        let input = match (next, dispatch) {
            (Next::Assess, _) => match self.assess(run, submitter, &mut keys).await {
                Ok(assessment) => Input::Assessed(Box::new(assessment)),
                Err(Halt::Step(input)) => input,
                Err(Halt::Engine(error)) => return Err(error),
            },
            (Next::Watch(key), _) => Input::Watched(self.read(key, &mut keys).await?),
            (Next::CheckSwitch, _) => {
                Input::Switched { paused: self.is_paused(&run.principal.tenant, &mut keys).await? }
            }
            (Next::Clear, Some(dispatch)) => {
                Input::Cleared(self.clear(run, dispatch, &mut keys).await?)
            }
            (Next::Send { step, attempt: number }, Some(dispatch)) => {
                let call = Call { not_after: dispatch.send_by(), ..call(run, dispatch) };
                let write = dispatch.intent.proposal.risk.is_write().then(|| attempt(dispatch));
                let outcome = self.connectors.invoke(call, write).await;
                Input::Answered { step, attempt: number, outcome }
            }
            (Next::Reconcile, Some(dispatch)) => Input::Reconciled(
                self.connectors.reconcile(call(run, dispatch), attempt(dispatch)).await,
            ),
            (Next::TakeOver, _) => Input::Abandoned,
            _ => return Err(Error::Internal(format!("nothing can be gathered for {next:?}"))),
        };
        Ok(Gathered { input, keys })
    }

    async fn assess(
        &self,
        run: &Run,
        submitter: Option<&Authority>,
        keys: &mut KeysRead,
    ) -> Result<Assessment, Halt> {
        let (rules, step, tenant) = (self.rules.load_full(), run.current(), &run.principal.tenant);
        let name = step.planned.capability.as_str();
        let catalog = self.connectors.catalog(tenant);
        let is_read = catalog.get(name).is_some_and(|(_, it)| !it.declared.risk.is_write());
        let caller = match submitter.filter(|_| is_read) {
            Some(submitter) => submitter.clone(),
            None => self.authority_now(run, &rules).await?.map_err(denied)?,
        };
        // It was there when the plan was checked, so it may be back in a moment.
        let (mount, capability) = catalog.get(name).ok_or_else(|| {
            let cause =
                Problem::new("connector_unavailable", format!("{name} is no longer served."));
            Halt::Step(Input::Unready(Delay { after_ms: Some(5_000), cause }))
        })?;
        caller.require(name, &capability.scopes).map_err(denied)?;
        let args =
            run.resolved_args().and_then(|args| capability.normalise(&args)).map_err(failed)?;

        let (risk, component) = (capability.declared.risk, mount.offer.component);
        let facts = if risk.is_write() {
            let (principal, run) = (&run.principal, &run.id);
            let call =
                Call { principal, run, capability: name, component, args: &args, not_after: None };
            self.connectors.prepare(call).await.map_err(|refusal| match refusal {
                Refusal::Rejected(problem) => failed(problem),
                Refusal::Retry(delay) => Halt::Step(Input::Unready(delay)),
            })?
        } else {
            Facts::default()
        };
        let guard = Guard::of(tenant, capability, &args, &facts);
        let (settings, keyed) = (mount.settings, capability.declared.keyed);
        let proposal = Proposal { args, risk, component, settings, keyed, guard, facts };
        Ok(Assessment {
            verdict: rules.rule(&caller, run, &proposal),
            claim: match guard {
                Some(guard) => self.read(guard.key, keys).await?,
                None => Default::default(),
            },
            paused: risk.is_write() && self.is_paused(tenant, keys).await?,
            approval_lifetime: rules.approval_lifetime,
            proposal,
        })
    }

    /// An intent does not outlive the authority it was recorded under.
    async fn clear(
        &self,
        run: &Run,
        dispatch: &Dispatch,
        keys: &mut KeysRead,
    ) -> Result<Clearance, Error> {
        let (rules, planned) = (self.rules.load_full(), &run.current().planned);
        let proposal = &dispatch.intent.proposal;
        let allowed = self.authority_now(run, &rules).await?.and_then(|caller| {
            caller.require(&planned.capability, &planned.scopes)?;
            match rules.rule(&caller, run, proposal).ruling {
                Ruling::Allow | Ruling::Ask { satisfied: true, .. } => Ok(()),
                Ruling::Deny(problem) => Err(problem),
                Ruling::Ask { .. } => Err(Problem::new(
                    "policy_changed",
                    "The policy changed, and now asks for an approval that this step lacks.",
                )),
            }
        });
        Ok(match allowed {
            Err(problem) => Clearance::Denied(problem),
            Ok(()) if !proposal.risk.is_write() => Clearance::Go,
            Ok(()) if self.is_paused(&run.principal.tenant, keys).await? => Clearance::Paused,
            Ok(()) => Clearance::Go,
        })
    }

    /// What the run's token is good for at this moment.
    pub(crate) async fn authority_now(
        &self,
        run: &Run,
        rules: &Rules,
    ) -> Result<Result<Authority, Problem>, Error> {
        let token = self.store.token(&run.token_id).await?;
        let token = token.ok_or_else(|| Problem::new("token_revoked", "The run's token is gone."));
        Ok(token.and_then(|token| rules.directory.authority(&token)))
    }

    async fn is_paused(&self, tenant: &TenantId, keys: &mut KeysRead) -> Result<bool, Error> {
        Ok(self.read::<Switch>(Switch::KEY, keys).await?.holds(tenant))
    }

    async fn read<T: DeserializeOwned + Default>(
        &self,
        key: Key,
        keys: &mut KeysRead,
    ) -> Result<T, Error> {
        let stored = self.store.key(key).await?;
        let value = read_key(stored.as_deref())?.unwrap_or_default();
        keys.push((key, stored));
        Ok(value)
    }
}

impl Rules {
    /// Rules on a proposal for the run's current step, with the approvals given for that very one.
    pub(crate) fn rule(&self, caller: &Authority, run: &Run, proposal: &Proposal) -> Verdict {
        let step = run.current();
        let request = run.request_for(step.number).filter(|request| request.proposal == *proposal);
        self.policies.rule(&Question {
            caller,
            capability: &step.planned.capability,
            risk: proposal.risk,
            args: &proposal.args,
            facts: &proposal.facts,
            repeat: step.planned.repeat,
            grants: request.map_or(&[], |request| &request.grants),
        })
    }
}

fn call<'a>(run: &'a Run, dispatch: &'a Dispatch) -> Call<'a> {
    Call {
        principal: &run.principal,
        run: &run.id,
        capability: &run.current().planned.capability,
        component: dispatch.intent.proposal.component,
        args: &dispatch.intent.proposal.args,
        not_after: None,
    }
}

fn attempt(dispatch: &Dispatch) -> Attempt<'_> {
    Attempt {
        operation_id: &dispatch.intent.operation_id,
        number: dispatch.attempts,
        first_sent_at: dispatch.first_sent_at.unwrap_or_else(clock::now),
        facts: &dispatch.intent.proposal.facts,
        reference: dispatch.reference.as_deref(),
    }
}
