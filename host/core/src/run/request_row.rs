//! Builds a run's row in the inbox, which lists what waits for a person: approval requests, and writes whose
//! outcome is unknown. A run has at most one row. A script's request for several calls (a batch) is one row.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::batch::Batch;
use super::event::Proposal;
use super::money_totals::totals_by_currency;
use super::state::{Run, Step};
use crate::boundary::{Detail, Money, Target};
use crate::manifest::Risk;
use crate::{ApprovalId, RunId, Timestamp, UserId};

/// How many arguments a row shows in place of a target, and how many characters of each.
const MAX_ARGUMENTS: usize = 3;
const MAX_ARGUMENT_CHARS: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RequestKind {
    /// An approver must approve or decline.
    Approval,
    /// An operator must say whether a write happened.
    Uncertain,
}

impl RequestKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Uncertain => "uncertain",
        }
    }
}

/// What one call would do, as far as a listing says.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedAction {
    pub capability: String,
    pub risk: Risk,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
}

impl ListedAction {
    pub(super) fn new(capability: &str, proposal: &Proposal) -> Self {
        Self {
            capability: capability.to_owned(),
            risk: proposal.risk,
            target: proposal.facts.target.clone(),
            amount: proposal.facts.amount.clone(),
        }
    }
}

/// Something that waits for a person. Of a batch, it describes the calls that still wait.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestRow {
    pub kind: RequestKind,
    /// `None` for an uncertain write.
    pub approval_id: Option<ApprovalId>,
    pub run_id: RunId,
    pub step: usize,
    pub user: UserId,
    /// How many calls of a script wait. `None` unless this is a batch.
    pub calls: Option<usize>,
    /// Each is named once. Only a batch has several.
    pub capabilities: Vec<String>,
    /// Each is named once, the highest last.
    pub risks: Vec<Risk>,
    /// Each is named once.
    pub targets: Vec<Target>,
    /// The total in each currency.
    pub amounts: Vec<Money>,
    /// The starts of a few short arguments, if there is no target. They are the agent's text.
    pub arguments: Vec<Detail>,
    /// Why approval is needed. It is empty for an uncertain write.
    pub reason: String,
    /// Who has approved so far, without that being enough.
    pub approved_by: Vec<UserId>,
    /// When approval was requested, or the uncertain write was first sent.
    pub since: Timestamp,
    /// When nothing is left to decide. `None` for an uncertain write.
    pub expires_at: Option<Timestamp>,
}

/// Returns the arguments that best tell two calls apart: texts and numbers, the short ones first.
fn telling_arguments(args: &Value) -> Vec<Detail> {
    let mut scalars = Vec::new();
    let top = Vec::from_iter(args.as_object().into_iter().flatten());
    // An imported operation's fields may be inside one argument, such as its body.
    let nested = top.iter().copied().flat_map(|(_, value)| value.as_object().into_iter().flatten());
    for (name, value) in top.iter().copied().chain(nested) {
        match value {
            Value::String(text) if !text.is_empty() => scalars.push((name, start_of(text))),
            Value::Number(number) => scalars.push((name, start_of(&number.to_string()))),
            _ => {}
        }
    }
    scalars.sort_by_key(|(_, text)| text.chars().count() > MAX_ARGUMENT_CHARS);
    let shown = scalars.into_iter().take(MAX_ARGUMENTS);
    shown.map(|(name, value)| Detail { label: start_of(name), value }).collect()
}

fn start_of(text: &str) -> String {
    match text.char_indices().nth(MAX_ARGUMENT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl Run {
    /// Returns the run's row in the inbox, if it waits for a person. A script's call that waits for
    /// approval has none, because its script's row stands for it.
    pub fn request_row(&self) -> Option<RequestRow> {
        let step = self.current();
        if let Some(batch) = self.open_batch() {
            return Some(self.batch_row(batch));
        }
        if step.awaits_settling() && self.script.is_none() {
            let (proposal, _) = step.assessed.as_ref()?;
            let sent_at = step.dispatch.as_ref().and_then(|dispatch| dispatch.first_sent_at);
            return Some(RequestRow {
                kind: RequestKind::Uncertain,
                since: sent_at.unwrap_or(self.started_at),
                ..self.step_row(step, proposal)
            });
        }
        let request = self.open_request().filter(|_| self.call_of.is_none())?;
        let approvers = request.approvals.iter().map(|approval| &approval.by.principal.user);
        Some(RequestRow {
            approval_id: Some(request.id.clone()),
            reason: request.reason.clone(),
            approved_by: approvers.cloned().collect(),
            since: request.requested_at,
            expires_at: Some(request.expires_at),
            ..self.step_row(step, &request.proposal)
        })
    }

    fn step_row(&self, step: &Step, proposal: &Proposal) -> RequestRow {
        let mut row = self.row_for(&[&ListedAction::new(&step.planned.capability, proposal)]);
        // One amount keeps its sign, which a total does not.
        row.amounts = Vec::from_iter(proposal.facts.amount.clone());
        if row.targets.is_empty() {
            row.arguments = telling_arguments(proposal.args.as_value());
        }
        row
    }

    fn batch_row(&self, batch: &Batch) -> RequestRow {
        let waiting = batch.waiting.iter().filter_map(|number| batch.row(*number));
        let actions = Vec::from_iter(waiting.filter_map(|row| row.action.as_ref()));
        let partial =
            batch.decisions.iter().filter(|made| !made.approved.is_disjoint(&batch.waiting));
        let approvers = BTreeSet::from_iter(partial.map(|made| made.by.principal.user.clone()));
        RequestRow {
            approval_id: Some(batch.id.clone()),
            calls: Some(batch.waiting.len()),
            reason: batch.reason.clone(),
            approved_by: approvers.into_iter().collect(),
            since: batch.requested_at,
            expires_at: batch.closes_at(),
            ..self.row_for(&actions)
        }
    }

    /// Returns a row that describes these actions, and says nothing of a request.
    fn row_for(&self, actions: &[&ListedAction]) -> RequestRow {
        let capabilities = BTreeSet::from_iter(actions.iter().map(|action| &action.capability));
        let risks = BTreeSet::from_iter(actions.iter().map(|action| action.risk));
        let mut seen = BTreeSet::new();
        let mut targets = Vec::from_iter(actions.iter().filter_map(|action| action.target.clone()));
        targets.retain(|target| seen.insert((target.entity.clone(), target.id.clone())));
        RequestRow {
            kind: RequestKind::Approval,
            approval_id: None,
            run_id: self.id.clone(),
            step: self.current().number,
            user: self.principal.user.clone(),
            calls: None,
            capabilities: capabilities.into_iter().cloned().collect(),
            risks: risks.into_iter().collect(),
            targets,
            amounts: totals_by_currency(actions.iter().filter_map(|action| action.amount.as_ref())),
            arguments: Vec::new(),
            reason: String::new(),
            approved_by: Vec::new(),
            since: self.started_at,
            expires_at: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn short_arguments_are_shown_before_long_ones_and_a_long_one_is_cut() {
        let args = json!({"a": "語".repeat(500), "b": {"title": "Handbook"}, "c": true, "d": 7});
        let shown = Vec::from_iter(telling_arguments(&args).into_iter().map(|shown| shown.value));
        assert_eq!(shown, ["7".to_owned(), "Handbook".to_owned(), format!("{}…", "語".repeat(80))]);
    }
}
