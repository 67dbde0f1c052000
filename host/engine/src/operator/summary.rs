//! Summarises an approval request as plain data. A step's request has one call, and a script's has one for each row.

use purser_core::args::{ReadableArgument, one_line, readable_arguments};
use purser_core::boundary::{Detail, Money, Target};
use purser_core::destination::Destination;
use purser_core::manifest::Risk;
use purser_core::run::{
    ApprovalRequest, CommandError, RequestState, Run, Status, totals_by_currency,
};
use purser_core::{ApprovalId, Digest, Problem, RunId, UserId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BatchView, Operator, Progress};
use crate::error::Error;

const MAX_PURPOSE_CHARS: usize = 100;

/// An approval request, and what has become of it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct RequestSummary {
    pub id: ApprovalId,
    pub run_id: RunId,
    pub user: UserId,
    pub status: RequestState,
    pub reason: String,
    pub is_script: bool,
    /// The calls that a decision would cover, or all of them if none waits.
    pub calls: Vec<CallSummary>,
    pub totals: Vec<Money>,
    /// The request that has replaced this one.
    pub superseded_by: Option<ApprovalId>,
    /// A digest of the calls. A decision on several requests names it, and so covers only what was shown.
    pub seen: Digest,
}

/// One call that a request asks to make.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CallSummary {
    pub run_id: RunId,
    pub capability: String,
    /// What an imported tool says that it does.
    pub purpose: Option<String>,
    pub risk: Risk,
    pub target: Option<Target>,
    pub amount: Option<Money>,
    pub preview: Vec<Detail>,
    pub arguments: Vec<ReadableArgument>,
    pub new_destinations: Vec<Destination>,
    /// An equal write has been made before.
    pub done_before: bool,
    /// A request about the same target was declined in the day before.
    pub declined_before: bool,
    /// The agent had read untrusted content.
    pub tainted: bool,
    /// How many steps of the plan go ahead after this one.
    pub later_steps: usize,
    pub progress: Progress,
    pub status: Status,
    pub error: Option<Problem>,
}

/// A request as it is loaded from the journal.
pub(super) enum Loaded {
    Step(Box<Run>, Box<ApprovalRequest>),
    Script(Box<BatchView>),
}

impl Operator {
    /// Returns the first sentence of an imported tool's summary. The name of such a tool often says little.
    pub fn purpose_of(&self, capability: &str) -> Option<String> {
        let catalog = self.context.connectors.catalog(&self.authority.principal.tenant);
        let declared = &catalog.get(capability)?.1.declared;
        let sentence = declared.summary.split(". ").next()?.trim_end_matches('.');
        let is_shown = declared.binding.is_some() && !sentence.is_empty();
        is_shown.then(|| one_line(sentence, MAX_PURPOSE_CHARS))
    }

    /// Lays out a call's arguments, with their descriptions from the current catalogue.
    pub fn arguments_of(&self, capability: &str, args: &Value) -> Vec<ReadableArgument> {
        let catalog = self.context.connectors.catalog(&self.authority.principal.tenant);
        match catalog.get(capability) {
            Some(found) => readable_arguments(args, Some(&found.1.declared.args_schema)),
            None => readable_arguments(args, None),
        }
    }

    pub async fn request_summary(&self, id: &ApprovalId) -> Result<RequestSummary, Error> {
        let loaded = self.load_request(id).await?;
        self.summarise(&loaded).await
    }

    pub(super) async fn load_request(&self, id: &ApprovalId) -> Result<Loaded, Error> {
        let run = self.run_of(id).await?;
        if let Some(request) = run.request(id).cloned() {
            return Ok(Loaded::Step(Box::new(run), Box::new(request)));
        }
        let view = self.batch(id).await?.ok_or(CommandError::NoSuchRequest)?;
        Ok(Loaded::Script(Box::new(view)))
    }

    pub(super) async fn summarise(&self, loaded: &Loaded) -> Result<RequestSummary, Error> {
        match loaded {
            Loaded::Step(run, request) => {
                let has_expired = request.state == RequestState::Waiting
                    && self.context.clock.now() >= request.expires_at;
                Ok(RequestSummary {
                    id: request.id.clone(),
                    run_id: run.id.clone(),
                    user: run.principal.user.clone(),
                    status: if has_expired { RequestState::Expired } else { request.state },
                    reason: request.reason.clone(),
                    is_script: false,
                    calls: vec![self.call_summary(run, request).await?],
                    totals: totals_by_currency(&request.proposal.facts.amount),
                    superseded_by: run.replacement_of(request).map(|found| found.new.id.clone()),
                    seen: request.binding,
                })
            }
            Loaded::Script(view) => {
                let rows = Vec::from_iter(view.main_rows());
                let mut calls = Vec::new();
                for row in rows {
                    let call = self.call_summary(&row.call, &row.request).await?;
                    calls.push(CallSummary { status: view.status_of(row), ..call });
                }
                Ok(RequestSummary {
                    id: view.batch.id.clone(),
                    run_id: view.script.id.clone(),
                    user: view.script.principal.user.clone(),
                    status: view.state,
                    reason: view.batch.reason.clone(),
                    is_script: true,
                    calls,
                    totals: view.totals(),
                    superseded_by: view.successor().map(|next| next.id.clone()),
                    seen: view.seen(),
                })
            }
        }
    }

    pub(super) async fn call_summary(
        &self,
        run: &Run,
        request: &ApprovalRequest,
    ) -> Result<CallSummary, Error> {
        let step = run.step(request.step).ok_or(CommandError::NoSuchRequest)?;
        let capability = &step.planned.capability;
        let facts = &request.proposal.facts;
        let progress = self.progress(run, request).await?;
        let reported = self.report(run).steps.into_iter().find(|found| found.step == step.number);
        Ok(CallSummary {
            run_id: run.id.clone(),
            capability: capability.clone(),
            purpose: self.purpose_of(capability),
            risk: request.proposal.risk,
            target: facts.target.clone(),
            amount: facts.amount.clone(),
            preview: facts.preview.clone(),
            arguments: self.arguments_of(capability, request.proposal.args.as_value()),
            new_destinations: request.new_destinations.iter().cloned().collect(),
            done_before: request.earlier.is_some(),
            declined_before: request.history.declined,
            tainted: request.history.tainted,
            later_steps: run.steps().len().saturating_sub(step.number),
            progress,
            status: step.status(),
            error: reported.and_then(|reported| reported.error),
        })
    }
}
