//! Cedar has two answers and Purser needs three. The context, which only the host writes, says who
//! has approved; a call that is denied as it stands, and would be allowed with every approval there
//! could be, goes to a person.

mod load;
mod request;
mod setting;
#[cfg(test)]
mod tests;

use cedar_policy::{ActionConstraint, Authorizer, Decision, PolicyId, PolicySet};
use purser_core::args::Args;
use purser_core::authority::Authority;
use purser_core::boundary::Facts;
use purser_core::manifest::Risk;
use purser_core::run::{Grant, Ruling, Verdict};
use purser_core::{Digest, Problem, RoleName};

pub use load::{PolicyFault, Source};

use self::request::Approval;
use self::setting::{Setting, Settings};

/// One step, as policy sees it.
#[derive(Debug, Clone, Copy)]
pub struct Question<'a> {
    pub caller: &'a Authority,
    pub capability: &'a str,
    pub risk: Risk,
    pub args: &'a Args,
    pub facts: &'a Facts,
    pub repeat: bool,
    pub grants: &'a [Grant],
}

#[derive(Debug)]
pub struct Policies {
    set: PolicySet,
    digest: Digest,
    /// Every role that an approver could have.
    roles: Vec<RoleName>,
    /// The actions of each rule that reads `context.approval`.
    approval_rules: Vec<ActionConstraint>,
    settings: Settings,
}

/// One answer from Cedar, with the rules that decided it.
struct Answer {
    allowed: bool,
    rules: Vec<PolicyId>,
}

impl Policies {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn rule(&self, question: &Question) -> Verdict {
        let (ruling, rules) = self.try_rule(question).unwrap_or_else(|rules| {
            let message = format!(
                "The policy could not be evaluated for this call{}, so it is denied. \
                 Do not retry; an operator must mend the policy.",
                cite(&rules)
            );
            (Ruling::Deny(Problem::new("policy_error", message)), rules)
        });
        Verdict { ruling, rules: names(&rules), policy: self.digest }
    }

    /// Fails with the rules that could not be evaluated.
    fn try_rule(&self, question: &Question) -> Result<(Ruling, Vec<PolicyId>), Vec<PolicyId>> {
        let setting = self.settings.of(&self.set, question).ok_or_else(Vec::new)?;
        let answer = |approval| answer(&setting, question, approval);
        let unaided = answer(Approval::Given(&[]))?;
        if unaided.allowed {
            return Ok((Ruling::Allow, unaided.rules));
        }
        let at_best = answer(Approval::ByEveryone(&self.roles))?;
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
        let satisfied =
            !question.grants.is_empty() && answer(Approval::Given(question.grants))?.allowed;
        Ok((Ruling::Ask { reason, satisfied }, rules))
    }

    fn reason(&self, rules: &[PolicyId]) -> Option<String> {
        let reasons: Vec<_> =
            rules.iter().filter_map(|id| self.set.annotation(id, "reason")).collect();
        (!reasons.is_empty()).then(|| reasons.join(" "))
    }

    /// Whether some call of this capability might wait for a person.
    pub fn may_ask(&self, capability: &str, risk: Risk) -> bool {
        let (action, group) = (request::action(capability), request::risk_group(risk));
        self.approval_rules.iter().any(|constraint| setting::admits(constraint, &action, &group))
    }
}

fn answer(
    setting: &Setting,
    question: &Question,
    approval: Approval,
) -> Result<Answer, Vec<PolicyId>> {
    let request = setting.request(question, approval).ok_or_else(Vec::new)?;
    let response = Authorizer::new().is_authorized(&request, &setting.rules, &setting.entities);
    // Cedar skips a rule that errors. If that rule is a forbid, skipping it would allow.
    let broken = response.diagnostics().errors().map(|error| match error {
        cedar_policy::AuthorizationError::PolicyEvaluationError(error) => error.policy_id().clone(),
    });
    let broken: Vec<_> = broken.collect();
    if !broken.is_empty() {
        return Err(broken);
    }
    let mut rules: Vec<_> = response.diagnostics().reason().cloned().collect();
    rules.sort();
    Ok(Answer { allowed: response.decision() == Decision::Allow, rules })
}

fn names(rules: &[PolicyId]) -> Vec<String> {
    rules.iter().map(|id| AsRef::<str>::as_ref(id).to_owned()).collect()
}

fn cite(rules: &[PolicyId]) -> String {
    if rules.is_empty() { String::new() } else { format!(" (rule {})", names(rules).join(", ")) }
}
