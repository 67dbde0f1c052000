//! Finds which of a write's destinations (where it sends data or money) are new, and remembers those that
//! its approvers chose.

use std::collections::BTreeSet;

use purser_core::catalog::Catalog;
use purser_core::destination::{self, Destination, KnownDestinations, Listing};
use purser_core::run::{Assessment, PolicyDecision, Proposal, Run};
use purser_ports::Store;

use crate::context::Context;
use crate::error::Error;
use crate::maintenance::{change_destinations, known_destinations};

/// Returns the destinations of the run's current step, a write, that are not on its tenant's list.
pub(crate) async fn new_destinations(
    store: &dyn Store,
    catalog: &Catalog,
    run: &Run,
    proposal: &Proposal,
) -> Result<BTreeSet<Destination>, Error> {
    let destinations = match catalog.get(&run.current().planned.capability) {
        Some((_, capability)) => {
            destination::of_write(&capability.declared, proposal.args.as_value(), &proposal.facts)
        }
        None => [Destination::unknown_audience()].into(),
    };
    if destinations.is_empty() {
        return Ok(destinations);
    }
    Ok(known_destinations(store, &run.principal.tenant).await?.unknown_among(destinations))
}

/// Lists the destinations that the step's approvers chose to remember. That waits until the approvals are
/// enough, so that one person cannot lift a rule that needs two.
pub(crate) async fn remember_destinations(
    context: &Context,
    run: &Run,
    assessment: &Assessment,
) -> Result<(), Error> {
    let is_approved =
        matches!(assessment.verdict.ruling, PolicyDecision::Ask { satisfied: true, .. });
    let request = run.request_for(run.current().number).filter(|request| {
        is_approved
            && request.is_for(&assessment.proposal, assessment.verdict.history)
            && request.covers(&assessment.verdict)
            && request.approvals.iter().any(|approval| !approval.remember.is_empty())
    });
    let Some(request) = request else { return Ok(()) };
    let remember = |known: &mut KnownDestinations| {
        for approval in &request.approvals {
            for destination in &approval.remember {
                let listing = Listing {
                    added_at: context.clock.now(),
                    approver: Some(approval.by.principal.user.clone()),
                    approval: Some(request.id.clone()),
                };
                known.add(destination.clone(), listing)?;
            }
        }
        Ok(())
    };
    // The approval stands even if the list is full.
    if let Err(error) =
        change_destinations(&*context.store, &run.principal.tenant, remember).await?
    {
        tracing::warn!("the destinations of {} were not remembered: {error}", request.id);
    }
    Ok(())
}
