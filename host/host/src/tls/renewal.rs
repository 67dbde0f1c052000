//! Picks up a renewed certificate while the server runs. New connections get it, and open ones are not disturbed.
//! If the files cannot be served, as between the writes of a certificate and its key, the last good pair stays.

use std::sync::Arc;
use std::time::{Duration, Instant};

use purser_mcp::OriginCheck;
use purser_ports::clock;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::TlsFiles;
use super::certificate::{Certificate, PemPair, Validity};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::host::Host;
use crate::watch::Watch;

const POLL_INTERVAL: Duration = Duration::from_millis(400);
const WARNING_INTERVAL: Duration = Duration::from_hours(24);

pub(crate) struct Renewal {
    home: Home,
    origin_check: Arc<OriginCheck>,
    /// The current value of `server.tls`. If the setting is removed, its last files are kept.
    setting: watch::Receiver<Option<TlsFiles>>,
    files: TlsFiles,
    pair_watch: Watch<PemPair>,
    served: watch::Sender<Certificate>,
    warned_at: Option<Instant>,
}

impl Renewal {
    /// Reads the first certificate. An expired one is accepted, so that the server runs when its successor comes.
    pub(crate) fn new(host: &Host, files: &TlsFiles) -> Result<Self> {
        let pair = PemPair::read(&host.home, files)?;
        let certificate = pair.parse()?;
        host.origin_check.allow_certificate_domains(&certificate.names.domains);
        Ok(Self {
            home: host.home.clone(),
            origin_check: Arc::clone(&host.origin_check),
            setting: host.tls_setting.subscribe(),
            files: files.clone(),
            pair_watch: Watch::applied(pair),
            served: watch::Sender::new(certificate),
            warned_at: None,
        })
    }

    /// Returns a channel that always holds the certificate to serve.
    pub(crate) fn certificate(&self) -> watch::Receiver<Certificate> {
        self.served.subscribe()
    }

    /// Polls the files until `stop` is cancelled.
    pub(crate) async fn run(mut self, stop: CancellationToken) {
        while timeout(POLL_INTERVAL, stop.cancelled()).await.is_err() {
            let poll = spawn_blocking(move || {
                self.poll();
                self
            });
            let Ok(renewal) = poll.await else { return };
            self = renewal;
        }
    }

    fn poll(&mut self) {
        if let Some(files) = &*self.setting.borrow() {
            self.files.clone_from(files);
        }
        let pair = PemPair::read(&self.home, &self.files).map_err(Error::from);
        if self.pair_watch.is_due(&pair) {
            let outcome = pair.and_then(|pair| self.replace(&pair));
            self.pair_watch.record(outcome);
        }
        if self.warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
            self.warn_of_expiry();
        }
    }

    fn replace(&self, pair: &PemPair) -> Result<()> {
        let certificate = pair.parse()?;
        // A refused pair is tried again, so one that is not valid yet is served once it is.
        certificate.validity(clock::now())?;
        let not_after = certificate.not_after;
        self.origin_check.allow_certificate_domains(&certificate.names.domains);
        self.served.send_replace(certificate);
        tracing::info!("the new certificate is in force, and is valid until {not_after}");
        Ok(())
    }

    fn warn_of_expiry(&mut self) {
        let certificate = self.served.borrow();
        match certificate.validity(clock::now()) {
            Ok(Validity::Valid) => return,
            Ok(Validity::ExpiresSoon) => tracing::warn!("{}", certificate.expiry_warning()),
            Err(error) => tracing::error!("clients will refuse to connect: {error}"),
        }
        self.warned_at = Some(Instant::now());
    }
}
