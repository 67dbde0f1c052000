//! The part of the configuration that the engine's decisions depend on. A reload replaces it as a whole.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use purser_core::authority::{Authority, Directory};
use purser_core::manifest::Risk;
use purser_core::run::{
    Assessment, History, PolicyDecision, Proposal, Run, StandingLimits, StandingUse, Verdict,
};
use purser_core::script::ScriptLimits;
use purser_core::{Digest, Principal, Problem, TenantId};
use purser_ports::{Chat, IdentityProvider, Notifier, PolicyInput, TenantPolicies};
use tokio::time::{Instant, sleep};

use crate::error::Error;
use crate::oauth::OAuthRules;

/// A replica refuses work if it last compared its rules with the shared configuration longer ago than this.
const MAX_RULES_AGE: Duration = Duration::from_secs(10);
/// How long a new request waits for the next such comparison, which it must do just after an outage.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(2);
const CONFIRMATION_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Rules {
    /// A digest of the configuration that these rules came from, without the settings that are local to a
    /// process.
    pub source: Digest,
    pub directory: Directory,
    pub policies: Arc<dyn TenantPolicies>,
    pub tenants: BTreeMap<TenantId, TenantRules>,
    pub identity_provider: Option<Arc<dyn IdentityProvider>>,
    pub oauth: OAuthRules,
    pub approval_lifetime: Duration,
    /// How long a tainted user must make no tool call for the taint to end.
    pub taint_window: Duration,
    /// How long a finished run is kept. `None` means for ever.
    pub retention: Option<Duration>,
    /// How many bytes of results a reply to an agent may hold.
    pub reply_bytes: usize,
    /// The limits that a new script is given.
    pub script_limits: ScriptLimits,
    /// How many HTTP requests may be in progress at once.
    pub max_requests: usize,
    pub max_requests_per_tenant: usize,
    /// The URL at which people reach this Purser, without a final slash.
    pub public_url: Option<String>,
    /// Whether anyone may read every tenant's metrics.
    pub open_metrics: bool,
    /// Set if one person approves their own agent's requests, with commands that take no token.
    pub personal: Option<PersonalUsers>,
}

/// The two users who stand for the one person of a personal home.
pub struct PersonalUsers {
    /// Makes the calls, and cannot sign in to the console.
    pub agent: Principal,
    /// Signs in to the console, and has no scope.
    pub owner: Principal,
}

#[derive(Default)]
pub struct TenantRules {
    /// The risks of the steps that the requester's own client may confirm.
    pub in_band: BTreeSet<Risk>,
    pub standing: StandingLimits,
    pub budgets: Budgets,
    pub notifier: Option<Arc<dyn Notifier>>,
    /// Where approvers can decide requests with buttons.
    pub chat: Option<Arc<dyn Chat>>,
}

/// The limits on each user of a tenant. `None` means that there is no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Budgets {
    pub requests_per_minute: Option<NonZeroU32>,
    pub rows_per_hour: Option<NonZeroU32>,
    pub waiting_approvals: Option<NonZeroU32>,
    pub journal_mib_per_day: Option<NonZeroU32>,
}

impl Rules {
    /// Returns the user as whom a person's agents call: the person, or in a personal home the owner's agent.
    pub fn agent_of(&self, person: &Principal) -> Principal {
        let personal = self.personal.as_ref().filter(|users| users.owner == *person);
        personal.map_or(person, |users| &users.agent).clone()
    }

    pub(crate) fn budgets(&self, tenant: &TenantId) -> Budgets {
        self.tenants.get(tenant).map(|rules| rules.budgets).unwrap_or_default()
    }

    pub(crate) fn allows_in_band(&self, tenant: &TenantId, risk: Risk) -> bool {
        self.tenants.get(tenant).is_some_and(|rules| rules.in_band.contains(&risk))
    }

    /// Whether any tenant decides requests in Slack.
    pub(crate) fn has_chat(&self) -> bool {
        self.tenants.values().any(|tenant| tenant.chat.is_some())
    }

    pub(crate) fn standing_limits(&self, tenant: &TenantId) -> StandingLimits {
        self.tenants.get(tenant).map(|rules| rules.standing.clone()).unwrap_or_default()
    }

    /// Evaluates policy on the run's current step with a standing approval as its only approval. The verdict names
    /// that approval only if policy asks for one, and is satisfied with it.
    pub(crate) fn evaluate_standing(
        &self,
        caller: &Authority,
        run: &Run,
        proposal: &Proposal,
        history: History,
        used: StandingUse,
    ) -> Verdict {
        let step = run.current();
        let verdict = self.policies.for_tenant(&run.principal.tenant).evaluate(&PolicyInput {
            caller,
            capability: &step.planned.capability,
            proposal,
            repeat: step.is_repeat(proposal),
            history,
            approvals: &[used.approval()],
            in_band: false,
        });
        let is_enough = matches!(verdict.ruling, PolicyDecision::Ask { satisfied: true, .. });
        Verdict { standing: is_enough.then(|| Box::new(used)), ..verdict }
    }

    /// Evaluates these rules on a recorded step, with the standing approval that it had, if any.
    pub(crate) fn evaluate_recorded(
        &self,
        caller: &Authority,
        run: &Run,
        recorded: &Assessment,
        history: History,
    ) -> Verdict {
        let proposal = &recorded.proposal;
        match recorded.verdict.standing.clone() {
            Some(used) => self.evaluate_standing(caller, run, proposal, history, *used),
            None => self.evaluate(caller, run, proposal, history),
        }
    }

    /// Evaluates policy on a proposal for the run's current step. Approvals count only if they were given
    /// for an equal proposal.
    pub(crate) fn evaluate(
        &self,
        caller: &Authority,
        run: &Run,
        proposal: &Proposal,
        history: History,
    ) -> Verdict {
        let step = run.current();
        let tenant = &run.principal.tenant;
        let request =
            run.request_for(step.number).filter(|request| request.is_for(proposal, history));
        let evaluate = |history| {
            self.policies.for_tenant(tenant).evaluate(&PolicyInput {
                caller,
                capability: &step.planned.capability,
                proposal,
                repeat: step.is_repeat(proposal),
                history,
                approvals: request.map_or(&[], |request| &request.approvals),
                in_band: self.allows_in_band(tenant, proposal.risk),
            })
        };
        let mut verdict = evaluate(history);
        if let Some(request) = request
            && let PolicyDecision::Ask { satisfied, .. } = verdict.ruling
            && !request.covers(&verdict)
            && let Some(history_alone) = request.history_without_siblings(history)
        {
            let alone = evaluate(history_alone);
            // If only the new rules need more approvers, those must be told why, in a new request.
            verdict.due_to_siblings = match alone.ruling {
                PolicyDecision::Allow => satisfied,
                PolicyDecision::Ask { satisfied: would_be_satisfied, .. } => {
                    (satisfied || !would_be_satisfied) && request.covers(&alone)
                }
                PolicyDecision::Deny(_) => false,
            };
        }
        verdict
    }
}

/// The rules in force, and on a replica how recently they were compared with the shared configuration.
pub(crate) struct CurrentRules {
    rules: ArcSwap<Rules>,
    /// `None` if this process has no replicas, and so owns its rules.
    confirmed_at: Mutex<Option<Instant>>,
}

impl CurrentRules {
    pub(crate) fn new(rules: Rules) -> Self {
        Self { rules: ArcSwap::from_pointee(rules), confirmed_at: Mutex::default() }
    }

    /// Borrows the rules cheaply. To hold them across an `await`, use [`Self::get`].
    pub(crate) fn load(&self) -> Guard<Arc<Rules>> {
        self.rules.load()
    }

    pub(crate) fn get(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    pub(crate) fn set(&self, rules: Rules) {
        self.rules.store(Arc::new(rules));
    }

    pub(crate) fn confirm(&self, at: Instant) {
        *self.confirmed_at.lock() = Some(at);
    }

    pub(crate) fn require_fresh(&self) -> Result<(), Error> {
        if self.confirmed_at.lock().is_none_or(|at| at.elapsed() < MAX_RULES_AGE) {
            return Ok(());
        }
        Err(Error::Unavailable(Problem::new(
            "configuration_stale",
            "This replica cannot confirm the users and policy that are in force; its log says why. \
             Try again.",
        )))
    }

    /// Like [`Self::require_fresh`], but waits briefly for stale rules to be confirmed.
    pub(crate) async fn wait_until_fresh(&self) -> Result<(), Error> {
        let mut waited = Duration::ZERO;
        while self.require_fresh().is_err() && waited < CONFIRMATION_TIMEOUT {
            Box::pin(sleep(CONFIRMATION_POLL_INTERVAL)).await;
            waited += CONFIRMATION_POLL_INTERVAL;
        }
        self.require_fresh()
    }
}
