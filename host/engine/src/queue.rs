//! Makes a step wait for the same user's earlier writes.

use purser_core::RunId;
use purser_core::run::{
    Assessment, Input, PendingRun, Proposal, QueuePosition, Run, Status, departure_key,
};

use crate::assess::{Context, Halt};
use crate::read_set::ReadSet;
use crate::{Engine, Error};

impl Engine {
    /// Assesses a write so that its facts are never older than the earlier writes that it must follow.
    pub(crate) async fn assess_in_order(
        &self,
        context: Context<'_>,
        pending_run: &PendingRun,
        read_set: &mut ReadSet,
    ) -> Result<Assessment, Halt> {
        let run = pending_run.run();
        let known = run.current().assessed.as_ref().map(|(proposal, _)| proposal);
        if self.last_before(run.queue_position(known)).await?.is_none() {
            return self.assess_as(context, pending_run, read_set).await;
        }
        let uncached = Context { prepared: None, ..context };
        let mut first = ReadSet::default();
        let ahead = match self.assess_as(uncached, pending_run, &mut first).await {
            Ok(mut assessment) => {
                if !assessment.respects_order(run) {
                    *read_set = first;
                    return Ok(assessment);
                }
                assessment.ahead =
                    self.run_ahead(run, Some(&assessment.proposal), &mut first).await?;
                if assessment.ahead.is_some() {
                    *read_set = first;
                    return Ok(assessment);
                }
                None
            }
            // An earlier write may yet create what the connector has not found.
            Err(Halt::Step(Input::Rejected(Status::Failed, _))) => {
                self.run_ahead(run, known, read_set).await?
            }
            Err(halt) => return Err(halt),
        };
        if ahead.is_some() {
            return Err(Halt::Step(Input::QueueChecked(ahead)));
        }
        // Nothing is ahead now, but a write may have ended since the facts were read.
        self.assess_as(context, pending_run, read_set).await
    }

    /// The decision is made to depend on that run's departure key, so its leaving cannot be missed.
    pub(crate) async fn run_ahead(
        &self,
        run: &Run,
        proposal: Option<&Proposal>,
        read_set: &mut ReadSet,
    ) -> Result<Option<RunId>, Error> {
        let position = run.queue_position(proposal);
        let mut ahead = self.last_before(position).await?;
        while let Some(id) = ahead {
            let key = departure_key(&id);
            let departures = self.store.key(key).await?;
            ahead = self.last_before(position).await?;
            if ahead.as_ref() == Some(&id) {
                read_set.depend_on(key, departures);
                break;
            }
        }
        Ok(ahead)
    }

    async fn last_before(&self, position: QueuePosition) -> Result<Option<RunId>, Error> {
        Ok(self.store.last_contributor(position.counters, position.until).await?)
    }
}
