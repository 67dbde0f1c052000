//! The rules of deduplication: what an earlier, equal write means for a step, and what the step records for
//! later ones. A deduplication key is declared (made of the effect fields, the arguments that the connector
//! says define the write) or else assumed (made of all arguments). `repeat_of` marks a deliberate repeat.

use std::time::Duration;

use serde_json::Value;

use super::dedup::{Completion, DedupKey, DedupOwner, DedupRecord, OriginalWrite, RESEND_WINDOW};
use super::event::{Baseline, Proposal};
use super::input::{DedupOutcome, StaleReason};
use super::state::{Phase, Run, Step};
use super::status::Status;
use super::write_count::WriteCount;
use crate::args::canonical;
use crate::plan::{self, PlanError};
use crate::{Digest, RepeatHandle, RunId, Timestamp};

/// The state that Purser has read, besides the deduplication record, to judge an equal write.
#[derive(Debug, Clone, Copy, Default)]
pub struct DedupContext<'a> {
    /// The account that the connector points at now.
    pub account: Option<Digest>,
    /// The connector's current write count. `None` if its writes are not counted.
    pub writes: Option<WriteCount>,
    /// The run that [`Run::resent_run`] names, as it stood when `writes` was read.
    pub resent_run: Option<&'a Run>,
}

impl DedupContext<'_> {
    pub fn baseline(&self) -> Baseline {
        Baseline { account: self.account, writes: self.writes.map(WriteCount::finished) }
    }

    /// Returns why an earlier write's result may be out of date, if it may. When a whole plan is
    /// sent again, the first run's own later writes do not count.
    fn stale_reason_for(&self, completion: &Completion, dedup: DedupKey) -> Option<StaleReason> {
        if completion.account.zip(self.account).is_some_and(|(then, now)| then != now) {
            return Some(StaleReason::OtherAccount);
        }
        let own = self.resent_run.map(|run| run.writes_after(completion.step)).unwrap_or_default();
        let expected = completion.writes.map(|writes| WriteCount(writes) + own);
        let is_unchanged = expected.is_some() && expected == self.writes;
        (dedup.can_go_stale() && !is_unchanged).then_some(StaleReason::WrittenSince)
    }
}

impl Completion {
    fn handle(&self) -> RepeatHandle {
        self.run.repeat_handle(self.step)
    }

    /// The arguments of `proposal` that this write did not have, or had with another value.
    fn differing_args(&self, proposal: &Proposal) -> Vec<String> {
        let Some(earlier) = &self.args else { return Vec::new() };
        let differing =
            proposal.arg_digests().filter(|(name, digest)| earlier.get(name) != Some(digest));
        differing.map(|(name, _)| name).collect()
    }
}

impl Proposal {
    /// An effect field counts by its canonical value, so an alias of an id is no difference.
    fn arg_digests(&self) -> impl Iterator<Item = (String, Digest)> {
        self.args.as_value().as_object().into_iter().flatten().map(|(name, given)| {
            let value = self.facts.effect.get(name).unwrap_or(given);
            (name.clone(), Digest::of_json(canonical(value)))
        })
    }
}

impl Step {
    /// Whether the step asks for a second effect that only an approver can allow.
    pub fn is_repeat(&self, proposal: &Proposal) -> bool {
        let is_assumed = proposal.dedup.is_some_and(|dedup| dedup.assumed);
        let needs_approver = !is_assumed || proposal.risk.is_costly_to_repeat();
        let has_handle = self.planned.repeat_of.is_some() && proposal.risk.is_write();
        self.planned.repeat || (has_handle && needs_approver)
    }
}

impl Run {
    /// The plan's fingerprint, if it has more than one step.
    fn multi_step_fingerprint(&self) -> Option<Digest> {
        let planned = self.steps().iter().map(|step| &step.planned);
        (self.steps().len() > 1).then(|| plan::fingerprint(planned))
    }

    fn has_same_plan_as(&self, completion: &Completion) -> bool {
        completion.plan.is_some() && completion.plan == self.multi_step_fingerprint()
    }

    /// The other run that made the latest equal write, if this plan may be a re-send of its plan.
    pub fn resent_run<'a>(&self, dedup_record: &'a DedupRecord) -> Option<&'a RunId> {
        let completion = dedup_record
            .latest()
            .filter(|completion| completion.run != self.id && completion.plan.is_some())?;
        (self.steps().len() > 1).then_some(&completion.run)
    }

    /// Whether the current step is part of a re-send of `earlier`: of its whole plan, or of all its
    /// steps that had an effect, as when a plan that failed half-way is corrected and sent again.
    fn resends(&self, earlier: &Self) -> bool {
        let has_acted = |step: &Step| step.write_count() != WriteCount::default();
        let acted = earlier.steps().iter().rposition(has_acted).map_or(0, |index| index + 1);
        let is_same = |(ours, theirs): (&Step, &Step)| {
            ours.planned.capability == theirs.planned.capability
                && canonical(&ours.planned.args) == canonical(&theirs.planned.args)
                && ours.references().is_empty()
        };
        self.multi_step_fingerprint() == earlier.multi_step_fingerprint()
            || ((self.current().number..=self.steps().len()).contains(&acted)
                && self.steps().iter().zip(earlier.steps()).take(acted).all(is_same))
    }

    /// Whether the plan has a write with another key between `step` and the current step.
    pub fn has_other_write_after(&self, step: usize, dedup: DedupKey) -> bool {
        let mut between = self.steps().iter().take(self.current().number - 1).skip(step);
        between.any(|step| {
            let other = step.assessed.as_ref().and_then(|(proposal, _)| proposal.dedup);
            other.is_some_and(|other| other.key != dedup.key)
        })
    }

    /// Decides what the record under the current step's deduplication key means for the step.
    pub fn dedup_outcome(
        &self,
        proposal: &Proposal,
        dedup_record: &DedupRecord,
        dedup_context: DedupContext,
    ) -> DedupOutcome {
        let holds = |dedup: &DedupKey| {
            self.current().reserved.as_ref().is_some_and(|(own, _)| own.key == dedup.key)
        };
        let Some(dedup) = proposal.dedup.filter(|dedup| !holds(dedup)) else {
            return DedupOutcome::None;
        };
        let resent_run = dedup_context.resent_run.filter(|earlier| self.resends(earlier));
        let ended = self.ended_outcome(
            proposal,
            dedup,
            dedup_record,
            DedupContext { resent_run, ..dedup_context },
        );
        match ended {
            // Under a declared key the effect exists, whatever becomes of a repetition of it.
            Some(dedup_outcome) if !dedup.can_go_stale() && dedup_outcome.replaces_send() => {
                dedup_outcome
            }
            _ => self
                .unfinished_or_declined_outcome(proposal, dedup_record)
                .or(ended)
                .unwrap_or_default(),
        }
    }

    /// Like [`Self::dedup_outcome`], for a step that has been waiting for an equal write. It uses the
    /// record alone, because preparing the step again could fail as a result of that write.
    pub fn dedup_outcome_after_wait(&self, dedup_record: &DedupRecord) -> DedupOutcome {
        let step = self.current();
        let (Phase::AwaitingEqualWrite(dedup, leader), Some((proposal, _))) =
            (&step.phase, &step.assessed)
        else {
            return DedupOutcome::None;
        };
        let dedup_context =
            DedupContext { account: step.baseline.account, ..DedupContext::default() };
        if !dedup.can_go_stale() {
            let dedup_outcome = self.dedup_outcome(proposal, dedup_record, dedup_context);
            return if dedup_outcome.replaces_send() { dedup_outcome } else { DedupOutcome::None };
        }
        let joined = dedup_record.earlier(&self.principal.user).filter(|(completion, _)| {
            (&completion.run, completion.step) == (&leader.run, leader.step)
                && !completion.is_hidden_from(&self.principal.user)
                && dedup_context.stale_reason_for(completion, *dedup)
                    != Some(StaleReason::OtherAccount)
                && step.planned.repeat_of != Some(completion.handle())
                && (completion.repeat || !step.is_repeat(proposal))
        });
        let joined = joined.map(|(completion, earlier)| {
            DedupOutcome::Duplicate(OriginalWrite {
                differing_args: completion.differing_args(proposal),
                ..earlier
            })
        });
        joined
            .or_else(|| self.unfinished_or_declined_outcome(proposal, dedup_record))
            .unwrap_or_default()
    }

    /// The outcome of deduplication if an equal write is under way or was declined.
    fn unfinished_or_declined_outcome(
        &self,
        proposal: &Proposal,
        dedup_record: &DedupRecord,
    ) -> Option<DedupOutcome> {
        // After a decline, a deliberate repeat may ask once more. A declined repeat is final.
        let is_declined = dedup_record.declined.as_ref().is_some_and(|completion| {
            self.submitted_at() < completion.until
                && (completion.repeat || !self.current().is_repeat(proposal))
        });
        dedup_record
            .open
            .clone()
            .map(DedupOutcome::Unfinished)
            .or(is_declined.then_some(DedupOutcome::Declined))
    }

    /// The outcome of deduplication if an equal write has ended and stops this one.
    fn ended_outcome(
        &self,
        proposal: &Proposal,
        dedup: DedupKey,
        dedup_record: &DedupRecord,
        dedup_context: DedupContext,
    ) -> Option<DedupOutcome> {
        let step = self.current();
        let (completion, mut earlier) = dedup_record.earlier(&self.principal.user)?;
        earlier.differing_args = completion.differing_args(proposal);
        let mut stale_reason = dedup_context.stale_reason_for(completion, dedup);
        if completion.is_hidden_from(&self.principal.user) {
            stale_reason = Some(StaleReason::OtherUser);
        }
        // A record that names no step is treated as the first step of its run.
        let operation = completion.run.operation_with(completion.step.max(1), Some(dedup.key));
        if proposal.facts.reports_undone(&operation) {
            earlier.output = Value::Null.into();
            stale_reason = Some(StaleReason::Undone);
        }
        // The window is compared with the run's start and not with the present. A re-send that has waited
        // long, for an approval or for Purser to restart, is thus still a re-send.
        let is_in_window = self.submitted_at() < completion.until;
        let blocks_send = match &step.planned.repeat_of {
            Some(handle) if *handle == completion.handle() => false,
            // A handle works once, so this step is not sent.
            Some(handle) => {
                if !is_in_window && completion.repeat_of.as_ref() != Some(handle) {
                    stale_reason = Some(StaleReason::StaleHandle);
                }
                true
            }
            // The record is of an earlier step of this plan, and a later write may have undone that step.
            None if dedup.assumed
                && (self.has_same_plan_as(completion) || dedup_context.resent_run.is_some())
                && self.has_other_write_after(completion.step, dedup) =>
            {
                false
            }
            // The same holds for an earlier call of this script.
            None if dedup.assumed
                && self
                    .call_of
                    .as_ref()
                    .is_some_and(|call| call.has_other_write_after(completion)) =>
            {
                false
            }
            None if step.is_repeat(proposal) => {
                completion.repeat && self.submitted_at() < completion.at + RESEND_WINDOW
            }
            // An idempotent write normally runs again. In a re-sent plan it does not, because that
            // would make the plan's other writes look out of date.
            None if dedup.idempotent => {
                let writes = |run: &Run| run.steps().iter().filter(|step| step.is_write()).count();
                dedup_context.resent_run.is_some_and(|run| writes(run) > 1)
                    && is_in_window
                    && stale_reason.is_none()
                    && earlier.tool_error.is_none()
            }
            None => is_in_window,
        };
        blocks_send.then_some(match stale_reason {
            Some(stale_reason) => DedupOutcome::PossibleDuplicate(earlier, stale_reason),
            None => DedupOutcome::Duplicate(earlier),
        })
    }

    /// A re-sent plan with references only reports its first run, which is `self`. That report
    /// would be untrue if the write in `step` may have been undone since. Returns the error that
    /// refuses the plan in that case.
    pub fn stale_result_error(
        &self,
        step: &Step,
        dedup_context: DedupContext,
    ) -> Option<PlanError> {
        let dedup = step.assessed.as_ref()?.0.dedup.filter(|_| step.status() == Status::Done)?;
        let completion = self.completion(step, dedup, self.finished_at()?);
        let stale_reason = DedupContext { resent_run: Some(self), ..dedup_context }
            .stale_reason_for(&completion, dedup)?;
        let plan_error = PlanError::new(step.number, Status::Failed, stale_reason.refusal());
        Some(PlanError {
            repeat_of: Some(completion.handle()),
            first_run: Some(self.id.clone()),
            ..plan_error
        })
    }

    /// The deduplication records that a step's state implies, in the order in which to write them.
    pub(super) fn dedup_records(&self, step: &Step) -> Vec<(DedupKey, DedupRecord)> {
        let own = step.reserved.iter().map(|(dedup, before)| {
            let completion = |at: &Timestamp| self.completion(step, *dedup, *at);
            let dedup_record = match &step.phase {
                Phase::Ended { status: Status::Done, at, .. } => {
                    let output = step.output.clone().unwrap_or_else(|| Value::Null.into());
                    DedupRecord { done: Some((completion(at), output)), ..DedupRecord::default() }
                }
                Phase::Ended { status: Status::Uncertain, error: Some(error), at } => DedupRecord {
                    done: before.done.clone(),
                    tool_error: Some((completion(at), error.clone())),
                    ..DedupRecord::default()
                },
                Phase::Ended { status: Status::Declined, at, .. } => {
                    DedupRecord { declined: Some(completion(at)), ..before.clone() }
                }
                Phase::Ended { .. } => before.clone(),
                _ => {
                    let owner = DedupOwner {
                        run: self.id.clone(),
                        step: step.number,
                        user: self.principal.user.clone(),
                        status: step.status(),
                        approval: self.notice(step),
                    };
                    DedupRecord { open: Some(owner), ..before.clone() }
                }
            };
            (*dedup, dedup_record)
        });
        step.released_keys.iter().cloned().chain(own).collect()
    }

    fn completion(&self, step: &Step, dedup: DedupKey, at: Timestamp) -> Completion {
        let declared = step.assessed.as_ref().filter(|_| !dedup.assumed);
        Completion {
            run: self.id.clone(),
            step: step.number,
            user: self.principal.user.clone(),
            repeat: step.assessed.as_ref().is_some_and(|(proposal, _)| step.is_repeat(proposal)),
            at,
            until: at + Duration::from_secs(dedup.window_secs),
            repeat_of: step.planned.repeat_of.clone(),
            plan: self.multi_step_fingerprint(),
            account: step.baseline.account,
            per_user: dedup.per_user,
            writes: step.baseline.writes.map(|before| before + step.write_count().finished()),
            args: declared.map(|(proposal, _)| proposal.arg_digests().collect()),
        }
    }
}
