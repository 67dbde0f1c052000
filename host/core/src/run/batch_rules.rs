//! The rules of a batch, which is one approval request for several calls of a script: when a script asks, who
//! may decide which rows (calls), and what a decision means for each row's own run.

use std::collections::{BTreeMap, BTreeSet};

use super::approval::{Answer, Channel};
use super::approve::MAX_FORMS;
use super::batch::{Batch, BatchDecision, BatchEvent, BatchRow};
use super::commit::Key;
use super::counter::Counter;
use super::event::Event;
use super::input::{CommandError, Input};
use super::request::{ApprovalRequest, RequestState};
use super::request_row::ListedAction;
use super::script::{ScriptEvent, ScriptWait};
use super::siblings::{ShownTotal, Siblings};
use super::state::{Phase, Run};
use super::status::Status;
use super::verdict::History;
use crate::{ApprovalId, Timestamp};

/// How many different reasons of its rows a batch's own reason quotes.
const MAX_REASONS: usize = 3;

/// Returns the events that `input` causes in a script's run, or why it is refused.
pub(super) fn decide(
    run: &Run,
    input: BatchEvent,
    now: Timestamp,
) -> Result<Vec<Event>, CommandError> {
    let script = run.script.as_ref().ok_or(CommandError::NoSuchRequest)?;
    let mut resumption = None;
    match &input {
        BatchEvent::Requested { .. } | BatchEvent::Waiting { .. }
            if script.conclusion.is_some() =>
        {
            return Ok(Vec::new());
        }
        BatchEvent::Requested { .. } | BatchEvent::Waiting { .. } => {}
        BatchEvent::FormOffered { id, .. } => {
            if waiting_batch(run, id, now)?.forms.len() >= MAX_FORMS {
                return Err(CommandError::NotInBand);
            }
        }
        BatchEvent::Decided(decision) => {
            check_decision(run, decision, now)?;
            // Whoever follows the script must see at once that it has work to do.
            resumption = script.wait.as_ref().map(|wait| {
                let wait = ScriptWait { status: Status::Running, approval: None, ..wait.clone() };
                Event::Script(ScriptEvent::Waited(wait))
            });
        }
    }
    Ok([Event::Batch(input)].into_iter().chain(resumption).collect())
}

fn waiting_batch<'a>(
    run: &'a Run,
    id: &ApprovalId,
    now: Timestamp,
) -> Result<&'a Batch, CommandError> {
    let batch = run.batch(id).ok_or(CommandError::NoSuchRequest)?;
    match batch.state(now) {
        RequestState::Waiting => Ok(batch),
        state => Err(CommandError::AlreadyDecided(state)),
    }
}

fn check_decision(run: &Run, decision: &BatchDecision, now: Timestamp) -> Result<(), CommandError> {
    let BatchDecision { id, by, approved, declined, .. } = decision;
    let is_requester = by.principal == run.principal;
    if by.principal.tenant != run.principal.tenant {
        return Err(CommandError::NoSuchRequest);
    }
    if is_requester && by.channel != Channel::InBand {
        return Err(CommandError::OwnRequest);
    }
    let batch = waiting_batch(run, id, now)?;
    let has_form = decision.form.is_some_and(|nonce| batch.forms.contains(&nonce));
    if by.channel == Channel::InBand && !(is_requester && has_form) {
        return Err(CommandError::UnknownForm);
    }
    let open = batch.open_rows(now);
    let mut invalid = approved.union(declined).filter(|row| !open.contains(*row));
    if let Some(row) = invalid.next().or_else(|| approved.intersection(declined).next()) {
        return Err(CommandError::RowNotWaiting(*row));
    }
    if approved.is_empty() && declined.is_empty() {
        return Err(CommandError::NoRows);
    }
    let mut own = batch.decisions.iter().filter(|earlier| earlier.by.principal == by.principal);
    if own.any(|earlier| !earlier.approved.is_disjoint(approved)) {
        return Err(CommandError::AlreadyApproved);
    }
    Ok(())
}

/// A row's reason has a sentence for each rule that asks, so one row's may include another's.
fn reason_for(row_reasons: &[&str]) -> String {
    let mut reasons: Vec<&str> = Vec::new();
    for &reason in row_reasons {
        if !reasons.iter().any(|known| known.contains(reason)) {
            reasons.retain(|known| !reason.contains(*known));
            reasons.push(reason);
            reasons.truncate(MAX_REASONS);
        }
    }
    match row_reasons.len() {
        1 => reasons.join(" "),
        count => format!("{count} calls of this script need approval. {}", reasons.join(" ")),
    }
}

impl Run {
    /// Returns the event that brings this script's batch up to date with `calls`, which must be in order and
    /// include every call that has not ended.
    pub fn batch_update(&self, calls: &[Run], now: Timestamp) -> Option<BatchEvent> {
        let requests =
            calls.iter().filter_map(|call| Some((call.call_number()?, call.open_request()?)));
        let requests = Vec::from_iter(requests.filter(|(_, request)| now < request.expires_at));
        // Such a call may turn out to need a person in a moment, and must then be in the same request.
        if calls.iter().any(Run::is_being_assessed) {
            return None;
        }
        let latest = self.batches.last();
        // A row that has been decided must not be asked about again, only because it has not been told yet.
        if latest.is_some_and(|batch| !batch.unapplied(calls, now).is_empty()) {
            return None;
        }
        let numbers: BTreeMap<&ApprovalId, usize> =
            latest.iter().flat_map(|batch| &batch.rows).map(|row| &row.request).zip(1..).collect();
        let known: Option<BTreeSet<usize>> =
            requests.iter().map(|(_, request)| numbers.get(&request.id).copied()).collect();
        if let Some(rows) = known {
            return (latest?.waiting != rows).then_some(BatchEvent::Waiting { rows });
        }
        let capabilities = BTreeMap::from_iter(calls.iter().filter_map(|call| {
            Some((call.call_number()?, call.current().planned.capability.as_str()))
        }));
        let rows = requests.iter().map(|(call, request)| BatchRow {
            call: *call,
            request: request.id.clone(),
            expires_at: request.expires_at,
            action: capabilities.get(call).map(|name| ListedAction::new(name, &request.proposal)),
        });
        let reasons = Vec::from_iter(requests.iter().map(|(_, request)| request.reason.as_str()));
        Some(BatchEvent::Requested {
            id: self.id.approval(self.batches.len() + 1),
            rows: rows.collect(),
            reason: reason_for(&reasons),
        })
    }

    fn is_being_assessed(&self) -> bool {
        self.current().phase == Phase::AwaitingAssessment && !self.is_ended_or_blocked()
    }

    /// The key of the counter that all writes on this call's target share, if it names a target.
    pub fn target_counter(&self) -> Option<Key> {
        let write = self.prepared_write(self.current())?;
        write.proposal.facts.target.is_some().then(|| Counter::Writes(write).key())
    }

    /// For the user's and the target's totals of money: the key, the total in `history`, and what this call adds.
    fn money_moved(&self, history: History) -> Option<[(Key, i64, i64); 2]> {
        let write = self.prepared_write(self.current())?;
        let money = write.proposal.facts.amount.as_ref()?;
        Some([
            (Counter::UserTotal(&self.principal, money).key(), history.user_total, money.size()),
            (Counter::TargetTotal(write, money).key(), history.target_total, money.size()),
        ])
    }
}

/// A decision that has yet to be applied to one row's own run.
#[derive(Debug, Clone)]
pub struct UnappliedDecision<'a> {
    pub call: &'a Run,
    pub request: &'a ApprovalRequest,
    decision: &'a BatchDecision,
    /// `None` if the row was declined.
    siblings: Option<Siblings>,
    /// True if the decision approved another row on the same target, which may change this row's facts.
    pub shares_target: bool,
}

impl UnappliedDecision<'_> {
    /// Returns the input for the row's run. `checked_at` is when the facts of a row that shares its target were
    /// found to hold still, if they were.
    pub fn input(&self, checked_at: Option<Timestamp>) -> Input {
        let id = self.request.id.clone();
        let by = self.decision.by.clone();
        let note = self.decision.note.clone();
        let Some(mut siblings) = self.siblings.clone() else {
            return Input::ApproverDecided { id, by, answer: Answer::Decline, note };
        };
        siblings.checked_at = checked_at;
        let chosen =
            self.request.rememberable().filter(|new| self.decision.remember.contains(*new));
        Input::RowApproved { id, by, remember: chosen.cloned().collect(), note, siblings }
    }
}

/// The writes that the approver of one decision was shown: the rows that it approves, and the writes that were made
/// along with the rows before anyone was asked.
#[derive(Clone, Default)]
struct ShownWrites {
    totals: BTreeMap<Key, ShownTotal>,
    /// The number of approved rows on each target.
    approved_on: BTreeMap<Key, usize>,
    /// The targets' counters of declines, for the rows that have been declined.
    declined_on: BTreeSet<Key>,
}

impl ShownWrites {
    /// Adds the money of a write that was judged on `history`.
    fn add_money(&mut self, call: &Run, history: History) {
        for (key, judged_on, amount) in call.money_moved(history).into_iter().flatten() {
            self.totals.entry(key).or_default().add_write(judged_on, amount);
        }
    }

    fn siblings_of(&self, call: &Run, request: &ApprovalRequest, batch: &Batch) -> Siblings {
        let [user_total, target_total] =
            call.money_moved(request.history).map_or([0; 2], |moved| {
                moved.map(|(key, judged_on, amount)| {
                    self.totals.get(&key).map_or(0, |total| total.still_to_come(judged_on, amount))
                })
            });
        let write = call.prepared_write(call.current());
        Siblings {
            batch: batch.id.clone(),
            user_total,
            target_total,
            declined: write
                .is_some_and(|write| self.declined_on.contains(&Counter::Declines(write).key())),
            checked_at: None,
        }
    }

    fn has_several_on_target_of(&self, call: &Run) -> bool {
        let count = call.target_counter().and_then(|target| self.approved_on.get(&target));
        count.is_some_and(|count| *count > 1)
    }
}

impl Batch {
    /// Finds, for each of `calls` that still waits, the first decision that has not reached it. `calls` must
    /// include the script's writes, which are the rows' siblings.
    pub fn unapplied<'a>(&'a self, calls: &'a [Run], now: Timestamp) -> Vec<UnappliedDecision<'a>> {
        let mut shown_for = BTreeMap::new();
        let mut unapplied = Vec::new();
        for call in calls {
            let Some((number, row)) = self.row_of(call) else { continue };
            let request = call
                .open_request()
                .filter(|request| request.id == row.request && now < request.expires_at);
            let Some(request) = request else { continue };
            let found = self.decisions.iter().enumerate().find(|(_, decision)| {
                let mut approvers = request.approvals.iter().map(|approval| &approval.by.principal);
                let is_applied = approvers.any(|approver| *approver == decision.by.principal);
                decision.declined.contains(&number)
                    || (decision.approved.contains(&number) && !is_applied)
            });
            let Some((index, decision)) = found else { continue };
            let shown: &ShownWrites = shown_for
                .entry(index)
                .or_insert_with(|| self.shown_writes(&decision.approved, calls));
            let is_approved = decision.approved.contains(&number);
            unapplied.push(UnappliedDecision {
                call,
                request,
                decision,
                siblings: is_approved.then(|| shown.siblings_of(call, request, self)),
                shares_target: is_approved && shown.has_several_on_target_of(call),
            });
        }
        unapplied
    }

    /// Returns, by row number, what the writes that the script made along with the rows mean for each row, before
    /// any row is sent. `calls` must include the rows and those writes.
    pub fn siblings_so_far(&self, calls: &[Run]) -> BTreeMap<usize, Siblings> {
        let made = self.shown_writes(&BTreeSet::new(), calls);
        let siblings = calls.iter().filter_map(|call| {
            let (number, row) = self.row_of(call)?;
            let request = call.request(&row.request)?;
            let mut shown = made.clone();
            shown.add_money(call, request.history);
            Some((number, shown.siblings_of(call, request, self)))
        });
        siblings.collect()
    }

    /// The row that `call` is, with its number.
    fn row_of(&self, call: &Run) -> Option<(usize, &BatchRow)> {
        let index = self.rows.binary_search_by_key(&call.call_number()?, |row| row.call).ok()?;
        Some((index + 1, self.rows.get(index)?))
    }

    fn shown_writes(&self, approved: &BTreeSet<usize>, calls: &[Run]) -> ShownWrites {
        let rows = calls.iter().filter(|call| self.row_of(call).is_some());
        let began = rows.map(|call| call.started_at).min().unwrap_or(self.requested_at);
        let mut shown = ShownWrites::default();
        for call in calls {
            let step = call.current();
            let Some(write) = call.prepared_write(step) else { continue };
            let history = match self.row_of(call) {
                Some((number, _))
                    if self.decisions.iter().any(|any| any.declined.contains(&number)) =>
                {
                    shown.declined_on.insert(Counter::Declines(write).key());
                    continue;
                }
                Some((number, row)) if approved.contains(&number) => {
                    if let Some(target) = call.target_counter() {
                        *shown.approved_on.entry(target).or_default() += 1;
                    }
                    call.request(&row.request).map(|request| request.history)
                }
                None if step.may_have_effect()
                    && step
                        .ended_at()
                        .is_some_and(|end| (began..=self.requested_at).contains(&end)) =>
                {
                    step.assessed.as_ref().map(|(_, verdict)| verdict.history)
                }
                _ => None,
            };
            if let Some(history) = history {
                shown.add_money(call, history);
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batchs_reason_does_not_repeat_a_reason_that_another_includes() {
        assert_eq!(
            reason_for(&["It is large.", "It is late. It is large.", "It is late.", "It is new."]),
            "4 calls of this script need approval. It is late. It is large. It is new."
        );
    }
}
