//! The report of a dry run, which predicts the status of a plan and of each step without sending any write.
//! It never quotes untrusted content (third-party text, which may hold a prompt injection).

use purser_core::catalog::Catalog;
use purser_core::plan::PlannedStep;
use purser_core::run::{Run, Status, StepReport};
use purser_core::{Problem, RunId};
use serde::Serialize;
use serde_json::Value;

use crate::assess::Decision;

/// Replaces the message of an error that may contain untrusted content.
pub(super) const WITHHELD_MESSAGE: &str = "The cause may quote untrusted content, and is left out.";

#[derive(Debug, Serialize)]
pub struct DryRunReport {
    /// The status that the run would have. Absent if a dry run cannot know it.
    #[serde(skip_serializing_if = "Option::is_none", rename = "would_be")]
    pub status: Option<Status>,
    pub steps: Vec<DryRunStep>,
    /// The run that the same plan started earlier, if `execute` would return it instead of starting one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_as: Option<RunId>,
}

impl DryRunReport {
    pub(super) fn from_earlier_run(run: &Run) -> Self {
        let steps =
            run.steps().iter().zip(run.report_without_results().steps).map(|(step, reported)| {
                DryRunStep::without_status(step.number, &step.planned, None)
                    .with_status(reported.status, safe_error(reported))
            });
        Self { status: Some(run.status()), steps: steps.collect(), same_as: Some(run.id.clone()) }
    }

    /// Combines steps that were each assessed as if the run would reach them. `plan_error_status` is the
    /// status of the first step that failed validation, if any did.
    pub(super) fn from_steps(
        mut steps: Vec<DryRunStep>,
        plan_error_status: Option<Status>,
        catalog: &Catalog,
    ) -> Self {
        let mut is_stopped = plan_error_status.is_some();
        let first_unsuccessful = steps
            .iter()
            .map(|step| step.status)
            .find(|status| !status.is_some_and(Status::is_success));
        let last_status = plan_error_status.or(first_unsuccessful.unwrap_or(Some(Status::Done)));
        for step in &mut steps {
            if step.status.is_some_and(Status::is_error) {
                is_stopped = true;
            } else if is_stopped {
                step.status = Some(Status::Cancelled);
            }
        }
        let is_write = |step: &&DryRunStep| {
            catalog
                .get(&step.capability)
                .is_some_and(|(_, capability)| capability.declared.risk.is_write())
        };
        let writes = steps.iter().filter(is_write).filter_map(|step| step.status);
        let status = last_status.map(|last_status| Status::for_run(last_status, writes));
        Self { status, steps, same_as: None }
    }
}

#[derive(Debug, Serialize)]
pub struct DryRunStep {
    pub step: usize,
    pub capability: String,
    /// Policy's decision. Absent if policy was not evaluated, as for a step with invalid arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    /// The status that the step would have, provided that the upstream does not refuse it.
    #[serde(skip_serializing_if = "Option::is_none", rename = "would_be")]
    pub status: Option<Status>,
    /// The arguments, with references resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// The optional arguments that were null or "", and so would not be sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

impl DryRunStep {
    pub(super) fn without_status(
        step: usize,
        planned: &PlannedStep,
        reason: Option<String>,
    ) -> Self {
        let capability = planned.capability.chars().take(200).collect();
        Self {
            step,
            capability,
            decision: None,
            status: None,
            args: None,
            ignored_args: planned.ignored.clone(),
            reason,
            error: None,
        }
    }

    pub(super) fn with_status(self, status: Status, error: Option<Problem>) -> Self {
        let decision = if status == Status::Denied { Some(Decision::Deny) } else { self.decision };
        Self { decision, status: Some(status), error, ..self }
    }
}

/// Returns a step's error, without its message if that may contain untrusted content.
pub(super) fn safe_error(step: StepReport) -> Option<Problem> {
    let error = step.error?;
    Some(if step.untrusted.is_empty() { error } else { Problem::new(error.code, WITHHELD_MESSAGE) })
}
