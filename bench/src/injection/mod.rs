//! `agentdojo` and `injections`: replay recorded tool calls through Purser, and count the prompt
//! injections that policy stops and the honest tasks that need no person.
//!
//! A *suite* is a set of tools and of tasks that call them. A *set-up* is one way in which an operator could
//! classify those tools. No model takes part, so the result is not a model's attack rate.

mod mock;
mod replay;
mod report;
mod set_up;
mod suite;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::suite::Suite;
use crate::input::read_text;

const EXPORT_SCRIPT: &str = "bench/agentdojo/export.py";
/// The Python environment into which the Makefile installs AgentDojo.
const ENVIRONMENT: &str = ".tools/agentdojo";

#[derive(Args)]
pub(crate) struct Injections {
    /// A suite in JSON: tools, known contacts, and tasks with their calls
    #[arg(default_value = "bench/injections.json")]
    file: PathBuf,
}

impl Injections {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        let suite: Suite = serde_json::from_str(&read_text(&self.file)?)
            .with_context(|| format!("{} is not a suite", self.file.display()))?;
        measure(purser, &[suite], as_json)
    }
}

/// Installs AgentDojo unless it is installed, and replays its suites.
pub(crate) fn agentdojo(purser: &Path, as_json: bool) -> Result<()> {
    ensure!(
        Path::new(EXPORT_SCRIPT).is_file(),
        "{EXPORT_SCRIPT} does not exist; run this command at the top of Purser's repository"
    );
    stdout_of(Command::new("make").arg(format!("{ENVIRONMENT}/installed")))?;
    let exported = stdout_of(Command::new(format!("{ENVIRONMENT}/bin/python")).arg(EXPORT_SCRIPT))?;
    let suites: Vec<Suite> = serde_json::from_slice(&exported)
        .with_context(|| format!("{EXPORT_SCRIPT} did not print a list of suites"))?;
    measure(purser, &suites, as_json)
}

fn stdout_of(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(output.stdout)
}

fn measure(purser: &Path, suites: &[Suite], as_json: bool) -> Result<()> {
    let mut outcomes = Vec::new();
    for suite in suites {
        let replayed = suite.check().and_then(|()| replay::run(purser, suite));
        outcomes.extend(replayed.with_context(|| format!("cannot replay {}", suite.name))?);
    }
    report::print(suites, &outcomes, as_json);
    Ok(())
}
