//! `report`: writes tables and charts from a folder of results.

mod charts;
mod scripts;
mod sections;
pub(super) mod summary;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use serde_json::json;

use self::sections::{NOT_RUN, Section};
use self::summary::Summary;
use super::results::{self, DEFAULT_FOLDER};

use super::statistics::RESAMPLES;
use crate::catalogue::TaskResults;
use crate::{figures, table};

pub(super) const RETRIEVAL_FILE: &str = "retrieval.json";

#[derive(Args)]
pub(crate) struct Report {
    #[arg(default_value = DEFAULT_FOLDER)]
    results: PathBuf,
    /// Where to write report.md and its charts [default: beside the results]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Put the headline figures in this file, after its `<!-- figures: report -->`; repeatable
    #[arg(long, value_name = "FILE")]
    into: Vec<PathBuf>,
}

impl Report {
    pub(crate) fn run(&self, as_json: bool) -> Result<()> {
        write(&self.results, self.to.as_ref().unwrap_or(&self.results), &self.into, as_json)
    }
}

pub(super) fn write(folder: &Path, to: &Path, into: &[PathBuf], as_json: bool) -> Result<()> {
    let results = results::require(folder)?;
    let file = folder.join(RETRIEVAL_FILE);
    let retrieval = file
        .exists()
        .then(|| anyhow::Ok(serde_json::from_slice::<TaskResults>(&fs::read(&file)?)?));
    let retrieval =
        retrieval.transpose().with_context(|| format!("cannot read {}", file.display()))?;
    let of_search = Section {
        text: retrieval.as_ref().map_or(NOT_RUN.into(), |retrieval| format!("The share of model-labelled tasks for which `discover` finds all that is needed.\n\n{}", retrieval.table())),
        headline: retrieval.as_ref().and_then(TaskResults::headline),
        chart: None,
    };
    let sections = [
        ("Ablation", sections::ablation(&results)?),
        ("Scaling", sections::scaling(&results)?),
        ("Scripts", scripts::section(&results)),
        ("Retrieval", of_search),
        ("Models and outside agents", sections::models(&results)),
        ("Every condition", sections::conditions(&results)),
    ];

    let trials = || results.values().flatten();
    let [scenarios, families] = [
        BTreeSet::from_iter(trials().map(|trial| &trial.name.id)),
        trials().map(|trial| &trial.name.family).collect(),
    ]
    .map(|names| names.len());
    let seeds = Vec::from_iter(
        BTreeSet::from_iter(trials().map(|trial| trial.seed)).iter().map(u64::to_string),
    )
    .join(", ");
    let mut text = format!(
        "# Benchmark results\n\nWritten by `purser-bench report`, from {scenarios} scenarios in {families} families, on seed {seeds}. Brackets hold \
         95% intervals, from a paired bootstrap over families with {} resamples. A scripted result says nothing of how a model would do.\n",
        table::integer(RESAMPLES as f64)
    );
    results::create_folder(to)?;
    for (title, section) in &sections {
        text += &format!("\n## {title}\n\n{}\n", section.text);
        section.chart.iter().try_for_each(|(name, svg)| fs::write(to.join(name), svg))?;
    }
    fs::write(to.join("report.md"), &text)?;
    let headlines = Vec::from_iter(
        sections
            .iter()
            .filter_map(|(_, section)| Some(format!("- {}", section.headline.as_ref()?))),
    );
    into.iter().try_for_each(|file| figures::replace(file, "report", &headlines.join("\n")))?;

    if as_json {
        let summaries = Vec::from_iter(
            results.iter().map(|(condition, trials)| Summary::new(condition, trials)),
        );
        println!("{:#}", json!({"summaries": summaries, "retrieval": retrieval}));
    } else {
        print!("{text}");
    }
    eprintln!("Wrote {} and its charts.", to.join("report.md").display());
    Ok(())
}
