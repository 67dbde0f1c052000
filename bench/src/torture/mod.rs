//! `torture`: kills the real server with SIGKILL at random, under clients that send everything
//! again, and then counts the effects in the connectors' own data.

mod clients;
mod job;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use purser_harness::{Home, Server, until};
use rand::RngExt;
use serde::Serialize;
use serde_json::Value;

use self::clients::{Answer, Board};
use self::job::Jobs;

/// The share of kills that strike while the server is starting and recovering.
const KILLED_WHILE_STARTING: f64 = 0.1;

#[derive(Args)]
pub(crate) struct Torture {
    #[arg(long, value_name = "N", default_value_t = 1_000)]
    kills: u32,
    /// The longest that a server lives once it is ready
    #[arg(long, value_name = "MS", default_value_t = 150)]
    life: u64,
}

#[derive(Debug, Default, Serialize)]
struct Report {
    kills: u32,
    writes: usize,
    requests: usize,
    effects: usize,
    /// Attempts whose sender was killed before it could report.
    attempts_lost: usize,
    /// Unkeyed writes that Purser called uncertain, and how many of them had happened.
    uncertain: usize,
    uncertain_that_happened: usize,
    duplicates: usize,
    acknowledged_writes_lost: usize,
    runs_stuck: usize,
    keyed_writes_uncertain: usize,
}

impl Torture {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        let home = Home::empty(purser)?;
        home.run(None, &["init", "--demo"])?.success()?;
        // Nobody is there to approve.
        std::fs::write(
            home.root().join("policies/demo.cedar"),
            "permit (principal, action, resource);",
        )?;
        let (agent, operator) =
            (home.token("acme/admin", "mcp")?, home.token("acme/admin", "operator")?);
        let board = Arc::new(Board::new(Jobs::read(&home)?, agent));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let clients = runtime.spawn(Arc::clone(&board).send_everything());

        for kill in 1..=self.kills {
            let server = Server::start(home.command(None, &["serve", "--listen", "127.0.0.1:0"]))?;
            if !rand::rng().random_bool(KILLED_WHILE_STARTING) {
                server.wait_until_ready()?;
                board.serve_at(server.address);
            }
            std::thread::sleep(Duration::from_millis(rand::rng().random_range(0..=self.life)));
            drop(server);
            if kill % 100 == 0 {
                eprintln!("{kill} of {} kills", self.kills);
            }
        }
        let server = home.serve(&[])?;
        board.finish_at(server.address);
        let answers = runtime.block_on(clients)??;

        let report = Report {
            kills: self.kills,
            requests: board.requests(),
            ..reckon(&home, &operator, &board.jobs, &answers)?
        };
        let shown = serde_json::to_value(&report)?;
        if as_json {
            println!("{shown:#}");
        } else {
            for (name, count) in shown.as_object().into_iter().flatten() {
                println!("{:>8}  {}", count.to_string(), name.replace('_', " "));
            }
        }
        let faults = [
            report.duplicates,
            report.acknowledged_writes_lost,
            report.runs_stuck,
            report.keyed_writes_uncertain,
        ];
        ensure!(faults == [0; 4], "a promise was broken");
        home.run(None, &["audit", "verify"])?.success().map(drop)
    }
}

/// Plays the operator, who settles each uncertain step truthfully, and then counts.
fn reckon(
    home: &Home,
    operator: &str,
    jobs: &Jobs,
    answers: &BTreeMap<usize, Answer>,
) -> Result<Report> {
    let purser = |args: &[&str]| home.run(Some(operator), args)?.success();
    let count = |statuses: &[&str]| {
        let counts = statuses.iter().map(|status| {
            let listed =
                purser(&["runs", "list", "--json", "--status", status, "--limit", "1000000"])?;
            Ok(serde_json::from_str::<Vec<Value>>(&listed)?.len())
        });
        counts.sum::<Result<usize>>()
    };
    // If it gives up, what is left is counted as stuck.
    let come_to_rest = || {
        until("every run is at rest", || Ok((count(&["pending", "running"])? == 0).then_some(())))
            .ok()
    };
    come_to_rest();

    // Judged before settling, which lets waiting twins make up for a write that was lost.
    let effects = jobs.effects(home)?;
    let is_lost =
        |(job, answer): &(&usize, &Answer)| answer.was_acknowledged && !effects.contains_key(job);
    let mut report = Report {
        writes: answers.len(),
        acknowledged_writes_lost: answers.iter().filter(is_lost).count(),
        ..Report::default()
    };

    let (mut job_of, mut uncertain) = (BTreeMap::new(), BTreeSet::new());
    for line in purser(&["audit", "export"])?.lines() {
        let record: Value = serde_json::from_str(line)?;
        let run = record["run_id"].as_str().context("a record has no run")?;
        let entries = record["entries"].as_array().into_iter().flatten();
        for event in entries.flat_map(|entry| entry["events"].as_array().into_iter().flatten()) {
            match event["event"].as_str() {
                Some("started") => {
                    _ = job_of.insert(run.to_owned(), Jobs::number_in(&event["plan"][0]["args"])?)
                }
                Some("lost") => report.attempts_lost += 1,
                Some("became_uncertain") => _ = uncertain.insert(run.to_owned()),
                _ => {}
            }
        }
    }
    for run in &uncertain {
        let job = job_of[run];
        let has_happened = effects.contains_key(&job);
        report.uncertain += 1;
        report.uncertain_that_happened += usize::from(has_happened);
        report.keyed_writes_uncertain += usize::from(Jobs::is_keyed(job));
        purser(&[
            "runs",
            "settle",
            run,
            "1",
            if has_happened { "--happened" } else { "--did-not-happen" },
        ])?;
    }
    come_to_rest();

    let effects = jobs.effects(home)?;
    report.effects = effects.values().sum();
    report.duplicates = report.effects - effects.len();
    report.runs_stuck = count(&["pending", "running", "awaiting_approval", "uncertain"])?;
    Ok(report)
}
