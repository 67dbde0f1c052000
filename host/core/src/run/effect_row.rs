//! Builds a run's rows in the listing of *effects*: the writes that have happened, or may have.
//!
//! A row is derived from the run's state, and stored in the same commit. `purser audit verify` derives it
//! again and compares, so a change to what a row holds needs a migration.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::approval::{Approval, Channel};
use super::standing::StandingUse;
use super::state::{Run, Step};
use super::status::Status;
use super::verdict::PolicyDecision;
use crate::boundary::{Money, Outcome, Target};
use crate::{RunId, Timestamp, UserId};

/// What is known of a write. A duplicate sent nothing, so it is no effect and has no outcome here.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EffectOutcome {
    /// The write happened.
    Done,
    /// The write may have happened, and Purser cannot find out.
    Uncertain,
    /// The write has been sent and may have happened. Purser is still waiting for its outcome.
    Running,
}

impl EffectOutcome {
    pub const ALL: [Self; 3] = [Self::Done, Self::Uncertain, Self::Running];

    pub fn status(self) -> Status {
        match self {
            Self::Done => Status::Done,
            Self::Uncertain => Status::Uncertain,
            Self::Running => Status::Running,
        }
    }

    pub fn as_str(self) -> &'static str {
        self.status().as_str()
    }
}

impl fmt::Display for EffectOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("an outcome is one of done, uncertain, running")]
pub struct UnknownOutcome;

impl FromStr for EffectOutcome {
    type Err = UnknownOutcome;

    fn from_str(text: &str) -> Result<Self, UnknownOutcome> {
        Self::ALL.into_iter().find(|outcome| outcome.as_str() == text).ok_or(UnknownOutcome)
    }
}

/// One approval that let a write be sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ListedApproval {
    pub user: UserId,
    pub channel: Channel,
    pub note: Option<String>,
}

impl From<&Approval> for ListedApproval {
    fn from(approval: &Approval) -> Self {
        Self {
            user: approval.by.principal.user.clone(),
            channel: approval.by.channel,
            note: approval.note.clone(),
        }
    }
}

/// The note names the standing approval, so that the filter on notes finds all that was done under it.
impl From<&StandingUse> for ListedApproval {
    fn from(used: &StandingUse) -> Self {
        let own = used.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        Self {
            user: used.by.principal.user.clone(),
            channel: Channel::Standing,
            note: Some(format!("Standing approval {}{own}", used.id)),
        }
    }
}

impl ListedApproval {
    /// The channel's name, as policy and JSON spell it.
    pub fn channel_name(&self) -> String {
        serde_json::json!(self.channel).as_str().unwrap_or_default().to_owned()
    }
}

/// Writes the approver's name, with the channel unless it is the usual one.
impl fmt::Display for ListedApproval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.channel == Channel::Operator {
            write!(f, "{}", self.user)
        } else {
            write!(f, "{} ({})", self.user, self.channel_name())
        }
    }
}

/// Who said whether a write with an unknown outcome had happened.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settlement {
    pub user: UserId,
    pub note: Option<String>,
}

/// A write that has happened, or may have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EffectRow {
    /// For a script's write, this is the run of that one call.
    pub run_id: RunId,
    pub step: usize,
    /// When the write was first sent. If no attempt is recorded, it is when the write was settled.
    pub at: Timestamp,
    pub user: UserId,
    pub capability: String,
    pub target: Option<Target>,
    pub amount: Option<Money>,
    pub outcome: EffectOutcome,
    /// The rules that allowed the write, or that asked for its approval.
    pub rules: Vec<String>,
    /// Empty if policy needed none.
    pub approvals: Vec<ListedApproval>,
    /// Present if an operator found that the write had happened.
    pub settled: Option<Settlement>,
}

impl EffectRow {
    /// The approvers' notes, and then that of the operator who settled the write.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        let of_approvers = self.approvals.iter().map(|approval| &approval.note);
        let of_settler = self.settled.iter().map(|settlement| &settlement.note);
        of_approvers.chain(of_settler).filter_map(Option::as_deref)
    }
}

impl Step {
    /// Whether the step has an effect's row, or can have had one.
    pub(super) fn may_be_listed(&self) -> bool {
        self.is_write() && (self.dispatch.is_some() || self.status() == Status::Done)
    }

    /// Notes an attempt's outcome that arrived after the step had ended. A stalled process can deliver a write
    /// after an operator has found that it did not happen.
    pub(super) fn note_late_outcome(&mut self, outcome: &Outcome) {
        match outcome {
            Outcome::Done(_) => self.late_effect = Some(EffectOutcome::Done),
            Outcome::Pending(_) | Outcome::Unknown(_) if self.settlement.is_some() => {
                self.late_effect = self.late_effect.or(Some(EffectOutcome::Uncertain))
            }
            _ => {}
        }
    }

    fn effect_outcome(&self) -> Option<EffectOutcome> {
        if self.ended_at().is_some() && self.status() == Status::Done {
            return Some(EffectOutcome::Done);
        }
        if self.late_effect.is_some() {
            return self.late_effect;
        }
        if self.awaits_settling() || self.ended_in_tool_error() {
            return Some(EffectOutcome::Uncertain);
        }
        let is_sent = self.dispatch.as_ref().is_some_and(|dispatch| !dispatch.has_no_effect());
        (is_sent && self.ended_at().is_none()).then_some(EffectOutcome::Running)
    }
}

impl Run {
    /// Returns the run's effects, in the order of their steps.
    pub fn effect_rows(&self) -> Vec<EffectRow> {
        self.steps().iter().filter_map(|step| self.effect_row(step)).collect()
    }

    pub(super) fn effect_row(&self, step: &Step) -> Option<EffectRow> {
        let outcome = step.effect_outcome().filter(|_| step.may_be_listed())?;
        let (proposal, verdict) = step.assessed.as_ref()?;
        let was_asked = matches!(verdict.ruling, PolicyDecision::Ask { .. });
        let approvals = self.approvals(step.number).iter().filter(|_| was_asked);
        let sent_at = step.dispatch.as_ref().and_then(|dispatch| dispatch.first_sent_at);
        Some(EffectRow {
            run_id: self.id.clone(),
            step: step.number,
            at: sent_at.or(step.ended_at()).unwrap_or(self.started_at),
            user: self.principal.user.clone(),
            capability: step.planned.capability.clone(),
            target: proposal.facts.target.clone(),
            amount: proposal.facts.amount.clone(),
            outcome,
            rules: verdict.rules.clone(),
            approvals: approvals
                .map(ListedApproval::from)
                .chain(step.standing_use().map(ListedApproval::from))
                .collect(),
            settled: step.settlement.clone().filter(|_| step.status() == Status::Done),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::Problem;
    use crate::run::event::Event;
    use crate::run::{Input, Lease, ListingChange, PendingRun};

    /// Returns a run whose write was sent, went unanswered, and was settled as not having happened.
    fn settled_as_not_happened() -> PendingRun {
        let at = Timestamp::from_millis(0);
        let id: RunId = "run_1".parse().unwrap();
        let digest = "0".repeat(64);
        let started = json!({"event": "started", "tenant": "t", "user": "u", "roles": [],
                             "token_id": "tok_1", "plan": [{"capability": "a.b", "args": {}}]});
        let events = json!([
            {"event": "assessed",
             "proposal": {"args": {}, "risk": "write", "component": digest, "settings": digest},
             "verdict": {"ruling": "allow", "rules": [], "policy": digest}},
            Event::IntentRecorded { operation_id: id.operation(1) },
            Event::Sent { attempt: 1 },
            Event::BecameUncertain { error: Problem::new("outcome_unknown", "No answer.") },
        ]);
        let record = json!([
            {"at": at, "step": 0, "events": [started]},
            {"at": at, "step": 1, "events": events},
        ]);
        let mut run = PendingRun::load(id, &[record.to_string()]).unwrap();
        let by = "pat".parse().unwrap();
        run.feed(Input::Settle { step: 1, by, happened: false, note: None }, at).unwrap();
        run.committed();
        run
    }

    #[test]
    fn a_write_that_is_delivered_after_it_was_settled_as_not_happened_is_listed() {
        let now = Timestamp::from_millis(1);
        let problem = || Problem::new("code", "Text.");
        assert!(settled_as_not_happened().run().effect_rows().is_empty());
        for (outcome, expected) in [
            (Outcome::Done(Value::Null.into()), Some(EffectOutcome::Done)),
            (Outcome::Unknown(problem()), Some(EffectOutcome::Uncertain)),
            (Outcome::Rejected(problem()), None),
        ] {
            let mut run = settled_as_not_happened();
            run.feed(Input::ConnectorReplied { step: 1, attempt: 1, outcome }, now).unwrap();
            let listed = match run.commit(Lease::Leave, now).listings.pop() {
                Some(ListingChange::PutEffect(row)) => Some((row.outcome, row.settled)),
                _ => None,
            };
            assert_eq!(listed, expected.map(|outcome| (outcome, None)));
            assert_eq!(run.run().status(), Status::Failed);
        }
    }
}
