//! The settings that are in force, in PostgreSQL, and each home's record of what it last saw.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use purser_core::Digest;
use purser_egress::Vault;
use purser_ports::{Cluster, Store, clock};
use purser_store::transfer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{self, Part, Settings};
use super::merge::merge;
use crate::config::{self, Config};
use crate::home::Home;

/// The name of the agreement, and the place for which it is encrypted.
const NAME: &str = "configuration";
const MAX_HISTORY: usize = 1_000;
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// It is a stored format. It is encrypted, so nobody changes it without the home's key.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Published {
    /// It grows with each change, and is at least the time of that change in milliseconds.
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

/// What one home knows. It is a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// What the home's files held when they were last published or pulled. Any difference is an edit.
    pub(super) base: Settings,
    /// A command made the last change to the files, so a restart from an image may take it back.
    pub(super) is_by_command: bool,
    pub(super) shared: Published,
}

impl Record {
    /// The shared part, with the edits in the home's `files`.
    pub(super) fn merged(&self, part: Part, files: &Value) -> Result<Value> {
        Ok(merge(&self.base[part], files, &self.shared.settings[part])?)
    }

    /// Puts the edits in the home's `files` in force, if the result passes `check`.
    pub(super) fn absorb(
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

/// Whether the home's files were being watched until now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Files {
    /// They may be an old copy.
    Found,
    /// Each change in them is an edit, even one that goes back to an earlier state.
    Watched,
}

/// One home's access to the shared settings.
pub(super) struct Shared {
    /// It reads its own files.
    pub(super) home: Home,
    store: Arc<dyn Store>,
    vault: Vault,
}

impl Shared {
    /// Returns `None` unless the home's journal is in PostgreSQL.
    pub(super) async fn open(home: &Home) -> Result<Option<Self>> {
        let Some(address) = home.database()? else { return Ok(None) };
        if transfer::is_in_use(&home.journal())? {
            return Ok(None);
        }
        let store: Arc<dyn Store> = home.open_postgres(&address).await?;
        Ok(Some(Self::on(home, store)))
    }

    pub(super) fn on(home: &Home, store: Arc<dyn Store>) -> Self {
        let mut home = home.clone();
        home.in_force = None;
        Self { vault: Vault::new(Arc::clone(&store), home.secrets_key()), home, store }
    }

    fn cluster(&self) -> Result<&dyn Cluster> {
        self.store.cluster().context("this home's journal is not in PostgreSQL")
    }

    fn record_file(&self) -> PathBuf {
        self.home.data().join("shared-config.json")
    }

    /// A short text that changes whenever something is published.
    pub(super) async fn version(&self) -> Result<Option<String>> {
        // Encrypted text begins with a random nonce.
        Ok(self.cluster()?.value_prefix(NAME).await?)
    }

    /// This home's configuration, with the shared tables of `settings`.
    pub(super) fn config(&self, own_text: &str, settings: &Settings) -> Result<Config> {
        let text = files::config_text(own_text, &settings[Part::Config])?;
        config::parse(&self.home.config_file(), &text)
            .context("it does not fit what other replicas have changed; run `purser database pull`")
    }

    fn decrypt(&self, stored: &str) -> Result<Published> {
        let text = self.vault.decrypt(NAME, stored).map_err(Error::msg);
        text.and_then(|text| Ok(serde_json::from_str(&text)?)).context(
            "the shared configuration cannot be read; delete the row `configuration` from the \
             table `agreements`, and the replicas will store it again",
        )
    }

    fn saved_record(&self) -> Result<Option<Record>> {
        let path = self.record_file();
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::from),
        };
        let record = read.and_then(|bytes| Ok(serde_json::from_slice::<Record>(&bytes)?));
        record.map(Some).with_context(|| format!("cannot read {}; remove it", path.display()))
    }

    /// What the home knows once it has seen `published`.
    fn record(
        &self,
        saved: Option<Record>,
        published: Option<Published>,
        files: Files,
    ) -> Result<Record> {
        // Files that have been seen before are an old copy, unless an operator has put them back in
        // a home that was up to date.
        let is_suspect = saved.as_ref().is_none_or(|saved| {
            let has_missed_a_change =
                published.as_ref().is_some_and(|it| it.revision > saved.shared.revision);
            files == Files::Found && (saved.is_by_command || has_missed_a_change)
        });
        // A database that has been put back does not take the settings back with it.
        let copies = saved.iter().map(|it| it.shared.clone()).chain(published);
        let shared = match copies.max_by_key(|copy| copy.revision) {
            Some(latest) => latest,
            None => {
                Published { revision: 0, settings: Settings::of(&self.home)?, history: Vec::new() }
            }
        };
        // In a home with no record, files that were never seen are a new release, and replace all.
        let mut record = match saved {
            Some(saved) => Record { shared, ..saved },
            None => Record { base: shared.settings.clone(), is_by_command: false, shared },
        };
        if is_suspect
            && let Ok(found) = Settings::of(&self.home)
            && record.shared.history.contains(&found.digest())
        {
            record.base = found;
        }
        Ok(record)
    }

    /// It changes nothing.
    pub(super) async fn read(&self) -> Result<Record> {
        // In this order, so that the shared settings are never older than the record.
        let saved = self.saved_record()?;
        let stored = self.cluster()?.get_or_insert(NAME, None).await?;
        let published = stored.as_deref().map(|it| self.decrypt(it)).transpose()?;
        self.record(saved, published, Files::Found)
    }

    /// Stores what `change` makes of the record. It is called again if another home publishes first.
    pub(super) async fn update(
        &self,
        files: Files,
        change: impl Fn(&mut Record) -> Result<()> + Send + Sync,
    ) -> Result<Record> {
        let _lock = self.lock().await?;
        let cluster = self.cluster()?;
        loop {
            let stored = cluster.get_or_insert(NAME, None).await?;
            let published = stored.as_deref().map(|it| self.decrypt(it)).transpose()?;
            let saved = self.saved_record()?;
            let mut record = self.record(saved.clone(), published.clone(), files)?;
            let before = record.shared.clone();
            change(&mut record)?;
            for digest in [record.base.digest(), record.shared.settings.digest()] {
                record.shared.remember(digest);
            }
            if record.shared != before {
                record.shared.revision = clock::now().millis().max(before.revision + 1);
            }
            if published.as_ref() != Some(&record.shared) {
                let text = serde_json::to_string(&record.shared)?;
                let sealed = self.vault.encrypt(NAME, &text)?;
                if !cluster.replace(NAME, stored, sealed).await? {
                    continue;
                }
            }
            if saved.as_ref() != Some(&record) {
                files::replace(&self.record_file(), &serde_json::to_string(&record)?)?;
            }
            return Ok(record);
        }
    }

    /// The same lock that a command holds while it edits purser.toml.
    async fn lock(&self) -> Result<File> {
        let path = self.home.data().join("config.lock");
        let file =
            File::create(&path).with_context(|| format!("cannot make {}", path.display()))?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => {}
            }
            ensure!(Instant::now() < deadline, "another process holds {}", path.display());
            tokio::time::sleep(LOCK_POLL).await;
        }
    }
}
