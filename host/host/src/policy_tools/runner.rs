//! Runs the cases of `policy test` through the scope check, normalisation and rules that a real step meets.
//! A case itself gives what the journal (the event log) and the connector's `prepare` (its preview of a
//! write) would report.

use std::collections::BTreeSet;

use purser_core::authority::{Authority, Directory, Right};
use purser_core::destination::{self, KnownDestinations, ListError, Listing};
use purser_core::manifest::Risk;
use purser_core::plan::PlannedStep;
use purser_core::run::{
    Approval, Approver, Channel, History, PolicyDecision, Proposal, Status, Verdict,
    add_repeat_rule,
};
use purser_core::{BadName, Principal, Problem, RoleName, TenantId, Timestamp, mapping};
use purser_engine::{Decision, maintenance};
use purser_policy::Policies;
use purser_ports::{Connectors, Policy as _, PolicyInput};
use serde::Serialize;
use serde_json::json;

use super::PolicyTools;
use super::cases::{Approvals, Case, Cases};

#[derive(Debug, Serialize)]
pub struct CaseResult {
    pub name: String,
    pub passed: bool,
    pub expected: Decision,
    pub expected_rule: Option<String>,
    /// Absent if the case could not be run, in which case `reason` says why.
    pub actual: Option<Decision>,
    /// The rules that decided. There are none if a scope did, or no rule permits.
    pub rules: Vec<String>,
    pub reason: Option<String>,
    /// What the case may have left out.
    pub note: Option<&'static str>,
}

/// Why a case could not be run.
#[derive(Debug, thiserror::Error)]
enum CaseError {
    #[error(transparent)]
    Name(#[from] BadName),
    #[error(
        "there is no user {0}; `purser user list` shows them, and a user of an identity provider needs `groups`"
    )]
    NoUser(Principal),
    #[error(
        "{0} cannot approve this call; name another user of the tenant who has the right `approve`"
    )]
    NotAnApprover(Principal),
    #[error(
        "a standing approval or an in-band confirmation counts alone, so this channel needs exactly one in `approvals`"
    )]
    NotOneApproval,
    #[error("{}", .0.message)]
    Call(Problem),
    #[error("known_destinations is wrong: {0}")]
    KnownDestinations(#[from] ListError),
    #[error(transparent)]
    Engine(#[from] purser_engine::Error),
}

/// The decision on a case's call.
struct Decided {
    decision: Decision,
    rules: Vec<String>,
    reason: Option<String>,
    note: Option<&'static str>,
}

impl Decided {
    fn denied(problem: Problem) -> Self {
        let reason = Some(problem.message);
        Self { decision: Decision::Deny, rules: Vec::new(), reason, note: None }
    }

    fn by(verdict: Verdict, note: Option<&'static str>) -> Self {
        let (decision, reason) = match verdict.ruling {
            PolicyDecision::Allow | PolicyDecision::Ask { satisfied: true, .. } => {
                (Decision::Allow, None)
            }
            PolicyDecision::Ask { reason, .. } => (Decision::Ask, Some(reason)),
            PolicyDecision::Deny(problem) => (Decision::Deny, Some(problem.message)),
        };
        Self { decision, rules: verdict.rules, reason, note }
    }
}

impl PolicyTools {
    /// Returns a result for each case, in the file's order.
    pub async fn test(&self, policy: &Policies, cases: &Cases) -> Vec<CaseResult> {
        let directory = self.config.directory();
        let mut results = Vec::new();
        for (index, case) in cases.cases.iter().enumerate() {
            let (actual, rules, reason, note) = match self.decide(policy, &directory, case).await {
                Ok(Decided { decision, rules, reason, note }) => {
                    (Some(decision), rules, reason, note)
                }
                Err(error) => (None, Vec::new(), Some(error.to_string()), None),
            };
            let has_rule = case.rule.as_ref().is_none_or(|rule| rules.contains(rule));
            results.push(CaseResult {
                name: case.name.clone().unwrap_or_else(|| format!("case {}", index + 1)),
                passed: actual == Some(case.expect) && has_rule,
                expected: case.expect,
                expected_rule: case.rule.clone(),
                actual,
                rules,
                reason,
                note,
            });
        }
        results
    }

    async fn decide(
        &self,
        policy: &Policies,
        directory: &Directory,
        case: &Case,
    ) -> Result<Decided, CaseError> {
        let user: Principal = case.user.parse()?;
        let member = directory.roles_of(&user, case.groups.as_ref());
        let member = member.ok_or_else(|| CaseError::NoUser(user.clone()))?;
        let caller = Authority::hypothetical(user.clone(), member);
        let channel = case.channel.unwrap_or(Channel::Operator);
        let mut approvals = approvals(directory, &user, case.approvals.as_ref(), channel)?;
        if matches!(channel, Channel::Standing | Channel::InBand) && approvals.len() != 1 {
            return Err(CaseError::NotOneApproval);
        }
        let catalog = self.connectors.catalog(&user.tenant);
        let rules = policy.for_tenant(&user.tenant);

        let (entry, capability) =
            catalog.find(&case.capability, &caller).map_err(CaseError::Call)?;
        let component = entry.capability_set.component;
        let declared = &capability.declared;
        let given = case.args.clone().unwrap_or_else(|| json!({}));
        let mut step = PlannedStep::new(case.capability.as_str(), given);
        step.trusts_empty_args = true;
        match step.check(1, &catalog, &caller) {
            Ok(_) => {}
            Err(refused) if refused.status == Status::Denied => {
                return Ok(Decided::denied(refused.error));
            }
            Err(refused) => return Err(CaseError::Call(refused.error)),
        }
        if let Err(problem) = rules.require_well_typed(capability, component) {
            return Ok(Decided::denied(problem));
        }
        let args = capability.normalise(&step.args).map_err(CaseError::Call)?;

        let facts =
            mapping::complete_facts(declared, &args, case.facts()).map_err(CaseError::Call)?;
        let mut history = case.history();
        if declared.risk.is_write() && history.destinations_known.is_none() {
            let known = self.known_destinations(&user.tenant, case).await?;
            let new = known.unknown_among(destination::of_write(declared, args.as_value(), &facts));
            history.destinations_known = Some(new.is_empty());
        }
        let is_open =
            self.is_channel_open(&user.tenant, channel, declared.risk, history, case.repeat);
        if !is_open {
            approvals.clear();
        }
        let note = (declared.risk == Risk::Financial && facts.amount.is_none())
            .then_some("The call has no amount. No connector is asked, so give one with `amount`.");
        let note = note.or((!is_open)
            .then_some("Whatever the policy says, that channel cannot approve this call."));
        let proposal = Proposal {
            args,
            risk: declared.risk,
            component,
            settings: entry.settings,
            sign_in: None,
            per_user: false,
            keyed: declared.keyed,
            dedup: None,
            facts,
            untrusted: declared.untrusted.clone(),
            numbers: capability.decimal_paths.clone(),
            looks_up: declared.looks_up.is_some(),
        };
        let mut verdict = rules.evaluate(&PolicyInput {
            caller: &caller,
            capability: &capability.name,
            proposal: &proposal,
            repeat: case.repeat,
            history,
            approvals: &approvals,
            in_band: channel == Channel::InBand && is_open,
        });
        if case.repeat && declared.risk.is_write() {
            add_repeat_rule(&mut verdict, !approvals.is_empty());
        }
        Ok(Decided::by(verdict, note))
    }

    /// Whether the tenant's settings and the built-in rules let an approval of such a call come through a channel.
    fn is_channel_open(
        &self,
        tenant: &TenantId,
        channel: Channel,
        risk: Risk,
        history: History,
        is_repeat: bool,
    ) -> bool {
        let Some(settings) = self.config.tenants.get(tenant) else { return false };
        match channel {
            Channel::Operator | Channel::Slack => true,
            Channel::InBand => !is_repeat && settings.in_band.contains(&risk),
            Channel::Standing => {
                !is_repeat && !history.declined && settings.standing.limits().allow(risk, history)
            }
        }
    }

    /// Returns the case's own list of known destinations, or else the tenant's.
    async fn known_destinations(
        &self,
        tenant: &TenantId,
        case: &Case,
    ) -> Result<KnownDestinations, CaseError> {
        let Some(texts) = &case.known_destinations else {
            return Ok(maintenance::known_destinations(&*self.store, tenant).await?);
        };
        let mut known = KnownDestinations::default();
        let listing =
            Listing { added_at: Timestamp::from_millis(0), approver: None, approval: None };
        for text in texts {
            for entry in KnownDestinations::parse_entries(text)? {
                known.add(entry, listing.clone())?;
            }
        }
        Ok(known)
    }
}

fn approvals(
    directory: &Directory,
    requester: &Principal,
    given: Option<&Approvals>,
    channel: Channel,
) -> Result<Vec<Approval>, CaseError> {
    let approval = |principal: Principal, roles: BTreeSet<RoleName>| Approval {
        by: Approver { principal, roles, channel },
        valid_until: Timestamp::NEVER,
        note: None,
        remember: BTreeSet::new(),
        siblings: None,
    };
    let unnamed = |number: u8| -> Result<Approval, CaseError> {
        let approver = format!("{}/approver#{number}", requester.tenant).parse()?;
        Ok(approval(approver, BTreeSet::new()))
    };
    let named = |name: &String| -> Result<Approval, CaseError> {
        let approver: Principal = name.parse()?;
        let member = directory.roles_of(&approver, None).filter(|member| {
            member.rights.contains(&Right::Approve)
                && approver.tenant == requester.tenant
                && approver != *requester
        });
        let member = member.ok_or_else(|| CaseError::NotAnApprover(approver.clone()))?;
        Ok(approval(approver, member.roles.clone()))
    };
    match given {
        None => Ok(Vec::new()),
        Some(Approvals::Count(count)) => (0..*count).map(unnamed).collect(),
        Some(Approvals::Users(names)) => names.iter().map(named).collect(),
    }
}
