//! The `simulate` command, which runs many seeds of `purser-simulator` on every core.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use purser_core::text::with_commas;
use purser_simulator::{Coverage, Sabotage, Violation, simulate};
use serde_json::json;

#[derive(Args)]
pub(crate) struct Simulate {
    /// How many seeds to run; each gives one random history
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    seeds: u64,
    /// The first seed; with --seeds 1, this replays one failure
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// Switch a safeguard off, to see the simulation fail
    #[arg(long, value_name = "SAFEGUARD")]
    without: Option<Safeguard>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Safeguard {
    Guard,
    OperationIdReuse,
    LeaseCheck,
    TotalCheck,
    WriteCount,
    Account,
    Flush,
    PermitBeforeMark,
    StopKey,
    RecordedResults,
    RowChoice,
}

impl Simulate {
    pub(crate) fn run(&self, as_json: bool) -> Result<()> {
        let sabotage = self.without.map(|safeguard| match safeguard {
            Safeguard::Guard => Sabotage::NoDeduplication,
            Safeguard::OperationIdReuse => Sabotage::FreshOperationIds,
            Safeguard::LeaseCheck => Sabotage::NoLeaseCheck,
            Safeguard::TotalCheck => Sabotage::NoTotalCheck,
            Safeguard::WriteCount => Sabotage::NoWriteCount,
            Safeguard::Account => Sabotage::NoAccount,
            Safeguard::Flush => Sabotage::NoFlush,
            Safeguard::PermitBeforeMark => Sabotage::MarkBeforePermit,
            Safeguard::StopKey => Sabotage::NoStopKey,
            Safeguard::RecordedResults => Sabotage::ChangedResults,
            Safeguard::RowChoice => Sabotage::NoRowsLeftOut,
        });
        let started = Instant::now();
        let taken = AtomicU64::new(0);
        let work = || -> Result<Coverage, Violation> {
            let mut coverage = Coverage::default();
            loop {
                let number = taken.fetch_add(1, Ordering::Relaxed);
                if number >= self.seeds {
                    return Ok(coverage);
                }
                if number > 0 && number.is_multiple_of(100_000) {
                    eprintln!("{number} of {} seeds", self.seeds);
                }
                let stop = |_: &Violation| taken.store(self.seeds, Ordering::Relaxed);
                let history =
                    simulate(self.from.wrapping_add(number), sabotage).inspect_err(stop)?;
                coverage.merge(history.coverage);
            }
        };
        let cores = std::thread::available_parallelism()?.get();
        let mut coverage = Coverage::default();
        std::thread::scope(|scope| {
            for thread in Vec::from_iter((0..cores).map(|_| scope.spawn(work))) {
                coverage.merge(thread.join().map_err(|_| anyhow!("the simulation panicked"))??);
            }
            anyhow::Ok(())
        })?;

        let seconds = started.elapsed().as_secs_f64();
        if as_json {
            println!(
                "{:#}",
                json!({"seeds": self.seeds, "from": self.from, "seconds": seconds, "met": coverage.0})
            );
        } else {
            let met = Vec::from_iter(
                coverage.0.iter().map(|(case, count)| format!("{} {case}", with_commas(count))),
            );
            println!(
                "{} seeds in {seconds:.0} s, and no guarantee broken. They met: {}.",
                with_commas(self.seeds),
                met.join(", ")
            );
        }
        Ok(())
    }
}
