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
use super::script::{ScriptEvent, ScriptWait};
use super::siblings::Siblings;
use super::state::{Phase, Run};
use super::status::Status;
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
    if is_requester && by.channel == Channel::Operator {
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

fn reason_for(requests: &[(u32, &ApprovalRequest)]) -> String {
    let mut reasons: Vec<&str> = Vec::new();
    for (_, request) in requests {
        if reasons.len() < MAX_REASONS && !reasons.contains(&request.reason.as_str()) {
            reasons.push(&request.reason);
        }
    }
    match requests.len() {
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
        let rows = requests.iter().map(|(call, request)| BatchRow {
            call: *call,
            request: request.id.clone(),
            expires_at: request.expires_at,
        });
        Some(BatchEvent::Requested {
            id: self.id.approval(self.batches.len() + 1),
            rows: rows.collect(),
            reason: reason_for(&requests),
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

    /// The keys of the user's and the target's totals of money, and what this call adds to each.
    fn money_moved(&self) -> Option<([Key; 2], i64)> {
        let write = self.prepared_write(self.current())?;
        let money = write.proposal.facts.amount.as_ref()?;
        let counters =
            [Counter::UserTotal(&self.principal, money), Counter::TargetTotal(write, money)];
        Some((counters.map(Counter::key), money.size()))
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
}

impl UnappliedDecision<'_> {
    /// Whether another approved row has the same target, and so may change this row's facts.
    pub fn shares_target(&self) -> bool {
        self.siblings.as_ref().is_some_and(|siblings| siblings.may_change_target)
    }

    /// Returns the input for the row's run. `has_current_facts` says whether the facts of a row that
    /// [shares its target](Self::shares_target) still held before any row was let go.
    pub fn input(&self, has_current_facts: bool) -> Input {
        let id = self.request.id.clone();
        let by = self.decision.by.clone();
        let note = self.decision.note.clone();
        let Some(mut siblings) = self.siblings.clone() else {
            return Input::ApproverDecided { id, by, answer: Answer::Decline, note };
        };
        siblings.may_change_target &= has_current_facts;
        let chosen =
            self.request.rememberable().filter(|new| self.decision.remember.contains(*new));
        Input::RowApproved { id, by, remember: chosen.cloned().collect(), note, siblings }
    }
}

impl Batch {
    /// Finds, for each of `calls` that still waits, the first decision that has not reached it. `calls` must
    /// include the script's writes, which are the rows' siblings.
    pub fn unapplied<'a>(&'a self, calls: &'a [Run], now: Timestamp) -> Vec<UnappliedDecision<'a>> {
        let numbers: BTreeMap<u32, usize> = self.rows.iter().map(|row| row.call).zip(1..).collect();
        let row_of = |call: &Run| numbers.get(&call.call_number()?).copied();
        let began =
            calls.iter().filter(|call| row_of(call).is_some()).map(|call| call.started_at).min();

        let mut totals = BTreeMap::<Key, i64>::new();
        let mut approved_on = BTreeMap::<Key, usize>::new();
        let mut declined_on = BTreeSet::<Key>::new();
        for call in calls {
            let step = call.current();
            let row = row_of(call);
            let is_approved = row.is_some_and(|row| self.is_approved(row));
            // A write that had ended before the rows were made is in the totals that they were judged on.
            let went_meanwhile =
                step.may_have_effect() && step.ended_at().is_none_or(|end| Some(end) >= began);
            if let Some((keys, size)) = call.money_moved().filter(|_| is_approved || went_meanwhile)
            {
                for key in keys {
                    let total = totals.entry(key).or_default();
                    *total = total.saturating_add(size);
                }
            }
            if let Some(target) = call.target_counter().filter(|_| is_approved) {
                *approved_on.entry(target).or_default() += 1;
            }
            let is_declined =
                |row| self.decisions.iter().any(|decision| decision.declined.contains(&row));
            if let Some(write) = call.prepared_write(step).filter(|_| row.is_some_and(is_declined))
            {
                declined_on.insert(Counter::Declines(write).key());
            }
        }

        let siblings_of = |call: &Run| {
            let [user_total, target_total] = call.money_moved().map_or([0; 2], |(keys, size)| {
                keys.map(|key| totals.get(&key).map_or(0, |total| total - size).max(0))
            });
            let write = call.prepared_write(call.current());
            let approved = call.target_counter().and_then(|target| approved_on.get(&target));
            Siblings {
                batch: self.id.clone(),
                user_total,
                target_total,
                declined: write
                    .is_some_and(|write| declined_on.contains(&Counter::Declines(write).key())),
                may_change_target: approved.is_some_and(|count| *count > 1),
            }
        };
        let unapplied = calls.iter().filter_map(|call| {
            let row = row_of(call)?;
            let id = &self.row(row)?.request;
            let request = call
                .open_request()
                .filter(|request| request.id == *id && now < request.expires_at)?;
            let decision = self.decisions.iter().find(|decision| {
                let mut approvers = request.approvals.iter().map(|approval| &approval.by.principal);
                let is_applied = approvers.any(|approver| *approver == decision.by.principal);
                decision.declined.contains(&row)
                    || (decision.approved.contains(&row) && !is_applied)
            })?;
            let siblings = decision.approved.contains(&row).then(|| siblings_of(call));
            Some(UnappliedDecision { call, request, decision, siblings })
        });
        unapplied.collect()
    }
}
