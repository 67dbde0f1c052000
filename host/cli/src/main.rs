//! The `purser` binary: configuration, wiring and commands.

mod commands;
mod config;
mod home;
mod host;
mod output;
mod reload;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;
use purser_core::text::Plain;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    start_logging(if cli.injects_faults_itself() { LevelFilter::ERROR } else { LevelFilter::INFO });
    // It is deprecated for lacking post-quantum key exchange.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().install_default().ok();
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(cli.run());
        // A read of stdin cannot be cancelled, and an orderly shutdown would wait for it.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        // The reader has seen enough, as `head` has.
        if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let message = format!("error: {error:#}");
        message.lines().for_each(|line| eprintln!("{}", Plain(line)));
        ExitCode::FAILURE
    })
}

/// Only Purser's own crates log. Libraries' logs can quote requests, and with them customers' data.
fn start_logging(usual: LevelFilter) {
    let level = std::env::var("PURSER_LOG").ok().and_then(|level| level.parse().ok());
    let filter = Targets::new().with_target("purser", level.unwrap_or(usual));
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    // It would report a failed write with eprintln, which panics when the disk is full.
    let format = format.log_internal_errors(false);
    tracing_subscriber::registry().with(format).with(filter).init();
}
