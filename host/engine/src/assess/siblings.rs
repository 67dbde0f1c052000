//! Finds out whether a write's target (the upstream record that it acts on) was changed by a sibling: another
//! call of the same script that was approved in the same decision.

use purser_core::run::{Counter, PreparedWrite, Proposal, Run};
use purser_ports::Store;

use crate::error::Error;
use crate::stored;

/// How many of the latest runs that wrote to the target are searched.
const MAX_RUNS: usize = 20;

/// Whether the run's current step has changed since it was approved, and a sibling on its target has gone ahead.
pub(super) async fn follows_sibling(
    store: &dyn Store,
    run: &Run,
    proposal: &Proposal,
) -> Result<bool, Error> {
    let step = run.current();
    let request = run.request_for(step.number).filter(|request| request.proposal != *proposal);
    let siblings =
        request.and_then(|request| request.siblings().find(|siblings| siblings.may_change_target));
    let Some(siblings) = siblings else { return Ok(false) };
    let capability = step.planned.capability.as_str();
    let write = PreparedWrite { tenant: &run.principal.tenant, capability, proposal };
    for id in store.contributors(Counter::Writes(write).key(), MAX_RUNS).await? {
        let Some(other) = stored::run(store, &id).await? else { continue };
        let mut approvals = other.requests().iter().flat_map(|request| request.siblings());
        if other.current().may_have_effect()
            && approvals.any(|theirs| theirs.batch == siblings.batch)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
