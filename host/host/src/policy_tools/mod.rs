//! Tries a policy without putting it in force: checks a draft, runs test cases, and replays recorded steps.
//! Nothing here changes the settings or policy of the home (Purser's data directory), or calls a connector.

mod cases;
mod draft;
mod runner;

use std::sync::Arc;
use std::time::Duration;

use purser_connectors::ConnectorHost;
use purser_engine::replay::{DraftReplay, PolicyDiff};
use purser_policy::{Policies, PolicyFile};
use purser_ports::{Clock, Store, SystemClock, TenantPolicies};

pub use self::cases::Cases;
pub use self::draft::{Draft, Mode, Placement};
pub use self::runner::CaseResult;
use crate::config::{Config, policies};
use crate::error::{ConfigError, Error, Result, require};
use crate::home::Home;
use crate::shared_config;

/// A home's configuration, connectors and journal (event log), opened without its policy.
pub struct PolicyTools {
    pub config: Config,
    pub connectors: ConnectorHost,
    home: Home,
    store: Arc<dyn Store>,
}

/// A draft that has no errors.
pub struct CheckedDraft {
    pub placement: Placement,
    /// The policy as it would be with the draft in force, less the live files that have errors.
    pub policy: Arc<Policies>,
    /// The errors of the live files that the draft does not replace.
    pub live_errors: Vec<Error>,
}

impl CheckedDraft {
    /// Returns the policy with the draft in force. This fails if a live file had to be left out, since
    /// decisions without its rules would mislead.
    pub fn into_complete_policy(self) -> Result<Arc<Policies>> {
        match self.live_errors.into_iter().next() {
            Some(error) => Err(ConfigError::BesideDraft(error.into()).into()),
            None => Ok(self.policy),
        }
    }
}

impl PolicyTools {
    pub async fn open(home: &Home) -> Result<Self> {
        let home = shared_config::effective(home).await?;
        let config = Config::read(&home)?;
        let store = home.open_store().await?;
        let connectors = home.open_connector_host(&config, Arc::clone(&store))?;
        connectors.load_all().await;
        Ok(Self { config, connectors, home, store })
    }

    /// Loads and checks the live policy.
    pub fn live(&self) -> Result<Arc<Policies>> {
        self.load(&policies::read(&self.home)?)
    }

    fn load(&self, files: &[PolicyFile]) -> Result<Arc<Policies>> {
        let policy = policies::load(files, &self.config)?;
        policies::check(&policy, &self.config, Some(&self.connectors))?;
        Ok(policy)
    }

    /// Checks a draft together with the live files that would stay. It fails only for the draft's own errors.
    pub fn check(&self, draft: &Draft) -> Result<CheckedDraft> {
        if let Some(tenant) = &draft.tenant {
            self.config.require_tenant(tenant)?;
        }
        let (live, mut live_errors) = match policies::read(&self.home) {
            Ok(live) => (live, Vec::new()),
            Err(error) => (Vec::new(), vec![error]),
        };
        let draft::Combined { placement, mut kept, drafted } = draft.combine(&self.home, live)?;
        if placement.mode == Mode::Whole && placement.tenant.is_none() {
            live_errors.clear();
        }
        loop {
            // The draft comes last, so that a repeated @id is reported in it.
            let errors = match self.load(&[kept.as_slice(), drafted.as_slice()].concat()) {
                Ok(policy) => return Ok(CheckedDraft { placement, policy, live_errors }),
                Err(Error::Config(ConfigError::Policy(errors))) => errors,
                Err(error) => return Err(error),
            };
            let (of_live, of_draft): (Vec<_>, Vec<_>) = errors
                .into_iter()
                .partition(|error| kept.iter().any(|file| file.name == error.file));
            require!(of_draft.is_empty(), ConfigError::Policy(of_draft));
            kept.retain(|file| of_live.iter().all(|error| error.file != file.name));
            live_errors.push(ConfigError::Policy(of_live).into());
        }
    }

    /// Compares the recorded decisions of the last `period` with those of `policy`.
    pub async fn diff(&self, policy: Arc<Policies>, period: Duration) -> Result<PolicyDiff> {
        let live = self.live().ok();
        let draft = self.config.rules(&self.home, policy);
        let replay = DraftReplay {
            store: &*self.store,
            connectors: &self.connectors,
            draft: &draft,
            live: live.as_deref().map(|live| live as &dyn TenantPolicies),
        };
        Ok(replay.diff(SystemClock.now() - period).await?)
    }
}
