//! Resolves and prepares a run's current step, recalls its history, and has policy rule on it.

use std::sync::Arc;

use purser_core::Problem;
use purser_core::authority::Authority;
use purser_core::boundary::{Delay, Facts, Money, Refusal};
use purser_core::catalog::Catalog;
use purser_core::run::{
    Assessment, Counter, DedupRecord, History, Input, PendingRun, Proposal, Ruling, Run, Status,
    Subject, TaintRecord, read_key,
};
use purser_ports::{Call, NoopSpan, RunSpan, Work};
use tokio::time::Instant;

use crate::prepared::PrepareCache;
use crate::read_set::ReadSet;
use crate::repeats::Recalled;
use crate::{Engine, Error, Rules};

/// What a run was submitted with. It serves until the run is stored.
pub(crate) struct Submitter {
    /// For reads. A write goes by the token as it is at that moment.
    pub(crate) authority: Authority,
    /// For a connector that has been removed since, so that no call that was accepted fails for it.
    pub(crate) catalog: Arc<Catalog>,
}

/// Who a step is assessed for, and under which rules and connectors.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) caller: &'a Authority,
    pub(crate) rules: &'a Rules,
    pub(crate) catalog: &'a Catalog,
    pub(crate) run_span: &'a dyn RunSpan,
    /// Present only if the step is going to be carried out.
    pub(crate) prepared: Option<&'a PrepareCache>,
}

impl<'a> Context<'a> {
    /// For a dry run, an explanation or a recheck, none of which stores anything.
    pub(crate) fn of_trial(caller: &'a Authority, rules: &'a Rules, catalog: &'a Catalog) -> Self {
        Self { caller, rules, catalog, run_span: &NoopSpan, prepared: None }
    }
}

/// Why a step got no assessment.
pub(crate) enum Halt {
    Step(Input),
    Engine(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

pub(crate) fn denied(problem: Problem) -> Halt {
    Halt::Step(Input::Rejected(Status::Denied, problem))
}

fn failed(problem: Problem) -> Halt {
    Halt::Step(Input::Rejected(Status::Failed, problem))
}

fn require(refusal: Option<Problem>) -> Result<(), Halt> {
    refusal.map_or(Ok(()), |problem| Err(denied(problem)))
}

impl Engine {
    pub(crate) async fn assess(
        &self,
        pending_run: &PendingRun,
        submitter: Option<&Submitter>,
        prepared: &PrepareCache,
        read_set: &mut ReadSet,
        run_span: &dyn RunSpan,
    ) -> Result<Assessment, Halt> {
        let (rules, run) = (self.rules.load_full(), pending_run.run());
        let (current, name) =
            (self.connectors.catalog(&run.principal.tenant), &run.current().planned.capability);
        let catalog =
            submitter.filter(|_| current.get(name).is_none()).map_or(&current, |it| &it.catalog);
        let is_read = catalog.get(name).is_some_and(|(_, it)| !it.declared.risk.is_write());
        let caller = match submitter.filter(|_| is_read) {
            Some(submitter) => &submitter.authority,
            None => &self.authority_now(&run.token_id, &rules).await?.map_err(denied)?,
        };
        let context =
            Context { caller, rules: &rules, catalog, run_span, prepared: Some(prepared) };
        if is_read {
            self.assess_as(context, pending_run, read_set).await
        } else {
            Box::pin(self.assess_in_order(context, pending_run, read_set)).await
        }
    }

    pub(crate) async fn assess_as(
        &self,
        context: Context<'_>,
        pending_run: &PendingRun,
        read_set: &mut ReadSet,
    ) -> Result<Assessment, Halt> {
        let Context { caller, rules, catalog, run_span, .. } = context;
        let (run, store) = (pending_run.run(), self.store.as_ref());
        require(self.check_calls(pending_run, read_set).await?)?;
        let proposal = self.propose(context, run).await?;
        let (step, is_write) = (run.current(), proposal.risk.is_write());
        if !is_write {
            // It is checked again with the result. This spares the vendor a call that cannot fit.
            require(self.check_rows(pending_run, 1, &mut ReadSet::default()).await?)?;
        }
        let Recalled { dedup_record, precedent, baseline } =
            self.recall(pending_run, catalog, &proposal, read_set).await?;
        let is_duplicate = precedent.is_decisive();
        // A twin moves nothing, and must not be denied for what the step it repeats has moved.
        // But another user's result is only for a caller who could have made that write in their place.
        let is_of_another = precedent.is_of_another(&run.principal.user);
        let earlier = (is_write && (!is_duplicate || is_of_another)).then_some(&dedup_record);
        let mut history = self.history(pending_run, rules, &proposal, earlier, read_set).await?;
        if is_of_another {
            let amount = proposal.facts.amount.as_ref().map_or(0, Money::size);
            history.target_total = history.target_total.saturating_sub(amount).max(0);
            history.done_before = false;
        }
        let began = Instant::now();
        let verdict = rules.rule(caller, run, &proposal, history);
        run_span.worked(run, Work::Policy(&verdict), began.elapsed());

        let asks = match verdict.ruling {
            Ruling::Ask { .. } => true,
            Ruling::Allow => step.is_repeat(&proposal) && is_write,
            Ruling::Deny(_) => false,
        };
        if asks
            && !is_duplicate
            && proposal.facts.objection.is_none()
            && run.request_for(step.number).is_none()
        {
            require(self.check_waiting(pending_run, read_set).await?)?;
        }
        Ok(Assessment {
            paused: is_write && read_set.is_paused(store, &run.principal.tenant).await?,
            ahead: None,
            approval_lifetime: rules.approval_lifetime,
            proposal,
            verdict,
            dedup_record,
            precedent,
            baseline,
        })
    }

    pub(crate) async fn propose(&self, context: Context<'_>, run: &Run) -> Result<Proposal, Halt> {
        let Context { caller, rules, catalog, .. } = context;
        let (name, tenant) = (run.current().planned.capability.as_str(), &run.principal.tenant);
        // It was there when the plan was checked, so it may be back in a moment.
        let (mount, capability) = catalog.get(name).ok_or_else(|| {
            let cause =
                Problem::new("connector_unavailable", format!("{name} is no longer served."));
            Halt::Step(Input::AssessmentDelayed(Delay { after_ms: Some(5_000), cause }))
        })?;
        let (declared, component) = (&capability.declared, mount.offer.component);
        caller.require(name, &capability.scopes).map_err(denied)?;
        rules.policies.of(tenant).require_fit(capability, component).map_err(denied)?;
        let args = run
            .resolved_args(declared.risk.is_write())
            .and_then(|args| {
                if run.current().references().is_empty() {
                    capability.normalise(&args)
                } else {
                    capability.normalise_resolved(&args)
                }
            })
            .map_err(failed)?;

        let facts = if declared.risk.is_write() {
            let call = Call {
                principal: &run.principal,
                run: &run.id,
                capability: name,
                component,
                settings: Some(mount.settings),
                args: &args,
                select: &[],
                not_after: None,
                permit: None,
            };
            self.prepare(context, run, call).await?
        } else {
            Facts::default()
        };
        Ok(Proposal {
            dedup: self.dedup_key_of(run, capability, &args, &facts).await?,
            args,
            risk: declared.risk,
            component,
            settings: mount.settings,
            keyed: declared.keyed,
            facts,
            untrusted: declared.untrusted.clone(),
            numbers: capability.numbers.clone(),
            looks_up: declared.looks_up.is_some(),
        })
    }

    async fn prepare(
        &self,
        context: Context<'_>,
        run: &Run,
        call: Call<'_>,
    ) -> Result<Facts, Halt> {
        if let Some(cache) = context.prepared
            && let Some(facts) = cache.reuse(call, &self.retry_locks).await
        {
            return Ok(facts);
        }
        let began = Instant::now();
        let prepared = self.connectors.prepare(call).await;
        context.run_span.worked(run, Work::Prepare(prepared.as_ref().err()), began.elapsed());
        let facts = prepared.map_err(|refusal| match refusal {
            Refusal::Rejected(problem) => failed(problem),
            Refusal::Retry(delay) => Halt::Step(Input::AssessmentDelayed(delay)),
        })?;
        if let Some(cache) = context.prepared {
            cache.put(call, &facts);
        }
        Ok(facts)
    }

    /// A write's history is always recorded, for its approver and for a replay under other rules.
    /// Only what today's rules read has to hold until the commit.
    async fn history(
        &self,
        pending_run: &PendingRun,
        rules: &Rules,
        proposal: &Proposal,
        dedup_record: Option<&DedupRecord>,
        read_set: &mut ReadSet,
    ) -> Result<History, Error> {
        let run = pending_run.run();
        let (store, principal) = (self.store.as_ref(), &run.principal);
        let capability = run.current().planned.capability.as_str();
        let reads = rules.policies.of(&principal.tenant).reads(capability, proposal.risk);
        let mut history = History::default();
        if proposal.risk.is_write() || reads.history {
            let taint_record = read_key(store.key(TaintRecord::key(principal)).await?.as_deref())?;
            history.tainted = pending_run.supposes_taint()
                || run.is_tainted(taint_record.unwrap_or_default(), rules.taint_window);
        }
        let Some(dedup_record) = dedup_record else { return Ok(history) };
        let subject = Subject { tenant: &principal.tenant, capability, proposal };
        history.done_before = dedup_record.latest().is_some();
        history.declined = read_set
            .total(store, Counter::Declines(subject).key(), self.clock.now(), reads.history)
            .await?
            > 0;
        if let Some(money) = &proposal.facts.amount {
            let (target, user) =
                (Counter::TargetTotal(subject, money), Counter::UserTotal(principal, money));
            for (total, counter) in
                [(&mut history.target_total, target), (&mut history.user_total, user)]
            {
                // Only in a dry run do earlier steps have amounts that are not stored.
                let stored =
                    read_set.total(store, counter.key(), self.clock.now(), reads.totals).await?;
                *total = stored.saturating_add(pending_run.unstored_share(counter.key()));
            }
        }
        Ok(history)
    }
}
