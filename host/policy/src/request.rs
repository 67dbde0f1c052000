//! Puts a question in Cedar's terms. docs/policy.md describes the result for policy authors.

use std::sync::LazyLock;

use cedar_policy::{
    Context, Entity, EntityId, EntityTypeName, EntityUid, RestrictedExpression as Expr,
};
use purser_core::RoleName;
use purser_core::authority::Authority;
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

pub(crate) fn principal(caller: &Authority) -> Entity {
    let roles = caller.roles().iter().map(|role| uid(&TYPES.role, role.as_str()));
    let groups = roles.chain([uid(&TYPES.tenant, caller.principal.tenant.as_str())]);
    Entity::new_no_attrs(uid(&TYPES.user, &caller.principal.to_string()), groups.collect())
}

pub(crate) fn resource(capability: &str) -> Option<EntityUid> {
    Some(uid(&TYPES.connector, capability.split_once('.')?.0))
}

/// `context.approval`.
#[derive(Clone, Copy)]
pub(crate) enum Approval<'a> {
    Given(&'a [Grant]),
    /// By as many as could be, with these roles between them.
    ByEveryone(&'a [RoleName]),
}

pub(crate) fn context(question: &Question, approval: Approval) -> Option<Context> {
    let approval = match approval {
        Approval::Given(grants) => {
            let roles: Vec<_> = grants.iter().flat_map(|grant| &grant.by.roles).collect();
            json!({ "count": grants.len(), "roles": roles })
        }
        Approval::ByEveryone(roles) => json!({ "count": EVERYONE, "roles": roles }),
    };
    let fields = [
        ("args", expression(question.args.as_value())),
        ("repeat", Some(Expr::new_bool(question.repeat))),
        ("amount", expression(&json!(question.facts.amount))),
        ("target", expression(&json!(question.facts.target))),
        ("approval", expression(&approval)),
    ];
    Context::from_pairs(fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?))))
        .ok()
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
