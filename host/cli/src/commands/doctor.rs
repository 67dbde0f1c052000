//! `purser doctor`: prints the result of each check of the configuration, store and connectors.

use std::process::ExitCode;

use anyhow::Result;
use purser_host::doctor::{self, Finding, Verdict};

use crate::context::Context;
use crate::output;

pub(super) async fn run(context: &Context) -> Result<ExitCode> {
    let findings = doctor::check(&context.home).await?;
    if context.json {
        output::json(&findings)?;
    } else {
        for Finding { check, status, message } in &findings {
            let status = ["ok", "warning", "FAULT"][*status as usize];
            message.lines().try_for_each(|line| {
                output::line(format_args!("{status:<8} {check:<14} {line}"))
            })?;
        }
    }
    Ok(output::exit_code(findings.iter().all(|finding| finding.status != Verdict::Fault)))
}
