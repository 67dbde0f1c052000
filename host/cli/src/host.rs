//! Wires a home's store, sandbox and rules into an engine.

use std::sync::{Arc, LazyLock, OnceLock};

use anyhow::{Context, Result, ensure};
use purser_connectors::{ConnectorHost, Fault};
use purser_core::token::Secret;
use purser_discovery::SearchService;
use purser_egress::Vault;
use purser_engine::{Engine, Ports};
use purser_policy::{Policies, Source};
use purser_ports::{Connectors, Store, SystemClock, SystemRandom};
use purser_telemetry::Telemetry;

use crate::config::{self, Config, policies};
use crate::home::Home;

/// One for the process, as its log is.
pub(crate) static TELEMETRY: LazyLock<Arc<Telemetry>> =
    LazyLock::new(|| Telemetry::from_env().into());

pub(crate) static BOUNDARY: OnceLock<crate::Boundary> = OnceLock::new();

pub(crate) struct Host {
    pub(crate) engine: Arc<Engine>,
    pub(crate) store: Arc<dyn Store>,
    /// It has loaded nothing yet.
    pub(crate) sandbox: Arc<ConnectorHost>,
    pub(crate) search: Arc<SearchService>,
    /// The policy that the engine started with.
    pub(crate) policy: Arc<Policies>,
    pub(crate) config: Config,
    /// What `config` was read from, and the policies, so that a later change can be told.
    pub(crate) config_text: String,
    pub(crate) policies: Vec<Source>,
}

impl Host {
    pub(crate) async fn open(home: &Home) -> Result<Self> {
        let home = &crate::shared_config::in_force(home).await?;
        let (config_text, policies) = (config::read_config_text(home)?, policies::read(home)?);
        let config = config::parse(&home.config_file(), &config_text)?;
        let policy = policies::load(&policies, &config)?;
        let store = home.open_store().await?;
        let sandbox = Arc::new(open_sandbox(home, &config, Arc::clone(&store))?);
        let search = Arc::new(SearchService::default());
        search.use_model(config.model(home));
        let ports = Ports {
            store: Arc::clone(&store),
            connectors: BOUNDARY.wait()(Arc::clone(&sandbox) as _),
            search: Arc::clone(&search) as _,
            observer: Arc::clone(&TELEMETRY) as _,
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
        };
        let engine = Engine::start(ports, config.rules(home, Arc::clone(&policy)));
        Ok(Self { engine, store, sandbox, search, policy, config, config_text, policies })
    }

    /// Loads the connectors, and opens the engine if the policy fits them.
    pub(crate) async fn load(&self) -> Result<()> {
        self.sandbox.load_all().await;
        open_if_sound(&self.engine, &self.policy, &self.config, &self.sandbox).map(drop)
    }

    /// A fault that can never strike would make an experiment look like a success.
    pub(crate) async fn inject(&self, faults: &[Fault]) -> Result<()> {
        for Fault { capability, .. } in faults {
            self.sandbox.load_all().await;
            let is_served = self
                .config
                .tenants
                .keys()
                .any(|it| self.sandbox.catalog(it).get(capability).is_some());
            ensure!(is_served, "--chaos names {capability}, which no tenant is served");
            tracing::warn!("chaos is on: faults will be injected into {capability}");
        }
        self.sandbox.inject(faults);
        Ok(())
    }

    /// Returns once all that has left has its outcome stored.
    pub(crate) async fn shut_down(&self) {
        self.engine.shut_down().await;
        self.sandbox.shut_down().await;
    }
}

/// Checks the engine's policy as far as it can be checked yet. If that is all the way, it opens the
/// engine, and says so.
pub(crate) fn open_if_sound(
    engine: &Engine,
    policies: &Policies,
    config: &Config,
    sandbox: &ConnectorHost,
) -> Result<bool> {
    let is_final = sandbox.is_loaded() || !policies.depends_on_connectors();
    policies::check(policies, config, Some(sandbox))?;
    if is_final {
        engine.open();
    }
    Ok(is_final)
}

pub(crate) fn open_sandbox(
    home: &Home,
    config: &Config,
    store: Arc<dyn Store>,
) -> Result<ConnectorHost> {
    let vault = Vault::new(Arc::clone(&store), home.secrets_key());
    ConnectorHost::new(home.folders(), config.setup(), store, vault)
        .context("cannot start the sandbox")
}

/// For a command that needs no policy, and so is not stopped by a broken one.
pub(crate) async fn sandbox_alone(home: &Home) -> Result<(Config, ConnectorHost)> {
    let config = Config::read(home)?;
    let sandbox = open_sandbox(home, &config, home.open_store().await?)?;
    Ok((config, sandbox))
}

/// From the environment and never from a flag, which other users could see in a process list.
pub(crate) fn token(audience: &str) -> Result<Secret> {
    let token = std::env::var("PURSER_TOKEN").ok().filter(|token| !token.trim().is_empty());
    let token = token.with_context(|| {
        format!(
            "set PURSER_TOKEN to a token from `purser token issue TENANT/USER --for {audience}`"
        )
    })?;
    Ok(Secret::presented(&token))
}
