//! What is the same for every call of one capability by one user. Building it costs several times
//! what evaluating does, so it is kept. No decision is: Cedar evaluates every call.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cedar_policy::{Context, Entities, EntityUid, Policy, PolicySet, Request};
use parking_lot::RwLock;
use purser_core::manifest::Risk;
use purser_core::{Principal, RoleName};

use crate::Question;
use crate::load::Rule;
use crate::request::{self, ApprovalContext};

/// Past this many, all are forgotten and built again as needed.
const MAX_SETTINGS: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Setting {
    /// The rules whose scope admits the action. No other can apply, or fail.
    pub(crate) rules: PolicySet,
    pub(crate) entities: Entities,
    principal: EntityUid,
    action: EntityUid,
    resource: EntityUid,
    /// The roles it was built for.
    roles: BTreeSet<RoleName>,
    /// Only a condition can read the context.
    has_conditions: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Settings(RwLock<HashMap<(Principal, String, Risk), Arc<Setting>>>);

impl Settings {
    pub(crate) fn of(&self, rules: &[Arc<Rule>], question: &Question) -> Option<Arc<Setting>> {
        let key = (
            question.caller.principal.clone(),
            question.capability.to_owned(),
            question.proposal.risk,
        );
        if let Some(kept) =
            self.0.read().get(&key).filter(|it| it.roles == *question.caller.roles())
        {
            return Some(Arc::clone(kept));
        }
        let (setting, mut kept) = (Arc::new(Setting::new(rules, question)?), self.0.write());
        if kept.len() >= MAX_SETTINGS {
            kept.clear();
        }
        kept.insert(key, Arc::clone(&setting));
        Some(setting)
    }
}

impl Setting {
    fn new(rules: &[Arc<Rule>], question: &Question) -> Option<Self> {
        let (capability, risk) = (question.capability, question.proposal.risk);
        let rules = rules.iter().filter(|rule| rule.admits(capability, risk));
        let rules = PolicySet::from_policies(rules.map(|rule| rule.policy.clone())).ok()?;
        let has_conditions = rules.policies().any(Policy::has_non_scope_constraint);
        Some(Self {
            has_conditions,
            rules,
            principal: request::principal(question.caller).uid(),
            entities: request::entities(question.caller, capability, risk)?,
            action: request::action(capability),
            resource: request::resource(question.capability)?,
            roles: question.caller.roles().clone(),
        })
    }

    pub(crate) fn request(
        &self,
        question: &Question,
        approval: ApprovalContext,
    ) -> Option<Request> {
        let context = if self.has_conditions {
            request::context(question, approval)?
        } else {
            Context::empty()
        };
        Request::new(
            self.principal.clone(),
            self.action.clone(),
            self.resource.clone(),
            context,
            None,
        )
        .ok()
    }
}
