//! Lists what differs between an approval request and the same step at a later time.
//!
//! This only explains a difference to people. Whether an approval still counts is decided by the
//! approval request's `binding`, a digest of what the approver was shown.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::event::Proposal;
use super::request::ApprovalRequest;
use super::state::Run;
use super::verdict::{PolicyDecision, Verdict};
use crate::{Digest, media};

/// The names of Purser's own rules begin with this. Policy does not report those rules.
const HOST_RULE_PREFIX: &str = "purser:";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Amount,
    Target,
    Preview,
    Argument,
    Risk,
    Rule,
    ConnectorVersion,
    ConnectorSettings,
    SignIn,
    /// The approval is bound to something that is not displayed, such as a record's revision.
    Other,
    ApprovalLapsed,
}

/// One difference. Its label and values may hold a connector's or an agent's text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub kind: ChangeKind,
    /// The name of what changed, or a whole sentence if there are no values to show.
    pub label: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Change {
    fn sentence(kind: ChangeKind, sentence: impl Into<String>) -> Self {
        Self { kind, label: sentence.into(), before: None, after: None }
    }

    /// Returns `None` if the two values are equal.
    fn between(
        kind: ChangeKind,
        label: &str,
        before: Option<String>,
        after: Option<String>,
    ) -> Option<Self> {
        (before != after).then(|| Self { kind, label: label.to_owned(), before, after })
    }

    /// The old and the new value as they are displayed, unless the label says it all.
    pub fn values(&self) -> Option<(&str, &str)> {
        const ABSENT: &str = "(none)";
        match (self.before.as_deref(), self.after.as_deref()) {
            (None, None) => None,
            (before, after) => Some((before.unwrap_or(ABSENT), after.unwrap_or(ABSENT))),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.values() {
            Some((before, after)) => write!(f, "{}: was {before}, now {after}", self.label),
            None => f.write_str(&self.label),
        }
    }
}

/// Labels and their values, in display order. A label may occur more than once.
type Lines = Vec<(String, String)>;

fn line_changes(kind: ChangeKind, mut before: Lines, after: Lines) -> Vec<Change> {
    let mut changes = Vec::new();
    for (label, value) in after {
        let position = before.iter().position(|(old_label, _)| *old_label == label);
        let old_value = position.map(|index| before.remove(index).1);
        changes.extend(Change::between(kind, &label, old_value, Some(value)));
    }
    for (label, value) in before {
        changes.extend(Change::between(kind, &label, Some(value), None));
    }
    changes
}

/// Everything in a proposal that can be displayed, by kind.
fn display_lines(proposal: &Proposal) -> [(ChangeKind, Lines); 8] {
    let line = |label: &str, value: Option<String>| {
        Lines::from_iter(value.map(|value| (label.to_owned(), value)))
    };
    let short = |digest: Digest| Some(format!("{digest:.12}"));
    let facts = &proposal.facts;
    let target = facts.target.as_ref().map(|target| format!("{} {}", target.entity, target.id));
    let preview = facts.preview.iter().map(|detail| (detail.label.clone(), detail.value.clone()));
    let arguments = proposal.args.as_value().as_object().into_iter().flatten();
    let arguments = arguments
        .map(|(name, value)| (format!("Argument {name}"), media::abridged(value).to_string()));
    [
        (ChangeKind::Amount, line("Amount", facts.amount.as_ref().map(ToString::to_string))),
        (ChangeKind::Target, line("Target", target)),
        (ChangeKind::Preview, preview.collect()),
        (ChangeKind::Argument, arguments.collect()),
        (ChangeKind::Risk, line("Risk", Some(proposal.risk.as_str().to_owned()))),
        (ChangeKind::ConnectorVersion, line("Connector version", short(proposal.component))),
        (ChangeKind::ConnectorSettings, line("Connector settings", short(proposal.settings))),
        (ChangeKind::SignIn, line("Sign-in to the upstream", proposal.sign_in.and_then(short))),
    ]
}

fn proposal_changes(before: &Proposal, after: &Proposal) -> Vec<Change> {
    let mut changes = Vec::new();
    for ((kind, old), (_, new)) in display_lines(before).into_iter().zip(display_lines(after)) {
        changes.extend(line_changes(kind, old, new));
    }
    // An objection is reported as a refusal, and not as a change.
    if changes.is_empty() && before != after && after.facts.objection.is_none() {
        let sentence = "A detail that the connector reports but does not display has changed, \
                        such as the target's revision.";
        changes.push(Change::sentence(ChangeKind::Other, sentence));
    }
    changes
}

impl ApprovalRequest {
    /// What approving this request would not cover, given a fresh proposal and verdict.
    pub fn changes_in(&self, proposal: &Proposal, verdict: &Verdict) -> Vec<Change> {
        let mut changes = proposal_changes(&self.proposal, proposal);
        if let PolicyDecision::Ask { reason, .. } = &verdict.ruling
            && !verdict.due_to_siblings
        {
            let host_rules = self.rules.iter().filter(|rule| rule.starts_with(HOST_RULE_PREFIX));
            let rules: Vec<String> = verdict.rules.iter().chain(host_rules).cloned().collect();
            changes.extend(self.rule_changes(&rules, &verdict.rule_digests, reason));
        }
        changes
    }

    /// Reports new rules and changed rule texts. A rule that has stopped asking does not void an
    /// approval, so that alone is not reported.
    fn rule_changes(&self, rules: &[String], rule_digests: &[Digest], reason: &str) -> Vec<Change> {
        let new_rules = rules.iter().filter(|rule| !self.rules.contains(rule)).count();
        let new_texts =
            rule_digests.iter().filter(|text| !self.rule_digests.contains(text)).count();
        let names = rules.join(", ");
        let mut changes = Vec::new();
        if new_texts > new_rules {
            let sentence =
                format!("The text of a rule that asks for approval has changed: {names}.");
            changes.push(Change::sentence(ChangeKind::Rule, sentence));
        }
        if new_rules > 0 {
            let before = Some(self.rules.join(", "));
            changes.extend(Change::between(ChangeKind::Rule, "Rules", before, Some(names)));
        }
        if !changes.is_empty() {
            let before = Some(self.reason.clone());
            let after = Some(reason.to_owned());
            changes.extend(Change::between(ChangeKind::Rule, "Reason", before, after));
        }
        changes
    }
}

/// An approval request that was never used, and the approval request for the same step that superseded it.
#[derive(Debug, Clone, Copy)]
pub struct Replacement<'a> {
    pub old: &'a ApprovalRequest,
    pub new: &'a ApprovalRequest,
}

impl Replacement<'_> {
    pub fn changes(&self) -> Vec<Change> {
        let Self { old, new } = *self;
        let mut changes = proposal_changes(&old.proposal, &new.proposal);
        changes.extend(old.rule_changes(&new.rules, &new.rule_digests, &new.reason));
        if old.approvals.iter().any(|approval| approval.valid_until <= new.requested_at) {
            let sentence = "The approval lapsed before it could be used.";
            changes.push(Change::sentence(ChangeKind::ApprovalLapsed, sentence));
        }
        changes
    }

    /// One sentence that says why the old approval request was not used. It quotes no connector's or agent's
    /// text.
    pub fn explanation(&self) -> String {
        let mut causes = Vec::new();
        for change in self.changes() {
            let cause = match change.kind {
                ChangeKind::Amount
                | ChangeKind::Target
                | ChangeKind::Preview
                | ChangeKind::Other => "the facts changed",
                ChangeKind::Argument => "the arguments changed",
                ChangeKind::Rule => "the rules that apply to it changed",
                ChangeKind::Risk | ChangeKind::ConnectorVersion => "the connector changed",
                ChangeKind::ConnectorSettings => "the connector's settings changed",
                ChangeKind::SignIn => "the sign-in to the upstream changed",
                ChangeKind::ApprovalLapsed => "its approval lapsed",
            };
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        if causes.is_empty() {
            causes.push("the step changed");
        }
        let causes = causes.join(" and ");
        format!("Nothing was done on this request, because {causes} before it could be used.")
    }
}

impl Run {
    fn replacements(&self) -> impl Iterator<Item = Replacement<'_>> {
        // Steps run in order, so the approval requests of one step are adjacent.
        let pairs = self.requests().iter().zip(self.requests().iter().skip(1));
        pairs.filter(|(old, new)| old.step == new.step).map(|(old, new)| Replacement { old, new })
    }

    /// The replacement in which a later approval request superseded `request`, if one did.
    pub fn replacement_of(&self, request: &ApprovalRequest) -> Option<Replacement<'_>> {
        self.replacements().find(|replacement| replacement.old.id == request.id)
    }

    /// The replacement in which `request` superseded an earlier one, if it did.
    pub fn replacement_by(&self, request: &ApprovalRequest) -> Option<Replacement<'_>> {
        self.replacements().find(|replacement| replacement.new.id == request.id)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn proposal(args: Value, facts: Value) -> Proposal {
        let digest = Digest([1; 32]);
        let stored = json!({
            "args": args, "risk": "write", "component": digest, "settings": digest, "facts": facts,
        });
        serde_json::from_value(stored).unwrap()
    }

    fn change_lines(before: &Proposal, after: &Proposal) -> Vec<String> {
        proposal_changes(before, after).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn each_value_that_differs_is_reported_with_its_old_and_new_value() {
        let facts = |cents: i64, id: &str, preview: &[(&str, &str)]| {
            let preview =
                preview.iter().map(|(label, value)| json!({"label": label, "value": value}));
            json!({
                "amount": {"minor_units": cents, "currency": "USD", "exponent": 2},
                "target": {"entity": "order", "id": id},
                "preview": preview.collect::<Vec<_>>(),
            })
        };
        let before = facts(100, "o_1", &[("To", "Ann"), ("To", "Bob"), ("Note", "Urgent")]);
        let before = proposal(json!({"same": 1, "mode": "slow"}), before);
        let after = facts(250, "o_2", &[("To", "Ann"), ("To", "Eve"), ("Cc", "Sam")]);
        let after = proposal(json!({"same": 1, "mode": "fast"}), after);
        assert_eq!(
            change_lines(&before, &after),
            [
                "Amount: was 1.00 USD, now 2.50 USD",
                "Target: was order o_1, now order o_2",
                "To: was Bob, now Eve",
                "Cc: was (none), now Sam",
                "Note: was Urgent, now (none)",
                r#"Argument mode: was "slow", now "fast""#,
            ]
        );
        assert!(change_lines(&before, &before).is_empty());
    }

    #[test]
    fn a_change_that_is_not_displayed_is_still_reported() {
        let before = proposal(json!({}), json!({"state": "revision 1"}));
        let after = proposal(json!({}), json!({"state": "revision 2"}));
        let changes = proposal_changes(&before, &after);
        assert_eq!((changes.len(), changes[0].kind), (1, ChangeKind::Other));
    }
}
