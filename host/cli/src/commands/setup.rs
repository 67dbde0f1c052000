//! `purser setup`: imports the servers in an MCP client's file into a personal home, in which one person approves
//! what their own agent asks. Only the client's new configuration goes to stdout.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use purser_core::text::{Escaped, pluralised};
use purser_host::config::Config;
use purser_host::config::policies::warn_of_stale_rules;
use purser_host::error::{Error, Refusal};
use purser_host::setup::{
    self, ClientFile, Entry, Environment, Imported, Input, Installer, Job, Plan, PurserEntry,
};

use crate::context::Context;
use crate::output;

/// How many tools a line of the summary names.
const MAX_NAMED: usize = 8;

#[derive(Args)]
pub(super) struct Setup {
    /// The MCP configuration of Claude Desktop, Claude Code, Cursor or VS Code [default: look for it]
    file: Option<PathBuf>,
    /// Believe each server about which of its tools only read or only add [default: every tool asks]
    #[arg(long)]
    trust_hints: bool,
    /// Put Purser in FILE in place of the imported servers, and keep a copy of the old file
    #[arg(long)]
    write: bool,
    /// Start the servers without asking
    #[arg(long)]
    yes: bool,
}

fn say(text: impl Display) {
    text.to_string().split('\n').for_each(|line| eprintln!("{}", Escaped(line)));
}

fn ask(question: &str) -> io::Result<String> {
    eprint!("{} ", Escaped(question));
    Ok(io::stdin().lines().next().transpose()?.unwrap_or_default().trim().to_owned())
}

fn agrees(question: &str) -> io::Result<bool> {
    Ok(matches!(&*ask(&format!("{question} [y/N]"))?.to_lowercase(), "y" | "yes"))
}

fn ask_for_input(input: &Input<'_>) -> Option<String> {
    if !io::stdin().is_terminal() {
        return None;
    }
    let question = format!("The file asks for {:?}:", input.description.unwrap_or(input.id));
    if input.is_password {
        rpassword::prompt_password(format!("{} ", Escaped(&question))).ok()
    } else {
        ask(&question).ok()
    }
}

impl Setup {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        let file = ClientFile::read(&self.choose_file()?)?;
        let mut environment = Environment::of_process(ask_for_input);
        let plan = Plan::new(home, &file, &mut environment).await?;
        show_plan(&file, &plan);
        ensure!(
            plan.has_connectors || !plan.jobs.is_empty(),
            "{} lists no server that can be imported, so nothing was changed",
            file.path.display()
        );
        let trust_hints = self.confirm(&plan)?;

        let bridge = purser_bundle::connector("mcp").context("the MCP bridge is not bundled")?;
        let installer = Installer::open(home, bridge).await?;
        installer.remove_dropped(&plan)?;
        let imported = import_all(&installer, &plan, trust_hints).await;
        installer.shut_down().await;
        warn_of_stale_rules(home);
        let config = Config::read(home)?;
        let is_empty = config.require_tenant(&installer.personal.tenant)?.connectors.is_empty();
        ensure!(
            !is_empty || plan.jobs.is_empty(),
            "no server could be imported, so {} was left as it is",
            file.path.display()
        );

        let text_of = |path: PathBuf| {
            let text = path.to_str().map(str::to_owned);
            text.with_context(|| format!("{} is not UTF-8, so JSON cannot name it", path.display()))
        };
        let purser = PurserEntry {
            program: text_of(std::env::current_exe()?)?,
            home: text_of(home.root().into())?,
            token: installer.personal.agent_token(home, file.purser_tokens()).await?,
        };
        say(format_args!("\nThe home is {}.", purser.home));
        if self.write {
            let entries = Vec::from_iter(imported.iter().flat_map(|job| &job.entries));
            let backup = setup::rewrite(home, &file.path, &entries, &purser)?;
            installer.mark_moved(&imported)?;
            report_rewrite(&file, &environment, backup);
        } else {
            say(
                "Put the entry below in your client's file in place of the imported servers, or run this again with --write.",
            );
        }
        for job in imported.iter().filter(|job| job.could_change(&file)) {
            say(format_args!(
                "Warning: {} is given a folder that holds {}, and so could change what the client starts. \
                 Purser can prevent that only on Linux 6.2 or later, outside a container. Give it a narrower folder.",
                job.name,
                file.path.display()
            ));
        }
        say("When a call waits for you, run `purser console` to approve or decline it.");
        output::json(&purser.configuration())
    }

    fn is_interactive(&self) -> bool {
        !self.yes && io::stdin().is_terminal()
    }

    fn choose_file(&self) -> Result<PathBuf> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let found = ClientFile::find(&std::env::current_dir()?);
        match found.as_slice() {
            [] => bail!(
                "no file of Claude Desktop, Claude Code, Cursor or VS Code lists an MCP server; name one with `purser setup FILE`"
            ),
            [only] => return Ok(only.clone()),
            _ => say("Several files list MCP servers:"),
        }
        for (number, path) in (1_usize..).zip(&found) {
            say(format_args!("  {number}. {}", path.display()));
        }
        ensure!(self.is_interactive(), "choose one with `purser setup FILE`");
        let number = ask("Which one? Type its number:")?.parse::<usize>().ok();
        let chosen = number.and_then(|number| found.get(number.checked_sub(1)?));
        chosen.cloned().context("that is none of the numbers, so nothing was changed")
    }

    /// Asks before any program is started or any connector removed. Returns whether to trust the servers' hints.
    fn confirm(&self, plan: &Plan) -> Result<bool> {
        if self.yes || (plan.jobs.is_empty() && plan.removals.is_empty()) {
            return Ok(self.trust_hints);
        }
        ensure!(agrees("Go ahead?")?, "nothing was changed; answer y, or pass --yes");
        if self.trust_hints || !self.is_interactive() || !plan.jobs.iter().any(|job| job.is_new) {
            return Ok(self.trust_hints);
        }
        say(
            "\nUnder the default policy, every call will wait for your approval, even a read. Most servers mark the\n\
             tools that only read or only add. If you trust those hints, reads run without asking.\n\
             Purser cannot check that a hint is true.",
        );
        Ok(agrees("Trust the servers' hints?")?)
    }
}

fn label(entry: &Entry) -> String {
    match &entry.project {
        Some(project) => format!("{:?} of the project {project}", entry.name),
        None => format!("{:?}", entry.name),
    }
}

fn show_plan(file: &ClientFile, plan: &Plan) {
    say(format_args!("Reading {}.", file.path.display()));
    let mut jobs = Vec::new();
    for Job { name, target, entries, .. } in &plan.jobs {
        jobs.push(format!("{name}: {target}"));
        let renamed =
            entries.iter().filter(|entry| entry.name != name.as_str() || entry.project.is_some());
        jobs.extend(renamed.map(|entry| format!("  This is {}.", label(entry))));
    }
    let left = plan.left.iter().map(|(entry, why)| format!("{}: {why}", label(entry)));
    let removals = plan.removals.iter().map(ToString::to_string);
    let sections = [
        ("Purser will start or connect to these servers, to list their tools:", jobs),
        ("These are not imported, and stay in the file:", left.collect()),
        (
            "These are deleted or disabled in the file, and will be removed from the home:",
            removals.collect(),
        ),
    ];
    // A line break in the file's text is escaped here, so that it cannot pass for a line of the plan.
    for line in sections.into_iter().flat_map(|(heading, lines)| output::section(heading, lines)) {
        eprintln!("{}", Escaped(&line));
    }
    if plan.jobs.iter().flat_map(|job| &job.entries).any(|entry| entry.project.is_some()) {
        say("Through Purser, a project's servers can be used from every project.");
    }
}

/// Imports each server, and prints the summary. Returns the jobs that succeeded.
async fn import_all<'a>(
    installer: &Installer<'_>,
    plan: &'a Plan,
    trust_hints: bool,
) -> Vec<&'a Job> {
    let mut succeeded = Vec::new();
    let mut without_hints = Vec::<&str>::new();
    if !plan.jobs.is_empty() {
        say("\nUnder the home's policy:");
    }
    for job in &plan.jobs {
        match installer.import(job, trust_hints).await {
            Ok(imported) => {
                show_tools(job, &imported);
                let all_ask = imported.unasked.is_empty() && !imported.asking.is_empty();
                if all_ask && !imported.trusts_hints && !imported.has_reads {
                    without_hints.push(job.name.as_str());
                }
                succeeded.push(job);
            }
            Err(error) => {
                let wants_credential = error.upstream_wants_credential();
                let why = match error {
                    // The line names the server already.
                    Error::Refused(Refusal::Import { cause, .. }) => cause.to_string(),
                    other => other.to_string(),
                };
                say(format_args!("  {} failed: {}", job.name, job.without_secrets(&why)));
                if wants_credential {
                    say(format_args!(
                        "    If it takes a sign-in in a browser, run `purser connector add {} --mcp URL` with its URL, and then delete its entry from the file.",
                        job.name
                    ));
                }
                if !job.entries.is_empty() {
                    say("    It stays in the file, where the client uses it without Purser.");
                }
                if !job.is_new {
                    say("    The home keeps its earlier import.");
                }
            }
        }
    }
    if !without_hints.is_empty() {
        say(format_args!(
            "Even reads ask in {}, because Purser does not know which tools only read.\n\
             To believe the servers' own hints, run this again with --trust-hints.",
            without_hints.join(", ")
        ));
    }
    succeeded
}

fn show_tools(job: &Job, imported: &Imported) {
    let Imported { asking, asking_sometimes, unasked, denied, secrets, warnings, .. } = imported;
    let total = asking.len() + asking_sometimes.len() + unasked.len() + denied.len();
    let mut heading = format!("  {}: {}", job.name, pluralised(total, "tool"));
    if *secrets > 0 {
        heading += &format!(", and {} in the vault", pluralised(*secrets, "secret"));
    }
    say(heading);
    for (verb, tools) in [("Will ask", asking), ("May ask", asking_sometimes), ("Denied", denied)] {
        match tools.len() {
            0 => {}
            count if count > MAX_NAMED => {
                let named = tools[..MAX_NAMED].join(", ");
                say(format_args!("    {verb}: {named} and {} more", count - MAX_NAMED));
            }
            _ => say(format_args!("    {verb}: {}", tools.join(", "))),
        }
    }
    if unasked.len() == total {
        say("    None will ask.");
    }
    warnings.iter().for_each(|warning| say(format_args!("    {warning}")));
}

fn report_rewrite(file: &ClientFile, environment: &Environment, backup: Option<PathBuf>) {
    let path = file.path.display();
    let Some(backup) = backup else { return say(format_args!("{path} is up to date.")) };
    say(format_args!("{path} starts Purser. Restart the client."));
    say(format_args!("The old file, with any secrets that it held, is {}.", backup.display()));
    if file.project_folder(environment.user_home.as_deref()).is_some() {
        say("The new file holds your agent's token and this machine's paths. Do not commit it.");
    }
}
