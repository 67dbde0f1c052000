//! Finds the rules that cap nothing when a call reports no amount.
//!
//! Such a call has totals of zero and no `context.amount`, so it passes a threshold however much it
//! moves. A rule is sound if it treats that call at least as strictly as one with any amount.

use std::sync::Arc;

use cedar_policy::{ActionConstraint, Effect, ResourceConstraint};
use purser_core::catalog::{Capability, connector_of};
use purser_core::manifest::Risk;
use serde_json::Value;

use crate::mentions;
use crate::rule::Rule;

/// What the rules are examined for.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    /// Absent for any capability of this risk that no rule names.
    pub(crate) capability: Option<&'a str>,
    pub(crate) risk: Risk,
}

/// Whether its `prepare` can be expected to report an amount. An import's reports none.
pub(crate) fn is_expected_of(capability: &Capability) -> bool {
    capability.declared.risk == Risk::Financial && capability.declared.binding.is_none()
}

/// The rules that a call of `subject` would escape by reporting no amount.
pub(crate) fn escaped<'a>(rules: &'a [Arc<Rule>], subject: Subject<'_>) -> Vec<&'a Rule> {
    let on_money = rules.iter().map(Arc::as_ref).filter(|rule| rule.reads_money());
    let about: Vec<&Rule> = on_money.filter(|rule| subject.is_in_scope_of(rule)).collect();
    let is_escaped = |rule: &&Rule| {
        !subject.is_sound(rule) && !about.iter().any(|other| subject.stands_in(other, rule))
    };
    about.iter().copied().filter(is_escaped).collect()
}

/// A rule's separate conditions, each with the value that it must have for the rule to apply.
fn clauses(rule: &Rule) -> impl Iterator<Item = (&Value, bool)> {
    let listed = rule.conditions.as_array().into_iter().flatten();
    listed.flat_map(|clause| conjuncts(&clause["body"], clause["kind"] == "when"))
}

fn conjuncts(node: &Value, needed: bool) -> Vec<(&Value, bool)> {
    match (operation(node), needed) {
        (Some(("!", operand)), _) => conjuncts(&operand["arg"], !needed),
        (Some(("&&", sides)), true) | (Some(("||", sides)), false) => {
            [conjuncts(&sides["left"], needed), conjuncts(&sides["right"], needed)].concat()
        }
        _ => vec![(node, needed)],
    }
}

fn reads_money(node: &Value) -> bool {
    let is_money = |field: &String| field == "amount" || field == "totals";
    mentions::within(node).iter().any(|mention| mention.path.first().is_none_or(is_money))
}

/// The operator of an expression in Cedar's JSON form, and its operands.
fn operation(node: &Value) -> Option<(&str, &Value)> {
    let (operator, operands) = node.as_object()?.iter().next()?;
    Some((operator.as_str(), operands))
}

/// Whether an evaluation knows that the call has no amount.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Amount {
    Absent,
    Any,
}

impl Subject<'_> {
    fn is_in_scope_of(self, rule: &Rule) -> bool {
        // A read moves nothing, so a rule about every action is not about it.
        let is_passed_over = !self.risk.is_write()
            && matches!(rule.policy.action_constraint(), ActionConstraint::Any);
        let has_connector = match rule.policy.resource_constraint() {
            ResourceConstraint::Eq(only)
            | ResourceConstraint::In(only)
            | ResourceConstraint::IsIn(_, only) => {
                self.capability.is_none_or(|name| connector_of(name) == only.id().unescaped())
            }
            ResourceConstraint::Any | ResourceConstraint::Is(_) => true,
        };
        !is_passed_over
            && has_connector
            && rule.admits(self.capability.unwrap_or_default(), self.risk)
    }

    fn is_sound(self, rule: &Rule) -> bool {
        // A forbid is strict when it applies, and a permit when it does not.
        let is_forbid = rule.policy.effect() == Effect::Forbid;
        let never_applies =
            |amount| clauses(rule).any(|(body, needed)| self.value(body, amount) == Some(!needed));
        rule.conditions.is_array()
            && (never_applies(if is_forbid { Amount::Any } else { Amount::Absent })
                || clauses(rule).all(|(body, needed)| self.leans_to(body, needed == is_forbid)))
    }

    /// Whether `other` forbids a call with no amount whenever `rule` could forbid one with an amount.
    fn stands_in(self, other: &Rule, rule: &Rule) -> bool {
        let follows = |(body, needed): (&Value, bool)| {
            self.value(body, Amount::Absent) == Some(needed)
                || (!reads_money(body) && clauses(rule).any(|own| own == (body, needed)))
        };
        [other, rule].iter().all(|it| it.policy.effect() == Effect::Forbid)
            && other.conditions.is_array()
            && other.policy.principal_constraint() == rule.policy.principal_constraint()
            && clauses(other).all(follows)
    }

    /// Whether an expression is `strict` without an amount whenever some amount could make it so.
    fn leans_to(self, node: &Value, strict: bool) -> bool {
        if !reads_money(node)
            || self.value(node, Amount::Absent) == Some(strict)
            || self.value(node, Amount::Any).is_some()
        {
            return true;
        }
        match operation(node) {
            Some(("!", operand)) => self.leans_to(&operand["arg"], !strict),
            Some(("&&" | "||", sides)) => {
                self.leans_to(&sides["left"], strict) && self.leans_to(&sides["right"], strict)
            }
            Some(("if-then-else", parts)) => {
                !reads_money(&parts["if"])
                    && self.leans_to(&parts["then"], strict)
                    && self.leans_to(&parts["else"], strict)
            }
            _ => false,
        }
    }

    /// The value of a boolean expression, if it is the same for every call.
    fn value(self, node: &Value, amount: Amount) -> Option<bool> {
        let (operator, operands) = operation(node)?;
        let part = |name: &str| self.value(&operands[name], amount);
        match operator {
            "Value" => operands.as_bool(),
            "!" => part("arg").map(|value| !value),
            "&&" | "||" => {
                let decisive = operator == "||";
                let sides = [part("left"), part("right")];
                if sides.contains(&Some(decisive)) {
                    Some(decisive)
                } else {
                    sides.iter().all(Option::is_some).then_some(!decisive)
                }
            }
            "if-then-else" => part(if part("if")? { "then" } else { "else" }),
            "has" => {
                let path = mentions::path_of(node)?;
                (amount == Amount::Absent && path.first()? == "amount").then_some(false)
            }
            "==" => self.is_among(operands, false),
            "!=" => self.is_among(operands, false).map(|value| !value),
            "in" => self.is_among(operands, true),
            _ => None,
        }
    }

    /// The value of a comparison of `action` or `resource` with entities that are written out.
    fn is_among(self, operands: &Value, with_groups: bool) -> Option<bool> {
        let own = match operands["left"]["Var"].as_str()? {
            "action" => [self.capability, with_groups.then_some(self.risk.as_str())],
            "resource" => [Some(connector_of(self.capability?)), None],
            _ => return None,
        };
        let right = &operands["right"];
        let items = right["Set"].as_array().map_or(std::slice::from_ref(right), Vec::as_slice);
        let ids: Option<Vec<&str>> =
            items.iter().map(|item| item["Value"]["__entity"]["id"].as_str()).collect();
        Some(ids?.into_iter().any(|id| own.contains(&Some(id))))
    }
}
