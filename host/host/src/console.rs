//! Serves the web console alone, on loopback, and chooses whom a sign-in link is for.
//!
//! Several processes may have one home (Purser's data directory) open. The one that locks `data/console.lock`
//! serves the console, and writes its URL in `data/console.json` for the others. The port is kept from one
//! holder to the next, because a browser keeps its session for one origin.

use std::fs::{File, TryLockError};
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use purser_core::{Digest, Principal};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use crate::config::Config;
use crate::error::{Incomplete, Refusal, Result, SystemError, cannot, other};
use crate::home::Home;
use crate::host::Host;
use crate::server::{DEFAULT_ADDRESS, local_url};
use crate::tls::Certificate;
use crate::{disk, listener, routes};

/// How often a process that does not serve the console checks whether it should.
const ELECTION_INTERVAL: Duration = Duration::from_millis(500);
/// An attempt to take a lock or a port is repeated this often, with this delay.
const ATTEMPTS: usize = 40;
const RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_CONNECTIONS: usize = 64;
/// How long shutdown waits for the pages that are being served.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The content of `data/console.json`.
#[derive(Default, Serialize, Deserialize)]
struct Address {
    /// The URL of the process that holds the lock. It means nothing while the lock is free.
    url: String,
    /// The port on which the console was last served alone.
    port: Option<u16>,
}

/// The right to read and change the [`Address`]. One process has it at a time, so none can see a new holder
/// of the console's lock together with the last holder's URL.
struct Election<'a> {
    home: &'a Home,
    address: Address,
    _lock: File,
}

enum Outcome {
    Won { listener: TcpListener, lock: File },
    Lost,
}

/// Returns `None` if another process has locked the file.
fn try_lock(home: &Home, name: &str) -> Result<Option<File>> {
    let path = home.data().join(name);
    let file = File::options().create(true).write(true).truncate(false).open(&path);
    let file = file.map_err(cannot("make", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cannot("lock", &path)(cause)),
    }
}

impl<'a> Election<'a> {
    async fn begin(home: &'a Home) -> Result<Self> {
        const LOCK: &str = "console.election";
        for _ in 0..ATTEMPTS * 2 {
            if let Some(lock) = try_lock(home, LOCK)? {
                let text = disk::read_text(&home.data().join("console.json")).unwrap_or_default();
                let address = serde_json::from_str(&text).unwrap_or_default();
                return Ok(Self { home, address, _lock: lock });
            }
            sleep(RETRY_DELAY).await;
        }
        Err(Incomplete::Locked(home.data().join(LOCK)).into())
    }

    /// Returns the console's lock, unless another process serves the console.
    fn stand(&self) -> Result<Option<File>> {
        try_lock(self.home, "console.lock")
    }

    fn publish(&self) -> Result<()> {
        let text = serde_json::to_string(&self.address).map_err(other)?;
        let path = self.home.data().join("console.json");
        purser_files::write_atomically(&path, text.as_bytes()).map_err(cannot("write", &path))
    }

    /// Binds the last port if it is free, and else any. A home's first port lies below those that the
    /// system gives to outgoing connections.
    async fn bind(&self) -> io::Result<TcpListener> {
        let [high, low, ..] = Digest::of_bytes(self.home.root().as_os_str().as_encoded_bytes()).0;
        let port = self.address.port.unwrap_or(20_000 + u16::from_be_bytes([high, low]) % 10_000);
        // A process that was killed may give up its lock a moment before its port.
        for _ in 0..ATTEMPTS / 4 {
            if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
                return Ok(listener);
            }
            sleep(RETRY_DELAY).await;
        }
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
    }
}

/// Returns the console's URL, and whether this process must serve it.
async fn elect(home: &Home) -> Result<(String, Outcome)> {
    let mut election = Election::begin(home).await?;
    let Some(lock) = election.stand()? else { return Ok((election.address.url, Outcome::Lost)) };
    let listener = election.bind().await?;
    let address = listener.local_addr()?;
    election.address = Address { url: local_url(address), port: Some(address.port()) };
    election.publish()?;
    Ok((election.address.url, Outcome::Won { listener, lock }))
}

/// Tells the home's other processes that a full server has the console at `url`, unless one of them serves
/// it already. That holds until the returned file is dropped.
pub(crate) async fn announce(home: &Home, url: String) -> Result<Option<File>> {
    let mut election = Election::begin(home).await?;
    let Some(lock) = election.stand()? else { return Ok(None) };
    election.address.url = url;
    election.publish()?;
    Ok(Some(lock))
}

/// Returns the URL at which people reach a home's server: `server.public_url`, or else that of the process which
/// serves the console, or else the one that `purser serve` will have.
pub async fn server_url(home: &Home, config: &Config) -> Result<String> {
    let server = &config.server;
    if let Some(url) = &server.public_url {
        return Ok(url.0.to_string().trim_end_matches('/').into());
    }
    let election = Election::begin(home).await?;
    if election.stand()?.is_none() {
        return Ok(election.address.url);
    }
    let listen = server.listen.as_deref().unwrap_or(DEFAULT_ADDRESS);
    let resolved = tokio::net::lookup_host(listen).await;
    let address = resolved
        .and_then(|mut found| found.next().ok_or_else(|| io::ErrorKind::AddrNotAvailable.into()))
        .map_err(|cause| SystemError::Listen { address: listen.into(), cause })?;
    Ok(match &server.tls {
        Some(files) => Certificate::read(home, files)?.names.url(address),
        None => local_url(address),
    })
}

impl Host {
    /// Makes sure that the console is served until [`Host::shut_down`], so that approval requests have a URL.
    /// Returns true if this process serves it. If another does, this one takes over when that one exits.
    /// After an error it also keeps trying.
    /// If purser.toml has a `server.public_url`, the console is there, and this does nothing.
    pub async fn share_console(&self) -> Result<bool> {
        if self.config.server.public_url.is_some() {
            return Ok(false);
        }
        let (is_served_here, mut outcome) = match elect(&self.home).await {
            Ok((url, outcome)) => {
                self.engine.listens_at(url);
                (Ok(matches!(outcome, Outcome::Won { .. })), outcome)
            }
            Err(error) => (Err(error), Outcome::Lost),
        };
        let home = self.home.clone();
        let engine = Arc::clone(&self.engine);
        let stop = self.stop.clone();
        let routes = routes::console_alone(self);
        self.listeners.spawn(async move {
            let (listener, _lock) = loop {
                if let Outcome::Won { listener, lock } = outcome {
                    break (listener, lock);
                }
                if timeout(ELECTION_INTERVAL, stop.cancelled()).await.is_ok() {
                    return;
                }
                outcome = match elect(&home).await {
                    Ok((url, outcome)) => {
                        engine.listens_at(url);
                        outcome
                    }
                    Err(error) => {
                        tracing::debug!("cannot take over the console: {error}");
                        Outcome::Lost
                    }
                };
            };
            tracing::info!("the console is at {}/console", engine.public_url().unwrap_or_default());
            let time_limit = async {
                stop.cancelled().await;
                sleep(SHUTDOWN_TIMEOUT).await;
            };
            tokio::select! {
                () = listener::serve(listener, None, routes, MAX_CONNECTIONS, stop.clone()) => {}
                () = time_limit => {}
            }
        });
        is_served_here
    }

    /// Returns the user whom a sign-in link is for if none is named: the owner of a personal home, or else
    /// the only user who has any right.
    pub fn console_user(&self) -> Result<Principal> {
        if let Some(personal) = &self.config.personal {
            return Ok(personal.owner());
        }
        let directory = self.config.directory();
        let has_rights = |user: &Principal| {
            directory.roles_of(user, None).is_some_and(|member| !member.rights.is_empty())
        };
        let users = Vec::from_iter(self.config.users().map(|(user, _)| user).filter(has_rights));
        match users.as_slice() {
            [] => Err(Refusal::NoConsoleUser.into()),
            [only] => Ok(only.clone()),
            _ => Err(Refusal::WhichUser(users.iter().map(ToString::to_string).collect()).into()),
        }
    }
}
