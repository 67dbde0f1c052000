//! A server's part: it publishes the edits to its home's files, and fetches those of other homes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use purser_connectors::ConnectorHost;
use purser_policy::Source;
use tokio::time::Instant;

use super::files::{self, Part, Settings};
use super::published::{Files, Record, Shared};
use crate::config::{self, policies};
use crate::home::Home;
use crate::host::Host;

/// A refused edit is tried again, since a role or a connector that it names may have come since.
const RETRY: Duration = Duration::from_secs(1);

type Reading = Result<Vec<Source>, String>;

/// What one part's files held when they were last read, and when they were last acted on.
#[derive(Default)]
struct Watch {
    previous: Option<Reading>,
    handled: Option<Reading>,
    refusal: Option<(Instant, String)>,
}

impl Watch {
    /// Half a policy file can be valid, and lack its forbids. So files must hold still first.
    fn is_due(&mut self, reading: &Reading) -> bool {
        let is_still = self.previous.replace(reading.clone()).as_ref() == Some(reading);
        let may_retry = self.refusal.as_ref().is_some_and(|(at, _)| at.elapsed() >= RETRY);
        is_still && (self.handled.as_ref() != Some(reading) || may_retry)
    }

    fn conclude(&mut self, reading: Reading, outcome: Result<()>) {
        let error = outcome.err().map(|error| format!("{error:#}"));
        let said = self.refusal.as_ref().map(|(_, said)| said);
        if let Some(error) = error.as_ref().filter(|error| said != Some(*error)) {
            tracing::error!("the last good state stays in force: {error}");
        }
        self.refusal = error.map(|error| (Instant::now(), error));
        self.handled = Some(reading);
    }
}

pub(crate) struct Follower {
    shared: Shared,
    sandbox: Arc<ConnectorHost>,
    watches: [Watch; 2],
    files: Files,
    /// The last purser.toml of this home that had no fault. It gives the tables that are not shared.
    own_text: String,
    /// The version that was last fetched. Absent if it must be fetched again.
    version: Option<String>,
    config_text: String,
    policies: Vec<Source>,
    /// Those that the server started with. They stay until they have been checked and published.
    first_policies: Vec<Source>,
    fetched_at: Instant,
    failure: Option<String>,
}

impl Follower {
    /// Returns `None` for a store that has no replicas.
    pub(crate) fn of(home: &Home, host: &Host) -> Option<Self> {
        host.store.cluster()?;
        let mut follower = Self {
            shared: Shared::on(home, Arc::clone(&host.store)),
            sandbox: Arc::clone(&host.sandbox),
            watches: Default::default(),
            files: Files::Found,
            own_text: host.config_text.clone(),
            version: None,
            config_text: host.config_text.clone(),
            policies: host.policies.clone(),
            first_policies: host.policies.clone(),
            fetched_at: Instant::now(),
            failure: None,
        };
        // So that the first round publishes the edits that the server started with.
        for (part, watch) in Part::ALL.into_iter().zip(&mut follower.watches) {
            watch.previous = part.read(home).ok().map(Ok);
        }
        host.engine.confirm_rules(follower.fetched_at);
        Some(follower)
    }

    /// When what [`Self::poll`] gives was last known to be in force.
    pub(crate) fn fetched_at(&self) -> Instant {
        self.fetched_at
    }

    /// Gives the text of purser.toml and the policies, as they are to be served. A policy can be
    /// checked, and so published, only once the engine `is_open`.
    pub(crate) async fn poll(&mut self, is_open: bool) -> (String, Vec<Source>) {
        let began = Instant::now();
        let failure = self.exchange(is_open).await.err().map(|error| format!("{error:#}"));
        match &failure {
            None => self.fetched_at = began,
            Some(error) if self.failure.as_ref() != Some(error) => {
                tracing::error!("the shared configuration cannot be confirmed: {error}");
            }
            Some(_) => {}
        }
        self.failure = failure;
        let policies = if is_open { &self.policies } else { &self.first_policies };
        (self.config_text.clone(), policies.clone())
    }

    async fn exchange(&mut self, is_open: bool) -> Result<()> {
        if self.files == Files::Found {
            let record = self.shared.update(Files::Found, |_| Ok(())).await?;
            if record.base != record.shared.settings {
                tracing::warn!("{}", super::BEHIND);
            }
            self.files = Files::Watched;
        }
        for (index, part) in Part::ALL.into_iter().enumerate() {
            let reading = part.read(&self.shared.home).map_err(|error| format!("{error:#}"));
            if self.watches[index].is_due(&reading) && (is_open || part == Part::Config) {
                let outcome = self.publish(part, &reading).await;
                self.watches[index].conclude(reading, outcome);
            }
        }
        let version = self.shared.version().await?;
        if version.is_none() || version != self.version {
            let settings = self.shared.update(Files::Watched, |_| Ok(())).await?.shared.settings;
            self.config_text = files::config_text(&self.own_text, &settings[Part::Config])?;
            self.policies = files::sources(&settings[Part::Policies])?;
            self.version = version;
        }
        Ok(())
    }

    async fn publish(&mut self, part: Part, reading: &Reading) -> Result<()> {
        let sources = reading.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let value = part.parse(&self.shared.home, sources)?;
        if part == Part::Config {
            self.own_text = sources.iter().map(|source| source.text.as_str()).collect();
            self.version = None;
        }
        let (shared, sandbox, own_text) = (&self.shared, &*self.sandbox, self.own_text.as_str());
        let check = |settings: &Settings| {
            let config: config::Config = shared.config(own_text, settings)?;
            match part {
                Part::Config => Ok(()),
                Part::Policies => {
                    let loaded = policies::load(&files::sources(&settings[part])?, &config)?;
                    policies::check(&loaded, &config, Some(sandbox))
                }
            }
        };
        let absorb = |record: &mut Record| {
            // A command may have replaced the files, and the record, since they were read.
            ensure!(part.read(&shared.home)? == *sources, "{} is still changing", part.name());
            record.absorb(part, value.clone(), check)
        };
        shared.update(Files::Watched, absorb).await.map(drop)
    }
}
