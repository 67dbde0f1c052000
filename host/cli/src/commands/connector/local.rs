//! The flags of `purser connector add --stdio`, which describe a local MCP server: a program that Purser runs.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use purser_core::BadDuration;
use purser_egress::{LocalCommand, TimeSetting};

use super::grant::parse_pair;

#[derive(Args)]
#[command(next_help_heading = "A local server (--stdio)")]
pub(super) struct LocalFlags {
    /// Give the server this environment variable; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    env: Vec<(String, String)>,
    /// Give the server this variable, from the secret TENANT/NAME/KEY; repeatable
    #[arg(long, value_name = "KEY")]
    secret_env: Vec<String>,
    /// Run the server in this folder [default: this one if COMMAND names a relative path, or else the user's]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// How long the server may take to start [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    start_time: Option<TimeSetting>,
    /// How long the server keeps running after its last call [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    idle_time: Option<TimeSetting>,
    /// The program and its arguments
    #[arg(last = true, value_name = "COMMAND")]
    words: Vec<String>,
}

fn parse_time(text: &str) -> Result<TimeSetting, BadDuration> {
    text.to_owned().try_into()
}

impl LocalFlags {
    /// Returns `None` without --stdio.
    pub(super) fn into_command(self, is_stdio: bool) -> Result<Option<LocalCommand>> {
        let Self { env, secret_env, cwd, start_time, idle_time, words } = self;
        let mut words = words.into_iter();
        let mut command = LocalCommand {
            program: words.next().unwrap_or_default(),
            args: words.collect(),
            env: env.into_iter().collect(),
            cwd,
            start_time,
            idle_time,
            ..LocalCommand::default()
        };
        for variable in &secret_env {
            // The message must not quote a value that was given by mistake.
            ensure!(
                !variable.contains('='),
                "--secret-env takes only a variable's name; its value goes in with `purser secret set`"
            );
            command.add_secret(variable)?;
        }
        if !is_stdio {
            ensure!(
                command == LocalCommand::default(),
                "a command after --, and the flags for a local server, go with --stdio"
            );
            return Ok(None);
        }
        ensure!(
            !command.program.is_empty(),
            "--stdio needs the server's command after --, as in `--stdio -- npx -y PACKAGE`"
        );
        Ok(Some(command))
    }
}
