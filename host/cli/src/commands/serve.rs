//! `serve`: MCP over HTTP or stdio, until a signal or the end of input.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use purser_connectors::Fault;
use purser_engine::REPLY_WITHIN;
use purser_mcp::{OriginCheck, Surface};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Context, pause};
use crate::home::Home;
use crate::host::{self, Host};
use crate::{reload, replicas, routes};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8765";

#[derive(Args)]
pub(super) struct Serve {
    /// The address to serve on [default: 127.0.0.1:8765]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Serve one client on stdin and stdout, as PURSER_TOKEN
    #[arg(long, conflicts_with = "listen")]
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
        let host = Host::open(&context.home).await?;
        host.inject(&self.chaos).await?;
        if self.stdio {
            return stdio(&context.home, host, self.surface).await;
        }
        let listener = bind(self.listen.as_deref(), &host).await?;
        http(&context.home, host, listener, self.surface).await
    }
}

pub(super) async fn bind(given: Option<&str>, host: &Host) -> Result<TcpListener> {
    let address = given.or(host.config.server.listen.as_deref()).unwrap_or(DEFAULT_ADDRESS);
    let bound = TcpListener::bind(address).await;
    bound.with_context(|| {
        format!("cannot listen on {address} (choose another HOST:PORT with --listen)")
    })
}

/// An address at which this machine's clients reach a listener.
pub(super) fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, address.port()).into()
    } else {
        address
    }
}

/// Starts all that a server does of its own accord. The token is cancelled by a signal to stop, or
/// by a fault, with which the task then ends.
async fn begin(
    home: &Home,
    host: &Host,
    origin_check: Arc<OriginCheck>,
) -> Result<(CancellationToken, JoinHandle<Result<()>>)> {
    let stop = CancellationToken::new();
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signals, guard) = (signal(kind)?, stop.clone().drop_guard());
            tokio::spawn(async move { (signals.recv().await, drop(guard)) });
        }
    }
    #[cfg(not(unix))]
    {
        let guard = stop.clone().drop_guard();
        tokio::spawn(async move { (tokio::signal::ctrl_c().await, drop(guard)) });
    }
    let (following, stopper) = (reload::follow(home, host, origin_check)?, stop.clone());
    let attending = replicas::attend(host, stop.clone());
    let following = async move {
        let _guard = stopper.clone().drop_guard();
        stopper.run_until_cancelled(following).await.unwrap_or(Ok(()))
    };
    let following = tokio::spawn(async { tokio::join!(following, attending).0 });
    tokio::spawn(Arc::clone(&host.engine).sweep());
    tokio::spawn(Arc::clone(&host.engine).adopt_due_runs());
    tokio::spawn(Arc::clone(&host.engine).prune_old_runs());
    tokio::spawn(Arc::clone(&host.engine).watch_for_rollback());
    let switch = host.engine.kill_switch().await?;
    if switch.holds_any() {
        tracing::warn!("{} `purser resume` lets them go on.", pause::describe(&switch));
    }
    Ok((stop, following))
}

/// Returns how many files may now be open. Each connection takes one, and each tenant's database three.
/// The usual soft limit is 1,024, or 256 on macOS.
fn raise_file_limit() -> usize {
    let limit = rlimit::increase_nofile_limit(u64::MAX).unwrap_or(u64::MAX);
    usize::try_from(limit).unwrap_or(usize::MAX)
}

pub(super) async fn http(
    home: &Home,
    host: Host,
    listener: TcpListener,
    surface: Surface,
) -> Result<()> {
    // Half of the files are left for databases and for connectors' requests.
    let max_connections =
        usize::from(host.config.limits.connections.get()).min(raise_file_limit() / 2);
    let origin_check = Arc::new(OriginCheck::default());
    let address = listener.local_addr()?;
    host.config.check_webhooks(home)?;
    host.engine.listens_at(format!("http://{}", reachable(address)));
    let (stop, following) = begin(home, &host, Arc::clone(&origin_check)).await?;
    tokio::spawn(Arc::clone(&host.engine).deliver_notifications());
    let routes = routes::all(&host, origin_check, surface);

    if !address.ip().is_loopback() {
        tracing::warn!("tokens cross the network in the clear unless a TLS proxy is in front");
    }
    tracing::info!("listening on http://{}/mcp", reachable(address));
    tracing::info!("the console is at {}/console", host.engine.public_url().unwrap_or_default());
    let server = crate::listener::serve(listener, routes, max_connections, stop.clone());
    // Every call is answered within its time. A client that is slower than that is not waited for.
    let time_limit = async {
        stop.cancelled().await;
        tracing::info!("stopping, once the writes that have left are recorded");
        tokio::time::sleep(REPLY_WITHIN + Duration::from_secs(1)).await;
    };
    tokio::select! {
        () = server => {}
        () = time_limit => {}
    }
    host.shut_down().await;
    following.await?
}

async fn stdio(home: &Home, host: Host, surface: Surface) -> Result<()> {
    raise_file_limit();
    let token = host::token("mcp")?;
    host.engine.agent(&token).await?;
    let (stop, following) = begin(home, &host, Arc::default()).await?;
    // A client starts this process, and may not pass it the webhooks' variables.
    match host.config.check_webhooks(home) {
        Ok(()) => drop(tokio::spawn(Arc::clone(&host.engine).deliver_notifications())),
        Err(error) => tracing::warn!("announcements are left to another server: {error}"),
    }
    let served = stop
        .run_until_cancelled(purser_mcp::stdio::serve(Arc::clone(&host.engine), token, surface))
        .await;
    stop.cancel();
    host.shut_down().await;
    served.transpose()?;
    following.await?
}
