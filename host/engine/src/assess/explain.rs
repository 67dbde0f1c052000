//! `policy explain`: reports what would be decided about one call, and by which rules. Nothing is stored or
//! sent.

use std::collections::BTreeSet;

use purser_core::destination::Destination;
use purser_core::plan::{Plan, PlannedStep};
use purser_core::run::{
    Event, History, Input, POSSIBLE_DUPLICATE, PendingRun, PolicyDecision, Start, Status,
};
use purser_core::token::{Audience, Token};
use purser_core::{Digest, Principal, Problem};
use serde::Serialize;
use serde_json::{Value, json};

use super::assessor::Assessor;
use super::trial::{Decision, Trial};
use crate::context::Context;
use crate::error::Error;
use crate::identity::tokens::Issuer;

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub decision: Decision,
    /// The rules that decided. There are none if a scope or a budget did, or no rule permits.
    pub rules: Vec<Citation>,
    pub reason: Option<String>,
    /// Whether the requester's own client could confirm the call.
    pub in_band: bool,
    pub args: Value,
    pub history: History,
    /// The write's destinations that are not known.
    pub new_destinations: BTreeSet<Destination>,
    pub policy: Digest,
    /// What would keep the call from being sent, whatever policy says, or the standing approval that covers it.
    pub note: Option<String>,
}

/// A policy rule that decided the call.
#[derive(Debug, Serialize)]
pub struct Citation {
    pub id: String,
    /// Where the rule is written, as `FILE:LINE`.
    pub place: Option<String>,
}

pub(crate) async fn explain(
    context: &Context,
    principal: Principal,
    capability: &str,
    args: Option<Value>,
) -> Result<Explanation, Error> {
    let rules = context.rules.get();
    let now = context.clock.now();
    let token =
        Token::new(Issuer::from_context(context).new_id(), principal.clone(), Audience::Mcp, now);
    let caller = rules.directory.authority(&token);
    let caller = caller
        .map_err(|_| Error::refused("unknown_user", format!("there is no user {principal}")))?;
    let catalog = context.connectors.catalog(&principal.tenant);
    let policy = rules.policies.for_tenant(&principal.tenant);
    let example = || Some(catalog.get(capability)?.1.declared.examples.first()?.args.clone());
    let args = args.or_else(example).unwrap_or_else(|| json!({}));
    let denial = |problem: Problem| Explanation {
        decision: Decision::Deny,
        rules: Vec::new(),
        reason: Some(problem.message),
        in_band: false,
        args: args.clone(),
        history: History::default(),
        new_destinations: BTreeSet::new(),
        policy: policy.digest(),
        note: None,
    };

    let plan = Plan::check(vec![PlannedStep::new(capability, args.clone())], &catalog, &caller);
    let start = Start::new(principal.clone(), token.id, plan.steps);
    let mut pending_run =
        PendingRun::start(context.new_run_id(), start, now).ok_or(Error::NoSuchRun)?;
    let assessor =
        Assessor { requires_account: false, ..Assessor::new(context, &caller, &rules, &catalog) };
    let trial = match plan.plan_error {
        Some(plan_error) => Trial::Rejected(plan_error.status, plan_error.error),
        None => Trial::assess(assessor, &pending_run).await?,
    };
    let assessment = match trial {
        Trial::Assessed(assessment) => assessment,
        Trial::Rejected(Status::Denied, problem) => return Ok(denial(problem)),
        Trial::Rejected(_, problem) => return Err(Error::Refused(problem)),
        Trial::ConnectorUnavailable => {
            return Err(Error::refused("connector_unavailable", "the connector cannot answer now"));
        }
    };

    let verdict = assessment.verdict.clone();
    let args = assessment.proposal.args.as_value().clone();
    pending_run.feed(Input::Assessed(assessment), now)?;
    let decision = Decision::from(&verdict.ruling);
    let (reason, in_band) = match verdict.ruling {
        PolicyDecision::Allow => (None, false),
        PolicyDecision::Ask { reason, in_band, .. } => (Some(reason), in_band),
        PolicyDecision::Deny(problem) => (Some(problem.message), false),
    };
    let covered = verdict.standing.map(|used| {
        format!("The standing approval {} covers this call, so nobody would be asked.", used.id)
    });
    let cite = |id: String| Citation { place: policy.location(&id), id };
    Ok(Explanation {
        decision,
        rules: verdict.rules.into_iter().map(cite).collect(),
        reason,
        in_band,
        args,
        history: verdict.history,
        new_destinations: verdict.new_destinations,
        policy: verdict.policy,
        note: pending_run
            .unstored()
            .iter()
            .flat_map(|entry| &entry.events)
            .find_map(obstacle)
            .or(covered),
    })
}

/// Describes an event that would keep the call from being sent.
fn obstacle(event: &Event) -> Option<String> {
    Some(match event {
        Event::Ended { status: Status::Duplicate, .. } => {
            "An equal write has happened, so this would be a duplicate.".into()
        }
        Event::Ended { status: Status::Uncertain, .. } => {
            "An equal write has ended in its tool's error, so this would not be sent.".into()
        }
        Event::Ended { error: Some(error), .. } if error.code == POSSIBLE_DUPLICATE => {
            error.message.clone()
        }
        Event::Followed { .. } => {
            "An equal write has no outcome yet, so this would wait for it.".into()
        }
        Event::Held => "Writes are paused.".into(),
        Event::Ended { status: Status::Declined, .. } => {
            "An equal write was declined, so this would be too.".into()
        }
        Event::Ended { status: Status::Failed, error: Some(error) } => {
            format!("The connector would refuse this call: {error}")
        }
        _ => return None,
    })
}
