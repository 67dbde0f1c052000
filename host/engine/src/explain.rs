//! What would be decided about a call, found the way a real one is. Nothing is stored or sent.

use purser_core::plan::{Plan, PlannedStep};
use purser_core::run::{
    Event, History, Input, POSSIBLE_DUPLICATE, PendingRun, Ruling, Start, Status,
};
use purser_core::token::{Audience, Token};
use purser_core::{Digest, Principal, Problem};
use serde::Serialize;
use serde_json::{Value, json};

use crate::assess::{Context, Halt};
use crate::read_set::ReadSet;
use crate::{Engine, Error};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub decision: Decision,
    /// The rules that decided. There are none if a scope or a budget did, or no rule permits.
    pub rules: Vec<Citation>,
    pub reason: Option<String>,
    /// The requester's own client could confirm it.
    pub in_band: bool,
    pub args: Value,
    pub history: History,
    pub policy: Digest,
    /// What would keep it from being sent, whatever policy says.
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

impl From<&Ruling> for Decision {
    fn from(ruling: &Ruling) -> Self {
        match ruling {
            Ruling::Allow => Self::Allow,
            Ruling::Ask { .. } => Self::Ask,
            Ruling::Deny(_) => Self::Deny,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Citation {
    pub id: String,
    /// `FILE:LINE`.
    pub place: Option<String>,
}

impl Engine {
    /// With no `args`, the capability's first example serves.
    pub async fn explain(
        &self,
        principal: Principal,
        capability: &str,
        args: Option<Value>,
    ) -> Result<Explanation, Error> {
        let (rules, now) = (self.rules.load_full(), self.clock.now());
        let token = Token::new(self.issuer().new_id(), principal.clone(), Audience::Mcp, now);
        let caller = rules.directory.authority(&token);
        let caller = caller
            .map_err(|_| Error::refused("unknown_user", format!("there is no user {principal}")))?;
        let (catalog, set) =
            (self.connectors.catalog(&principal.tenant), rules.policies.of(&principal.tenant));
        let example = || Some(catalog.get(capability)?.1.declared.examples.first()?.args.clone());
        let args = args.or_else(example).unwrap_or_else(|| json!({}));
        let denial = |problem: Problem| Explanation {
            decision: Decision::Deny,
            rules: Vec::new(),
            reason: Some(problem.message),
            in_band: false,
            args: args.clone(),
            history: History::default(),
            policy: set.digest(),
            note: None,
        };

        let plan = Plan::check(vec![PlannedStep::new(capability, args.clone())], &catalog, &caller);
        let start = Start::new(principal.clone(), token.id, plan.steps);
        let mut pending_run =
            PendingRun::start(self.new_run_id(), start, now).ok_or(Error::NoSuchRun)?;
        let assessed = match plan.plan_error {
            Some(plan_error) => {
                Err(Halt::Step(Input::Rejected(plan_error.status, plan_error.error)))
            }
            None => {
                let context = Context::of_trial(&caller, &rules, &catalog);
                self.assess_as(context, &pending_run, &mut ReadSet::default()).await
            }
        };
        let assessment = match assessed {
            Ok(assessment) => assessment,
            Err(Halt::Step(Input::Rejected(Status::Denied, problem))) => {
                return Ok(denial(problem));
            }
            Err(Halt::Step(Input::Rejected(_, problem))) => return Err(Error::Refused(problem)),
            Err(Halt::Step(_)) => {
                return Err(Error::refused(
                    "connector_unavailable",
                    "the connector cannot answer now",
                ));
            }
            Err(Halt::Engine(error)) => return Err(error),
        };

        let (verdict, args) =
            (assessment.verdict.clone(), assessment.proposal.args.as_value().clone());
        pending_run.feed(Input::Assessed(Box::new(assessment)), now)?;
        let decision = Decision::from(&verdict.ruling);
        let (reason, in_band) = match verdict.ruling {
            Ruling::Allow => (None, false),
            Ruling::Ask { reason, in_band, .. } => (Some(reason), in_band),
            Ruling::Deny(problem) => (Some(problem.message), false),
        };
        let cite = |id: String| Citation { place: set.location(&id), id };
        Ok(Explanation {
            decision,
            rules: verdict.rules.into_iter().map(cite).collect(),
            reason,
            in_band,
            args,
            history: verdict.history,
            policy: verdict.policy,
            note: pending_run.unstored().iter().flat_map(|entry| &entry.events).find_map(obstacle),
        })
    }
}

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
        Event::Followed { .. } => "An equal write is unsettled, and this would follow it.".into(),
        Event::Held => "Writes are paused.".into(),
        Event::Ended { status: Status::Declined, .. } => {
            "An equal write was declined, so this would be too.".into()
        }
        Event::Ended { status: Status::Failed, error: Some(error) } => {
            format!("The connector objects: {error}")
        }
        _ => return None,
    })
}
