//! Hot reload: applies changes to purser.toml, the policies and the connectors while a server runs. After an
//! invalid change, the last good state stays. Polling works alike for editors, swapped links and network file systems.
//!
//! A replica is one of several Purser servers that share a PostgreSQL database.

use std::sync::Arc;
use std::time::Duration;

use purser_connectors::ConnectorHost;
use purser_core::Digest;
use purser_discovery::SearchService;
use purser_engine::Engine;
use purser_mcp::OriginCheck;
use purser_policy::{Policies, PolicyFile};
use purser_ports::Connectors;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::config::{self, Config, policies};
use crate::departures::{self, SETTLE_TIME};
use crate::error::{Result, other};
use crate::home::Home;
use crate::host::{Host, open_if_policy_fits};
use crate::shared_config::Synchronizer;
use crate::tls::TlsFiles;
use crate::watch::Watch;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Reloader {
    home: Home,
    engine: Arc<Engine>,
    connectors: Arc<ConnectorHost>,
    search: Arc<SearchService>,
    origin_check: Arc<OriginCheck>,
    tls_setting: watch::Sender<Option<TlsFiles>>,
    /// This is present if the home has replicas.
    synchronizer: Option<Synchronizer>,
    is_engine_open: bool,
    next_read: Instant,
    /// The last good configuration and policies.
    config: Config,
    policy: Arc<Policies>,
    policy_sources: Vec<PolicyFile>,
    /// The configuration to look for departed users in, until what they left behind has been ended.
    unswept_config: Option<Config>,
    /// Since when purser.toml has been valid, in force and unchanged.
    settled_since: Instant,
    config_watch: Watch<String>,
    policy_watch: Watch<Vec<PolicyFile>>,
    catalog_fingerprints: Vec<Digest>,
}

impl Reloader {
    /// Begins to load the connectors.
    pub(crate) fn new(host: &Host) -> Result<Self> {
        host.connectors.poll(None);
        let is_engine_open =
            open_if_policy_fits(&host.engine, &host.policy, &host.config, &host.connectors)?;
        allow_origins(&host.origin_check, &host.config);
        let synchronizer = host.store.cluster().map(|_| {
            host.engine.confirm_rules(Instant::now());
            Synchronizer::new(&host.home, &host.store, &host.config_text, &host.policy_sources)
        });
        Ok(Self {
            home: host.home.clone(),
            engine: Arc::clone(&host.engine),
            connectors: Arc::clone(&host.connectors),
            search: Arc::clone(&host.search),
            origin_check: Arc::clone(&host.origin_check),
            tls_setting: host.tls_setting.clone(),
            synchronizer,
            is_engine_open,
            next_read: Instant::now() + POLL_INTERVAL,
            config: host.config.clone(),
            policy: Arc::clone(&host.policy),
            policy_sources: host.policy_sources.clone(),
            unswept_config: Some(host.config.clone()),
            settled_since: Instant::now(),
            config_watch: Watch::applied(host.config_text.clone()),
            policy_watch: Watch::applied(host.policy_sources.clone()),
            catalog_fingerprints: Vec::new(),
        })
    }

    /// Polls until `stop` is cancelled. If the policy that the host started with turns out not to fit the
    /// connectors, this cancels `stop` itself and returns the error.
    pub(crate) async fn run(mut self, stop: CancellationToken) -> Result<()> {
        let _guard = stop.clone().drop_guard();
        loop {
            // The wait ends early when a connector has loaded, so that it is served at once.
            let wait = self.connectors.wait_for_load(self.next_read.duration_since(Instant::now()));
            if stop.run_until_cancelled(wait).await.is_none() {
                return Ok(());
            }
            // A poll reads files and compiles policies, so it runs on a thread that may block.
            let stop = stop.clone();
            let poll = spawn_blocking(move || {
                let outcome = Handle::current().block_on(stop.run_until_cancelled(self.poll()));
                outcome.unwrap_or(Ok(())).map(|()| self)
            });
            self = poll.await.map_err(other)??;
        }
    }

    async fn poll(&mut self) -> Result<()> {
        self.connectors.poll(None);
        if Instant::now() >= self.next_read {
            self.is_engine_open = self.is_engine_open
                || open_if_policy_fits(&self.engine, &self.policy, &self.config, &self.connectors)?;
            self.check_catalogs();
            self.reload_settings().await;
            self.forget_departed_users().await;
            self.next_read = Instant::now() + POLL_INTERVAL;
        }
        Ok(())
    }

    /// After a failure, the next poll tries again.
    async fn forget_departed_users(&mut self) {
        let Some(before) = &self.unswept_config else { return };
        if !self.config_watch.is_applied() {
            self.settled_since = Instant::now();
        }
        // A replica that cannot fetch the shared settings does not know who has been added.
        let confirmed_at = self
            .synchronizer
            .as_ref()
            .map_or_else(Instant::now, |synchronizer| synchronizer.fetched_at);
        if confirmed_at < self.settled_since + SETTLE_TIME
            || confirmed_at.elapsed() > SETTLE_TIME / 2
        {
            return;
        }
        match departures::sweep(&self.engine, self.connectors.vault(), before, &self.config).await {
            Ok(()) => self.unswept_config = None,
            Err(error) => tracing::debug!("removed users are still signed in: {error}"),
        }
    }

    /// Renews the search vectors, and checks the policy again, if the connectors' operations have changed.
    fn check_catalogs(&mut self) {
        let Self { home, engine, connectors, search, config, policy, .. } = self;
        let known = &mut self.catalog_fingerprints;
        let current = config.tenants.keys().map(|tenant| connectors.catalog(tenant).fingerprint());
        let has_changed = std::mem::replace(known, current.collect()) != *known;
        if (search.use_model(config.model(home)) || has_changed) && config.search.model.is_some() {
            engine.embed_soon();
        }
        if has_changed && let Err(error) = policies::check(policy, config, Some(connectors)) {
            tracing::error!(
                "the connectors have changed, and the policy is not valid for them: {error}"
            );
        }
    }

    /// Applies the configuration and the policies, each together with the last valid version of the other.
    async fn reload_settings(&mut self) {
        let (config_text, policy_sources) = match &mut self.synchronizer {
            Some(synchronizer) => {
                let (text, sources) =
                    synchronizer.poll(&self.connectors, self.is_engine_open).await;
                (Ok(text), Ok(sources))
            }
            None => (config::read_text(&self.home), policies::read(&self.home)),
        };
        if self.config_watch.is_due(&config_text) {
            let outcome = config_text.and_then(|text| self.apply_config(&text));
            self.config_watch.record(outcome);
        }
        if self.policy_watch.is_due(&policy_sources) {
            let outcome = policy_sources.and_then(|sources| self.apply_policies(sources));
            self.policy_watch.record(outcome);
        }
        if let Some(synchronizer) = &self.synchronizer
            && self.config_watch.is_applied()
            && self.policy_watch.is_applied()
        {
            self.engine.confirm_rules(synchronizer.fetched_at);
        }
    }

    /// Applies a configuration even if the policy does not fit it, so that no policy file can keep a role
    /// from being taken away.
    fn apply_config(&mut self, text: &str) -> Result<()> {
        let (mut config, _) = config::parse(&self.home, text)?;
        // An identity provider that has not changed keeps the keys that it has fetched.
        if config.oidc.as_ref().map(|oidc| &oidc.settings)
            == self.config.oidc.as_ref().map(|oidc| &oidc.settings)
        {
            config.oidc.clone_from(&self.config.oidc);
        }
        self.policy = policies::load(&self.policy_sources, &config)?;
        self.engine.set_rules(config.rules(&self.home, Arc::clone(&self.policy)));
        allow_origins(&self.origin_check, &config);
        if self.tls_setting.send_replace(config.server.tls.clone()).is_some()
            != config.server.tls.is_some()
        {
            tracing::warn!(
                "server.tls was added or removed; restart the server to change between HTTP and HTTPS"
            );
        }
        self.connectors.poll(Some(config.setup()));
        let checks = [
            policies::check(&self.policy, &config, Some(&self.connectors)),
            config.check_webhooks(&self.home),
        ];
        for error in checks.into_iter().filter_map(Result::err) {
            tracing::error!(
                "purser.toml or the policy must be fixed before the next start: {error}"
            );
        }
        let before = std::mem::replace(&mut self.config, config);
        self.unswept_config.get_or_insert(before);
        self.settled_since = Instant::now();
        tracing::info!("the change to purser.toml is in force");
        Ok(())
    }

    fn apply_policies(&mut self, sources: Vec<PolicyFile>) -> Result<()> {
        let policy = policies::load(&sources, &self.config)?;
        match policies::check(&policy, &self.config, Some(&self.connectors)) {
            // The replica that published the policy has checked it, and every replica must enforce the same policy.
            Err(error) if self.synchronizer.is_some() => {
                tracing::error!("the policy is not valid on this replica: {error}");
            }
            checked => checked?,
        }
        self.engine.set_rules(self.config.rules(&self.home, Arc::clone(&policy)));
        self.policy = policy;
        self.policy_sources = sources;
        tracing::info!("the change to policies is in force");
        Ok(())
    }
}

fn allow_origins(origin_check: &OriginCheck, config: &Config) {
    let server = &config.server;
    let origins: Vec<_> = server.allowed_origins.iter().map(|url| url.0.clone()).collect();
    let public_url = server.public_url.as_ref().map(|url| &url.0);
    origin_check.allow(public_url, &server.allowed_hosts, &origins);
}
