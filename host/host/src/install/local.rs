//! Prepares the import of a local MCP server, which is a program that Purser runs. Its command goes into the grant
//! (the connector's permissions in purser.toml), and never into the imported file.

use purser_connectors::Grant;
use purser_egress::{LOCAL_ORIGIN, ProtectedPaths, StartError};

use super::GrantOptions;
use crate::config::Config;
use crate::error::Result;
use crate::home::Home;

/// If the options have a command, resolves its relative paths and points the bridge at the server. The times that
/// are set in the `old` grant are kept.
pub(super) fn resolve(options: &GrantOptions, old: &Grant) -> Result<GrantOptions> {
    let mut options = options.clone();
    let Some(command) = options.command.take() else { return Ok(options) };
    let mut command = command.resolved()?;
    if let Some(old) = &old.command {
        command.start_time = command.start_time.or_else(|| old.start_time.clone());
        command.idle_time = command.idle_time.or_else(|| old.idle_time.clone());
    }
    options.command = Some(command);
    options.settings.push(("base_url".into(), LOCAL_ORIGIN.into()));
    Ok(options)
}

/// Refuses a command that could expose the home (Purser's data directory), and otherwise returns any warnings.
pub(super) fn review(
    home: &Home,
    config: &Config,
    grant: &Grant,
) -> Result<Vec<String>, StartError> {
    let Some(command) = grant.local_command() else { return Ok(Vec::new()) };
    ProtectedPaths::find(home.root(), &config.secret_files).review(command)
}
