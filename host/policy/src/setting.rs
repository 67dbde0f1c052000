//! What is the same for every call of one capability by one user. Building it costs several times
//! what evaluating does, so it is kept. No decision is: Cedar evaluates every call.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cedar_policy::{
    ActionConstraint, Context, Entities, Entity, EntityUid, Policy, PolicySet, Request,
};
use parking_lot::RwLock;
use purser_core::manifest::Risk;
use purser_core::{Principal, RoleName};

use crate::Question;
use crate::request::{self, Approval};

/// Past this many, all are forgotten and built again as needed.
const MOST_SETTINGS: usize = 10_000;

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
    pub(crate) fn of(&self, set: &PolicySet, question: &Question) -> Option<Arc<Setting>> {
        let key =
            (question.caller.principal.clone(), question.capability.to_owned(), question.risk);
        if let Some(kept) =
            self.0.read().get(&key).filter(|it| it.roles == *question.caller.roles())
        {
            return Some(Arc::clone(kept));
        }
        let (setting, mut kept) = (Arc::new(Setting::new(set, question)?), self.0.write());
        if kept.len() >= MOST_SETTINGS {
            kept.clear();
        }
        kept.insert(key, Arc::clone(&setting));
        Some(setting)
    }
}

pub(crate) fn admits(scope: &ActionConstraint, action: &EntityUid, group: &EntityUid) -> bool {
    match scope {
        ActionConstraint::Any => true,
        ActionConstraint::Eq(only) => only == action,
        ActionConstraint::In(listed) => listed.contains(action) || listed.contains(group),
    }
}

impl Setting {
    fn new(set: &PolicySet, question: &Question) -> Option<Self> {
        let (action, group) =
            (request::action(question.capability), request::risk_group(question.risk));
        let rules =
            set.policies().filter(|rule| admits(&rule.action_constraint(), &action, &group));
        let rules = PolicySet::from_policies(rules.cloned()).ok()?;
        let user = request::principal(question.caller);
        let has_conditions = rules.policies().any(Policy::has_non_scope_constraint);
        Some(Self {
            has_conditions,
            rules,
            principal: user.uid(),
            entities: Entities::from_entities(
                [user, Entity::new_no_attrs(action.clone(), [group].into())],
                None,
            )
            .ok()?,
            action,
            resource: request::resource(question.capability)?,
            roles: question.caller.roles().clone(),
        })
    }

    pub(crate) fn request(&self, question: &Question, approval: Approval) -> Option<Request> {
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
