//! What is the same for every call of one capability by one user. Building it costs several times
//! what evaluating does, so it is kept. No decision is: Cedar evaluates every call.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cedar_policy::{Context, Entities, EntityUid, Policy, PolicySet, Request};
use parking_lot::RwLock;
use purser_core::manifest::Risk;
use purser_core::{Principal, RoleName};
use purser_ports::PolicyInput;

use crate::request::{self, ApprovalContext};
use crate::rule::Rule;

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
    pub(crate) fn of(&self, rules: &[Arc<Rule>], input: &PolicyInput) -> Option<Arc<Setting>> {
        let key =
            (input.caller.principal.clone(), input.capability.to_owned(), input.proposal.risk);
        if let Some(kept) = self.0.read().get(&key).filter(|it| it.roles == *input.caller.roles()) {
            return Some(Arc::clone(kept));
        }
        let (setting, mut kept) = (Arc::new(Setting::new(rules, input)?), self.0.write());
        if kept.len() >= MAX_SETTINGS {
            kept.clear();
        }
        kept.insert(key, Arc::clone(&setting));
        Some(setting)
    }
}

impl Setting {
    fn new(rules: &[Arc<Rule>], input: &PolicyInput) -> Option<Self> {
        let (capability, risk) = (input.capability, input.proposal.risk);
        let rules = rules.iter().filter(|rule| rule.admits(capability, risk));
        let rules = PolicySet::from_policies(rules.map(|rule| rule.policy.clone())).ok()?;
        let has_conditions = rules.policies().any(Policy::has_non_scope_constraint);
        Some(Self {
            has_conditions,
            rules,
            principal: request::principal(input.caller).uid(),
            entities: request::entities(input.caller, capability, risk)?,
            action: request::action(capability),
            resource: request::resource(input.capability)?,
            roles: input.caller.roles().clone(),
        })
    }

    pub(crate) fn request(
        &self,
        input: &PolicyInput,
        approval: ApprovalContext,
    ) -> Option<Request> {
        let context =
            if self.has_conditions { request::context(input, approval)? } else { Context::empty() };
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
