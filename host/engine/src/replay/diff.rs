//! Replays recorded steps under a draft policy, and reports those that it would decide differently. Each step
//! is judged on its recorded proposal (what it would do), history and roles. No connector is called.

use std::collections::BTreeMap;
use std::sync::Arc;

use purser_core::authority::{Authority, UserRoles};
use purser_core::run::{
    Assessment, Entry, Event, History, PendingRun, PolicyDecision, Run, Verdict, replay_entries,
};
use purser_core::{RunId, Timestamp};
use purser_ports::{Connectors, Store, StoreError, TenantPolicies};
use serde::Serialize;

use super::{has_only_excerpt, with_own_rules};
use crate::assess::{Decision, new_destinations};
use crate::error::Error;
use crate::rules::Rules;

const RUNS_PER_PAGE: usize = 500;

#[derive(Debug, Default, Serialize)]
pub struct PolicyDiff {
    /// How many steps were replayed, whether or not their decision changed.
    pub replayed: usize,
    pub newly_denied: Vec<ChangedSteps>,
    pub newly_asked: Vec<ChangedSteps>,
    pub newly_allowed: Vec<ChangedSteps>,
    pub not_replayed: Vec<NotReplayed>,
}

/// One user's steps of one capability whose decisions change in the same way.
#[derive(Debug, Serialize)]
pub struct ChangedSteps {
    pub user: String,
    pub capability: String,
    pub was: Decision,
    /// The rules of the draft policy that decide. There are none if no rule permits.
    pub rules: Vec<String>,
    pub count: usize,
    pub run_ids: Vec<RunId>,
}

#[derive(Debug, Serialize)]
pub struct NotReplayed {
    pub run_id: RunId,
    /// Absent if no step of the run could be replayed.
    pub step: Option<usize>,
    pub reason: String,
}

/// The inputs of a comparison between recorded decisions and a draft's.
pub struct DraftReplay<'a> {
    pub store: &'a dyn Store,
    pub connectors: &'a dyn Connectors,
    /// The rules as they would be with the draft in force.
    pub draft: &'a Rules,
    /// The live policy, if it is valid. It shows which facts were recorded for the reads that it decided.
    pub live: Option<&'a dyn TenantPolicies>,
}

/// The new decision, the recorded one, the user, the capability and the rules.
type GroupKey = (Decision, Decision, String, String, Vec<String>);

#[derive(Default)]
struct Tally {
    diff: PolicyDiff,
    groups: BTreeMap<GroupKey, Vec<RunId>>,
}

impl Tally {
    fn skip(&mut self, run: &RunId, step: Option<usize>, reason: impl Into<String>) {
        let skipped = NotReplayed { run_id: run.clone(), step, reason: reason.into() };
        self.diff.not_replayed.push(skipped);
    }

    fn count(&mut self, run: &Run, recorded: &Verdict, drafted: Verdict) {
        self.diff.replayed += 1;
        let now = Decision::from(&drafted.ruling);
        // A step that a standing approval let through would newly wait for a person if the draft refuses that.
        let has_lost_standing = recorded.standing.is_some() && drafted.standing.is_none();
        let was = match now {
            Decision::Ask if has_lost_standing => Decision::Allow,
            _ => Decision::from(&recorded.ruling),
        };
        if was != now {
            let capability = run.current().planned.capability.clone();
            let key = (now, was, run.principal.to_string(), capability, drafted.rules);
            self.groups.entry(key).or_default().push(run.id.clone());
        }
    }

    fn finish(self) -> PolicyDiff {
        let Self { mut diff, groups } = self;
        for ((now, was, user, capability, rules), mut run_ids) in groups {
            let count = run_ids.len();
            run_ids.dedup();
            let changes = match now {
                Decision::Deny => &mut diff.newly_denied,
                Decision::Ask => &mut diff.newly_asked,
                Decision::Allow => &mut diff.newly_allowed,
            };
            changes.push(ChangedSteps { user, capability, was, rules, count, run_ids });
        }
        diff
    }
}

impl DraftReplay<'_> {
    /// Replays every tenant's runs that started at `since` or later.
    pub async fn diff(&self, since: Timestamp) -> Result<PolicyDiff, Error> {
        let mut tally = Tally::default();
        // Ids sort by the time at which their runs started.
        let mut after = RunId::new(since, [0; 9]);
        loop {
            let page = self.store.all_runs(Some(after), RUNS_PER_PAGE).await?;
            let Some(last) = page.last() else { return Ok(tally.finish()) };
            after = last.run_id.clone();
            for row in &page {
                match read_entries(self.store, &row.run_id).await {
                    Ok(entries) => self.replay_run(&row.run_id, &entries, &mut tally).await?,
                    Err(Error::Store(StoreError::Damaged(detail))) => {
                        tally.skip(&row.run_id, None, format!("its records are damaged: {detail}"));
                    }
                    Err(Error::NoSuchRun) => tally.skip(&row.run_id, None, "it has no records"),
                    Err(error) => return Err(error),
                }
            }
        }
    }

    async fn replay_run(
        &self,
        id: &RunId,
        entries: &[Entry],
        tally: &mut Tally,
    ) -> Result<(), Error> {
        // Of a step's assessments, the one that counts is the first that stopped it, or else the last.
        let mut steps = BTreeMap::<usize, (Run, Assessment)>::new();
        let replayed = replay_entries(id.clone(), entries, |run, recorded| {
            let number = run.current().number;
            let earlier = steps.get(&number).map(|(_, earlier)| &earlier.verdict.ruling);
            if earlier.is_none_or(|ruling| *ruling == PolicyDecision::Allow) {
                steps.insert(number, (run.clone(), recorded.clone()));
            }
        });
        if let Err(divergence) = replayed {
            tally.skip(id, None, divergence.to_string());
            return Ok(());
        }
        for step in entries.iter().filter_map(step_denied_by_policy) {
            if !steps.contains_key(&step) {
                tally.skip(id, Some(step), "policy denied it before its proposal was recorded");
            }
        }
        for (number, (run, recorded)) in &steps {
            match self.replay_step(run, recorded).await? {
                Ok(drafted) => tally.count(run, &recorded.verdict, drafted),
                Err(reason) => tally.skip(id, Some(*number), reason),
            }
        }
        Ok(())
    }

    /// Returns the draft's verdict on the run's current step, or the reason why that cannot be known.
    async fn replay_step(
        &self,
        run: &Run,
        recorded: &Assessment,
    ) -> Result<Result<Verdict, &'static str>, Error> {
        if has_only_excerpt(recorded) {
            return Ok(Err("only an excerpt of its arguments was recorded"));
        }
        let proposal = &recorded.proposal;
        let mut history = recorded.verdict.history;
        // If a fact is missing, this is the history with the fact's other value.
        let mut alternative = None;
        if !proposal.risk.is_write() {
            if !self.was_taint_recorded(run, recorded) {
                let reason =
                    "the draft depends on the user's taint, which may not have been recorded";
                alternative = Some((History { tainted: true, ..history }, reason));
            }
        } else if history.destinations_known.is_none() {
            let catalog = self.connectors.catalog(&run.principal.tenant);
            let new = new_destinations(self.store, &catalog, run, proposal).await?;
            history.destinations_known = Some(new.is_empty());
            if catalog.get(&run.current().planned.capability).is_none() {
                let reason =
                    "the draft depends on its destinations, and its capability is not served";
                alternative = Some((History { destinations_known: Some(true), ..history }, reason));
            }
        }
        let member = UserRoles { roles: run.roles.clone(), ..UserRoles::default() };
        let caller = Authority::hypothetical(run.principal.clone(), Arc::new(member));
        let judge = |history: History| {
            with_own_rules(
                run,
                recorded,
                self.draft.evaluate_recorded(&caller, run, recorded, history),
            )
        };
        let Some(drafted) = judge(history) else { return Ok(Err("it would be left undecided")) };
        let decision = Decision::from(&drafted.ruling);
        let doubt = alternative.filter(|(other, _)| {
            judge(*other).is_none_or(|verdict| Decision::from(&verdict.ruling) != decision)
        });
        Ok(doubt.map_or(Ok(drafted), |(_, reason)| Err(reason)))
    }

    /// Returns true if a read's recorded taint is a fact. It is looked up only if the rules of the time read
    /// the history, and is otherwise recorded as false.
    fn was_taint_recorded(&self, run: &Run, recorded: &Assessment) -> bool {
        let live = self.live.map(|live| live.for_tenant(&run.principal.tenant));
        recorded.verdict.history.tainted
            || live.is_some_and(|live| {
                live.digest() == recorded.verdict.policy
                    && live.reads(&run.current().planned.capability, recorded.proposal.risk).history
            })
    }
}

/// Returns the number of the step that an entry ends with a denial by policy.
fn step_denied_by_policy(entry: &Entry) -> Option<usize> {
    let (step, problem) = entry.events.iter().find_map(|event| match event {
        Event::Ended { error: Some(problem), .. } => Some((entry.step, problem)),
        Event::Started(start) => {
            start.plan_error.as_ref().map(|plan_error| (plan_error.step, &plan_error.error))
        }
        _ => None,
    })?;
    matches!(problem.code.as_str(), "policy_denied" | "policy_error").then_some(step)
}

async fn read_entries(store: &dyn Store, id: &RunId) -> Result<Vec<Entry>, Error> {
    let records = store.records(id).await?;
    if records.is_empty() {
        return Err(Error::NoSuchRun);
    }
    Ok(PendingRun::parse_journal_records(&records)?)
}
