//! `load`: a closed loop on each connection, with every response checked.
//!
//! The workloads take turns, round after round, so that a noisy moment touches them alike.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use comfy_table::{Table, presets};
use hdrhistogram::Histogram;
use purser_harness::{Client, Home, Server};
use serde::Serialize;
use serde_json::json;
use tokio::task::JoinSet;

const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(crate) struct Load {
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..=1_000))]
    connections: u16,
    /// The length of one round of one workload
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u8).range(1..))]
    rounds: u8,
}

enum Kind {
    Echo,
    /// With each account's id and name, from the connector's own data.
    Read(Vec<(String, String)>),
    Write,
}

struct Workload {
    name: &'static str,
    kind: Kind,
    address: SocketAddr,
    token: String,
    calls: AtomicUsize,
}

#[derive(Serialize)]
struct Figures {
    workload: &'static str,
    calls: u64,
    /// The median round's.
    calls_per_second: f64,
    share_of_echo: f64,
    p50_ms: f64,
    p99_ms: f64,
}

impl Workload {
    fn new(name: &'static str, kind: Kind, server: &Server, token: String) -> Arc<Self> {
        Arc::new(Self { name, kind, address: server.address, token, calls: AtomicUsize::new(0) })
    }

    async fn call(&self, client: &mut Client) -> Result<()> {
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        let (reply, is_right) = match &self.kind {
            Kind::Echo => {
                let reply = client.execute("echo", json!({ "number": number })).await?;
                let is_right = reply["steps"][0]["args"]["number"] == number;
                (reply, is_right)
            }
            Kind::Read(accounts) => {
                let (id, name) = &accounts[number % accounts.len()];
                let reply = client.execute("crm.account.get", json!({ "account_id": id })).await?;
                let is_right =
                    reply["status"] == "done" && reply["steps"][0]["result"]["name"] == *name;
                (reply, is_right)
            }
            Kind::Write => {
                let title = format!("Load {number}");
                let args = json!({"project_id": "proj_1", "title": title, "priority": "P3"});
                let reply = client.execute("engineering.issue.create", args).await?;
                let is_right =
                    reply["status"] == "done" && reply["steps"][0]["result"]["title"] == title;
                (reply, is_right)
            }
        };
        ensure!(is_right, "{} got a wrong reply to call {number}: {reply}", self.name);
        Ok(())
    }

    /// Gives the rate, and the latencies in microseconds.
    async fn round(
        self: &Arc<Self>,
        connections: u16,
        length: Duration,
    ) -> Result<(f64, Histogram<u64>)> {
        let (started, mut loops) = (Instant::now(), JoinSet::new());
        for _ in 0..connections {
            let workload = Arc::clone(self);
            loops.spawn(async move {
                let mut client = Client::connect(workload.address, &workload.token).await?;
                let mut latencies = Histogram::<u64>::new(3)?;
                while started.elapsed() < length {
                    let sent = Instant::now();
                    workload.call(&mut client).await?;
                    latencies.record(sent.elapsed().as_micros().try_into()?)?;
                }
                anyhow::Ok(latencies)
            });
        }
        let mut all = Histogram::new(3)?;
        while let Some(latencies) = loops.join_next().await {
            all.add(latencies??)?;
        }
        Ok((all.len() as f64 / started.elapsed().as_secs_f64(), all))
    }
}

impl Load {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        if cfg!(debug_assertions) {
            eprintln!(
                "This is a debug build. For figures that mean something, build with --release."
            );
        }
        let home = Home::empty(purser)?;
        home.run(None, &["init", "--demo"])?.success()?;
        let crm = home.database("acme", "crm")?;
        let mut accounts = crm.prepare("SELECT id, name FROM accounts")?;
        let accounts = accounts.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;

        let mut echo = Command::new(std::env::current_exe()?);
        echo.arg("echo");
        let (echo, server) = (Server::start(echo)?, home.serve(&[])?);
        let (sales, engineer) =
            (home.token("acme/sales", "mcp")?, home.token("acme/engineer", "mcp")?);
        let workloads = [
            Workload::new("bare rmcp echo", Kind::Echo, &echo, sales.clone()),
            Workload::new("governed read", Kind::Read(accounts), &server, sales),
            Workload::new("governed durable write", Kind::Write, &server, engineer),
        ];
        // One thread, so that the client takes as little as it can from the server.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let figures = runtime.block_on(self.measure(&workloads))?;

        let count = "SELECT count(*), count(DISTINCT title) FROM issues WHERE title LIKE 'Load %'";
        let landed: (usize, usize) =
            home.database("acme", "engineering")?.query_row(count, [], |row| row.try_into())?;
        let sent = workloads[2].calls.load(Ordering::Relaxed);
        ensure!(
            landed == (sent, sent),
            "{sent} writes were acknowledged; rows and distinct titles are {landed:?}"
        );
        self.report(&figures, as_json);
        Ok(())
    }

    async fn measure(&self, workloads: &[Arc<Workload>]) -> Result<Vec<Figures>> {
        let mut samples = Vec::new();
        for workload in workloads {
            workload.round(self.connections, WARM_UP).await?;
            samples.push((Vec::new(), Histogram::<u64>::new(3)?));
        }
        for round in 1..=self.rounds {
            for (workload, (rates, all)) in workloads.iter().zip(&mut samples) {
                let (rate, latencies) =
                    workload.round(self.connections, Duration::from_secs(self.seconds)).await?;
                eprintln!("round {round} of {}: {}, {rate:.0} calls/s", self.rounds, workload.name);
                rates.push(rate);
                all.add(latencies)?;
            }
        }
        let median = |rates: &[f64]| {
            let mut rates = rates.to_vec();
            rates.sort_by(f64::total_cmp);
            f64::midpoint(rates[(rates.len() - 1) / 2], rates[rates.len() / 2])
        };
        let figures = workloads.iter().zip(&samples).map(|(workload, (rates, all))| Figures {
            workload: workload.name,
            calls: all.len(),
            calls_per_second: median(rates),
            share_of_echo: median(rates) / median(&samples[0].0),
            p50_ms: all.value_at_quantile(0.5) as f64 / 1e3,
            p99_ms: all.value_at_quantile(0.99) as f64 / 1e3,
        });
        Ok(figures.collect())
    }

    fn report(&self, figures: &[Figures], as_json: bool) {
        if as_json {
            let Self { connections, seconds, rounds } = self;
            return println!(
                "{:#}",
                json!({"connections": connections, "seconds": seconds, "rounds": rounds, "results": figures})
            );
        }
        let mut table = Table::new();
        let first = format!("{} connections", self.connections);
        table.load_style(presets::ASCII_MARKDOWN).set_header([
            &first,
            "Calls/s",
            "Share of echo",
            "p50 ms",
            "p99 ms",
        ]);
        for each in figures {
            table.add_row([
                each.workload.to_owned(),
                format!("{:.0}", each.calls_per_second),
                format!("{:.2}", each.share_of_echo),
                format!("{:.1}", each.p50_ms),
                format!("{:.1}", each.p99_ms),
            ]);
        }
        println!("{table}");
    }
}
