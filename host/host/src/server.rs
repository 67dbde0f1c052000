//! Starts the background tasks and the HTTP server of a [`Host`], which runs one home (Purser's data directory).

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use purser_engine::REPLY_WITHIN;
use purser_mcp::Surface;
use tokio::net::TcpListener;

use crate::error::{ConfigError, Result, SystemError, require};
use crate::home::Home;
use crate::host::{Host, Options};
use crate::reload::Reloader;
use crate::tls::{Protection, Renewal};
use crate::{console, listener, replicas, routes, summary};

pub(crate) const DEFAULT_ADDRESS: &str = "127.0.0.1:8765";

/// A socket that [`Host::bind`] has bound, with its certificate if it is to serve HTTPS.
pub struct Listener {
    socket: TcpListener,
    renewal: Option<Renewal>,
    protection: Protection,
    url: String,
}

impl Listener {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Returns the URL at which clients reach the listener directly. For HTTPS, its host comes from the certificate.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Host {
    /// Opens a home, loads its connectors and starts the background work. The host then takes calls in
    /// process, through [`Host::agent`]. For HTTP as well, call [`Host::bind`] and [`Host::serve`].
    pub async fn start(home: &Home, options: Options) -> Result<Self> {
        let host = Self::open(home, options).await?;
        let started = async {
            host.load().await?;
            host.start_background().await
        };
        if let Err(error) = started.await {
            host.shut_down().await.ok();
            return Err(error);
        }
        Ok(host)
    }

    /// Starts to reload the home, resume due runs, prune the journal and post to webhooks. A second call
    /// does nothing.
    pub async fn start_background(&self) -> Result<()> {
        let mut background = self.background.lock().await;
        if background.is_some() {
            return Ok(());
        }
        let reloading = Reloader::new(self)?.run(self.stop.clone());
        let heartbeats = replicas::send_heartbeats(self);
        *background = Some(tokio::spawn(async { tokio::join!(reloading, heartbeats).0 }));
        tokio::spawn(Arc::clone(&self.engine).sweep());
        tokio::spawn(Arc::clone(&self.engine).adopt_due_runs());
        tokio::spawn(Arc::clone(&self.engine).prune_old_runs());
        tokio::spawn(Arc::clone(&self.engine).watch_for_rollback());
        tokio::spawn(crate::sign_in_link::sweep_until(
            self.stop.clone(),
            self.home.clone(),
            Arc::clone(&self.store),
        ));
        let switch = self.engine.kill_switch().await?;
        if switch.is_any_paused() {
            let paused = summary::kill_switch(&switch);
            tracing::warn!("{paused} Run `purser resume` to send the held writes.");
        }
        // An MCP client that starts a stdio server may not pass it the webhooks' variables.
        match self.config.check_webhooks(&self.home) {
            Ok(()) => drop(tokio::spawn(Arc::clone(&self.engine).deliver_notifications())),
            Err(error) => tracing::warn!(
                "this process will not post to webhooks or Slack, so another server must: {error}"
            ),
        }
        Ok(())
    }

    /// Tells [`Host::bind`] that a TLS proxy is in front, as `server.behind_proxy` does.
    pub fn assume_proxy(&mut self) {
        self.config.server.behind_proxy = true;
    }

    /// Binds `address`, or else `server.listen` of purser.toml, or else 127.0.0.1:8765. An address beyond
    /// loopback is refused unless there is a certificate, or a TLS proxy in front.
    pub async fn bind(&self, address: Option<&str>) -> Result<Listener> {
        let files = self.config.server.tls.as_ref();
        let renewal = files.map(|files| Renewal::new(self, files)).transpose()?;
        let address = address.or(self.config.server.listen.as_deref()).unwrap_or(DEFAULT_ADDRESS);
        let bound = TcpListener::bind(address).await;
        let socket =
            bound.map_err(|cause| SystemError::Listen { address: address.into(), cause })?;
        let address = socket.local_addr()?;
        let protection = Protection::of(&self.home, &self.config, address);
        require!(protection != Protection::Missing, ConfigError::PlainHttp(address));
        let certificate = renewal.as_ref().map(Renewal::certificate);
        let url = certificate
            .map_or_else(|| local_url(address), |current| current.borrow().names.url(address));
        Ok(Listener { socket, renewal, protection, url })
    }

    /// Starts to serve MCP, the console, metrics and health checks, and the background work too if need
    /// be. It returns at once, and serving goes on until [`Host::shut_down`].
    pub async fn serve(&self, listener: Listener, surface: Surface) -> Result<()> {
        let Listener { socket, renewal, protection, url } = listener;
        self.config.check_webhooks(&self.home)?;
        self.engine.listens_at(url.clone());
        self.start_background().await?;
        // Without this, `purser console` serves a console of its own, so a failure is no reason to stop.
        let console_lock = console::announce(&self.home, url.clone()).await.ok();
        // Half of the limit on open files is kept for databases and for connectors' requests.
        let max_connections =
            usize::from(self.config.limits.connections.get()).min(open_file_limit() / 2);
        let stop = self.stop.clone();
        let routes = routes::all(self, surface);
        let certificate = renewal.as_ref().map(Renewal::certificate);
        if let Some(renewal) = renewal {
            tokio::spawn(renewal.run(stop.clone()));
        }
        let server = listener::serve(socket, certificate, routes, max_connections, stop.clone());
        let engine = Arc::clone(&self.engine);
        // With waits ended, every call is answered within `REPLY_WITHIN`, so shutdown does not wait longer
        // for a slow client.
        let time_limit = async move {
            stop.cancelled().await;
            engine.end_waits();
            tracing::info!("stopping, once the writes that were sent have their outcomes recorded");
            tokio::time::sleep(REPLY_WITHIN + Duration::from_secs(1)).await;
        };

        match protection {
            Protection::Unknown => tracing::warn!(
                "tokens cross the network in the clear unless a TLS proxy is in front; set server.tls, or \
                 server.behind_proxy if there is one"
            ),
            Protection::Proxy if self.config.server.public_url.is_none() => tracing::warn!(
                "links and sign-in will not work through the proxy; set server.public_url to its URL"
            ),
            _ => {}
        }
        tracing::info!("listening on {url}/mcp");
        tracing::info!(
            "the console is at {}/console",
            self.engine.public_url().unwrap_or_default()
        );
        self.listeners.spawn(async {
            tokio::select! {
                () = server => {}
                () = time_limit => {}
            }
            drop(console_lock);
        });
        Ok(())
    }
}

/// Returns the URL at which this machine's clients reach a listener that serves plain HTTP.
pub(crate) fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}

fn open_file_limit() -> usize {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return usize::try_from(limit).unwrap_or(usize::MAX);
    }
    usize::MAX
}
