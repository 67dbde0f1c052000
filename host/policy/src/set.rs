//! One tenant's rules, and how they decide.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cedar_policy::{AuthorizationError, Authorizer, Decision, PolicyId};
use parking_lot::RwLock;
use purser_core::authority::Authority;
use purser_core::catalog::{Capability, Catalog};
use purser_core::manifest::Risk;
use purser_core::run::{Channel, Ruling, Verdict};
use purser_core::{Digest, Problem, RoleName};
use purser_ports::{Policy, PolicyInput, PolicyReads};
use serde_json::json;

use crate::amounts::{self, Subject};
use crate::barred::Barred;
use crate::request::ApprovalContext;
use crate::rule::{PolicyFault, Rule, Source};
use crate::schema;
use crate::setting::{Setting, Settings};

#[derive(Debug)]
pub struct RuleSet {
    pub(crate) rules: Vec<Arc<Rule>>,
    digest: Digest,
    /// Every role that an approver could have.
    roles: Vec<RoleName>,
    settings: Settings,
    barred: Barred,
    /// The rules that do not fit a capability of a component.
    misfits: RwLock<HashMap<(Digest, String, Risk), Vec<String>>>,
}

/// One answer from Cedar, with the rules that decided it.
struct Answer {
    allowed: bool,
    rules: Vec<String>,
}

impl RuleSet {
    pub(crate) fn new<'a>(
        rules: Vec<Arc<Rule>>,
        sources: impl Iterator<Item = &'a Source>,
        roles: &[RoleName],
    ) -> Result<Self, Vec<PolicyFault>> {
        let mut names = BTreeSet::new();
        let twice = rules.iter().filter(|rule| !names.insert(rule.name())).map(|rule| {
            rule.fault(
                "",
                format!("another rule has the @id {:?}; rename one of them", rule.name()),
            )
        });
        let faults: Vec<_> = twice.collect();
        if !faults.is_empty() {
            return Err(faults);
        }
        let digest = Digest::of_json(sources.map(|it| json!([it.name, it.text])).collect());
        let (settings, barred, misfits) = Default::default();
        Ok(Self { rules, digest, roles: roles.to_vec(), settings, barred, misfits })
    }

    pub fn count(&self) -> usize {
        self.rules.len()
    }

    fn named(&self, name: &str) -> Option<&Rule> {
        self.rules.iter().map(Arc::as_ref).find(|rule| rule.name() == name)
    }

    /// Denies a call that would escape a rule on money by reporting no amount.
    fn denial_without_amount(&self, input: &PolicyInput) -> Option<(Ruling, Vec<String>)> {
        let (capability, facts) = (input.capability, &input.proposal.facts);
        // A step with an objection is never sent, and the objection tells the agent more.
        if facts.amount.is_some() || facts.objection.is_some() {
            return None;
        }
        let subject = Subject { capability: Some(capability), risk: input.proposal.risk };
        let escaped = amounts::escaped(&self.rules, subject);
        let names: Vec<_> = escaped.iter().map(|rule| rule.name().to_owned()).collect();
        if names.is_empty() {
            return None;
        }
        let message = format!(
            "The policy limits the amount of this call{}, and {capability} reports none, so it is \
             denied. Do not retry; an operator must change the policy or the connector.",
            cite(&names)
        );
        Some((Ruling::Deny(Problem::new("policy_error", message)), names))
    }

    /// Fails with the rules that could not be evaluated.
    fn try_rule(&self, input: &PolicyInput) -> Result<(Ruling, Vec<String>), Vec<String>> {
        let setting = self.settings.of(&self.rules, input).ok_or_else(Vec::new)?;
        let answer = |approval| answer(&setting, input, approval);
        let unaided = answer(ApprovalContext::ByOperators(&[]))?;
        if unaided.allowed {
            return Ok((Ruling::Allow, unaided.rules));
        }
        let at_best = answer(ApprovalContext::ByEveryone(&self.roles))?;
        if !at_best.allowed {
            let reason = self.reason(&at_best.rules).unwrap_or_else(|| match at_best.rules[..] {
                [] => "No policy permits this.".to_owned(),
                _ => "Policy forbids this.".to_owned(),
            });
            let message = format!("{reason}{} Do not retry; tell the user.", cite(&at_best.rules));
            return Ok((Ruling::Deny(Problem::new("policy_denied", message)), at_best.rules));
        }
        // What asks is a forbid that approval lifts, or else a permit that approval brings in.
        let rules = if unaided.rules.is_empty() { at_best.rules } else { unaided.rules };
        let reason = self.reason(&rules).unwrap_or_else(|| "Policy asks for approval.".to_owned());

        // The requester's own yes stands alone. It is never one of two approvers.
        let in_band = input.in_band && !input.repeat && answer(ApprovalContext::InBand)?.allowed;
        let (by_operators, own): (Vec<_>, Vec<_>) =
            input.grants.iter().partition(|grant| grant.by.channel == Channel::Operator);
        let satisfied = (in_band && !own.is_empty())
            || (!by_operators.is_empty()
                && answer(ApprovalContext::ByOperators(&by_operators))?.allowed);
        Ok((Ruling::Ask { reason, satisfied, in_band }, rules))
    }

    fn reason(&self, rules: &[String]) -> Option<String> {
        let reasons: Vec<_> =
            rules.iter().filter_map(|name| self.named(name)?.policy.annotation("reason")).collect();
        (!reasons.is_empty()).then(|| reasons.join(" "))
    }
}

impl Policy for RuleSet {
    fn digest(&self) -> Digest {
        self.digest
    }

    fn location(&self, name: &str) -> Option<String> {
        self.named(name).map(Rule::location)
    }

    fn reads(&self, capability: &str, risk: Risk) -> PolicyReads {
        let rules = self.rules.iter().filter(|rule| rule.admits(capability, risk));
        rules.fold(PolicyReads::default(), |reads, rule| PolicyReads {
            totals: reads.totals || rule.reads("totals"),
            history: reads.history || rule.reads("history"),
            approval: reads.approval || rule.reads("approval"),
        })
    }

    /// Cedar makes a comparison across types false and not an error, so a misfit would go unnoticed.
    fn require_fit(&self, capability: &Capability, component: Digest) -> Result<(), Problem> {
        let is_about = |rule: &&Arc<Rule>| {
            rule.reads("args") && rule.admits(&capability.name, capability.declared.risk)
        };
        if !self.rules.iter().any(|rule| is_about(&rule)) {
            return Ok(());
        }
        let key = (component, capability.name.clone(), capability.declared.risk);
        let known = self.misfits.read().get(&key).cloned();
        let misfits = known.unwrap_or_else(|| {
            let rules = self.rules.iter().filter(is_about);
            let unfit = rules.filter(|rule| !schema::fits(rule, capability));
            let names: Vec<_> = unfit.map(|rule| rule.name().to_owned()).collect();
            self.misfits.write().insert(key, names.clone());
            names
        });
        if misfits.is_empty() { Ok(()) } else { Err(broken(&misfits)) }
    }

    fn barred(&self, caller: &Authority, catalog: &Catalog) -> Arc<[String]> {
        self.barred.of(&self.rules, caller, catalog)
    }

    fn evaluate(&self, input: &PolicyInput) -> Verdict {
        let (ruling, rules) =
            self.try_rule(input).unwrap_or_else(|rules| (Ruling::Deny(broken(&rules)), rules));
        let (ruling, rules) = match ruling {
            Ruling::Deny(_) => (ruling, rules),
            _ => self.denial_without_amount(input).unwrap_or((ruling, rules)),
        };
        let asking = rules.iter().filter(|_| matches!(ruling, Ruling::Ask { .. }));
        let wording = asking.filter_map(|name| Some(self.named(name)?.digest)).collect();
        Verdict { ruling, rules, wording, policy: self.digest, history: input.history }
    }
}

fn answer(
    setting: &Setting,
    input: &PolicyInput,
    approval: ApprovalContext,
) -> Result<Answer, Vec<String>> {
    let request = setting.request(input, approval).ok_or_else(Vec::new)?;
    let response = Authorizer::new().is_authorized(&request, &setting.rules, &setting.entities);
    // Cedar skips a rule that errors. If that rule is a forbid, skipping it would allow.
    let broken = names(response.diagnostics().errors().map(|error| match error {
        AuthorizationError::PolicyEvaluationError(error) => error.policy_id(),
    }));
    if !broken.is_empty() {
        return Err(broken);
    }
    let rules = names(response.diagnostics().reason());
    Ok(Answer { allowed: response.decision() == Decision::Allow, rules })
}

fn names<'a>(rules: impl Iterator<Item = &'a PolicyId>) -> Vec<String> {
    let mut names: Vec<_> = rules.map(|id| AsRef::<str>::as_ref(id).to_owned()).collect();
    names.sort();
    names
}

fn cite(rules: &[String]) -> String {
    if rules.is_empty() { String::new() } else { format!(" (rule {})", rules.join(", ")) }
}

fn broken(rules: &[String]) -> Problem {
    let message = format!(
        "The policy could not be evaluated for this call{}, so it is denied. \
         Do not retry; an operator must mend the policy.",
        cite(rules)
    );
    Problem::new("policy_error", message)
}
