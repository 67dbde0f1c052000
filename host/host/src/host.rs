//! Builds a running Purser from a home (its data directory): opens the store, connectors and rules, and wires them
//! into an engine. A capability is one operation of a connector.

use std::sync::Arc;

use purser_connectors::{ConnectorHost, Fault};
use purser_core::Principal;
use purser_core::token::{Audience, Secret};
use purser_discovery::SearchService;
use purser_engine::tokens::Narrowing;
use purser_engine::{Agent, Engine, Operator, Ports};
use purser_mcp::OriginCheck;
use purser_policy::{Policies, PolicyFile};
use purser_ports::{Connectors, Store, SystemClock, SystemRandom};
use purser_telemetry::Telemetry;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::{self, Config, policies};
use crate::error::{Refusal, Result, other, require};
use crate::home::Home;
use crate::shared_config;
use crate::tls::TlsFiles;

/// Wraps the connectors before the engine gets them, so that a program can intercept every call.
pub type ConnectorWrapper = fn(Arc<dyn Connectors>) -> Arc<dyn Connectors>;

/// The settings that come from the embedding program, and not from the home.
#[derive(Clone, Default)]
pub struct Options {
    /// The default keeps metrics, and exports no spans.
    pub telemetry: Arc<Telemetry>,
    pub wrap_connectors: Option<ConnectorWrapper>,
}

/// A home that is open for calls. Its tasks run until [`Host::shut_down`], even if it is dropped.
pub struct Host {
    pub engine: Arc<Engine>,
    pub store: Arc<dyn Store>,
    pub connectors: Arc<ConnectorHost>,
    /// The configuration that the host started with. The engine has the current rules.
    pub config: Config,
    /// The policy that the host started with.
    pub policy: Arc<Policies>,
    /// The texts that the host started with, against which the reloader detects changes.
    pub(crate) config_text: String,
    pub(crate) policy_sources: Vec<PolicyFile>,
    pub(crate) home: Home,
    pub(crate) search: Arc<SearchService>,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) origin_check: Arc<OriginCheck>,
    /// The current value of `server.tls`, which the reloader updates.
    pub(crate) tls_setting: watch::Sender<Option<TlsFiles>>,
    /// Cancelling this stops the listeners and the background task.
    pub(crate) stop: CancellationToken,
    pub(crate) listeners: TaskTracker,
    /// The task that reloads the home and sends heartbeats, once it is started.
    pub(crate) background: Mutex<Option<JoinHandle<Result<()>>>>,
}

impl Host {
    /// Opens a home without loading its connectors or starting the background work, as a short command
    /// needs it. [`Host::start`] does all three.
    pub async fn open(home: &Home, options: Options) -> Result<Self> {
        let effective = &shared_config::effective(home).await?;
        let config_text = config::read_text(effective)?;
        let policy_sources = policies::read(effective)?;
        let (config, _) = config::parse(home, &config_text)?;
        let policy = policies::load(&policy_sources, &config)?;
        let store = home.open_store().await?;
        let connectors = Arc::new(home.open_connector_host(&config, Arc::clone(&store))?);
        let wrap = options.wrap_connectors.unwrap_or(|connectors| connectors);
        let search = Arc::new(SearchService::default());
        search.use_model(config.model(home));
        let ports = Ports {
            store: Arc::clone(&store),
            connectors: wrap(Arc::clone(&connectors) as _),
            interpreter: Arc::new(connectors.interpreter(purser_bundle::INTERPRETER)),
            search: Arc::clone(&search) as _,
            observer: Arc::clone(&options.telemetry) as _,
            clock: Arc::new(SystemClock),
            random: Arc::new(SystemRandom),
        };
        let engine = Engine::start(ports, config.rules(home, Arc::clone(&policy)));
        Ok(Self {
            engine,
            store,
            connectors,
            tls_setting: watch::Sender::new(config.server.tls.clone()),
            config,
            policy,
            config_text,
            policy_sources,
            home: home.without_shared_settings(),
            search,
            telemetry: options.telemetry,
            origin_check: Arc::default(),
            stop: CancellationToken::new(),
            listeners: TaskTracker::new(),
            background: Mutex::default(),
        })
    }

    /// Loads the connectors, and lets the engine take calls if the policy is valid for them.
    pub async fn load(&self) -> Result<()> {
        self.connectors.load_all().await;
        open_if_policy_fits(&self.engine, &self.policy, &self.config, &self.connectors).map(drop)
    }

    /// Issues a token with all of a user's scopes, which lasts until it is revoked.
    pub async fn issue_token(&self, user: Principal, audience: Audience) -> Result<Secret> {
        let directory = &self.engine.rules().directory;
        Ok(self.engine.issuer().issue(directory, user, audience, Narrowing::default()).await?.1)
    }

    /// Checks an MCP token, and returns the handle with which its user runs capabilities.
    pub async fn agent(&self, token: &Secret) -> Result<Agent> {
        Ok(self.engine.agent(token).await?)
    }

    /// Checks an operator token, and returns the handle with which its user approves and manages runs.
    pub async fn operator(&self, token: &Secret) -> Result<Operator> {
        Ok(self.engine.operator(token).await?)
    }

    /// Injects faults into later calls. A fault for an unknown capability is refused, since ignoring it
    /// would make an experiment look like a success.
    pub async fn inject(&self, faults: &[Fault]) -> Result<()> {
        for Fault { capability, .. } in faults {
            self.connectors.load_all().await;
            let mut catalogs =
                self.config.tenants.keys().map(|tenant| self.connectors.catalog(tenant));
            let is_served = catalogs.any(|catalog| catalog.get(capability).is_some());
            require!(is_served, Refusal::UnservedCapability(capability.clone()));
            tracing::warn!("chaos is on: faults will be injected into {capability}");
        }
        self.connectors.inject(faults);
        Ok(())
    }

    /// Returns once the host begins to stop. The host stops by itself if connectors that load after serving
    /// began make the policy invalid. [`Host::shut_down`] then returns that error.
    pub async fn stopping(&self) {
        self.stop.cancelled().await;
    }

    /// Answers the requests under way, and then waits until every write that was sent has its outcome
    /// stored. Unfinished runs resume at the next start.
    pub async fn shut_down(&self) -> Result<()> {
        self.stop.cancel();
        self.listeners.close();
        self.listeners.wait().await;
        self.engine.shut_down().await;
        self.connectors.shut_down().await;
        let Some(background) = self.background.lock().await.take() else { return Ok(()) };
        background.await.map_err(other)?
    }
}

/// Checks the policy against the connectors loaded so far. If no later load can change the result, this
/// lets the engine take calls, and returns true.
pub(crate) fn open_if_policy_fits(
    engine: &Engine,
    policy: &Policies,
    config: &Config,
    connectors: &ConnectorHost,
) -> Result<bool> {
    let is_final = connectors.is_loaded() || !policy.depends_on_connectors();
    policies::check(policy, config, Some(connectors))?;
    if is_final {
        engine.open();
    }
    Ok(is_final)
}
