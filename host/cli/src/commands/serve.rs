//! `purser serve`: serves MCP over HTTP or stdio, until a signal or the end of input.

use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use purser_connectors::Fault;
use purser_host::{Host, Listener};
use purser_mcp::Surface;

use crate::context::{Context, token};

#[derive(Args)]
pub(super) struct Socket {
    /// The address to serve on [default: 127.0.0.1:8765]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Allow plain HTTP beyond loopback, because a TLS proxy is in front
    #[arg(long)]
    behind_proxy: bool,
}

impl Socket {
    pub(super) async fn bind(&self, host: &mut Host) -> Result<Listener> {
        if self.behind_proxy {
            host.assume_proxy();
        }
        Ok(host.bind(self.listen.as_deref()).await?)
    }
}

#[derive(Args)]
pub(super) struct Serve {
    #[command(flatten)]
    socket: Socket,
    /// Serve one client on stdin and stdout, as PURSER_TOKEN
    #[arg(long, conflicts_with_all = ["listen", "behind_proxy"])]
    stdio: bool,
    /// Which tools to offer: discover, execute and inspect, or one per capability
    #[arg(long, value_name = "SURFACE", default_value = "discover", value_parser = surface())]
    surface: Surface,
    /// Inject a fault into the first N attempts [default: 1]; repeatable
    ///
    /// The modes are rate_limit, timeout, credential_expired, commit_then_drop, trap, hang, and
    /// crash_before_dispatch and crash_after_commit, which abort the process.
    #[arg(long, value_name = "CAPABILITY=MODE[:N]")]
    chaos: Vec<Fault>,
}

fn surface() -> impl TypedValueParser<Value = Surface> {
    let names = PossibleValuesParser::new(["discover", "static"]);
    names.map(|name| if name == "static" { Surface::Static } else { Surface::Discover })
}

impl Serve {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let mut host = context.open_host().await?;
        host.inject(&self.chaos).await?;
        if self.stdio {
            return stdio(host, self.surface).await;
        }
        let listener = self.socket.bind(&mut host).await?;
        http(host, listener, self.surface).await
    }
}

/// Raises the soft limit to the hard limit. Each connection takes one file, and each tenant's database three. The usual soft limit is 1,024, or
/// 256 on macOS.
pub(super) fn raise_open_file_limit() {
    rlimit::increase_nofile_limit(u64::MAX).ok();
}

/// Installs the signal handlers now. The future ends at a signal to stop, or when the host stops by itself.
pub(super) fn until_stopped(host: &Host) -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        (ctrl_c()?, ctrl_break()?)
    };
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = host.stopping() => {}
        }
    })
}

pub(super) async fn http(host: Host, listener: Listener, surface: Surface) -> Result<()> {
    raise_open_file_limit();
    let stopped = until_stopped(&host)?;
    host.serve(listener, surface).await?;
    stopped.await;
    Ok(host.shut_down().await?)
}

async fn stdio(host: Host, surface: Surface) -> Result<()> {
    raise_open_file_limit();
    let token = token("mcp")?;
    host.agent(&token).await?;
    let stopped = until_stopped(&host)?;
    host.start_background().await?;
    if host.config.personal.is_some()
        && let Err(error) = host.share_console().await
    {
        tracing::warn!(
            "approval requests have no URL until the console can be served; use `purser approvals`: {error}"
        );
    }
    let served = tokio::select! {
        served = purser_mcp::stdio::serve(Arc::clone(&host.engine), token, surface) => served,
        () = stopped => Ok(()),
    };
    let shut_down = host.shut_down().await;
    served?;
    Ok(shut_down?)
}
