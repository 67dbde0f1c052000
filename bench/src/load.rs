//! `load`: governed calls beside a bare echo.
//!
//! The workloads take turns, round after round, so that a noisy moment touches them alike.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use comfy_table::{Table, presets};
use hdrhistogram::Histogram;
use purser_harness::{Home, Server};
use serde::Serialize;
use serde_json::json;

use crate::workload::{Kind, Workload};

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

impl Load {
    pub(crate) fn run(&self, purser: &Path, as_json: bool) -> Result<()> {
        if cfg!(debug_assertions) {
            eprintln!(
                "This is a debug build. For figures that mean something, build with --release."
            );
        }
        let home = Home::empty(purser)?;
        home.run(None, &["init", "--demo"])?.success()?;

        let mut echo = Command::new(std::env::current_exe()?);
        echo.arg("echo");
        let (echo, server) = (Server::start(echo)?, home.serve(&[])?);
        let (sales, engineer) =
            (home.token("acme/sales", "mcp")?, home.token("acme/engineer", "mcp")?);
        let workloads = [
            Workload::new("bare rmcp echo", Kind::Echo, &echo, sales.clone()),
            Workload::new("governed read", Kind::read(&home, "acme")?, &server, sales),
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

pub(crate) fn median(rates: &[f64]) -> f64 {
    let mut rates = rates.to_vec();
    rates.sort_by(f64::total_cmp);
    f64::midpoint(rates[(rates.len() - 1) / 2], rates[rates.len() / 2])
}
