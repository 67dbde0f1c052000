//! Replays a recorded run with the current state machine and the current rules, and reports what differs. It
//! calls no connector. The records come from the journal (the event log).

mod diff;

use std::collections::BTreeSet;

use purser_core::run::{
    Assessment, Event, Input, PendingRun, PolicyDecision, Run, Status, Verdict, decide,
    replay_entries,
};
use purser_core::token::{Audience, Token};
use purser_core::{Digest, RoleName, RunId, excerpt};
use purser_ports::{Store, StoreError};
use serde::Serialize;

pub use self::diff::{ChangedSteps, DraftReplay, NotReplayed, PolicyDiff};
use crate::error::Error;
use crate::rules::Rules;
use crate::stored;

const CALLS_PER_PAGE: usize = 200;

#[derive(Debug, Serialize)]
pub struct Replay {
    pub run_id: RunId,
    pub verdict: Conclusion,
    /// Absent if the journal cannot be trusted.
    pub status: Option<Status>,
    pub findings: Vec<Difference>,
}

/// A replay's overall result, from the least serious to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Identical,
    /// The policy, a role or a component has changed since.
    Drift,
    /// The records are genuine, and this version's state machine decides otherwise.
    Diverged,
    Tampered,
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    /// `policy`, `role`, `component`, `decision`, `state_machine` or `journal`.
    pub kind: &'static str,
    pub step: Option<usize>,
    pub detail: String,
}

impl Replay {
    /// Whether every recorded decision would be made again.
    pub fn holds(&self) -> bool {
        let is_benign = |found: &Difference| matches!(found.kind, "policy" | "role" | "component");
        self.findings.iter().all(is_benign)
    }
}

/// Replays one run. `component_of` returns the digest of the component that currently serves a capability
/// for the run's tenant. A script's calls are replayed as its steps, and its source is not run.
pub async fn replay(
    store: &dyn Store,
    rules: &Rules,
    id: &RunId,
    component_of: impl Fn(&Run, &str) -> Option<Digest>,
) -> Result<Replay, Error> {
    let mut whole = replay_run(store, rules, id, &component_of).await?;
    let mut last = 0;
    loop {
        let calls = stored::call_summaries(store, id, last, CALLS_PER_PAGE).await?;
        if calls.is_empty() {
            return Ok(whole);
        }
        for call in calls {
            last = call.run_id.script_call().map_or(last, |(_, number)| number);
            let part = replay_run(store, rules, &call.run_id, &component_of).await?;
            whole.verdict = whole.verdict.max(part.verdict);
            for found in part.findings {
                let is_about_call = !matches!(found.kind, "policy" | "role");
                let found = Difference { step: is_about_call.then_some(last as usize), ..found };
                if !whole.findings.contains(&found) {
                    whole.findings.push(found);
                }
            }
        }
    }
}

async fn replay_run(
    store: &dyn Store,
    rules: &Rules,
    id: &RunId,
    component_of: &impl Fn(&Run, &str) -> Option<Digest>,
) -> Result<Replay, Error> {
    let unreplayable = |verdict, kind, detail| {
        let findings = vec![Difference { kind, step: None, detail }];
        Ok(Replay { run_id: id.clone(), verdict, status: None, findings })
    };
    let entries = match store.records(id).await {
        Ok(records) if records.is_empty() => return Err(Error::NoSuchRun),
        Err(StoreError::Damaged(detail)) => {
            return unreplayable(Conclusion::Tampered, "journal", detail);
        }
        records => PendingRun::parse_journal_records(&records?)?,
    };
    let mut findings = Vec::new();
    let mut note = |kind, step, detail| {
        let found = Difference { kind, step, detail };
        if !findings.contains(&found) {
            findings.push(found);
        }
    };
    let replayed = replay_entries(id.clone(), &entries, |run, recorded| {
        let step = run.current();
        let used = recorded.proposal.component;
        let policy = rules.policies.for_tenant(&run.principal.tenant).digest();
        if recorded.verdict.policy != policy {
            let was = recorded.verdict.policy;
            note("policy", None, format!("the policy was {was:.12}, and is now {policy:.12}"));
        }
        let current = component_of(run, &step.planned.capability);
        if current != Some(used) {
            let current = current.map_or("gone".into(), |digest| format!("{digest:.12}"));
            let detail = format!("the component was {used:.12}, and is now {current}");
            note("component", Some(step.number), detail);
        }
        if has_only_excerpt(recorded) {
            return;
        }
        let was = describe(&recorded.verdict.ruling);
        let is = current_ruling(rules, run, recorded);
        if was != is {
            let detail = format!("{} was {was}, and would now be {is}", step.planned.capability);
            note("decision", Some(step.number), detail);
        }
    });
    let run = match replayed {
        Ok(run) => run,
        Err(divergence) => {
            return unreplayable(Conclusion::Diverged, "state_machine", divergence.to_string());
        }
    };

    let roles = rules
        .directory
        .roles_of(&run.principal, run.groups.as_ref())
        .map(|member| member.roles.clone())
        .unwrap_or_default();
    if roles != run.roles {
        note(
            "role",
            None,
            format!(
                "{} had the roles [{}], and now has [{}]",
                run.principal,
                list(&run.roles),
                list(&roles)
            ),
        );
    }
    if let Some(plan_error) =
        run.plan_error.as_ref().filter(|plan_error| plan_error.status == Status::Denied)
        && run
            .step(plan_error.step)
            .is_some_and(|step| has_scopes(rules, &run, &step.planned.scopes))
        && store.token(&run.token_id).await?.is_none_or(|token| token.scopes.is_none())
    {
        let detail = "the step was denied for lack of a scope that the user now has";
        note("decision", Some(plan_error.step), detail.into());
    }
    let verdict = if findings.is_empty() { Conclusion::Identical } else { Conclusion::Drift };
    Ok(Replay { run_id: id.clone(), verdict, status: Some(run.status()), findings })
}

fn list(roles: &BTreeSet<RoleName>) -> String {
    roles.iter().map(RoleName::as_str).collect::<Vec<_>>().join(", ")
}

fn describe(ruling: &PolicyDecision) -> &'static str {
    match ruling {
        PolicyDecision::Allow => "allowed",
        PolicyDecision::Ask { satisfied: true, .. } => "allowed once approved",
        PolicyDecision::Ask { .. } => "sent to an approver",
        PolicyDecision::Deny(_) => "denied",
    }
}

fn has_scopes(rules: &Rules, run: &Run, scopes: &[String]) -> bool {
    rules
        .directory
        .roles_of(&run.principal, run.groups.as_ref())
        .is_some_and(|member| scopes.iter().all(|scope| member.scopes.covers(scope)))
}

/// Describes the ruling that the current rules give. It uses the user's current roles, but ignores the
/// token, because a token that has since expired or been revoked is not drift.
fn current_ruling(rules: &Rules, run: &Run, recorded: &Assessment) -> &'static str {
    let token =
        Token::new(run.token_id.clone(), run.principal.clone(), Audience::Mcp, run.started_at);
    let token = Token { groups: run.groups.clone(), ..token };
    let caller = rules
        .directory
        .authority(&token)
        .ok()
        .filter(|_| has_scopes(rules, run, &run.current().planned.scopes));
    let Some(caller) = caller else { return "denied" };
    let verdict = rules.evaluate_recorded(&caller, run, recorded, recorded.verdict.history);
    with_own_rules(run, recorded, verdict)
        .map_or("left undecided", |verdict| describe(&verdict.ruling))
}

/// Passes a new verdict on a recorded step through `decide`, which adds Purser's own rule on repeated writes.
fn with_own_rules(run: &Run, recorded: &Assessment, verdict: Verdict) -> Option<Verdict> {
    let reassessed = Assessment { verdict, ..recorded.clone() };
    let entry = decide(run, Input::Assessed(Box::new(reassessed)), run.started_at).ok()?;
    match entry.events.into_iter().next()? {
        Event::Assessed { verdict, .. } => Some(verdict),
        _ => None,
    }
}

/// A refused step may be stored with only an excerpt of its arguments, on which policy cannot be evaluated
/// again.
fn has_only_excerpt(recorded: &Assessment) -> bool {
    let was_refused = matches!(recorded.verdict.ruling, PolicyDecision::Deny(_))
        || recorded.proposal.facts.objection.is_some();
    was_refused && excerpt::is_excerpt(recorded.proposal.args.as_value())
}
