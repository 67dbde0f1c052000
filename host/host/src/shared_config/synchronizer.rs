//! Keeps a server in step with the other replicas: publishes edits to the files in its home (data directory) to
//! PostgreSQL, and fetches the edits that other replicas have published.

use std::sync::Arc;

use purser_connectors::ConnectorHost;
use purser_policy::PolicyFile;
use purser_ports::Store;
use tokio::time::Instant;

use super::files::{self, Part, Settings};
use super::published::{FileTracking, STALE_FILES, SharedConfig, SyncState};
use crate::config::policies;
use crate::error::{Incomplete, Result, require};
use crate::home::Home;
use crate::watch::Watch;

pub(crate) struct Synchronizer {
    shared: SharedConfig,
    /// One watch for each of [`Part::ALL`].
    watches: [Watch<Vec<PolicyFile>>; 2],
    files: FileTracking,
    /// The last purser.toml of this home that was valid. It supplies the tables that are not shared.
    own_text: String,
    /// The version that was last fetched. It is absent if the settings must be fetched again.
    version: Option<String>,
    config_text: String,
    policies: Vec<PolicyFile>,
    /// The policies that the server started with. They stay until they have been checked and published.
    first_policies: Vec<PolicyFile>,
    /// When the settings that [`Self::poll`] returns were last known to be the shared ones.
    pub(crate) fetched_at: Instant,
    logged_failure: Option<String>,
}

impl Synchronizer {
    /// Takes the settings that the server started with.
    pub(crate) fn new(
        home: &Home,
        store: &Arc<dyn Store>,
        config_text: &str,
        policies: &[PolicyFile],
    ) -> Self {
        Self {
            shared: SharedConfig::new(home, Arc::clone(store)),
            // The first poll publishes the edits that the server started with.
            watches: Part::ALL.map(|part| Watch::pending(part.read(home))),
            files: FileTracking::Unwatched,
            own_text: config_text.to_owned(),
            version: None,
            config_text: config_text.to_owned(),
            policies: policies.to_vec(),
            first_policies: policies.to_vec(),
            fetched_at: Instant::now(),
            logged_failure: None,
        }
    }

    /// Returns the text of purser.toml and the policies, as they are to be served. A policy can be
    /// checked, and so published, only once the engine `is_open`.
    pub(crate) async fn poll(
        &mut self,
        connectors: &ConnectorHost,
        is_open: bool,
    ) -> (String, Vec<PolicyFile>) {
        let began = Instant::now();
        let failure =
            self.synchronize(connectors, is_open).await.err().map(|error| error.to_string());
        match &failure {
            None => self.fetched_at = began,
            Some(error) if self.logged_failure.as_ref() != Some(error) => {
                tracing::error!("the shared configuration cannot be confirmed: {error}");
            }
            Some(_) => {}
        }
        self.logged_failure = failure;
        let policies = if is_open { &self.policies } else { &self.first_policies };
        (self.config_text.clone(), policies.clone())
    }

    async fn synchronize(&mut self, connectors: &ConnectorHost, is_open: bool) -> Result<()> {
        if self.files == FileTracking::Unwatched {
            let state = self.shared.update(FileTracking::Unwatched, |_| Ok(())).await?;
            if state.base != state.shared.settings {
                tracing::warn!("{STALE_FILES}");
            }
            self.files = FileTracking::Watched;
        }
        for (index, part) in Part::ALL.into_iter().enumerate() {
            let read = part.read(&self.shared.home);
            if self.watches[index].is_due(&read) && (is_open || part == Part::Config) {
                let outcome = async { self.publish(part, &read?, connectors).await }.await;
                self.watches[index].record(outcome);
            }
        }
        let version = self.shared.version().await?;
        if version.is_none() || version != self.version {
            let settings =
                self.shared.update(FileTracking::Watched, |_| Ok(())).await?.shared.settings;
            self.config_text = files::config_text(&self.own_text, &settings[Part::Config])?;
            self.policies = files::policy_files(&settings[Part::Policies])?;
            self.version = version;
        }
        Ok(())
    }

    async fn publish(
        &mut self,
        part: Part,
        sources: &[PolicyFile],
        connectors: &ConnectorHost,
    ) -> Result<()> {
        let value = part.parse(&self.shared.home, sources)?;
        if part == Part::Config {
            self.own_text = sources.iter().map(|source| source.text.as_str()).collect();
            self.version = None;
        }
        let shared = &self.shared;
        let check = |settings: &Settings| {
            let config = shared.config(&self.own_text, settings)?;
            match part {
                Part::Config => Ok(()),
                Part::Policies => {
                    let loaded = policies::load(&files::policy_files(&settings[part])?, &config)?;
                    policies::check(&loaded, &config, Some(connectors))
                }
            }
        };
        let merge_edits = |state: &mut SyncState| {
            // A command may have replaced the files, and the saved state, since they were read.
            require!(part.read(&shared.home)? == sources, Incomplete::StillChanging(part.name()));
            state.merge_edits(part, value.clone(), check)
        };
        shared.update(FileTracking::Watched, merge_edits).await.map(drop)
    }
}
