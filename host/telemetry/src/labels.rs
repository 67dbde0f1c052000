//! Reduces a run to the label values that spans, metrics and logs may contain. A connector call is an
//! attempt, a prepare (which previews a step) or a reconcile (which looks up a step's outcome).

use purser_core::Problem;
use purser_core::boundary::{Finding, Outcome, Refusal};
use purser_core::catalog::connector_of;
use purser_core::run::{Channel, Event, PolicyDecision, Run, SCRIPT, Status};
use purser_ports::{SearchStats, Work};

/// The error codes of Purser and the SDK. Any other code is reported as `_OTHER`, because a
/// connector chooses its own codes, and one may contain text from an upstream or a customer.
const KNOWN_CODES: &[&str] = &[
    "ambiguous_reference",
    "approval_budget_exhausted",
    "approval_expired",
    "bad_reference",
    "call_budget_exhausted",
    "cancelled",
    "commit_failed",
    "connector_busy",
    "connector_error",
    "connector_loading",
    "connector_memory",
    "connector_timeout",
    "connector_trap",
    "connector_unavailable",
    "credential_expired",
    "credential_unusable",
    "declined",
    "did_not_happen",
    "invalid_arguments",
    "method_denied",
    "migration_failed",
    "missing_scope",
    "not_found",
    "origin_not_granted",
    "outcome_unknown",
    "policy_changed",
    "policy_denied",
    "policy_error",
    "private_address",
    "rate_limited",
    "read_only",
    "response_lost",
    "response_too_large",
    "response_withheld",
    "row_budget_exhausted",
    "settings_changed",
    "standing_approval_ended",
    "timeout",
    "token_endpoint_unavailable",
    "token_revoked",
    "too_many_requests",
    "unknown_capability",
    "unknown_user",
    "vendor_unreachable",
];

// The values of each counter's labels, so that every series can start at zero.
pub(crate) const DECISIONS: [&str; 4] = ["allow", "approved", "ask", "deny"];
pub(crate) const APPROVAL_OUTCOMES: [&str; 5] =
    ["requested", "approved", "confirmed", "declined", "expired"];
pub(crate) const ATTEMPT_OUTCOMES: [&str; 5] = ["done", "rejected", "retry", "pending", "unknown"];
pub(crate) const SEARCHES: [&str; 2] = ["hybrid", "lexical"];
pub(crate) const BUDGET_REFUSALS: [&str; 2] = ["journal_budget_exhausted", "rate_budget_exhausted"];
pub(crate) const TOKEN_REFUSALS: [&str; 6] = [
    "invalid_token",
    "token_expired",
    "token_revoked",
    "unknown_token",
    "unknown_user",
    "wrong_audience",
];
pub(crate) const AGENT_STOPS: [&str; 4] = ["done", "step_cap", "cost_cap", "model_unavailable"];
pub(crate) const AGENT_ROLES: [&str; 4] = ["solo", "supervisor", "worker", "critic"];

pub(crate) fn code(problem: &Problem) -> &'static str {
    KNOWN_CODES.iter().find(|known| **known == problem.code).unwrap_or(&"_OTHER")
}

pub(crate) fn capability(run: &Run, step: usize) -> Option<&str> {
    if run.script.is_some() { Some(SCRIPT) } else { run.step(step)?.planned.known_name() }
}

pub(crate) fn connector(run: &Run, step: usize) -> &str {
    capability(run, step).map_or("", connector_of)
}

pub(crate) fn decision(ruling: &PolicyDecision) -> &'static str {
    match ruling {
        PolicyDecision::Allow => "allow",
        PolicyDecision::Ask { satisfied: true, .. } => "approved",
        PolicyDecision::Ask { .. } => "ask",
        PolicyDecision::Deny(_) => "deny",
    }
}

/// Returns the outcome label of a policy check or connector call, and its error if it had one.
pub(crate) fn outcome(work: Work<'_>) -> (&'static str, Option<&Problem>) {
    match work {
        Work::Policy(verdict) => (decision(&verdict.ruling), None),
        Work::Prepare(None) | Work::Attempt(_, Outcome::Done(_)) => ("done", None),
        Work::Reconcile(Finding::Found(_)) => ("found", None),
        Work::Reconcile(Finding::Absent) => ("absent", None),
        Work::Attempt(_, Outcome::Pending(_)) | Work::Reconcile(Finding::Pending(_)) => {
            ("pending", None)
        }
        Work::Prepare(Some(Refusal::Rejected(problem)))
        | Work::Attempt(_, Outcome::Rejected(problem))
        | Work::Reconcile(Finding::Rejected(problem)) => ("rejected", Some(problem)),
        Work::Prepare(Some(Refusal::Retry(delay)))
        | Work::Attempt(_, Outcome::Retry(delay))
        | Work::Reconcile(Finding::Retry(delay)) => ("retry", Some(&delay.cause)),
        Work::Attempt(_, Outcome::Unknown(problem))
        | Work::Reconcile(Finding::Unknown(problem)) => ("unknown", Some(problem)),
    }
}

/// Returns the outcome label of an event about an approval request, and the user who caused it.
pub(crate) fn approval(event: &Event) -> Option<(&'static str, Option<&str>)> {
    Some(match event {
        Event::ApprovalRequested { .. } => ("requested", None),
        Event::Approved(grant) => {
            let what = if grant.by.channel == Channel::InBand { "confirmed" } else { "approved" };
            (what, Some(grant.by.principal.user.as_str()))
        }
        Event::Declined { by, .. } => ("declined", Some(by.principal.user.as_str())),
        Event::Ended { status: Status::Expired, .. } => ("expired", None),
        _ => return None,
    })
}

pub(crate) fn search(search: SearchStats) -> &'static str {
    if search.is_hybrid { "hybrid" } else { "lexical" }
}
