//! A *batch*: one approval request for all the calls of a script (an agent's JavaScript program) that need a
//! person at the same time. This file has its stored types and its state.
//!
//! Each call is a run of its own, and is one *row* of the batch. A row keeps an approval request of its own,
//! which binds an approval to exactly what that call would do. The batch and its decisions are events of the
//! script's run, and the engine then applies each decision to the rows that it names.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::approval::{ApprovalNotice, Approver, Channel};
use super::event::Event;
use super::request::RequestState;
use super::request_row::ListedAction;
use super::state::Run;
use crate::destination::Destination;
use crate::{ApprovalId, Digest, Timestamp};

/// An event of a batch. The engine feeds these as inputs, and those that are valid are recorded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BatchEvent {
    /// The script asks for approval of these rows. This supersedes its earlier batch.
    Requested {
        id: ApprovalId,
        rows: Vec<BatchRow>,
        reason: String,
    },
    /// These rows of the latest batch wait now. Others have ended, or these need a further approver.
    Waiting {
        rows: BTreeSet<usize>,
    },
    /// The requester's client was shown a confirmation form, whose nonce has this digest.
    FormOffered {
        id: ApprovalId,
        nonce: Digest,
    },
    Decided(Box<BatchDecision>),
}

/// One call in a batch. Rows are numbered from 1, in the order of their calls.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchRow {
    /// The call's number in its script.
    pub call: u32,
    /// The call's own approval request.
    pub request: ApprovalId,
    pub expires_at: Timestamp,
    /// What the call would do, so that the batch can be listed without its calls.
    #[serde(default)]
    pub action: Option<ListedAction>,
}

/// One person's decision. It covers the rows that it names, and no others.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchDecision {
    pub id: ApprovalId,
    pub by: Approver,
    pub approved: BTreeSet<usize>,
    pub declined: BTreeSet<usize>,
    pub note: Option<String>,
    /// The new destinations of the approved rows that the approver chose to make known.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub remember: BTreeSet<Destination>,
    /// The digest of the form's nonce, if this is the requester's own confirmation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<Digest>,
}

/// The state of a batch, as the events of its script's run describe it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch {
    pub id: ApprovalId,
    pub rows: Vec<BatchRow>,
    /// Why approval is needed, in words for the approver.
    pub reason: String,
    pub requested_at: Timestamp,
    /// The decisions so far, oldest first.
    pub decisions: Vec<BatchDecision>,
    /// The digests of the nonces of the forms that were shown for the rows that wait.
    pub forms: Vec<Digest>,
    /// The numbers of the rows that wait for a decision.
    pub(super) waiting: BTreeSet<usize>,
    state: RequestState,
}

impl BatchEvent {
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Requested { id, rows, .. } => {
                format!("waits for {id}, which has {}", count_of_rows(rows.len()))
            }
            Self::Waiting { rows } => {
                format!("the request waits for {}", count_of_rows(rows.len()))
            }
            Self::FormOffered { .. } => "the requester's client was asked to confirm".into(),
            Self::Decided(decision) => {
                let BatchDecision { by, note, .. } = &**decision;
                let note = note.as_ref().map(|note| format!(": \"{note}\"")).unwrap_or_default();
                match by.channel {
                    Channel::InBand => {
                        format!("{} through the requester's client", decision.summary())
                    }
                    Channel::Slack => {
                        format!("{} by {} in Slack{note}", decision.summary(), by.principal)
                    }
                    _ => {
                        format!("{} by {}{note}", decision.summary(), by.principal)
                    }
                }
            }
        }
    }
}

/// Writes `1 row` or `3 rows`.
pub fn count_of_rows(count: usize) -> String {
    format!("{count} row{}", if count == 1 { "" } else { "s" })
}

impl BatchDecision {
    /// Counts the rows, as in `2 rows approved and 1 row declined`.
    pub fn summary(&self) -> String {
        let parts = [(&self.approved, "approved"), (&self.declined, "declined")];
        let parts = parts.into_iter().filter(|(rows, _)| !rows.is_empty());
        Vec::from_iter(parts.map(|(rows, verb)| format!("{} {verb}", count_of_rows(rows.len()))))
            .join(" and ")
    }
}

impl Batch {
    pub fn row(&self, number: usize) -> Option<&BatchRow> {
        self.rows.get(number.wrapping_sub(1))
    }

    /// The number of the row that has this approval request of a call.
    pub fn row_number(&self, request: &ApprovalId) -> Option<usize> {
        Some(self.rows.iter().position(|row| row.request == *request)? + 1)
    }

    /// The numbers of the rows that can be decided at `now`.
    pub fn open_rows(&self, now: Timestamp) -> BTreeSet<usize> {
        let is_unexpired =
            |number: &usize| self.row(*number).is_some_and(|row| now < row.expires_at);
        self.waiting.iter().copied().filter(is_unexpired).collect()
    }

    pub fn state(&self, now: Timestamp) -> RequestState {
        match self.state {
            RequestState::Waiting if self.open_rows(now).is_empty() => RequestState::Expired,
            state => state,
        }
    }

    /// When the first of the waiting rows expires. If none waits, all rows count.
    pub fn expires_at(&self) -> Timestamp {
        let waiting = self.waiting.iter().filter_map(|number| self.row(*number));
        let first = waiting.map(|row| row.expires_at).min();
        first
            .or_else(|| self.rows.iter().map(|row| row.expires_at).min())
            .unwrap_or(self.requested_at)
    }

    /// When the last of the waiting rows expires, if any row waits.
    pub(super) fn closes_at(&self) -> Option<Timestamp> {
        self.waiting.iter().filter_map(|number| self.row(*number)).map(|row| row.expires_at).max()
    }

    pub fn notice(&self) -> ApprovalNotice {
        ApprovalNotice {
            id: self.id.clone(),
            reason: self.reason.clone(),
            expires_at: self.expires_at(),
            url: None,
            command: None,
            needs: None,
        }
    }

    /// Whether a row has been approved, and not declined by anyone since.
    pub(super) fn is_approved(&self, row: usize) -> bool {
        self.decisions.iter().any(|decision| decision.approved.contains(&row))
            && !self.decisions.iter().any(|decision| decision.declined.contains(&row))
    }

    /// Replaces the rows that wait. If there are none, the batch takes the state `otherwise`.
    fn set_waiting(&mut self, rows: BTreeSet<usize>, otherwise: RequestState) {
        self.state = if rows.is_empty() { otherwise } else { RequestState::Waiting };
        self.waiting = rows;
        self.forms.clear();
    }

    /// Ends a batch whose rows were not decided.
    fn close(&mut self, at: Timestamp) {
        if self.state == RequestState::Waiting {
            let has_expired = self.open_rows(at).is_empty();
            let state = if has_expired { RequestState::Expired } else { RequestState::Withdrawn };
            self.set_waiting(BTreeSet::new(), state);
        }
    }

    fn add_decision(&mut self, decision: &BatchDecision) {
        self.decisions.push(decision.clone());
        let has_approved_row = (1..=self.rows.len()).any(|row| self.is_approved(row));
        let state = if has_approved_row { RequestState::Approved } else { RequestState::Declined };
        self.set_waiting(&(&self.waiting - &decision.approved) - &decision.declined, state);
    }
}

impl Run {
    /// Every batch that the script has made, oldest first.
    pub fn batches(&self) -> &[Batch] {
        &self.batches
    }

    pub fn batch(&self, id: &ApprovalId) -> Option<&Batch> {
        self.batches.iter().find(|batch| batch.id == *id)
    }

    /// The batch that has rows which wait for a decision, even if their time is up.
    pub fn open_batch(&self) -> Option<&Batch> {
        self.batches.last().filter(|batch| !batch.waiting.is_empty())
    }

    /// The id of the run's approval request that waits for a decision, whether or not it is a batch.
    pub fn open_request_id(&self) -> Option<&ApprovalId> {
        let of_step = self.open_request().map(|request| &request.id);
        of_step.or_else(|| self.open_batch().map(|batch| &batch.id))
    }

    pub(super) fn apply_to_batches(&mut self, event: &Event, at: Timestamp) {
        let has_concluded = self.script.as_ref().is_some_and(|script| script.conclusion.is_some());
        match (event, self.batches.last_mut()) {
            (Event::Batch(BatchEvent::Requested { id, rows, reason }), earlier) => {
                if let Some(earlier) = earlier {
                    earlier.close(at);
                }
                self.batches.push(Batch {
                    id: id.clone(),
                    rows: rows.clone(),
                    reason: reason.clone(),
                    requested_at: at,
                    decisions: Vec::new(),
                    forms: Vec::new(),
                    waiting: (1..=rows.len()).collect(),
                    state: RequestState::Waiting,
                });
            }
            (Event::Batch(BatchEvent::Waiting { rows }), Some(batch)) if rows.is_empty() => {
                batch.close(at)
            }
            (Event::Batch(BatchEvent::Waiting { rows }), Some(batch)) => {
                batch.set_waiting(rows.clone(), RequestState::Withdrawn)
            }
            (Event::Batch(BatchEvent::FormOffered { nonce, .. }), Some(batch)) => {
                batch.forms.push(*nonce)
            }
            (Event::Batch(BatchEvent::Decided(decision)), Some(batch)) => {
                batch.add_decision(decision)
            }
            (Event::Script(_), Some(batch)) if has_concluded => batch.close(at),
            _ => {}
        }
    }
}
