//! Decides which steps a *standing approval* covers. That is an approver's leave for one user to call one
//! capability again without a new approval request.
//!
//! These rules hold whatever the policy says, so they also protect a home whose policy knows nothing of standing
//! approvals. Policy must be satisfied as well.

use std::collections::BTreeSet;
use std::time::Duration;

use super::approval::{Approver, Channel};
use super::event::Proposal;
use super::standing::{StandingApproval, StandingUse};
use super::state::Step;
use super::verdict::{History, Verdict};
use crate::authority::{Directory, Right};
use crate::boundary::Money;
use crate::manifest::Risk;

/// What a tenant lets standing approvals cover.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StandingLimits {
    pub risks: BTreeSet<Risk>,
    /// True if a write to a destination that is not known may be covered.
    pub new_destinations: bool,
    pub max_lifetime: Duration,
    pub max_calls: u32,
}

impl Default for StandingLimits {
    fn default() -> Self {
        Self {
            risks: [Risk::Read, Risk::Write, Risk::Send, Risk::Destructive].into(),
            new_destinations: false,
            max_lifetime: Duration::from_hours(7 * 24),
            max_calls: 1_000,
        }
    }
}

impl StandingLimits {
    /// Whether a step of this risk, with these destinations, may be covered at all.
    pub fn allow(&self, risk: Risk, history: History) -> bool {
        self.risks.contains(&risk)
            && (self.new_destinations || history.destinations_known != Some(false))
    }
}

impl Step {
    /// Whether the step needs a decision of its own, because it repeats a write or a person has just said no.
    pub fn needs_own_approval(&self, history: History) -> bool {
        self.planned.repeat || self.planned.repeat_of.is_some() || history.declined
    }
}

impl StandingApproval {
    /// Returns the record of a use, or `None` if the approver has lost the right to approve. A role that they have
    /// gained since the grant does not count.
    pub fn use_under(&self, directory: &Directory) -> Option<StandingUse> {
        let grant = &self.grant;
        let member = directory.roles_of(&grant.by.principal, grant.groups.as_ref())?;
        member.rights.contains(&Right::Approve).then(|| StandingUse {
            id: self.id.clone(),
            by: Approver {
                principal: grant.by.principal.clone(),
                roles: &grant.by.roles & &member.roles,
                channel: Channel::Standing,
            },
            expires_at: grant.expires_at,
            note: grant.note.clone(),
        })
    }

    /// Whether a proposal of the same user and capability is like the one that the approver was shown. `verdict` is
    /// policy's decision on it without any approval.
    pub fn covers(&self, proposal: &Proposal, verdict: &Verdict, limits: &StandingLimits) -> bool {
        let shown = &self.request.proposal;
        let connector = |proposal: &Proposal| {
            (proposal.component, proposal.settings, proposal.sign_in, proposal.risk)
        };
        let history = verdict.history;
        limits.allow(proposal.risk, history)
            && connector(proposal) == connector(shown)
            && self.target().is_none_or(|target| proposal.facts.target_key() == Some(target))
            && is_within(proposal.facts.amount.as_ref(), shown.facts.amount.as_ref())
            && (self.request.history.tainted || !history.tainted)
            && self.request.covers(verdict)
    }
}

/// Whether an amount is no larger than the one that was shown, in the same currency and direction.
fn is_within(amount: Option<&Money>, shown: Option<&Money>) -> bool {
    match (amount, shown) {
        (Some(amount), Some(shown)) => {
            amount.currency.eq_ignore_ascii_case(&shown.currency)
                && amount.exponent == shown.exponent
                && amount.minor_units.is_negative() == shown.minor_units.is_negative()
                && amount.minor_units.unsigned_abs() <= shown.minor_units.unsigned_abs()
        }
        (None, None) => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::authority::Role;
    use crate::run::{Answer, Assessment, Entry, Input, PendingRun, StandingGrant, replay_entries};
    use crate::{RoleName, RunId};

    fn assessed() -> Value {
        let digest = "0".repeat(64);
        let facts = json!({
            "target": {"entity": "order", "id": "o_1"},
            "amount": {"minor_units": 500, "currency": "USD", "exponent": 2},
        });
        json!({
            "event": "assessed",
            "proposal": {"args": {}, "risk": "write", "component": digest, "settings": digest, "facts": facts},
            "verdict": {
                "ruling": {"ask": {"reason": "", "satisfied": false}},
                "rules": ["ask"], "wording": [digest], "policy": digest,
                "history": {"destinations_known": true, "tainted": false},
            },
        })
    }

    /// Makes a request, approves it, grants a standing approval on it, and checks that the journal replays.
    fn granted(any_target: bool) -> StandingApproval {
        let now = crate::Timestamp::from_millis(0);
        let id: RunId = "run_1".parse().unwrap();
        let plan = json!([{"capability": "a.b", "args": {}}]);
        let start =
            json!({"tenant": "t", "user": "u", "roles": [], "token_id": "tok_1", "plan": plan});
        let mut run = PendingRun::start(id.clone(), from_value(start).unwrap(), now).unwrap();
        let assessment = Assessment {
            proposal: from_value(assessed()["proposal"].take()).unwrap(),
            verdict: from_value(assessed()["verdict"].take()).unwrap(),
            dedup_record: Default::default(),
            dedup_outcome: Default::default(),
            baseline: Default::default(),
            paused: false,
            ahead: None,
            approval_lifetime: Duration::from_hours(1),
        };
        run.feed(Input::Assessed(Box::new(assessment)), now).unwrap();
        let by = json!({"tenant": "t", "user": "pat", "roles": ["lead", "clerk"], "channel": "operator"});
        let grant = StandingGrant {
            request: id.approval(1),
            by: from_value(by).unwrap(),
            tokens: Vec::new(),
            groups: None,
            any_target,
            max_calls: 2,
            expires_at: now + Duration::from_hours(1),
            note: None,
        };
        let answer = Answer::Approve { remember: BTreeSet::new() };
        let by = grant.by.clone();
        run.feed(Input::ApproverDecided { id: id.approval(1), by, answer, note: None }, now)
            .unwrap();
        let mut of_another = grant.clone();
        of_another.by.principal = "t/sam".parse().unwrap();
        assert!(run.feed(Input::GrantStanding(Box::new(of_another)), now).is_err());
        run.feed(Input::GrantStanding(Box::new(grant)), now).unwrap();
        let stored = serde_json::to_string(run.unstored()).unwrap();
        let entries: Vec<Entry> = serde_json::from_str(&stored).unwrap();
        replay_entries(id, &entries, |_, _| ()).unwrap().standing_approvals()[0].clone()
    }

    fn covers(standing: &StandingApproval, limits: &StandingLimits, change: (&str, Value)) -> bool {
        let mut step = assessed();
        *step.pointer_mut(change.0).unwrap() = change.1;
        let proposal = from_value(step["proposal"].take()).unwrap();
        standing.covers(&proposal, &from_value(step["verdict"].take()).unwrap(), limits)
    }

    #[test]
    fn a_standing_approval_covers_only_steps_like_the_one_that_was_shown() {
        let other = json!("1".repeat(64));
        let limits = StandingLimits::default();
        for (path, value, expected) in [
            ("/proposal/args", json!({"text": "other"}), true),
            ("/proposal/facts/amount/minor_units", json!(499), true),
            ("/proposal/facts/amount/minor_units", json!(501), false),
            ("/proposal/facts/amount/minor_units", json!(-1), false),
            ("/proposal/facts/amount/currency", json!("EUR"), false),
            ("/proposal/facts/amount", Value::Null, false),
            ("/proposal/facts/target/id", json!("o_2"), false),
            ("/proposal/facts/target", Value::Null, false),
            ("/proposal/component", other.clone(), false),
            ("/proposal/settings", other.clone(), false),
            ("/proposal/risk", json!("send"), false),
            ("/verdict/rules", json!(["ask", "new"]), false),
            ("/verdict/wording", json!([other]), false),
            ("/verdict/history/tainted", json!(true), false),
            ("/verdict/history/destinations_known", json!(false), false),
        ] {
            assert_eq!(covers(&granted(false), &limits, (path, value)), expected, "{path}");
        }
        assert!(covers(&granted(true), &limits, ("/proposal/facts/target/id", json!("o_2"))));
    }

    #[test]
    fn amounts_that_are_too_large_for_a_counter_are_still_compared_exactly() {
        let coins = |count: i64| Money {
            minor_units: count * 10_i64.pow(18),
            currency: "ETH".into(),
            exponent: 18,
        };
        assert!(is_within(Some(&coins(3)), Some(&coins(4))));
        assert!(!is_within(Some(&coins(9)), Some(&coins(4))));
    }

    #[test]
    fn the_tenants_current_limits_apply_to_an_earlier_grant() {
        let wider = StandingLimits { new_destinations: true, ..StandingLimits::default() };
        let new_destination = ("/verdict/history/destinations_known", json!(false));
        assert!(covers(&granted(true), &wider, new_destination));
        let off = StandingLimits { risks: BTreeSet::new(), ..wider };
        assert!(!covers(&granted(true), &off, ("/proposal/args", json!({}))));
    }

    #[test]
    fn a_standing_approval_has_only_the_roles_that_its_approver_had_and_still_has() {
        let roles_in_use = |names: &[&str], right: Right| {
            let role = Role { rights: [right].into(), ..Role::default() };
            let names: Vec<RoleName> = names.iter().map(|name| name.parse().unwrap()).collect();
            let mut directory = Directory::default();
            directory.add("t/pat".parse().unwrap(), names.iter().map(|name| (name, &role)));
            granted(true).use_under(&directory).map(|used| json!(used.by.roles))
        };
        assert_eq!(roles_in_use(&["clerk", "chief"], Right::Approve), Some(json!(["clerk"])));
        assert_eq!(roles_in_use(&["clerk", "lead"], Right::Audit), None);
        assert_eq!(granted(true).use_under(&Directory::default()), None);
    }
}
