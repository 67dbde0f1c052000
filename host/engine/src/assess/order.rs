//! Keeps one user's writes in order: a step waits for that user's earlier, unfinished writes to the same
//! upstream record. A write's facts are what its connector says that it would do.

use purser_core::RunId;
use purser_core::run::{
    Assessment, PendingRun, Proposal, QueuePosition, Run, Status, queue_exit_key,
};
use purser_ports::Store;

use super::assessor::Assessor;
use super::halt::Halt;
use crate::error::Error;
use crate::read_set::ReadSet;

pub(crate) struct WriteOrder<'a>(pub(crate) &'a dyn Store);

impl WriteOrder<'_> {
    /// Assesses a write so that its facts are never older than the earlier writes that it must follow.
    pub(crate) async fn assess(
        &self,
        assessor: Assessor<'_>,
        pending_run: &PendingRun,
        read_set: &mut ReadSet,
    ) -> Result<Assessment, Halt> {
        let run = pending_run.run();
        let known = run.current().assessed.as_ref().map(|(proposal, _)| proposal);
        if self.last_before(run.queue_position(known)).await?.is_none() {
            return assessor.assess(pending_run, read_set).await;
        }
        let uncached = Assessor { prepare_cache: None, ..assessor };
        let mut first_reads = ReadSet::default();
        let ahead = match uncached.assess(pending_run, &mut first_reads).await {
            Ok(mut assessment) => {
                if !assessment.must_keep_order(run) {
                    *read_set = first_reads;
                    return Ok(assessment);
                }
                assessment.ahead =
                    self.run_ahead(run, Some(&assessment.proposal), &mut first_reads).await?;
                if assessment.ahead.is_some() {
                    *read_set = first_reads;
                    return Ok(assessment);
                }
                None
            }
            // An earlier write may yet create what the connector has not found.
            Err(Halt::Rejected(Status::Failed, _)) => self.run_ahead(run, known, read_set).await?,
            Err(halt) => return Err(halt),
        };
        if let Some(ahead) = ahead {
            return Err(Halt::Queued(ahead));
        }
        // Nothing is ahead now, but a write may have ended since the facts were read.
        assessor.assess(pending_run, read_set).await
    }

    /// Returns the run that this one must wait for. The value that the other run writes on leaving
    /// the queue is added to `read_set`, so the waiting run cannot miss its wake-up.
    pub(crate) async fn run_ahead(
        &self,
        run: &Run,
        proposal: Option<&Proposal>,
        read_set: &mut ReadSet,
    ) -> Result<Option<RunId>, Error> {
        let position = run.queue_position(proposal);
        let mut ahead = self.last_before(position).await?;
        while let Some(id) = ahead {
            let key = queue_exit_key(&id);
            let queue_exit = self.0.key(key).await?;
            ahead = self.last_before(position).await?;
            if ahead.as_ref() == Some(&id) {
                read_set.depend_on(key, queue_exit);
                break;
            }
        }
        Ok(ahead)
    }

    async fn last_before(&self, position: QueuePosition) -> Result<Option<RunId>, Error> {
        Ok(self.0.last_contributor(position.counters, position.until).await?)
    }
}
