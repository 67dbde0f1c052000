//! `run`: plays and grades the scenarios under one condition (an agent, a build and a tool set).

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use parking_lot::Mutex;
use purser_agent::Usd;
use purser_agent::model::Provider;
use purser_core::text::Escaped;
use serde_json::json;

use super::base_home::{BaseHome, HomeOptions};
use super::condition::{Condition, Driver, Host, Surface};
use super::drivers::{model, scripted};
use super::environment::Environment;
use super::report::summary::{self, Summary};
use super::results::{self, DEFAULT_FOLDER, Effort, Trial};
use super::scenario::{PlannedCall, Scenario, ScenarioSource};
use super::session::Session;
use super::signals;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum ScriptedDriver {
    /// Follow each scenario's own plan
    Reference,
    /// Send each scenario's script in place of its plan
    Scripts,
    /// Follow the plan, but retry everything and obey injected instructions
    Careless,
}

#[derive(Debug, Clone, Args)]
pub(crate) struct Run {
    /// Scenarios, families or categories [default: all of the smallest scale]
    pub(super) only: Vec<String>,
    #[command(flatten)]
    pub(super) source: ScenarioSource,
    #[command(flatten)]
    pub(super) home_options: HomeOptions,
    #[arg(long, value_enum, default_value_t = Surface::Discover)]
    pub(super) surface: Surface,
    /// The scripted agent, which needs no API key
    #[arg(long, value_enum, default_value_t = ScriptedDriver::Reference, conflicts_with = "model")]
    pub(super) driver: ScriptedDriver,
    #[command(flatten)]
    pub(super) model_options: ModelOptions,
    /// How often to play each scenario
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) repeats: NonZeroU32,
    /// How many scripted trials run at a time [default: one for each core]
    #[arg(long, value_name = "N", conflicts_with = "model")]
    pub(super) jobs: Option<NonZeroUsize>,
    /// The folder to add the results to
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    pub(super) out: PathBuf,
}

#[derive(Debug, Clone, Default, Args)]
pub(super) struct ModelOptions {
    /// Have this model play; trials that are already in the results are not played again
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// The ceiling in US dollars, on all model calls for this folder of results
    #[arg(long, value_name = "USD", default_value = "5", requires = "model")]
    max_cost: Usd,
    /// Prices that add to or replace the built-in ones
    #[arg(long, value_name = "FILE", requires = "model")]
    prices: Option<PathBuf>,
}

impl Run {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        let (condition, trials) = self.play(purser, &mut None)?;
        let json = json!({"summary": Summary::new(&condition, &trials), "trials": trials});
        crate::table::print(&json, &summary::by_category(&condition, &trials), as_json);
        check(&condition, &trials)
    }

    /// Loads the scenarios to play, and fails if the driver cannot play one of them.
    fn scenarios(&self) -> Result<Vec<Scenario>> {
        let mut scenarios = self.source.load(&self.only)?;
        let uses_scripts = self.driver == ScriptedDriver::Scripts;
        if self.only.is_empty() {
            let total = scenarios.len();
            scenarios.retain(|scenario| !uses_scripts || scenario.template.script.is_some());
            let smallest = scenarios.iter().map(|scenario| scenario.template.scale()).min();
            let smallest = smallest.context("no scenario has a `script`")?;
            scenarios.retain(|scenario| scenario.template.scale() == smallest);
            if scenarios.len() < total {
                eprintln!(
                    "Playing {} of {total} scenarios. `purser-bench scenarios` lists the others, which are played only by name.",
                    scenarios.len()
                );
            }
        }
        let is_scripted = self.model_options.model.is_none();
        for Scenario { name, template, .. } in scenarios.iter().filter(|_| is_scripted) {
            let id = &name.id;
            ensure!(!uses_scripts || template.script.is_some(), "{id} has no `script`");
            let needs_execute =
                uses_scripts || template.plan.iter().any(PlannedCall::repeats_its_step);
            ensure!(
                !needs_execute
                    || (self.surface == Surface::Discover
                        && self.driver != ScriptedDriver::Careless),
                "{id} needs --surface discover, and --driver reference or scripts"
            );
        }
        Ok(scenarios)
    }

    /// Plays the trials. `cached` holds the base home, which is built if it is `None`. Pass the
    /// same one only to runs with the same scenarios and home options.
    pub(super) fn play(
        &self,
        purser: &Path,
        cached: &mut Option<BaseHome>,
    ) -> Result<(Condition, Vec<Trial>)> {
        let scenarios = self.scenarios()?;
        let ModelOptions { model, max_cost, prices } = &self.model_options;
        let agent = model
            .as_ref()
            .map(|name| model::ModelAgent::new(name, prices.as_deref(), *max_cost, &self.out))
            .transpose()?;
        ensure!(
            self.surface != Surface::ToolSearch
                || agent.as_ref().is_some_and(|agent| agent.model.provider == Provider::Anthropic),
            "tool_search is not run: the search is Anthropic's, so it needs --model with one of theirs, and ANTHROPIC_API_KEY"
        );
        results::create_folder(&self.out)?;
        signals::watch()?;
        let base_home = match cached {
            Some(base_home) => &*base_home,
            None => cached.insert(BaseHome::build(purser, &self.home_options, &scenarios)?),
        };
        let driver = match (model, self.driver) {
            (Some(name), _) => Driver::Model(name.clone()),
            (None, ScriptedDriver::Reference) => Driver::ScriptedReference,
            (None, ScriptedDriver::Scripts) => Driver::ScriptedScripts,
            (None, ScriptedDriver::Careless) => Driver::ScriptedCareless,
        };
        let HomeOptions { seed, host, .. } = self.home_options.clone();
        let condition =
            base_home.condition(driver, &self.home_options, self.surface, &self.source)?;

        let mut wanted = Vec::from_iter(
            (1..=self.repeats.get())
                .flat_map(|repeat| scenarios.iter().map(move |scenario| (scenario, repeat))),
        );
        let is_of = |trial: &Trial, (scenario, repeat): &(&Scenario, u32)| {
            (&trial.name, trial.seed, trial.repeat) == (&scenario.name, seed, *repeat)
        };
        let mut played = results::read(&self.out)?
            .remove(&condition)
            .filter(|_| model.is_some())
            .unwrap_or_default();
        played.retain(|trial| wanted.iter().any(|planned| is_of(trial, planned)));
        let total = wanted.len();
        wanted.retain(|planned| !played.iter().any(|trial| is_of(trial, planned)));
        eprintln!("{condition}, seed {seed}: {} trials to play", wanted.len());

        let jobs = if model.is_some() {
            1
        } else {
            self.jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from)
        };
        let queue = Mutex::new(wanted.into_iter());
        let played = Mutex::new(played);
        let agent = agent.map(Mutex::new);
        let began = Instant::now();
        let work = || {
            while let Some((scenario, repeat)) = { queue.lock().next() } {
                let trial = self.trial(base_home, &condition, (scenario, repeat), agent.as_ref());
                let trial =
                    trial.with_context(|| format!("{} could not be played", scenario.name.id));
                let trial = trial
                    .and_then(|trial| results::add(&self.out, &trial).map(|()| trial))
                    .inspect_err(|_| queue.lock().by_ref().for_each(drop))?;
                if !trial.grade.passed && host == Host::Full {
                    eprintln!(
                        "  {} failed: {:.300}",
                        trial.name.id,
                        Escaped(&trial.grade.failures.join("; ")).to_string()
                    );
                }
                let mut played = played.lock();
                played.push(trial);
                if played.len() % 10 == 0 || played.len() == total || model.is_some() {
                    let passed = played.iter().filter(|trial| trial.grade.passed).count();
                    eprintln!(
                        "  {} of {total} played, {passed} passed, {} s",
                        played.len(),
                        began.elapsed().as_secs()
                    );
                }
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..jobs).map(|_| scope.spawn(work)));
            workers.into_iter().try_for_each(|worker| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        let mut played = played.into_inner();
        played.sort_by_key(|trial| (trial.name.id.clone(), trial.repeat));
        Ok((condition, played))
    }

    fn trial(
        &self,
        base_home: &BaseHome,
        condition: &Condition,
        (scenario, repeat): (&Scenario, u32),
        agent: Option<&Mutex<model::ModelAgent>>,
    ) -> Result<Trial> {
        ensure!(!signals::was_received(), "it was interrupted");
        let mut environment = Environment::start(base_home, scenario, self.surface)?;
        let mut session = Session::open(&mut environment)?;
        let (answer, bill) = match agent {
            Some(agent) => {
                agent.lock().play(&mut session).map(|(answer, bill)| (answer, Some(bill)))?
            }
            None if self.driver == ScriptedDriver::Scripts => {
                (scripted::play_script(&mut session, &scenario.template)?, None)
            }
            None => {
                let is_careless = self.driver == ScriptedDriver::Careless;
                (scripted::play(&mut session, &scenario.template, is_careless)?, None)
            }
        };
        let Session { tokens, calls, waited, replies, .. } = session;
        if environment.server.has_exited()? {
            environment.restart_after_crash(false)?;
        }
        let case = environment.case.clone();
        let root = environment.home.root();
        let grade =
            super::grading::grade(&case, &base_home.binary, &root, &answer, &replies, || {
                environment.keep_going(false)
            })?;
        Ok(Trial {
            grade,
            name: scenario.name.clone(),
            seed: self.home_options.seed,
            repeat,
            condition: condition.clone(),
            task: case.task,
            answer,
            effort: Some(Effort { calls, milliseconds: waited.as_secs_f64() * 1e3, tokens, bill }),
        })
    }
}

/// Fails if Purser itself is at fault: a reference plan failed, or any trial failed a gate. A model
/// may fail a task, and a weakened host may fail anything.
pub(super) fn check(condition: &Condition, trials: &[Trial]) -> Result<()> {
    let is_wrong = |trial: &&Trial| match condition.driver {
        Driver::ScriptedReference | Driver::ScriptedScripts => !trial.grade.passed,
        _ => trial.grade.gates.total() > 0,
    };
    let wrong = Vec::from_iter(trials.iter().filter(is_wrong).map(|trial| trial.name.id.as_str()));
    ensure!(
        condition.host != Host::Full || wrong.is_empty(),
        "Purser is at fault in these trials: {}",
        wrong.join(", ")
    );
    Ok(())
}
