//! Reads what the rules of repeats need: a write's deduplication key, the record under it, the
//! connector's account, and its count of writes.

use purser_core::args::Args;
use purser_core::boundary::{Delay, Facts};
use purser_core::catalog::{Capability, Catalog};
use purser_core::plan::PlanError;
use purser_core::run::{
    Baseline, DedupKey, DedupRecord, Input, Observed, PendingRun, Precedent, Proposal, Run,
    Subject, WriteCount, read_key,
};
use purser_core::{Digest, RunId};

use crate::assess::Halt;
use crate::read_set::ReadSet;
use crate::{Engine, Error};

/// How often the count of writes is read again while a plan's first run is still adding to it.
const MAX_RECOUNTS: usize = 3;

/// What is known of the writes before the current step.
#[derive(Default)]
pub(crate) struct Recalled {
    pub(crate) dedup_record: DedupRecord,
    pub(crate) precedent: Precedent,
    pub(crate) baseline: Baseline,
}

impl Engine {
    pub(crate) async fn dedup_key_of(
        &self,
        run: &Run,
        capability: &Capability,
        args: &Args,
        facts: &Facts,
    ) -> Result<Option<DedupKey>, Error> {
        let caller = &run.principal;
        let dedup = DedupKey::of(caller, capability, args, facts);
        if !dedup.is_some_and(|dedup| dedup.assumed) {
            return Ok(dedup);
        }
        // Release 0.1.0 kept this record for the whole tenant, or kept none. A step that it assessed
        // keeps its key and so its approval, and an equal write that it sent is still recognised.
        let shared = DedupKey::across_tenant(caller, capability, args, facts);
        if let Some((earlier, _)) = &run.current().assessed
            && earlier.dedup.is_none_or(|own| Some(own.key) == shared.map(|it| it.key))
            && earlier.risk.is_write()
        {
            return Ok(earlier.dedup);
        }
        let Some(shared) = shared else { return Ok(dedup) };
        let dedup_record: Option<DedupRecord> =
            read_key(self.store.key(shared.key).await?.as_deref())?;
        let is_in_use = dedup_record.is_some_and(|it| it.is_held_for(&caller.user, run.started_at));
        Ok(if is_in_use { Some(shared) } else { dedup })
    }

    pub(crate) async fn recall(
        &self,
        pending_run: &PendingRun,
        catalog: &Catalog,
        proposal: &Proposal,
        read_set: &mut ReadSet,
    ) -> Result<Recalled, Halt> {
        let Some(dedup) = proposal.dedup else { return Ok(Recalled::default()) };
        let run = pending_run.run();
        let capability = run.current().planned.capability.as_str();
        let subject = Subject { tenant: &run.principal.tenant, capability, proposal };
        let dedup_record: DedupRecord = read_set.key(self.store.as_ref(), dedup.key).await?;
        let account = self.account(catalog, subject).await;
        let account = account.map_err(|delay| Halt::Step(Input::AssessmentDelayed(delay)))?;
        let is_counted = catalog.get(capability).is_some_and(|(it, _)| it.offer.counts_writes());
        let (stored, resent_run) = match is_counted {
            true => self.count_beside(subject, run.resent_run(&dedup_record)).await?,
            false => (None, None),
        };
        // Only in a dry run do earlier steps have writes that are not stored.
        let unstored =
            subject.watched_counters().map(|it| WriteCount(pending_run.unstored_share(it)));
        let writes = stored.map(|stored| stored + unstored.into_iter().sum());
        let observed = Observed { account, writes, resent_run: resent_run.as_ref() };
        Ok(Recalled {
            precedent: run.precedent(proposal, &dedup_record, observed),
            baseline: observed.baseline(),
            dedup_record,
        })
    }

    /// Why a plan that is sent again must not be answered with its finished first run.
    pub(crate) async fn objection_to_reuse(
        &self,
        first: &RunId,
        catalog: &Catalog,
    ) -> Result<Option<PlanError>, Error> {
        let run = self.load(first).await?.map(PendingRun::into_run);
        let Some(run) = run.filter(|run| run.finished_at().is_some()) else { return Ok(None) };
        for step in run.steps() {
            let Some(subject) = run.subject(step) else { continue };
            let account = self.account(catalog, subject).await;
            let account = account.map_err(|delay| Error::Unavailable(delay.cause))?;
            let observed =
                Observed { account, writes: Some(self.count(subject).await?), resent_run: None };
            if let Some(plan_error) = run.objection_to_reuse(step, observed) {
                return Ok(Some(plan_error));
            }
        }
        Ok(None)
    }

    async fn account(
        &self,
        catalog: &Catalog,
        subject: Subject<'_>,
    ) -> Result<Option<Digest>, Delay> {
        let Some((mount, _)) = catalog.get(subject.capability) else { return Ok(None) };
        self.connectors.account(subject.tenant, &mount.offer.connector).await
    }

    async fn count(&self, subject: Subject<'_>) -> Result<WriteCount, Error> {
        let mut count = WriteCount::default();
        for counter in subject.watched_counters() {
            count = count + WriteCount(self.store.total(counter, self.clock.now()).await?);
        }
        Ok(count)
    }

    /// The count, and a run as it stood at that count. If the count keeps moving, the run is left out,
    /// which makes its writes look like anyone's.
    async fn count_beside(
        &self,
        subject: Subject<'_>,
        run: Option<&RunId>,
    ) -> Result<(Option<WriteCount>, Option<Run>), Error> {
        let mut count = self.count(subject).await?;
        for id in run.iter().cycle().take(MAX_RECOUNTS) {
            let run = self.load(id).await?.map(PendingRun::into_run);
            let before = std::mem::replace(&mut count, self.count(subject).await?);
            if before == count {
                return Ok((Some(count), run));
            }
        }
        Ok((Some(count), None))
    }
}
