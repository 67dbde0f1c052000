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
            // What follows a line that ends in a colon is for the user to copy, so it has no label.
            let mut is_for_copying = false;
            for line in message.lines() {
                if is_for_copying {
                    output::line(format_args!("    {line}"))?;
                } else {
                    output::line(format_args!("{status:<8} {check:<14} {line}"))?;
                    is_for_copying = line.ends_with(':');
                }
            }
        }
    }
    Ok(output::exit_code(findings.iter().all(|finding| finding.status != Verdict::Fault)))
}
