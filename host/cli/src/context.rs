//! The inputs that all commands share: the home (data directory), output format, options and `PURSER_TOKEN`.

use anyhow::{Context as _, Result};
use purser_core::token::Secret;
use purser_host::{Home, Host, Options};

pub(crate) struct Context {
    pub(crate) home: Home,
    pub(crate) json: bool,
    pub(crate) options: Options,
}

impl Context {
    pub(crate) async fn open_host(&self) -> Result<Host> {
        Ok(Host::open(&self.home, self.options.clone()).await?)
    }
}

/// Reads the token from the environment, and never from a flag, which other users could see in a process list.
pub(crate) fn token(audience: &str) -> Result<Secret> {
    let token = std::env::var("PURSER_TOKEN").ok().filter(|token| !token.trim().is_empty());
    let token = token.with_context(|| {
        format!(
            "set PURSER_TOKEN to a token from `purser token issue TENANT/USER --for {audience}`"
        )
    })?;
    Ok(Secret::presented(&token))
}
