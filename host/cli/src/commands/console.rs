//! `purser console`: prints a link that signs a person in to the web console, and opens it in their browser.
//! It needs access to Purser's files, and no token.

use std::process::{Command, Stdio};

use anyhow::Result;
use clap::Args;
use purser_core::Principal;
use purser_host::Host;
use serde_json::json;

use super::serve::until_stopped;
use crate::context::Context;
use crate::output;

#[derive(Args)]
pub(super) struct Console {
    /// Whom to sign in [default: the owner of a personal home, or the only user who has rights]
    #[arg(value_name = "TENANT/USER")]
    user: Option<Principal>,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
}

impl Console {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let host = context.open_host().await?;
        let outcome = self.sign_in(context, &host).await;
        let shut_down = host.shut_down().await;
        outcome?;
        Ok(shut_down?)
    }

    async fn sign_in(self, context: &Context, host: &Host) -> Result<()> {
        let user = self.user.map_or_else(|| host.console_user(), Ok)?;
        let stopped = until_stopped(host)?;
        let is_served_here = host.share_console().await?;
        let link = host.sign_in_link(user.clone()).await?;
        if is_served_here {
            host.start_background().await?;
        }
        eprintln!("This link signs in {user}. It works once, within five minutes.");
        output::result(context.json, &json!({"url": link.url}), &link.url)?;
        if !self.no_browser && open_in_browser(&host.redirect_file(&link).await?) {
            // A snap, a Flatpak, or Windows' browser under WSL may be unable to read the home.
            eprintln!("If your browser does not show the console, paste the link into it.");
        } else if !self.no_browser {
            eprintln!("Open it in a browser.");
        }
        if is_served_here {
            eprintln!(
                "No client or server is running, so this command serves the console until Ctrl-C."
            );
            stopped.await;
        }
        Ok(())
    }
}

/// Starts the first browser in `BROWSER` that can be started, or else the desktop's. Returns false if there
/// is none. In a command of `BROWSER`, `%s` stands for the URL.
pub(super) fn open_in_browser(url: &str) -> bool {
    let start = |words: &[&str]| {
        let Some((program, args)) = words.split_first() else { return false };
        let mut command = Command::new(program);
        command.args(args.iter().map(|arg| arg.replace("%s", url)));
        command.args(args.iter().all(|arg| !arg.contains("%s")).then_some(url));
        // Ctrl-C is for this command, and must not close the browser.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
    };
    let variable = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty());
    if let Some(browsers) = variable("BROWSER") {
        return std::env::split_paths(&browsers).any(|browser| {
            let line = browser.to_string_lossy();
            start(&[&*line]) || start(&Vec::from_iter(line.split_whitespace()))
        });
    }
    match std::env::consts::OS {
        "macos" => start(&["open"]),
        "windows" => start(&["rundll32", "url.dll,FileProtocolHandler"]),
        _ => variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some() && start(&["xdg-open"]),
    }
}
