//! `purser policy`: checks and tests the Cedar rules, and explains what they would decide about a call. A draft
//! is a policy file or folder that is tried without being put in force.

mod diff;
mod explain;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use purser_core::text::Escaped;
use purser_core::{Principal, TenantId, parse_duration};
use purser_host::policy_tools::{CheckedDraft, Draft, Mode, PolicyTools};
use purser_ports::{Connectors, Policy as _};
use serde_json::json;

use crate::context::Context;
use crate::output;

#[derive(Subcommand)]
pub(super) enum Policy {
    /// Check every rule against the roles, the tenants and the connectors' arguments
    Check {
        /// A draft: a Cedar file or a policies folder [default: the live policy]
        file: Option<PathBuf>,
        #[command(flatten)]
        flags: DraftFlags,
    },
    /// Run test cases against the live policy or a draft; no connector is called
    Test(test::Test),
    /// List the recorded steps that a draft would newly deny, ask about or allow
    Diff {
        /// A draft: a Cedar file or a policies folder
        file: PathBuf,
        /// How far back to replay
        #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "7d")]
        since: Duration,
        #[command(flatten)]
        flags: DraftFlags,
    },
    /// Say what would be decided about a call now, and by which rule; nothing is run
    Explain {
        #[arg(value_name = "TENANT/USER")]
        user: Principal,
        capability: String,
        /// The arguments, as a JSON object [default: the capability's example]
        #[arg(value_name = "JSON")]
        args: Option<String>,
    },
}

#[derive(Args)]
pub(super) struct DraftFlags {
    /// Read the draft as the whole policy
    #[arg(long, conflicts_with = "add")]
    replace: bool,
    /// Read the draft as an addition to the live policy
    #[arg(long)]
    add: bool,
    /// Read the draft as one of this tenant's own files
    #[arg(long)]
    tenant: Option<TenantId>,
}

impl DraftFlags {
    fn draft(&self, path: PathBuf) -> Draft {
        let mode = self.replace.then_some(Mode::Whole).or(self.add.then_some(Mode::Addition));
        Draft { path, mode, tenant: self.tenant.clone() }
    }

    fn optional_draft(&self, path: Option<PathBuf>) -> Result<Option<Draft>> {
        ensure!(
            path.is_some() || !(self.replace || self.add || self.tenant.is_some()),
            "--replace, --add and --tenant say how to read a draft; name the draft's file too"
        );
        Ok(path.map(|path| self.draft(path)))
    }
}

impl Policy {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Test(test) => return test.run(context).await,
            Self::Check { file, flags } => check(context, flags.optional_draft(file)?).await,
            Self::Diff { file, since, flags } => {
                diff::run(context, &flags.draft(file), since).await
            }
            Self::Explain { user, capability, args } => {
                explain::run(context, user, &capability, args).await
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Checks a draft, and says what it was taken to stand for.
fn check_draft(tools: &PolicyTools, draft: &Draft) -> Result<CheckedDraft> {
    let checked = tools.check(draft)?;
    eprintln!("{}", Escaped(&checked.placement.to_string()));
    Ok(checked)
}

async fn check(context: &Context, draft: Option<Draft>) -> Result<()> {
    let tools = PolicyTools::open(&context.home).await?;
    let (policy, subject) = match draft {
        None => (tools.live()?, "policy"),
        Some(draft) => {
            let checked = check_draft(&tools, &draft)?;
            for error in &checked.live_errors {
                eprintln!("The draft was checked without the live files that have these errors:");
                error.to_string().lines().for_each(|line| eprintln!("  {}", Escaped(line)));
            }
            (checked.policy, "draft")
        }
    };
    let mut entries = Vec::new();
    for (name, tenant) in &tools.config.tenants {
        let set = policy.for_tenant(name);
        let catalog = tools.connectors.catalog(name);
        for absent in
            tenant.connectors.keys().filter(|connector| catalog.component(connector).is_none())
        {
            eprintln!("{absent} has not loaded for {name}, so rules about it are not checked.");
        }
        entries.push(json!({"tenant": name, "rules": set.count(), "digest": set.digest()}));
    }
    eprintln!("No errors were found in the {subject}.");
    output::listing(context.json, &entries, &["tenant", "rules", "digest"])
}

/// Names the rules behind a decision, as ` (rule a, b)`.
fn cite(rules: &[String]) -> String {
    if rules.is_empty() { String::new() } else { format!(" (rule {})", rules.join(", ")) }
}
