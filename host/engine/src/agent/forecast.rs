//! The report of a dry run: the status that the run and each step would have.

use purser_core::catalog::Catalog;
use purser_core::plan::PlannedStep;
use purser_core::run::{Run, Status, StepReport};
use purser_core::{Problem, RunId};
use serde::Serialize;
use serde_json::Value;

use crate::assess::Decision;

/// Replaces the message of an error that may contain untrusted content.
pub(super) const WITHHELD: &str = "The cause may quote untrusted content, and is left out.";

#[derive(Debug, Serialize)]
pub struct Forecast {
    /// The run's status. Absent if a dry run cannot know it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_be: Option<Status>,
    pub steps: Vec<StepForecast>,
    /// Present if executing the plan would only report this earlier run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_as: Option<RunId>,
}

impl Forecast {
    pub(super) fn of_earlier(run: &Run) -> Self {
        let steps = run.steps().iter().zip(run.report(|_| false).steps).map(|(step, shown)| {
            StepForecast::unknown(step.number, &step.planned, None)
                .with_status(shown.status, error_of(shown))
        });
        Self { would_be: Some(run.status()), steps: steps.collect(), same_as: Some(run.id.clone()) }
    }

    /// Combines steps that were each assessed as if the run would reach them. `refusal` is the status of
    /// the plan's first error, if it has one.
    pub(super) fn of(
        mut steps: Vec<StepForecast>,
        refusal: Option<Status>,
        catalog: &Catalog,
    ) -> Self {
        let mut is_stopped = refusal.is_some();
        let first_unsuccessful = steps
            .iter()
            .map(|step| step.would_be)
            .find(|status| !status.is_some_and(Status::is_success));
        let reached = refusal.or(first_unsuccessful.unwrap_or(Some(Status::Done)));
        for step in &mut steps {
            if step.would_be.is_some_and(Status::is_error) {
                is_stopped = true;
            } else if is_stopped {
                step.would_be = Some(Status::Cancelled);
            }
        }
        let is_write = |step: &&StepForecast| {
            catalog
                .get(&step.capability)
                .is_some_and(|(_, capability)| capability.declared.risk.is_write())
        };
        let writes = steps.iter().filter(is_write).filter_map(|step| step.would_be);
        let would_be = reached.map(|reached| Status::of_run(reached, writes));
        Self { would_be, steps, same_as: None }
    }
}

#[derive(Debug, Serialize)]
pub struct StepForecast {
    pub step: usize,
    pub capability: String,
    /// Absent if the step does not get as far as policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    /// The step's status, provided that the upstream does not refuse it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_be: Option<Status>,
    /// The arguments, with references resolved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// The arguments that were given blank, and would not be sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored_args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Problem>,
}

impl StepForecast {
    pub(super) fn unknown(step: usize, planned: &PlannedStep, reason: Option<String>) -> Self {
        let capability = planned.capability.chars().take(200).collect();
        Self {
            step,
            capability,
            decision: None,
            would_be: None,
            args: None,
            ignored_args: planned.ignored.clone(),
            reason,
            error: None,
        }
    }

    pub(super) fn with_status(self, status: Status, error: Option<Problem>) -> Self {
        let decision = if status == Status::Denied { Some(Decision::Deny) } else { self.decision };
        Self { decision, would_be: Some(status), error, ..self }
    }
}

/// Returns a step's error, without its message if that may contain untrusted content.
pub(super) fn error_of(step: StepReport) -> Option<Problem> {
    let error = step.error?;
    Some(if step.untrusted.is_empty() { error } else { Problem::new(error.code, WITHHELD) })
}
