//! Puts a question in Cedar's terms. docs/policy.md describes the result for policy authors.

use std::sync::LazyLock;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request,
    RestrictedExpression as Expr,
};
use purser_core::RoleName;
use purser_core::manifest::Risk;
use purser_core::run::Grant;
use serde_json::{Value, json};

use crate::Question;

/// More approvers than any policy would ask for.
const EVERYONE: usize = 100;

struct Types {
    user: EntityTypeName,
    role: EntityTypeName,
    tenant: EntityTypeName,
    action: EntityTypeName,
    connector: EntityTypeName,
}

static TYPES: LazyLock<Types> = LazyLock::new(|| {
    let [user, role, tenant, action, connector] = ["User", "Role", "Tenant", "Action", "Connector"]
        .map(|name| name.parse().expect("a plain word is a type name"));
    Types { user, role, tenant, action, connector }
});

fn uid(kind: &EntityTypeName, id: &str) -> EntityUid {
    EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(id))
}

pub(crate) fn action(capability: &str) -> EntityUid {
    uid(&TYPES.action, capability)
}

/// A capability's name always has a dot, so none can pose as a group.
pub(crate) fn risk_group(risk: Risk) -> EntityUid {
    uid(&TYPES.action, risk.as_str())
}

/// `context.approval`.
pub(crate) struct Approval(Value);

impl Approval {
    pub(crate) fn of(grants: &[Grant]) -> Self {
        let roles: Vec<_> = grants.iter().flat_map(|grant| &grant.by.roles).collect();
        Self(json!({ "count": grants.len(), "roles": roles }))
    }

    pub(crate) fn by_everyone(roles: &[RoleName]) -> Self {
        Self(json!({ "count": EVERYONE, "roles": roles }))
    }
}

/// All of a request but its approval.
pub(crate) struct Subject {
    principal: EntityUid,
    action: EntityUid,
    resource: EntityUid,
    context: Vec<(String, Expr)>,
    pub(crate) entities: Entities,
}

impl Subject {
    pub(crate) fn new(question: &Question) -> Option<Self> {
        let Question { caller, capability, risk, args, facts, repeat, .. } = *question;
        let principal = uid(&TYPES.user, &caller.principal.to_string());
        let action = action(capability);
        let groups = caller.roles().iter().map(|role| uid(&TYPES.role, role.as_str()));
        let groups = groups.chain([uid(&TYPES.tenant, caller.principal.tenant.as_str())]);
        let entities = [
            Entity::new_no_attrs(principal.clone(), groups.collect()),
            Entity::new_no_attrs(action.clone(), [risk_group(risk)].into()),
        ];
        let context = [
            ("args", expression(args.as_value())),
            ("repeat", Some(Expr::new_bool(repeat))),
            ("amount", expression(&json!(facts.amount))),
            ("target", expression(&json!(facts.target))),
        ];
        Some(Self {
            principal,
            action,
            resource: uid(&TYPES.connector, capability.split_once('.')?.0),
            context: context
                .into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?)))
                .collect(),
            entities: Entities::from_entities(entities, None).ok()?,
        })
    }

    pub(crate) fn request(&self, approval: &Approval) -> Option<Request> {
        let approval = ("approval".to_owned(), expression(&approval.0)?);
        let context = Context::from_pairs(self.context.iter().cloned().chain([approval])).ok()?;
        let Self { principal, action, resource, .. } = self;
        Request::new(principal.clone(), action.clone(), resource.clone(), context, None).ok()
    }
}

/// Built node by node: Cedar's own JSON reader would take an argument such as `{"__entity": …}`
/// for an entity. Cedar has no null, so a null is left out.
fn expression(value: &Value) -> Option<Expr> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => Expr::new_bool(*flag),
        // Nor has it fractions. As text, one makes a comparison fail and the call be denied;
        // left out, it would slip past `has`.
        Value::Number(number) => {
            number.as_i64().map_or_else(|| Expr::new_string(number.to_string()), Expr::new_long)
        }
        Value::String(text) => Expr::new_string(text.clone()),
        Value::Array(items) => Expr::new_set(items.iter().filter_map(expression)),
        Value::Object(fields) => {
            let fields = fields.iter().filter_map(|(key, v)| Some((key.clone(), expression(v)?)));
            Expr::new_record(fields).ok()?
        }
    })
}
