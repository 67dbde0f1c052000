//! Reads what `purser-core` needs to recognise a duplicate write: its deduplication key, the record under
//! that key, the upstream account that the connector points at, and how many writes the connector has made.

use purser_core::args::Args;
use purser_core::boundary::{Delay, Facts, Refusal};
use purser_core::catalog::{Capability, Catalog, connector_of};
use purser_core::plan::PlanError;
use purser_core::run::{
    Baseline, DedupContext, DedupKey, DedupOutcome, DedupRecord, PendingRun, PreparedWrite,
    Proposal, Run, Script, StaleReason, Status, WriteCount,
};
use purser_core::{Digest, Principal, RunId};
use serde_json::json;

use super::halt::Halt;
use crate::context::Context;
use crate::error::Error;
use crate::read_set::ReadSet;
use crate::stored;

/// How often the count of writes is read again while a plan's first run is still adding to it.
const MAX_RECOUNTS: usize = 3;

#[derive(Default)]
pub(crate) struct EarlierWrites {
    pub(crate) dedup_record: DedupRecord,
    pub(crate) dedup_outcome: DedupOutcome,
    pub(crate) baseline: Baseline,
}

pub(crate) struct Duplicates<'a> {
    context: &'a Context,
    catalog: &'a Catalog,
}

impl<'a> Duplicates<'a> {
    pub(crate) fn new(context: &'a Context, catalog: &'a Catalog) -> Self {
        Self { context, catalog }
    }

    /// Returns the deduplication key of the run's current step, if it has one.
    pub(crate) async fn key_of(
        &self,
        run: &Run,
        capability: &Capability,
        args: &Args,
        facts: &Facts,
    ) -> Result<Option<DedupKey>, Error> {
        let caller = &run.principal;
        let dedup = DedupKey::for_write(caller, capability, args, facts);
        let per_user = self.context.connectors.per_user(&caller.tenant);
        if per_user.iter().any(|name| name.as_str() == connector_of(&capability.name)) {
            return Ok(dedup.map(|dedup| DedupKey { per_user: true, ..dedup }));
        }
        if !dedup.is_some_and(|dedup| dedup.assumed) {
            return Ok(dedup);
        }
        // Release 0.1.0 kept this record for the whole tenant, or kept none. A step that it assessed
        // keeps its key and so its approval, and an equal write that it sent is still recognised.
        let shared = DedupKey::across_tenant(caller, capability, args, facts);
        if let Some((earlier, _)) = &run.current().assessed
            && earlier.dedup.is_none_or(|own| Some(own.key) == shared.map(|shared| shared.key))
            && earlier.risk.is_write()
        {
            return Ok(earlier.dedup);
        }
        let Some(shared) = shared else { return Ok(dedup) };
        let dedup_record: Option<DedupRecord> =
            stored::value(&*self.context.store, shared.key).await?;
        let is_in_use =
            dedup_record.is_some_and(|record| record.is_owned_by(&caller.user, run.started_at));
        Ok(if is_in_use { Some(shared) } else { dedup })
    }

    pub(crate) async fn earlier_writes(
        &self,
        pending_run: &PendingRun,
        proposal: &Proposal,
        read_set: &mut ReadSet,
    ) -> Result<EarlierWrites, Halt> {
        let Some(dedup) = proposal.dedup else { return Ok(EarlierWrites::default()) };
        let run = pending_run.run();
        let capability = run.current().planned.capability.as_str();
        let write = PreparedWrite { tenant: &run.principal.tenant, capability, proposal };
        let dedup_record: DedupRecord =
            read_set.read_value(self.context.store.as_ref(), dedup.key).await?;
        let account = self.account(&run.principal, write).await;
        let account = account.map_err(Halt::Delayed)?;
        let is_counted = self
            .catalog
            .get(capability)
            .is_some_and(|(entry, _)| entry.capability_set.counts_writes());
        let (stored, resent_run) = match is_counted {
            true => self.count_with_run(write, run.resent_run(&dedup_record)).await?,
            false => (None, None),
        };
        // Only in a dry run do earlier steps have writes that are not stored.
        let unstored =
            write.watched_counters().map(|counter| WriteCount(pending_run.unstored_share(counter)));
        let writes = stored.map(|stored| stored + unstored.into_iter().sum());
        let dedup_context = DedupContext { account, writes, resent_run: resent_run.as_ref() };
        Ok(EarlierWrites {
            dedup_outcome: run.dedup_outcome(proposal, &dedup_record, dedup_context),
            baseline: dedup_context.baseline(),
            dedup_record,
        })
    }

    /// Returns the reason, if there is one, why a plan that is sent again must not be answered with its
    /// finished first run.
    pub(crate) async fn stale_result_error(
        &self,
        first: &RunId,
    ) -> Result<Option<PlanError>, Error> {
        let run = stored::run(&*self.context.store, first).await?;
        let Some(run) = run.filter(|run| run.finished_at().is_some()) else { return Ok(None) };
        if let Some(script) = &run.script {
            let stale_reason = self.stale_script_reason(&run.id, script).await?;
            return Ok(stale_reason.map(|reason| run.stale_script_error(reason)));
        }
        for step in run.steps() {
            let Some(write) = run.prepared_write(step) else { continue };
            let account = self.account(&run.principal, write).await;
            let account = account.map_err(|delay| Error::Unavailable(delay.cause))?;
            let dedup_context =
                DedupContext { account, writes: Some(self.count(write).await?), resent_run: None };
            if let Some(plan_error) = run.stale_result_error(step, dedup_context) {
                return Ok(Some(plan_error));
            }
        }
        Ok(None)
    }

    /// Returns why a finished script's writes may no longer hold. Calls whose records are damaged are left out.
    async fn stale_script_reason(
        &self,
        id: &RunId,
        script: &Script,
    ) -> Result<Option<StaleReason>, Error> {
        let mut calls = Vec::new();
        for write in &script.progress.writes {
            match stored::run(&*self.context.store, &id.call(write.call)).await {
                Err(error) if error.is_unreadable_run() => {}
                call => calls.extend(call?),
            }
        }
        for call in &calls {
            let write =
                call.prepared_write(call.current()).filter(|_| call.status() == Status::Done);
            let Some(write) = write else { continue };
            let account = self.account(&call.principal, write).await;
            if call.used_other_account(account.map_err(|delay| Error::Unavailable(delay.cause))?) {
                return Ok(Some(StaleReason::OtherAccount));
            }
        }
        for (write, expected) in WriteCount::expected_after(&calls) {
            if expected != Some(self.count(write).await?) {
                return Ok(Some(StaleReason::WrittenSince));
            }
        }
        Ok(None)
    }

    async fn account(
        &self,
        user: &Principal,
        write: PreparedWrite<'_>,
    ) -> Result<Option<Digest>, Delay> {
        let Some((entry, _)) = self.catalog.get(write.capability) else { return Ok(None) };
        let connectors = &self.context.connectors;
        let name = &entry.capability_set.connector;
        let shared = connectors.account(write.tenant, name).await?;
        match connectors.user_account(user, name.as_str()).await {
            Ok(Some(own)) => Ok(Some(Digest::of_json(json!([shared, own])))),
            // Without an account nothing can be sent, and nothing says that the account has changed.
            Err(Refusal::Rejected(_)) => Ok(None),
            Err(Refusal::Retry(delay)) => Err(delay),
            Ok(None) => Ok(shared),
        }
    }

    async fn count(&self, write: PreparedWrite<'_>) -> Result<WriteCount, Error> {
        let mut count = WriteCount::default();
        for counter in write.watched_counters() {
            count = count
                + WriteCount(self.context.store.total(counter, self.context.clock.now()).await?);
        }
        Ok(count)
    }

    /// Reads the count of writes and a run as one consistent snapshot. If the count keeps changing, the run
    /// is left out, so its writes are treated like any other run's.
    async fn count_with_run(
        &self,
        write: PreparedWrite<'_>,
        run: Option<&RunId>,
    ) -> Result<(Option<WriteCount>, Option<Run>), Error> {
        let mut count = self.count(write).await?;
        for id in run.iter().cycle().take(MAX_RECOUNTS) {
            let run = stored::run(&*self.context.store, id).await?;
            let before = std::mem::replace(&mut count, self.count(write).await?);
            if before == count {
                return Ok((Some(count), run));
            }
        }
        Ok((Some(count), None))
    }
}
