//! Finds the writes that an approver should know of: others on the same target (the upstream record that the
//! request acts on), and an earlier equal write.

use purser_core::authority::Right;
use purser_core::boundary::Money;
use purser_core::media;
use purser_core::run::{ApprovalRequest, Counter, PreparedWrite, Run, Status};
use purser_core::{Problem, RunId, Timestamp, UserId};
use purser_ports::StoreError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operator, is_waiting};
use crate::error::Error;

/// How many runs with sent or declined writes are shown. Waiting approval requests have no limit.
const MAX_RELATED_RUNS: usize = 20;
/// How many characters of an earlier write's result or error are shown.
const MAX_EXCERPT_CHARS: usize = 500;

/// Another write on the same target.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Related {
    pub run_id: RunId,
    pub step: usize,
    pub user: UserId,
    pub capability: String,
    pub amount: Option<Money>,
    pub status: Status,
    pub at: Timestamp,
}

/// The equal write that an approval request would repeat, as far as the reader may know of it.
#[derive(Debug, Serialize)]
pub struct EarlierWrite {
    pub run_id: RunId,
    pub user: UserId,
    pub at: Timestamp,
    /// `Done`, or `Uncertain` if it ended in an upstream tool's error and may have acted in part.
    pub status: Status,
    /// The start of its result, as JSON text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// The start of its error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the reader may open the earlier write's run.
    #[serde(skip)]
    pub is_visible: bool,
}

fn excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_EXCERPT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn error_excerpt(error: &Problem) -> String {
    excerpt(&format!("{}: {}", error.code, error.message))
}

/// Returns the steps of `run` that write to `target` and that wait, were sent or were declined, last first.
fn writes_on(target: PreparedWrite<'_>, run: &Run) -> Vec<Related> {
    let target_key = Counter::Writes(target).key();
    let mut writes = Vec::new();
    for step in run.steps().iter().rev() {
        let Some(write) = run.prepared_write(step) else { continue };
        let is_relevant =
            step.may_have_effect() || run.was_declined(step) || run.has_unsent_request(step);
        if is_relevant && Counter::Writes(write).key() == target_key {
            writes.push(Related {
                run_id: run.id.clone(),
                step: step.number,
                user: run.principal.user.clone(),
                capability: step.planned.capability.clone(),
                amount: write.proposal.facts.amount.clone(),
                status: step.status(),
                at: step.ended_at().unwrap_or(run.started_at),
            });
        }
    }
    writes
}

impl Operator {
    /// Returns every other approval request that waits on the target of `request`, and then
    /// the latest writes on it that were sent or declined. Only those who decide or audit see other
    /// users' writes.
    pub async fn related(
        &self,
        run: &Run,
        request: &ApprovalRequest,
    ) -> Result<Vec<Related>, Error> {
        let Some(write) = run.step(request.step).and_then(|step| run.prepared_write(step)) else {
            return Ok(Vec::new());
        };
        let target = PreparedWrite { proposal: &request.proposal, ..write };
        let store = &self.context.store;
        // Waiting runs are read first, so that one which is sent in between is still found.
        let mut ids =
            store.contributors(Counter::UnsentApprovalRequests(target).key(), usize::MAX).await?;
        for id in store.contributors(Counter::Writes(target).key(), MAX_RELATED_RUNS).await? {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        let sees_others = self.sees_all() || self.sees_escalated();
        let mut related: Vec<Related> = Vec::new();
        for id in ids {
            let Some(other) = self.load_unless_damaged(&id).await? else { continue };
            if sees_others || other.principal == self.authority.principal {
                related.extend(writes_on(target, &other));
            }
        }
        related.retain(|write| write.run_id != run.id || write.step != request.step);
        Ok(related)
    }

    /// Returns the equal write that the approval request would repeat. Its result or error is included for an
    /// auditor, for a reader with the step's scopes, and for an approver who can decide this approval request.
    pub async fn earlier_write(
        &self,
        run: &Run,
        request: &ApprovalRequest,
    ) -> Result<Option<EarlierWrite>, Error> {
        let Some(earlier) = &request.earlier else { return Ok(None) };
        let is_visible = match self.run(&earlier.run).await {
            Ok(_) => true,
            Err(Error::NoSuchRun | Error::Store(StoreError::Damaged(_))) => false,
            Err(error) => return Err(error),
        };
        let has_scopes =
            run.step(request.step).is_some_and(|step| self.could_read(run, &step.planned.scopes));
        let must_decide = self.authority.has_right(Right::Approve)
            && run.principal != self.authority.principal
            && is_waiting(run, request, self.context.clock.now());
        let may_read = self.sees_all() || has_scopes || must_decide;
        let result = request.earlier_result.as_ref().filter(|_| may_read);
        let error = request.earlier_error.as_ref();
        Ok(Some(EarlierWrite {
            run_id: earlier.run.clone(),
            user: earlier.user.clone(),
            at: earlier.at,
            status: if error.is_some() { Status::Uncertain } else { Status::Done },
            result: result.map(|output| excerpt(&media::described(&output.result).to_string())),
            error: error.filter(|_| may_read).map(error_excerpt),
            is_visible,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_cut_between_characters_and_marked_as_cut() {
        let fitting = "語".repeat(MAX_EXCERPT_CHARS);
        assert_eq!(excerpt(&fitting), fitting);
        assert_eq!(excerpt(&format!("{fitting}語")), format!("{fitting}…"));
    }
}
