//! Measures workloads in interleaved rounds, so that noise on the machine affects them all alike.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use hdrhistogram::Histogram;
use purser_harness::Server;
use serde::Serialize;
use tokio::runtime::Runtime;

use crate::process::{cpu_microseconds, resident_mib};
use crate::workload::Workload;

const WARM_UP: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(crate) struct Rounds {
    /// The length of one round of one workload
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(1..=600))]
    seconds: u64,
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u8).range(1..))]
    pub(crate) rounds: u8,
}

#[derive(Serialize)]
pub(crate) struct Measurement {
    pub(crate) workload: &'static str,
    pub(crate) connections: u16,
    calls: u64,
    /// The median over the rounds.
    pub(crate) calls_per_second: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
    /// The server's CPU time for one call.
    pub(crate) cpu_us: f64,
    /// The server's resident memory after the last round.
    pub(crate) resident_mib: f64,
}

/// Builds the runtime of a timed benchmark's clients. It has one thread, to leave the server as
/// much CPU as possible.
pub(crate) fn client_runtime() -> Result<Runtime> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. For figures that mean something, build with --release.");
    }
    single_thread_runtime()
}

pub(crate) fn single_thread_runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

impl Rounds {
    /// Returns each workload's calls per second and median latency in milliseconds, as medians over
    /// the rounds. An extra first round warms up, and is not counted.
    pub(crate) async fn medians<'a>(
        &self,
        workloads: impl Iterator<Item = &'a Arc<Workload>>,
        connections: u16,
    ) -> Result<Vec<(f64, f64)>> {
        let mut samples =
            Vec::from_iter(workloads.map(|workload| (workload, Vec::new(), Vec::new())));
        for _ in 0..=self.rounds {
            for (workload, rates, p50s) in &mut samples {
                let length = Duration::from_secs(self.seconds);
                let (rate, latencies) = workload.round(connections, length).await?;
                rates.push(rate);
                p50s.push(milliseconds(&latencies, 0.5));
            }
        }
        Ok(samples
            .iter()
            .map(|(_, rates, p50s)| (median(&rates[1..]), median(&p50s[1..])))
            .collect())
    }

    /// Like [`Self::medians`], but also samples each server's CPU time and memory. Needs Linux.
    pub(crate) async fn measure(
        &self,
        workloads: &[(Arc<Workload>, &Server)],
        connections: u16,
    ) -> Result<Vec<Measurement>> {
        let mut samples = Vec::new();
        for (workload, _) in workloads {
            workload.round(connections, WARM_UP).await?;
            samples.push((Vec::new(), Histogram::<u64>::new(3)?, 0.0, 0.0));
        }
        for round in 1..=self.rounds {
            for ((workload, server), (rates, all, cpu, resident)) in
                workloads.iter().zip(&mut samples)
            {
                let before = cpu_microseconds(server.pid())?;
                let (rate, latencies) =
                    workload.round(connections, Duration::from_secs(self.seconds)).await?;
                *cpu += cpu_microseconds(server.pid())? - before;
                *resident = resident_mib(server)?;
                eprintln!("round {round} of {}: {}, {rate:.0} calls/s", self.rounds, workload.name);
                rates.push(rate);
                all.add(latencies)?;
            }
        }
        let figures = workloads.iter().zip(samples).map(
            |((workload, _), (rates, all, cpu, resident_mib))| Measurement {
                workload: workload.name,
                connections,
                calls: all.len(),
                calls_per_second: median(&rates),
                p50_ms: milliseconds(&all, 0.5),
                p99_ms: milliseconds(&all, 0.99),
                cpu_us: cpu / all.len() as f64,
                resident_mib,
            },
        );
        Ok(figures.collect())
    }
}

pub(crate) fn milliseconds(microseconds: &Histogram<u64>, quantile: f64) -> f64 {
    microseconds.value_at_quantile(quantile) as f64 / 1e3
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
