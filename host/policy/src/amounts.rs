//! Finds the Cedar rules that limit money, and that a call would bypass if its connector reported no amount.
//!
//! Such a call has totals of zero and no `context.amount`, so it passes a threshold however much it
//! moves. A rule is sound if it treats that call at least as strictly as one with any amount.
//!
//! A connector's `prepare` previews a write. Only an imported capability (an operation that agents can call)
//! has a `binding`, which is its connector's data on how to call it.

use std::sync::Arc;

use cedar_policy::{ActionConstraint, Effect, ResourceConstraint};
use purser_core::catalog::{Capability, connector_of};
use purser_core::manifest::Risk;
use serde_json::Value;

use crate::context_reads;
use crate::rule::Rule;

/// The calls that the rules are analysed for: those of one capability, or of one risk.
#[derive(Clone, Copy)]
pub(crate) struct CallKind<'a> {
    /// `None` stands for any capability of this risk that no rule names.
    pub(crate) capability: Option<&'a str>,
    pub(crate) risk: Risk,
}

/// Returns true if the capability's calls can be expected to have an amount: it declares which argument holds
/// one, or its `prepare` reports one. The `prepare` of an imported capability reports none.
pub(crate) fn is_reported_by(capability: &Capability) -> bool {
    let declared = &capability.declared;
    declared.amount.is_some() || (declared.risk == Risk::Financial && declared.binding.is_none())
}

/// The rules that a call of `subject` would bypass by reporting no amount.
pub(crate) fn bypassed<'a>(rules: &'a [Arc<Rule>], subject: CallKind<'_>) -> Vec<&'a Rule> {
    let money_rules = rules.iter().map(Arc::as_ref).filter(|rule| rule.reads_money());
    let in_scope: Vec<&Rule> = money_rules.filter(|rule| subject.is_in_scope_of(rule)).collect();
    let is_bypassed = |rule: &&Rule| {
        !subject.is_sound(rule)
            && !in_scope.iter().any(|other| subject.is_fallback_for(other, rule))
    };
    in_scope.iter().copied().filter(is_bypassed).collect()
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
    context_reads::in_expression(node).iter().any(|read| read.path.first().is_none_or(is_money))
}

/// The operator of an expression in Cedar's JSON form, and its operands.
fn operation(node: &Value) -> Option<(&str, &Value)> {
    let (operator, operands) = node.as_object()?.iter().next()?;
    Some((operator.as_str(), operands))
}

/// The assumption under which a rule is evaluated: the call has no amount, or could have any.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Amount {
    Absent,
    Any,
}

impl CallKind<'_> {
    fn is_in_scope_of(self, rule: &Rule) -> bool {
        // A read moves no money, so it is exempt from a rule about every action.
        let is_exempt = !self.risk.is_write()
            && matches!(rule.policy.action_constraint(), ActionConstraint::Any);
        let has_connector = match rule.policy.resource_constraint() {
            ResourceConstraint::Eq(only)
            | ResourceConstraint::In(only)
            | ResourceConstraint::IsIn(_, only) => {
                self.capability.is_none_or(|name| connector_of(name) == only.id().unescaped())
            }
            ResourceConstraint::Any | ResourceConstraint::Is(_) => true,
        };
        !is_exempt && has_connector && rule.covers(self.capability.unwrap_or_default(), self.risk)
    }

    /// Returns true if the rule treats a call with no amount at least as strictly as one with any amount.
    fn is_sound(self, rule: &Rule) -> bool {
        // A forbid is strict when it applies, and a permit when it does not.
        let is_forbid = rule.policy.effect() == Effect::Forbid;
        let never_applies = |amount| {
            clauses(rule).any(|(body, needed)| self.constant_value(body, amount) == Some(!needed))
        };
        rule.conditions.is_array()
            && (never_applies(if is_forbid { Amount::Any } else { Amount::Absent })
                || clauses(rule)
                    .all(|(body, needed)| self.is_strict_without_amount(body, needed == is_forbid)))
    }

    /// Returns true if `other` forbids a call with no amount whenever `rule` could forbid one with an amount.
    fn is_fallback_for(self, other: &Rule, rule: &Rule) -> bool {
        let is_implied = |(body, needed): (&Value, bool)| {
            self.constant_value(body, Amount::Absent) == Some(needed)
                || (!reads_money(body) && clauses(rule).any(|own| own == (body, needed)))
        };
        [other, rule].iter().all(|rule| rule.policy.effect() == Effect::Forbid)
            && other.conditions.is_array()
            && other.policy.principal_constraint() == rule.policy.principal_constraint()
            && clauses(other).all(is_implied)
    }

    /// Returns true if the expression has the value `strict` for a call with no amount, whenever some
    /// amount could give it that value.
    fn is_strict_without_amount(self, node: &Value, strict: bool) -> bool {
        if !reads_money(node)
            || self.constant_value(node, Amount::Absent) == Some(strict)
            || self.constant_value(node, Amount::Any).is_some()
        {
            return true;
        }
        match operation(node) {
            Some(("!", operand)) => self.is_strict_without_amount(&operand["arg"], !strict),
            Some(("&&" | "||", sides)) => {
                self.is_strict_without_amount(&sides["left"], strict)
                    && self.is_strict_without_amount(&sides["right"], strict)
            }
            Some(("if-then-else", parts)) => {
                !reads_money(&parts["if"])
                    && self.is_strict_without_amount(&parts["then"], strict)
                    && self.is_strict_without_amount(&parts["else"], strict)
            }
            _ => false,
        }
    }

    /// The value of a boolean expression, if it is the same for every call.
    fn constant_value(self, node: &Value, amount: Amount) -> Option<bool> {
        let (operator, operands) = operation(node)?;
        let part = |name: &str| self.constant_value(&operands[name], amount);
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
                let path = context_reads::path_of(node)?;
                (amount == Amount::Absent && path.first()? == "amount").then_some(false)
            }
            "==" => self.is_among(operands, false),
            "!=" => self.is_among(operands, false).map(|value| !value),
            "in" => self.is_among(operands, true),
            _ => None,
        }
    }

    /// The value of a comparison of `action` or `resource` with entity literals.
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
