//! Reads and updates the settings that replicas share in PostgreSQL, and the file in which a home (one replica's
//! data directory) records what it last saw of them.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use purser_core::Digest;
use purser_egress::Vault;
use purser_ports::{Cluster, Store, clock};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{self, Part, Settings};
use super::merge::merge;
use crate::config::{self, Config};
use crate::disk;
use crate::error::{ConfigError, Damage, Incomplete, Refusal, Result, other, require};
use crate::home::Home;

/// The name of the row that holds the shared settings. Their encryption is bound to this name too.
const NAME: &str = "configuration";
const MAX_HISTORY: usize = 1_000;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);

pub(super) const STALE_FILES: &str = "this home's files are older than the users, roles, grants and policy that are \
    in force, and are not served; `purser database pull` updates them, and `purser database publish` \
    puts them in force";

/// The value in the database. This is a stored format, and is encrypted, so that nobody can change it
/// without `secrets.key`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Published {
    /// This grows with each change, and is at least the time of that change in milliseconds.
    revision: i64,
    pub(super) settings: Settings,
    /// The digests of the settings that have been in force or in some home's files, oldest first.
    history: Vec<Digest>,
}

impl Published {
    pub(super) fn remember(&mut self, digest: Digest) {
        if !self.history.contains(&digest) {
            self.history.push(digest);
            self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY));
        }
    }
}

/// One home's last view of its own files and of the shared settings. This is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SyncState {
    /// The settings in the home's files when they were last published or pulled. Any difference is an edit.
    pub(super) base: Settings,
    /// True if a command made the last change to the files. A restart from a container image may undo it.
    pub(super) is_by_command: bool,
    pub(super) shared: Published,
}

impl SyncState {
    /// Returns a part of the shared settings, merged with the edits in the home's `files`.
    pub(super) fn merged(&self, part: Part, files: &Value) -> Result<Value> {
        Ok(merge(&self.base[part], files, &self.shared.settings[part])?)
    }

    /// Puts the edits in the home's `files` in force, if the result passes `check`.
    pub(super) fn merge_edits(
        &mut self,
        part: Part,
        files: Value,
        check: impl FnOnce(&Settings) -> Result<()>,
    ) -> Result<()> {
        if files == self.base[part] {
            return Ok(());
        }
        let mut settings = self.shared.settings.clone();
        settings[part] = self.merged(part, &files)?;
        if settings != self.shared.settings {
            check(&settings)?;
        }
        self.shared.settings = settings;
        self.base[part] = files;
        self.is_by_command = false;
        Ok(())
    }
}

/// Says whether this process has seen every recent change to the home's files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileTracking {
    /// The files may be a stale copy, as after a restart from a container image, and so are not always an edit.
    Unwatched,
    /// Each change in the files is an edit, even one that goes back to an earlier state.
    Watched,
}

/// One home's access to the shared settings.
pub(super) struct SharedConfig {
    /// The home without the shared settings, so that it reads its own files.
    pub(super) home: Home,
    store: Arc<dyn Store>,
    vault: Vault,
}

impl SharedConfig {
    /// Returns `None` unless the home's journal is in PostgreSQL.
    pub(super) async fn open(home: &Home) -> Result<Option<Self>> {
        Ok(home.open_postgres_if_moved().await?.map(|store| Self::new(home, store)))
    }

    pub(super) fn new(home: &Home, store: Arc<dyn Store>) -> Self {
        let vault = Vault::new(Arc::clone(&store), home.secrets_key());
        Self { home: home.without_shared_settings(), store, vault }
    }

    fn cluster(&self) -> Result<&dyn Cluster> {
        Ok(self.store.cluster().ok_or(Refusal::NoReplicas)?)
    }

    fn state_file(&self) -> PathBuf {
        self.home.data().join("shared-config.json")
    }

    /// Returns a short text that changes whenever something is published.
    pub(super) async fn version(&self) -> Result<Option<String>> {
        // Encrypted text begins with a random nonce.
        Ok(self.cluster()?.value_prefix(NAME).await?)
    }

    /// Returns this home's configuration, with the shared tables of `settings`.
    pub(super) fn config(&self, own_text: &str, settings: &Settings) -> Result<Config> {
        let text = files::config_text(own_text, &settings[Part::Config])?;
        let parsed = config::parse(&self.home, &text);
        Ok(parsed.map_err(|cause| ConfigError::OutOfDate(cause.into()))?.0)
    }

    fn decrypt(&self, stored: &str) -> Result<Published, Damage> {
        let text =
            self.vault.decrypt(NAME, stored).map_err(|cause| Damage::SharedConfig(cause.into()))?;
        serde_json::from_str(&text).map_err(|cause| Damage::SharedConfig(cause.into()))
    }

    fn saved_state(&self) -> Result<Option<SyncState>, Damage> {
        let path = self.state_file();
        let read = fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        disk::if_present(read).map_err(|cause| Damage::SyncState { path, cause })
    }

    /// Combines the home's saved state with the value that was just read from the database.
    fn state_after(
        &self,
        saved: Option<SyncState>,
        published: Option<Published>,
        files: FileTracking,
    ) -> Result<SyncState> {
        // Files that have been seen before are an old copy, unless an operator has put them back in
        // a home that was up to date.
        let may_be_old_copy = saved.as_ref().is_none_or(|saved| {
            let has_missed_a_change = published
                .as_ref()
                .is_some_and(|published| published.revision > saved.shared.revision);
            files == FileTracking::Unwatched && (saved.is_by_command || has_missed_a_change)
        });
        // The higher revision wins, so restoring an old database does not roll the settings back.
        let copies = saved.iter().map(|saved| saved.shared.clone()).chain(published);
        let shared = match copies.max_by_key(|copy| copy.revision) {
            Some(latest) => latest,
            None => {
                let settings = Settings::read(&self.home)?;
                Published { revision: 0, settings, history: Vec::new() }
            }
        };
        // In a home with no saved state, files that were never seen count as a new release, and replace the shared settings.
        let mut state = match saved {
            Some(saved) => SyncState { shared, ..saved },
            None => SyncState { base: shared.settings.clone(), is_by_command: false, shared },
        };
        if may_be_old_copy
            && let Ok(on_disk) = Settings::read(&self.home)
            && state.shared.history.contains(&on_disk.digest())
        {
            state.base = on_disk;
        }
        Ok(state)
    }

    /// Returns the current state, and stores nothing.
    pub(super) async fn read(&self) -> Result<SyncState> {
        // The file is read before the database, so that the shared settings are never older than the saved state.
        let saved = self.saved_state()?;
        let stored = self.cluster()?.get_or_insert(NAME, None).await?;
        let published = stored.as_deref().map(|stored| self.decrypt(stored)).transpose()?;
        self.state_after(saved, published, FileTracking::Unwatched)
    }

    /// Applies `change` to the state, and stores the result. `change` is called again if another home publishes first.
    pub(super) async fn update(
        &self,
        files: FileTracking,
        change: impl Fn(&mut SyncState) -> Result<()> + Send + Sync,
    ) -> Result<SyncState> {
        let _lock = self.lock().await?;
        let cluster = self.cluster()?;
        loop {
            let stored = cluster.get_or_insert(NAME, None).await?;
            let published = stored.as_deref().map(|stored| self.decrypt(stored)).transpose()?;
            let saved = self.saved_state()?;
            let mut state = self.state_after(saved.clone(), published.clone(), files)?;
            let before = state.shared.clone();
            change(&mut state)?;
            for digest in [state.base.digest(), state.shared.settings.digest()] {
                state.shared.remember(digest);
            }
            if state.shared != before {
                state.shared.revision = clock::now().millis().max(before.revision + 1);
            }
            if published.as_ref() != Some(&state.shared) {
                let text = serde_json::to_string(&state.shared).map_err(other)?;
                let encrypted = self.vault.encrypt(NAME, &text).map_err(other)?;
                if !cluster.replace(NAME, stored, encrypted).await? {
                    continue;
                }
            }
            if saved.as_ref() != Some(&state) {
                let text = serde_json::to_string(&state).map_err(other)?;
                disk::write_through_links(&self.state_file(), &text)?;
            }
            return Ok(state);
        }
    }

    /// Takes the lock that a command holds while it edits purser.toml.
    async fn lock(&self) -> Result<File> {
        let (file, path) = self.home.open_config_lock()?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => {}
            }
            require!(Instant::now() < deadline, Incomplete::Locked(path));
            tokio::time::sleep(LOCK_POLL).await;
        }
    }
}
