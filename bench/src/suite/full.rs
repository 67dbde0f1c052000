//! `suite`: runs every condition that needs no API key, and writes the report.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;

use super::base_home::HomeOptions;
use super::condition::{Host, Surface};
use super::report::{self, RETRIEVAL_FILE};
use super::results::DEFAULT_FOLDER;
use super::run::{self, ModelOptions, Run, ScriptedDriver};
use super::scenario::{Scenario, ScenarioSource};
use crate::catalogue;
use crate::homes::DEMO_CAPABILITIES;
use crate::recall::SearchOptions;

const SIZES: [u32; 3] = [DEMO_CAPABILITIES, 500, 1_000];

#[derive(Args)]
pub(crate) struct Suite {
    /// Scenarios, families or categories [default: all]
    only: Vec<String>,
    #[command(flatten)]
    source: ScenarioSource,
    #[arg(long, value_name = "N", default_value_t = 42)]
    seed: u64,
    /// Each NAME.wasm in this folder replaces the connector NAME
    #[arg(long, value_name = "DIR")]
    connectors: Option<PathBuf>,
    #[command(flatten)]
    searches: SearchOptions,
    /// How many trials run at a time [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// The folder to add the results to
    #[arg(long, value_name = "DIR", default_value = DEFAULT_FOLDER)]
    out: PathBuf,
}

impl Suite {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        // A scenario with a script is played as steps and as that script. The others are played on every host
        // and catalogue.
        let mut groups = BTreeMap::<_, Vec<String>>::new();
        for Scenario { name, template, .. } in self.source.load(&self.only)? {
            groups.entry((template.script.is_some(), template.scale())).or_default().push(name.id);
        }
        let ablation = [Host::Scopes, Host::Approvals, Host::Full]
            .map(|host| (ScriptedDriver::Careless, host, DEMO_CAPABILITIES, Surface::Discover));
        let scaling = SIZES.into_iter().flat_map(|size| {
            [Surface::Discover, Surface::Static]
                .map(|surface| (ScriptedDriver::Reference, Host::Full, size, surface))
        });
        let without_script = Vec::from_iter(ablation.into_iter().chain(scaling));
        let with_script = [ScriptedDriver::Reference, ScriptedDriver::Scripts]
            .map(|driver| (driver, Host::Full, DEMO_CAPABILITIES, Surface::Discover));
        let conditions = Vec::from_iter(groups.keys().flat_map(|group @ (has_script, _)| {
            let conditions = if *has_script { &with_script[..] } else { &without_script[..] };
            conditions.iter().map(move |condition| (*group, *condition))
        }));
        let mut verdict = Ok(());
        let parts = conditions.len() + 1;
        // Conditions with the same scenarios, host and catalogue share a base home, which is slow to build.
        let mut homes = BTreeMap::new();
        for (part, (group, (driver, host, capabilities, surface))) in (1..).zip(conditions) {
            eprintln!("Part {part} of {parts}");
            let run = Run {
                only: groups[&group].clone(),
                source: self.source.clone(),
                home_options: HomeOptions {
                    seed: self.seed,
                    capabilities,
                    connectors: self.connectors.clone(),
                    host,
                },
                surface,
                driver,
                model_options: ModelOptions::default(),
                repeats: NonZeroU32::MIN,
                jobs: self.jobs,
                out: self.out.clone(),
            };
            let (condition, trials) =
                run.play(purser, homes.entry((group, host, capabilities)).or_default())?;
            verdict = verdict.and(run::check(&condition, &trials));
        }
        eprintln!("Part {parts} of {parts}\nretrieval");
        let retrieval = catalogue::measure(purser, &[], SIZES[1], &self.searches)?;
        std::fs::write(self.out.join(RETRIEVAL_FILE), serde_json::to_vec_pretty(&retrieval)?)?;
        report::write(&self.out, &self.out, &[], as_json).and(verdict)
    }
}
