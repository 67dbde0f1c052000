//! `open` and `grade`: serve one scenario to any MCP client, and grade what that client did.

use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use purser_core::Digest;
use purser_core::text::Escaped;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::base_home::{BaseHome, HomeOptions};
use super::case::Case;
use super::condition::{Condition, Driver, Surface};
use super::environment::Environment;
use super::relay;
use super::results::{self, Trial};
use super::scenario::ScenarioSource;
use super::signals;

/// What `open` writes to a file for `grade`.
#[derive(Serialize, Deserialize)]
struct Opened {
    purser: PathBuf,
    root: PathBuf,
    seed: u64,
    condition: Condition,
    case: Case,
}

/// Returns the path of a scenario's state file. Its folder must be private to this user, because
/// the file names a program that `grade` runs.
fn state_file(id: &str) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("purser-bench-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = folder.symlink_metadata()?;
    ensure!(
        found.uid() == user && found.mode() & 0o077 == 0,
        "{} is not private to your user; set TMPDIR",
        folder.display()
    );
    Ok(folder.join(format!("{:.20}.json", Digest::of_bytes(id.as_bytes()))))
}

#[derive(Args)]
pub(crate) struct Open {
    id: String,
    #[command(flatten)]
    source: ScenarioSource,
    #[command(flatten)]
    home_options: HomeOptions,
    #[arg(long, value_enum, default_value_t = Surface::Discover)]
    surface: Surface,
}

impl Open {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        let id = &self.id;
        let scenarios = self.source.load(std::slice::from_ref(&self.id))?;
        ensure!(
            scenarios[0].name.id == *id,
            "{id} is not one scenario; try {}",
            scenarios[0].name.id
        );
        let file = state_file(id)?;
        let lock = File::create(file.with_extension("lock"))?;
        lock.try_lock().ok().with_context(|| format!("{id} is open already; end that first"))?;
        signals::watch()?;
        let base_home = BaseHome::build(purser, &self.home_options, &scenarios)?;
        let mut environment = Environment::start(&base_home, &scenarios[0], self.surface)?;
        let seed = self.home_options.seed;
        let condition = base_home.condition(
            Driver::Outside(String::new()),
            &self.home_options,
            self.surface,
            &self.source,
        )?;
        let opened = Opened {
            purser: base_home.binary,
            root: environment.home.root(),
            seed,
            condition,
            case: environment.case.clone(),
        };
        fs::write(&file, serde_json::to_vec(&opened)?)?;
        let task = environment.case.prompt();
        let url = format!("http://{}/mcp", relay::start(environment.server.address, &opened.root)?);
        let token = &environment.token;
        if as_json {
            println!("{}", json!({"id": id, "task": task, "url": url, "token": token}));
        } else {
            println!("Task: {task}\n\nURL: {url}\nToken: {token}");
        }
        eprintln!(
            "Grade it from another shell with `purser-bench grade {id} --answer TEXT`. Ctrl-C ends it."
        );

        let mut served = Ok(());
        while served.is_ok() && !signals::was_received() {
            served = environment.keep_going(true);
            std::thread::sleep(Duration::from_millis(300));
        }
        fs::remove_file(&file).and_then(|()| fs::remove_file(file.with_extension("lock")))?;
        // Ctrl-C also reaches the server and the approver's command, so their errors are ignored
        // after a signal.
        served.or_else(|error| if signals::was_received() { Ok(()) } else { Err(error) })
    }
}

#[derive(Args)]
pub(crate) struct Grade {
    id: String,
    /// The agent's final answer, or - to read that from stdin
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    answer: String,
    /// Add the trial to the results in this folder
    #[arg(long, value_name = "DIR", requires = "agent")]
    out: Option<PathBuf>,
    /// The agent's name in the results
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Which repeat of the scenario this is
    #[arg(long, value_name = "N", default_value_t = 1)]
    repeat: u32,
}

impl Grade {
    pub(crate) fn run(&self, as_json: bool) -> Result<()> {
        let id = &self.id;
        let mut answer = self.answer.clone();
        let opened = fs::read(state_file(id)?)
            .ok()
            .and_then(|bytes| serde_json::from_slice::<Opened>(&bytes).ok())
            .filter(|opened| opened.root.exists());
        let Opened { purser, root, seed, mut condition, case } = opened.with_context(|| {
            format!("{id} is not open; keep `purser-bench open {id}` running until it is graded")
        })?;
        if answer == "-" {
            answer.clear();
            std::io::stdin().read_to_string(&mut answer)?;
        }
        condition.driver = Driver::Outside(self.agent.clone().unwrap_or_else(|| "unnamed".into()));
        let replies = relay::replies(&root)?;
        // `open` keeps the server and the approver going.
        let grade = super::grading::grade(&case, &purser, &root, &answer, &replies, || Ok(()))?;
        let trial = Trial {
            name: case.name,
            seed,
            repeat: self.repeat,
            condition,
            task: case.task,
            answer,
            grade,
            effort: None,
        };
        if let Some(folder) = &self.out {
            results::create_folder(folder).and_then(|()| results::add(folder, &trial))?;
        }
        if as_json {
            println!("{:#}", json!(trial));
        } else {
            println!("{id} {}", if trial.grade.passed { "passed" } else { "failed" });
            trial.grade.failures.iter().for_each(|fault| println!("  {}", Escaped(fault)));
        }
        ensure!(trial.grade.passed, "{id} did not pass");
        Ok(())
    }
}
