//! What people do with an `operator` token. Nothing here reaches past the token's tenant.

use std::sync::Arc;

use purser_core::authority::{Authority, Right};
use purser_core::boundary::Money;
use purser_core::run::{
    Approver, Channel, CommandError, Counter, Entry, Input, PendingRun, Report, Request, Run,
    Status, Step, Summary,
};
use purser_core::token::{Audience, Secret};
use purser_core::{ApprovalId, RunId, Timestamp};
use purser_ports::{RunFilter, RunQuery, StoreError};
use serde_json::Value;

use crate::{Engine, Error};

/// Whether a request can still be answered.
pub(crate) fn is_waiting(run: &Run, request: &Request, now: Timestamp) -> bool {
    run.open_request().is_some_and(|open| open.id == request.id) && now < request.expires_at
}

/// What waits for a person, oldest first.
#[derive(Debug)]
pub struct Inbox {
    /// Each has a request of its own that is open.
    pub requests: Vec<Run>,
    /// Each has a step that is uncertain in its own right.
    pub uncertain: Vec<Run>,
    /// There are later ones too.
    pub has_more: bool,
}

/// The engine, as the holder of an `operator` token may use it.
pub struct Operator {
    pub(crate) engine: Arc<Engine>,
    pub(crate) authority: Authority,
}

impl Engine {
    pub async fn operator(self: &Arc<Self>, token: &Secret) -> Result<Operator, Error> {
        let (_, authority) = self.authenticate(token, Some(Audience::Operator)).await?;
        Ok(Operator { engine: Arc::clone(self), authority })
    }
}

impl Operator {
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// What its connector now says that a capability does.
    pub fn summary_of(&self, capability: &str) -> Option<String> {
        let catalog = self.engine.connectors.catalog(&self.authority.principal.tenant);
        Some(catalog.get(capability)?.1.declared.summary.clone())
    }

    fn has_any(&self, rights: &[Right]) -> bool {
        rights.iter().any(|right| self.authority.has_right(*right))
    }

    /// Every run of the tenant, and the state of the tenant as a whole.
    pub fn sees_all(&self) -> bool {
        self.has_any(&[Right::Audit, Right::Operate])
    }

    pub(crate) fn sees_escalated(&self) -> bool {
        self.has_any(&[Right::Approve, Right::Settle])
    }

    pub(crate) fn require(&self, right: Right, name: &str) -> Result<(), Error> {
        if self.authority.has_right(right) {
            return Ok(());
        }
        let message = format!("no role of {} has the right to {name}", self.authority.principal);
        Err(Error::refused("missing_right", message))
    }

    /// Newest first: every run for an auditor, those that needed a person for an approver, and
    /// one's own for anyone.
    pub async fn runs(&self, query: RunQuery) -> Result<Vec<Summary>, Error> {
        let (me, store) = (&self.authority.principal, &self.engine.store);
        let filter = |escalated, query| RunFilter { tenant: me.tenant.clone(), escalated, query };
        if self.sees_all() {
            return Ok(store.runs(filter(false, query)).await?);
        }
        let (mut runs, limit) = (Vec::new(), query.limit);
        if query.user.as_ref().is_none_or(|user| *user == me.user) {
            let own = RunQuery { user: Some(me.user.clone()), ..query.clone() };
            runs = store.runs(filter(false, own)).await?;
        }
        if self.sees_escalated() {
            runs.extend(store.runs(filter(true, query)).await?);
        }
        runs.sort_by(|a, b| b.run_id.cmp(&a.run_id));
        runs.dedup_by(|a, b| a.run_id == b.run_id);
        runs.truncate(limit);
        Ok(runs)
    }

    /// A run that this operator may see, and its journal.
    pub async fn run(&self, id: &RunId) -> Result<(Run, Vec<Entry>), Error> {
        let records = self.engine.store.records(id).await?;
        if records.is_empty() {
            return Err(Error::NoSuchRun);
        }
        let run = PendingRun::load(id.clone(), &records)?.into_run();
        let me = &self.authority.principal;
        let concerns_me =
            run.principal == *me || (self.sees_escalated() && run.summary().escalated);
        if run.principal.tenant != me.tenant || !(self.sees_all() || concerns_me) {
            return Err(Error::NoSuchRun);
        }
        Ok((run, PendingRun::entries_of(&records)?))
    }

    /// Results are shown to an auditor, and to anyone else only within their scopes.
    pub fn report(&self, run: &Run) -> Report {
        let mut report =
            run.report(|scopes| self.sees_all() || self.authority.missing(scopes).is_none());
        report.approval.iter_mut().for_each(|notice| self.engine.link(notice));
        report
    }

    /// A step's arguments. What a reference stood for is part of a result, so it is shown only to those
    /// who may read that, and for a step that a person must judge.
    pub fn args_of<'a>(&self, run: &Run, step: &'a Step) -> &'a Value {
        let mut sources = step.references().into_iter().filter_map(|it| run.step(it.from_step));
        let is_shown = self.sees_all()
            || run.request_for(step.number).is_some()
            || step.awaits_settling()
            || sources.all(|it| self.authority.missing(&it.planned.scopes).is_none());
        let resolved = step.assessed.as_ref().filter(|_| is_shown);
        resolved.map_or(&step.planned.args, |(proposal, _)| proposal.args.as_value())
    }

    /// What has moved on a request's target, and by its user in a day: by now if it is open, since
    /// others may have been approved meanwhile, and else by the time it was made.
    pub async fn totals(&self, run: &Run, request: &Request) -> Result<Option<[Money; 2]>, Error> {
        let Some(money) = &request.proposal.facts.amount else { return Ok(None) };
        let mut totals = [request.history.target_total, request.history.user_total];
        if let Some(subject) =
            run.subject(run.current()).filter(|_| run.open_request() == Some(request))
        {
            let counters =
                [Counter::TargetTotal(subject, money), Counter::UserTotal(&run.principal, money)];
            for (total, counter) in totals.iter_mut().zip(counters) {
                *total = self.engine.store.total(counter.key(), self.engine.clock.now()).await?;
            }
        }
        Ok(Some(totals.map(|minor_units| Money { minor_units, ..money.clone() })))
    }

    /// Returns `None` for a damaged run too, because one such run must not hide the others in a list.
    pub(crate) async fn load_unless_damaged(&self, id: &RunId) -> Result<Option<Run>, Error> {
        match self.engine.load(id).await {
            Err(Error::Store(StoreError::Damaged(why))) => {
                tracing::error!("{why}");
                Ok(None)
            }
            pending_run => Ok(pending_run?.map(PendingRun::into_run)),
        }
    }

    /// The unfinished runs that have needed a person and have this status, oldest first. A duplicate
    /// that only follows another run has needed nobody, and a run that has ended as uncertain waits
    /// for nobody.
    async fn escalated(&self, status: Status) -> Result<Vec<RunId>, Error> {
        let query = RunQuery {
            status: Some(status),
            unfinished: true,
            limit: usize::MAX,
            ..RunQuery::default()
        };
        let runs = self.runs(query).await?.into_iter().rev();
        Ok(runs.filter(|run| run.escalated).map(|run| run.run_id).collect())
    }

    /// The first `limit` of those that fit, and whether any was not looked at.
    async fn oldest(
        &self,
        status: Status,
        limit: usize,
        fits: impl Fn(&Run) -> bool,
    ) -> Result<(Vec<Run>, bool), Error> {
        let mut runs = Vec::new();
        for id in self.escalated(status).await? {
            if runs.len() == limit {
                return Ok((runs, true));
            }
            let run = self.load_unless_damaged(&id).await?;
            runs.extend(run.filter(&fits));
        }
        Ok((runs, false))
    }

    /// With up to `limit` of each kind.
    pub async fn inbox(&self, limit: usize) -> Result<Inbox, Error> {
        let now = self.engine.clock.now();
        let is_open = |run: &Run| run.open_request().is_some_and(|it| now < it.expires_at);
        let (requests, has_more) = self.oldest(Status::AwaitingApproval, limit, is_open).await?;
        let (uncertain, has_others) =
            self.oldest(Status::Uncertain, limit, |run| run.current().awaits_settling()).await?;
        Ok(Inbox { requests, uncertain, has_more: has_more || has_others })
    }

    /// From the listing alone, so it is cheap.
    pub async fn inbox_size(&self) -> Result<usize, Error> {
        let requests = self.escalated(Status::AwaitingApproval).await?;
        Ok(requests.len() + self.escalated(Status::Uncertain).await?.len())
    }

    /// The run that made a request.
    pub async fn run_of(&self, id: &ApprovalId) -> Result<Run, Error> {
        match self.run(&id.run().ok_or(CommandError::NoSuchRequest)?).await {
            Ok((run, _)) if run.request(id).is_some() => Ok(run),
            Ok(_) | Err(Error::NoSuchRun) => Err(CommandError::NoSuchRequest.into()),
            Err(error) => Err(error),
        }
    }

    pub async fn answer(
        &self,
        id: &ApprovalId,
        approve: bool,
        note: Option<String>,
    ) -> Result<Run, Error> {
        self.require(Right::Approve, "approve")?;
        let by = Approver {
            principal: self.authority.principal.clone(),
            roles: self.authority.roles().clone(),
            channel: Channel::Operator,
        };
        let run = self.run_of(id).await?;
        self.require_another_person(&run, id).await?;
        self.engine
            .intervene(&run.id, Input::ApproverDecided { id: id.clone(), by, approve, note })
            .await
    }

    pub async fn cancel(&self, id: &RunId) -> Result<Run, Error> {
        if self.run(id).await?.0.principal != self.authority.principal {
            self.require(Right::Operate, "operate")?;
        }
        self.engine.intervene(id, Input::Cancel { by: self.authority.principal.user.clone() }).await
    }

    pub async fn settle(
        &self,
        id: &RunId,
        step: usize,
        happened: bool,
        note: Option<String>,
    ) -> Result<Run, Error> {
        self.require(Right::Settle, "settle")?;
        let (run, _) = self.run(id).await?;
        // A step that is not uncertain may be settled only in a pause, as after a restore.
        if let Some(status) = run.step(step).map(Step::status).filter(|it| *it != Status::Uncertain)
            && !self.engine.kill_switch().await?.holds(&run.principal.tenant)
        {
            return Err(CommandError::NotUncertain(status).into());
        }
        let by = self.authority.principal.user.clone();
        self.engine.intervene(id, Input::Settle { step, by, happened, note }).await
    }
}
