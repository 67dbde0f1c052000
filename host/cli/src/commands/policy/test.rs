//! `purser policy test`: runs the cases of a TOML file against the live policy or a draft, and prints those that
//! fail.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use purser_host::policy_tools::{CaseResult, Cases, PolicyTools};
use serde_json::json;

use super::{DraftFlags, check_draft, cite};
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(in crate::commands) struct Test {
    /// The cases if it ends in .toml, and otherwise a draft
    file: Option<PathBuf>,
    /// The cases [default: policies/tests.toml in the home]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// The draft to test [default: the live policy]
    #[arg(long, value_name = "DRAFT")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    flags: DraftFlags,
}

impl Test {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let Self { file, mut cases, mut policy, flags } = self;
        if let Some(file) = file {
            let is_toml =
                file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml"));
            let (slot, flag) =
                if is_toml { (&mut cases, "--cases") } else { (&mut policy, "--policy") };
            ensure!(slot.is_none(), "{} takes the place of {flag}; give only one", file.display());
            *slot = Some(file);
        }
        let draft = flags.optional_draft(policy)?;
        let tools = PolicyTools::open(&context.home).await?;
        let default_cases = context.home.policy_tests();
        ensure!(
            cases.is_some() || default_cases.exists(),
            "there are no cases to run; write them in {}, or name a file with --cases",
            default_cases.display()
        );
        let cases = Cases::read(&cases.unwrap_or(default_cases))?;
        let checked = draft.map(|draft| check_draft(&tools, &draft)).transpose()?;
        let placement = checked.as_ref().map(|checked| checked.placement.clone());
        let policy = match checked {
            Some(checked) => checked.into_complete_policy()?,
            None => tools.live()?,
        };
        let results = tools.test(&policy, &cases).await;
        let failed = results.iter().filter(|result| !result.passed).count();
        let passed = results.len() - failed;
        if !context.json {
            results.iter().filter(|result| !result.passed).try_for_each(show_failure)?;
        }
        let report =
            json!({"draft": placement, "passed": passed, "failed": failed, "cases": results});
        output::result(context.json, &report, format_args!("{passed} passed, {failed} failed."))?;
        Ok(output::exit_code(failed == 0))
    }
}

fn show_failure(result: &CaseResult) -> Result<()> {
    let CaseResult { name, expected, expected_rule, actual, rules, reason, note, .. } = result;
    let expected = format!("expected {expected}{}", cite(expected_rule.as_slice()));
    match actual {
        Some(actual) => {
            output::line(format_args!("FAILED {name}: {expected}, got {actual}{}", cite(rules)))?
        }
        None => output::line(format_args!("FAILED {name}: the case cannot be run"))?,
    }
    let mut details = reason.as_deref().into_iter().chain(*note);
    details.try_for_each(|detail| output::line(format_args!("  {detail}")))
}
