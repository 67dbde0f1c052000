//! Keeps the writes of one script from voiding each other's approvals.
//!
//! A *batch* is one approval request for several calls of a script, and each call is a *row* of it. A row's
//! *siblings* are the script's other writes, which its approver was shown too. When they are sent, they raise
//! the user's totals and may change the row's target (the upstream record that it acts on). The approver
//! expected that, so it is no reason to ask again. Policy still sees the true totals, so a rule that denies
//! the row, or needs more approvers, applies as it would to any step.

use serde::{Deserialize, Serialize};

use super::event::Proposal;
use super::request::ApprovalRequest;
use super::verdict::History;
use crate::boundary::Facts;
use crate::{ApprovalId, is_default};

/// What an approver knew of a row's siblings. It is stored with the row's approval.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Siblings {
    /// The batch in which the row was approved.
    pub batch: ApprovalId,
    /// The money that the siblings move in the row's currency.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user_total: i64,
    /// The part of that money which they move on the row's target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_total: i64,
    /// True if a row on the same target was left out of the approval, and so declined.
    #[serde(default, skip_serializing_if = "is_default")]
    pub declined: bool,
    /// True if another approved row has the same target, and this row's facts still held before
    /// either was sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_change_target: bool,
}

impl ApprovalRequest {
    pub fn siblings(&self) -> impl Iterator<Item = &Siblings> {
        self.approvals.iter().filter_map(|approval| approval.siblings.as_ref())
    }

    /// Returns `history` as it would be without the row's siblings, or `None` if they make no difference.
    pub fn history_without_siblings(&self, history: History) -> Option<History> {
        let without = |total: i64, when_asked: i64, share: fn(&Siblings) -> i64| {
            let share = self.siblings().map(share).max().unwrap_or(0);
            total.saturating_sub(share).max(when_asked.min(total))
        };
        let asked = self.history;
        let is_declined_here = self.siblings().any(|siblings| siblings.declined);
        let alone = History {
            user_total: without(history.user_total, asked.user_total, |siblings| {
                siblings.user_total
            }),
            target_total: without(history.target_total, asked.target_total, |siblings| {
                siblings.target_total
            }),
            declined: history.declined && (asked.declined || !is_declined_here),
            ..history
        };
        (alone != history).then_some(alone)
    }

    /// Whether the request's approvals are for `proposal`. Once a sibling has changed the target, the
    /// description of the target's state may differ, but nothing that says what the write does.
    pub fn is_for(&self, proposal: &Proposal, history: History) -> bool {
        self.proposal == *proposal || self.differs_only_by_sibling(proposal, history)
    }

    pub(super) fn differs_only_by_sibling(&self, proposal: &Proposal, history: History) -> bool {
        let without_state = |proposal: &Proposal| Proposal {
            facts: Facts { preview: Vec::new(), state: None, ..proposal.facts.clone() },
            ..proposal.clone()
        };
        history.follows_sibling && without_state(&self.proposal) == without_state(proposal)
    }
}
