//! Describes a step in words that can follow "asks to", such as "cancel order o_1".
//!
//! The words come from the name of the capability (operation) and the facts that the connector
//! reported. They never come from the arguments, with which an agent could mislead an approver.

use maud::{Markup, html};
use purser_core::boundary::{Facts, Money, Target};
use purser_core::catalog::connector_of;

use crate::session::Session;
use crate::widgets::Text;

/// Verbs that need a preposition before their target.
const PREPOSITIONS: [(&str, &str); 4] =
    [("reply", "to"), ("respond", "to"), ("comment", "on"), ("write", "to")];

/// Splits a name in snake case or camel case into lower-case words.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.extend(if c.is_alphanumeric() { c } else { ' ' }.to_lowercase());
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Returns the words before the target's id, such as `cancel order` for `shop.order.cancel`.
fn phrase(capability: &str, entity: Option<&str>) -> String {
    let mut parts =
        capability.split_once('.').map_or(capability, |(_, own)| own).rsplit(['.', '/']);
    let mut phrase = words(parts.next().unwrap_or_default());
    let object = parts.next().map(words);
    let entity = entity.map(words).unwrap_or_default();
    if let [verb] = &phrase[..] {
        let preposition = PREPOSITIONS.iter().find(|(known, _)| known == verb);
        match preposition.filter(|_| !entity.is_empty()) {
            Some((_, word)) => phrase.extend([word.to_string()].into_iter().chain(entity.clone())),
            None => phrase.extend(object.unwrap_or_else(|| entity.clone())),
        }
    }
    if !phrase.ends_with(&entity) {
        phrase.extend(["on".to_owned()].into_iter().chain(entity));
    }
    phrase.join(" ")
}

pub(crate) fn describe_action(session: &Session, capability: &str, facts: &Facts) -> Markup {
    let purpose = session.operator.purpose_of(capability);
    describe_call(capability, purpose.as_deref(), facts.target.as_ref(), facts.amount.as_ref())
}

/// `purpose` is what an imported tool says that it does. The name of such a tool is shown as it is, because names
/// like `post_orders_id_notes` make no sentence.
pub(crate) fn describe_call(
    capability: &str,
    purpose: Option<&str>,
    target: Option<&Target>,
    amount: Option<&Money>,
) -> Markup {
    html! {
        @if let Some(purpose) = purpose {
            "call " (Text(capability)) " (" bdi { (Text(purpose)) } ")"
            @if let Some(target) = target { " on " (Text(&target.entity)) }
        } @else {
            (Text(&phrase(capability, target.map(|target| target.entity.as_str()))))
            @if target.is_none() { " in " (Text(connector_of(capability))) }
        }
        @if let Some(target) = target { " " bdi { (Text(&target.id)) } }
        @if let Some(amount) = amount { " for " strong.money { (Text(&amount.to_string())) } }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_capabilitys_name_becomes_words() {
        for (capability, entity, expected) in [
            ("billing.refund_payment", Some("payment"), "refund payment"),
            ("support.ticket.reply", Some("ticket"), "reply to ticket"),
            ("crm.account.update", Some("account"), "update account"),
            ("eng.issue.create", Some("project"), "create issue on project"),
            ("shop.cancel", Some("sales_order"), "cancel sales order"),
            ("gh.repos/delete", None, "delete repos"),
            ("wiki.deletePage", None, "delete page"),
        ] {
            assert_eq!(super::phrase(capability, entity), expected);
        }
    }
}
