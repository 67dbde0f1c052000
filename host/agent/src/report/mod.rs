//! The report on an agent run: its answer, evidence, failures and cost, from its [`Record`] alone.

mod markdown;

use std::collections::BTreeMap;

use purser_core::TokenId;
use serde::Serialize;
use serde_json::Value;

use crate::decide::is_skipped;
use crate::event::{Citation, Escalation, Role, StopReason};
use crate::ledger::Charge;
use crate::record::{Record, Thread};
use crate::{FailureMode, Usd, evidence};

#[derive(Debug, Serialize)]
pub struct Report<'a> {
    pub id: &'a str,
    pub task: &'a str,
    /// `stopped`, `waiting` or `unfinished`.
    pub status: &'static str,
    pub stop_reason: Option<StopReason>,
    pub stop_detail: Option<&'a str>,
    /// The Purser run that the agent waits for, with its status and any request for approval.
    pub waiting: Option<&'a Value>,
    pub answer: Option<&'a str>,
    /// Whether the answer claims that the task is done.
    pub succeeded: Option<bool>,
    /// Whether the last critic (a reviewing agent) accepted the answer.
    pub accepted: Option<bool>,
    pub evidence: Vec<Citation>,
    pub dropped_citations: Vec<Citation>,
    pub failure_modes: Vec<FailureMode>,
    /// For each failure mode, the agent that shows it.
    #[serde(skip)]
    shown_by: Vec<&'a str>,
    pub workers: Vec<Worker<'a>>,
    pub escalations: Vec<Escalated<'a>>,
    pub cost: Cost<'a>,
}

/// An agent that held tools, and all that it did with them.
#[derive(Debug, Serialize)]
pub struct Worker<'a> {
    pub name: &'a str,
    pub task: &'a str,
    /// Absent for a solo agent, which has the user's scopes.
    pub scopes: Option<Vec<&'a str>>,
    /// The worker's access tokens, by which its runs can be found in Purser's journal (event log).
    pub token_ids: &'a [TokenId],
    pub succeeded: Option<bool>,
    pub answer: Option<&'a str>,
    pub cut_short: Option<&'a str>,
    pub tool_calls: usize,
    pub skipped_calls: usize,
    pub steps: Vec<Step<'a>>,
}

#[derive(Debug, Serialize)]
pub struct Step<'a> {
    pub run_id: &'a str,
    pub step: &'a Value,
    pub capability: &'a Value,
    pub status: &'a Value,
    /// Present if the step stands for a script's writes of one capability that came out the same way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// Present only if the worker gave no answer that sums up the result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<&'a Value>,
}

#[derive(Debug, Serialize)]
pub struct Escalated<'a> {
    pub agent: &'a str,
    pub reason: Escalation,
}

#[derive(Debug, Serialize)]
pub struct Cost<'a> {
    pub nanodollars: Usd,
    pub ceiling_nanodollars: Usd,
    pub nanodollars_by_role: BTreeMap<&'static str, Usd>,
    /// The same tokens, at the frontier model's prices.
    pub always_frontier_nanodollars: Usd,
    pub frontier: &'a str,
    pub prices_dated: &'a str,
    pub calls: &'a [Charge],
}

fn worker(thread: &Thread) -> Worker<'_> {
    let (finding, assignment) = (thread.finding.as_ref(), thread.assignment.as_ref());
    let answer = finding.map(|it| it.text.as_str()).filter(|it| !it.is_empty());
    let mut steps = Vec::<Step>::new();
    for (run_id, it) in thread.steps() {
        // A run that was inspected is reported twice.
        let is_same = |step: &Step| {
            step.run_id == run_id
                && *step.step == it["step"]
                && *step.capability == it["capability"]
        };
        if !steps.iter().any(is_same) {
            let result = it.get("result").filter(|_| answer.is_none());
            steps.push(Step {
                run_id,
                step: &it["step"],
                capability: &it["capability"],
                status: &it["status"],
                count: it["count"].as_u64(),
                result,
            });
        }
    }
    let skipped_calls = thread.calls().filter(|(_, result)| is_skipped(result)).count();
    Worker {
        name: &thread.name,
        task: assignment.map_or(&thread.brief, |it| &it.task),
        scopes: assignment.map(|it| it.scopes.iter().map(String::as_str).collect()),
        token_ids: &thread.token_ids,
        succeeded: finding.map(|_| !thread.has_failed()),
        answer,
        cut_short: finding.and_then(|it| it.cut_short.as_deref()),
        tool_calls: thread.calls().count() - skipped_calls,
        skipped_calls,
        steps,
    }
}

impl<'a> Report<'a> {
    pub fn new(record: &'a Record) -> Self {
        let (config, ledger, proposal) = (&record.config, &record.ledger, record.proposals.last());
        let workers = || record.threads.iter().filter(|it| it.role.has_tools());
        let gathered =
            || workers().flat_map(|it| &it.finding).flat_map(|it| it.evidence.clone()).collect();
        let cited = proposal
            .map(|it| it.evidence.clone())
            .filter(|it| !it.is_empty())
            .unwrap_or_else(gathered);
        let (evidence, dropped_citations) = evidence::verify_citations(record, &cited);
        let (failure_modes, shown_by) = record.failure_modes().into_iter().unzip();
        let escalations = record.threads.iter().filter_map(|thread| {
            Some(Escalated {
                agent: &thread.name,
                reason: thread.turns.iter().find_map(|turn| turn.call.escalation)?,
            })
        });
        let mut by_role = BTreeMap::<_, Usd>::new();
        for charge in ledger.charges() {
            let sum = by_role.entry(charge.account).or_default();
            *sum = *sum + charge.cost;
        }
        Self {
            id: &config.id,
            task: &config.task,
            status: match (&record.stop, &record.waiting) {
                (Some(_), _) => "stopped",
                (None, Some(_)) => "waiting",
                (None, None) => "unfinished",
            },
            stop_reason: record.stop.as_ref().map(|(reason, _)| *reason),
            stop_detail: record.stop.as_ref().map(|(_, detail)| detail.as_str()),
            waiting: record.waiting.as_ref(),
            answer: proposal.map(|it| it.text.as_str()).filter(|it| !it.is_empty()),
            succeeded: proposal.map(|it| it.succeeded),
            accepted: record
                .with_role(Role::Critic)
                .last()
                .and_then(|it| Some(it.finding.as_ref()?.succeeded)),
            evidence,
            dropped_citations,
            failure_modes,
            shown_by,
            workers: workers().map(worker).collect(),
            escalations: escalations.collect(),
            cost: Cost {
                nanodollars: ledger.spent(),
                ceiling_nanodollars: ledger.ceiling,
                nanodollars_by_role: by_role,
                always_frontier_nanodollars: ledger.cost_at(&config.frontier.price),
                frontier: &config.frontier.name,
                prices_dated: &config.prices_dated,
                calls: ledger.charges(),
            },
        }
    }
}
