//! What people do with an `operator` token. Nothing here reaches past the token's tenant.

use std::sync::Arc;

use purser_core::authority::{Authority, Right};
use purser_core::boundary::Money;
use purser_core::run::{
    Approver, Channel, Counter, Draft, Entry, Input, Rebuff, Report, Request, Run, Status, Step,
    Summary,
};
use purser_core::token::{Audience, Secret};
use purser_core::{ApprovalId, RunId, Timestamp, UserId};
use serde::Serialize;

use crate::ports::{RunFilter, StoreError};
use crate::{Engine, Error};

/// How many runs are looked through for an approver.
const MOST_RELATED: usize = 20;

/// Another write on the target of a request.
#[derive(Debug, Serialize)]
pub struct Related {
    pub run_id: RunId,
    pub step: usize,
    pub user: UserId,
    pub capability: String,
    pub amount: Option<Money>,
    pub status: Status,
    pub at: Timestamp,
}

/// The engine, as the holder of an `operator` token may use it.
pub struct Operator {
    pub(crate) engine: Arc<Engine>,
    authority: Authority,
}

impl Engine {
    pub async fn operator(self: &Arc<Self>, token: &Secret) -> Result<Operator, Error> {
        let (_, authority) = self.authenticate(token, Some(Audience::Operator)).await?;
        Ok(Operator { engine: Arc::clone(self), authority })
    }
}

impl Operator {
    fn has_any(&self, rights: &[Right]) -> bool {
        rights.iter().any(|right| self.authority.has_right(*right))
    }

    fn sees_all(&self) -> bool {
        self.has_any(&[Right::Audit, Right::Operate])
    }

    fn sees_escalated(&self) -> bool {
        self.has_any(&[Right::Approve, Right::Settle])
    }

    fn require(&self, right: Right, name: &str) -> Result<(), Error> {
        if self.authority.has_right(right) {
            return Ok(());
        }
        let message = format!("no role of {} has the right to {name}", self.authority.principal);
        Err(Error::refused("missing_right", message))
    }

    /// Newest first: every run for an auditor, those that needed a person for an approver, and
    /// one's own for anyone.
    pub async fn runs(
        &self,
        status: Option<Status>,
        before: Option<RunId>,
        limit: usize,
    ) -> Result<Vec<Summary>, Error> {
        let principal = self.authority.principal.clone();
        let (tenant, user) = (principal.tenant, (!self.sees_all()).then_some(principal.user));
        let filter =
            RunFilter { tenant, user, or_escalated: self.sees_escalated(), status, before, limit };
        Ok(self.engine.store.runs(filter).await?)
    }

    /// A run that this operator may see, and its journal.
    pub async fn run(&self, id: &RunId) -> Result<(Run, Vec<Entry>), Error> {
        let records = self.engine.store.records(id).await?;
        if records.is_empty() {
            return Err(Error::NoSuchRun);
        }
        let run = Draft::load(id.clone(), &records)?.into_run();
        let me = &self.authority.principal;
        let concerns_me =
            run.principal == *me || (self.sees_escalated() && run.summary().escalated);
        if run.principal.tenant != me.tenant || !(self.sees_all() || concerns_me) {
            return Err(Error::NoSuchRun);
        }
        Ok((run, Draft::entries_of(&records)?))
    }

    /// Results are shown to an auditor, and to anyone else only within their scopes.
    pub fn report(&self, run: &Run) -> Report {
        let mut report =
            run.report(|scopes| self.sees_all() || self.authority.missing(scopes).is_none());
        report.approval.iter_mut().for_each(|notice| self.engine.link(notice));
        report
    }

    /// The latest other writes on a request's target that left or were declined, by any user. Only
    /// those who decide or audit see other users'.
    pub async fn related(&self, run: &Run, request: &Request) -> Result<Vec<Related>, Error> {
        let counter =
            |run: &Run, step: &Step| run.subject(step).map(|it| Counter::Writes(it).key());
        let Some(wanted) = run.step(request.step).and_then(|step| counter(run, step)) else {
            return Ok(Vec::new());
        };
        let mut related = Vec::new();
        for id in self.engine.store.contributors(wanted, MOST_RELATED).await? {
            let Some(other) = self.engine.load(&id).await?.map(Draft::into_run) else { continue };
            if !(self.sees_all()
                || self.sees_escalated()
                || other.principal == self.authority.principal)
            {
                continue;
            }
            let steps = other.steps().iter().rev().filter(|step| {
                counter(&other, step) == Some(wanted)
                    && (step.is_committed() || other.was_declined(step))
                    && (&other.id, step.number) != (&run.id, request.step)
            });
            related.extend(steps.map(|step| Related {
                run_id: id.clone(),
                step: step.number,
                user: other.principal.user.clone(),
                capability: step.planned.capability.clone(),
                amount:
                    step.assessed.as_ref().and_then(|(proposal, _)| proposal.facts.amount.clone()),
                status: step.status(),
                at: step.ended_at().unwrap_or(other.started_at),
            }));
        }
        Ok(related)
    }

    /// The runs with a request of their own that waits for an answer, oldest first.
    pub async fn waiting(&self) -> Result<Vec<Run>, Error> {
        let mut waiting = Vec::new();
        for summary in
            self.runs(Some(Status::AwaitingApproval), None, usize::MAX).await?.iter().rev()
        {
            match self.engine.load(&summary.run_id).await {
                // One damaged run must not hide the other requests.
                Err(Error::Store(StoreError::Damaged(why))) => tracing::error!("{why}"),
                draft => waiting.extend(draft?.map(Draft::into_run)),
            }
        }
        waiting.retain(|run| run.open_request().is_some());
        Ok(waiting)
    }

    /// The run that made a request.
    pub async fn run_of(&self, id: &ApprovalId) -> Result<Run, Error> {
        match self.run(&id.run().ok_or(Rebuff::NoSuchRequest)?).await {
            Ok((run, _)) if run.request(id).is_some() => Ok(run),
            Ok(_) | Err(Error::NoSuchRun) => Err(Rebuff::NoSuchRequest.into()),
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
        self.engine.intervene(&run.id, Input::Answer { id: id.clone(), by, approve, note }).await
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
            return Err(Rebuff::NotUncertain(status).into());
        }
        let by = self.authority.principal.user.clone();
        self.engine.intervene(id, Input::Settle { step, by, happened, note }).await
    }
}
