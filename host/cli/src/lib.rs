//! The `purser` program: configuration, wiring and commands. It is a library only for its two binaries.

#[cfg(target_os = "linux")]
mod address_space;
mod commands;
mod config;
mod home;
mod host;
mod inventory;
mod listener;
mod output;
mod plain_words;
mod reload;
mod replicas;
mod routes;
mod scrape;
mod shared_config;
mod store;

use std::io::ErrorKind;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use purser_core::text::Plain;
use purser_ports::Connectors;
use purser_telemetry::logs;

/// What stands between the engine and the sandbox. In `purser`, nothing does.
pub type Boundary = fn(Arc<dyn Connectors>) -> Arc<dyn Connectors>;

pub fn main(boundary: Boundary) -> ExitCode {
    #[cfg(target_os = "linux")]
    address_space::restart_if_short();
    host::BOUNDARY.get_or_init(|| boundary);
    let cli = commands::Cli::parse();
    let (usual, of_runs) = cli.log_levels();
    logs::start(usual, of_runs);
    // It is deprecated for lacking post-quantum key exchange.
    #[allow(deprecated)]
    rustls::crypto::ring::default_provider().install_default().ok();
    let telemetry = &*host::TELEMETRY;
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(cli.run());
        // A read of stdin cannot be cancelled, and an orderly shutdown would wait for it.
        runtime.shutdown_background();
        outcome
    });
    telemetry.shut_down();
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
