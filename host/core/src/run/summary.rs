//! Builds a run's row in a listing, where each capability (operation) is shown with the status of its step.

use super::commit::{ListedWrite, Summary};
use super::script::{SCRIPT, Script};
use super::state::{Run, Step};
use super::status::Status;

impl Step {
    fn listed_name(&self) -> String {
        self.planned.known_name().unwrap_or_default().to_owned()
    }

    fn listed_write(&self) -> Option<ListedWrite> {
        let status = self.status();
        let may_have_acted = status.is_success() || status == Status::Uncertain;
        let is_listed = self.is_write() && self.ended_at().is_some() && may_have_acted;
        is_listed.then(|| ListedWrite { step: self.number, capability: self.listed_name(), status })
    }
}

impl Script {
    fn listed_writes(&self) -> Vec<ListedWrite> {
        let writes = self.progress.writes.iter();
        writes
            .filter(|write| write.has_ended && write.may_have_acted())
            .map(|write| ListedWrite {
                step: write.call as usize,
                capability: write.capability.clone(),
                status: write.status,
            })
            .collect()
    }
}

impl Run {
    /// The step that a listing names beside the run's status. A write is preferred, so that a plan
    /// that ends on a read is not listed as that read.
    fn headline(&self) -> &Step {
        let status = self.status();
        let writes = self.steps().iter().filter(|step| step.is_write() && step.status() == status);
        let riskiest =
            writes.max_by_key(|step| step.assessed.as_ref().map(|(proposal, _)| proposal.risk));
        riskiest.unwrap_or_else(|| self.current())
    }

    pub fn summary(&self) -> Summary {
        let writes = match (&self.script, self.steps()) {
            (Some(script), _) => script.listed_writes(),
            (None, [_]) => Vec::new(),
            (None, steps) => steps.iter().filter_map(Step::listed_write).collect(),
        };
        let capability =
            if self.script.is_some() { SCRIPT.to_owned() } else { self.headline().listed_name() };
        Summary {
            run_id: self.id.clone(),
            status: self.status(),
            tenant: self.principal.tenant.clone(),
            user: self.principal.user.clone(),
            capability,
            started_at: self.started_at,
            finished_at: self.finished_at(),
            writes,
            escalated: self.is_escalated(),
        }
    }
}
