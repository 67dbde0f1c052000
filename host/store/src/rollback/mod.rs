//! Detects a journal that has gone back to an earlier state, by two files outside the database: the
//! high-water mark and the list of revoked tokens.
//!
//! Both hold only what the database has flushed, and are read before the database is. So whatever
//! they have and the database lacks was lost. The pause is stored in the kill switch, which every
//! commit that sends a write depends on.

mod high_water_mark;
mod revocations;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use purser_core::run::{KeyWrite, Switch, read_key};
use purser_core::token::Token;
use purser_core::{Digest, Timestamp};
use purser_ports::{Store, StoreError, TokenChange};

pub(crate) use self::high_water_mark::HighWaterMark;
use self::high_water_mark::HighWaterMarkFile;
use self::revocations::RevocationFile;
pub(crate) use self::revocations::RevocationState;
use crate::rows::Columns;

const MARK_FILE: &str = "journal.mark";
/// The list of revoked tokens, in a home's data folder.
pub const REVOCATION_FILE: &str = "revoked.json";

struct Files {
    mark: HighWaterMarkFile,
    revocations: RevocationFile,
}

fn unusable(file: &str, error: io::Error) -> StoreError {
    StoreError::Damaged(format!(
        "data/{file}, by which a rollback of the journal is detected, cannot be used: {error}; check \
         its permissions and the disk, or delete it if the journal is known to be the latest"
    ))
}

/// A store's access to the files. It does nothing until it is [started](start).
#[derive(Clone, Default)]
pub(crate) struct RollbackGuard(Arc<OnceLock<Files>>);

impl RollbackGuard {
    pub(crate) fn is_started(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn mark(&self) -> Result<Option<HighWaterMark>, StoreError> {
        let Some(files) = self.0.get() else { return Ok(None) };
        files.mark.read().map_err(|error| unusable(MARK_FILE, error))
    }

    /// Call it after the flush and before the reply, so that no write is sent beyond the mark.
    pub(crate) fn advance(&self, advance: Option<MarkUpdate>) {
        if let Some((files, MarkUpdate { checked, new })) = self.0.get().zip(advance)
            && let Err(error) = files.mark.advance(checked, new)
        {
            tracing::error!("{}", unusable(MARK_FILE, error));
        }
    }

    /// Ends a token that was read from the journal, if the home knows of its revocation.
    pub(crate) fn with_revocation(
        &self,
        digest: Option<Digest>,
        mut token: Option<Token>,
    ) -> Result<Option<Token>, StoreError> {
        if let Some((files, token)) = self.0.get().zip(token.as_mut()) {
            let known =
                files.revocations.read().map_err(|error| unusable(REVOCATION_FILE, error))?;
            known.apply(digest, token);
        }
        Ok(token)
    }
}

/// A mark to store once its record is flushed.
#[derive(Clone, Copy)]
pub(crate) struct MarkUpdate {
    checked: Option<HighWaterMark>,
    new: HighWaterMark,
}

/// What the database says at one moment, about a mark that was read before.
pub(crate) struct JournalState {
    mark: Option<HighWaterMark>,
    /// The number of the last record.
    head: u64,
    /// The seal of the record that has the mark's number.
    seal: Option<Vec<u8>>,
    /// The stored value of the kill switch.
    switch: Option<String>,
    now: Timestamp,
}

impl JournalState {
    /// The first three columns that [`Self::read`] reads. `$1` is the mark's number, and `$2` is the kill
    /// switch's key. The fourth column is the time.
    pub(crate) const COLUMNS: &str = "
        coalesce((SELECT last FROM journal_head), 0), (SELECT seal FROM journal WHERE number = $1),
        (SELECT value FROM keys WHERE key = $2)";

    pub(crate) fn read(
        row: &impl Columns,
        mark: Option<HighWaterMark>,
    ) -> Result<Self, StoreError> {
        let now = Timestamp::from_millis(row.value(3)?);
        Ok(Self { mark, head: row.number(0)?, seal: row.value(1)?, switch: row.value(2)?, now })
    }

    /// A kill switch that cannot be read lets no write through anyway.
    fn parsed_switch(&self) -> Option<Switch> {
        read_key::<Switch>(self.switch.as_deref()).ok().map(Option::unwrap_or_default)
    }

    /// When the marked record was stored, if it is lost. One that is missing below the head was pruned.
    fn lost_at(&self) -> Option<Timestamp> {
        let is_lost = |mark: &HighWaterMark| match &self.seal {
            Some(seal) => seal.as_slice() != mark.seal.0.as_slice(),
            None => self.head < mark.number,
        };
        self.mark.filter(is_lost).map(|mark| mark.at)
    }

    /// The time for a new mark or entry. No earlier acknowledgement covers it, whatever the clock does.
    fn stamp(&self) -> Timestamp {
        let acknowledged = self.parsed_switch().and_then(|switch| switch.acknowledged_until);
        acknowledged.map_or(self.now, |until| self.now.max(until + Duration::from_millis(1)))
    }

    fn pause_for(&self, lost_at: Timestamp) -> Option<KeyWrite> {
        let mut switch = self.parsed_switch()?;
        let rollback = switch.pause_for_loss(lost_at, self.now)?;
        tracing::error!("{rollback} Writes are paused until `purser resume`.");
        let value = serde_json::json!(switch).to_string();
        Some(KeyWrite { key: Switch::KEY, value, idle_from: None })
    }

    /// What to write before any commit, if the marked record is lost and that is not reported yet.
    pub(crate) fn pause(&self) -> Option<KeyWrite> {
        self.pause_for(self.lost_at()?)
    }

    /// A lost mark stays until an operator has acknowledged its loss, so that restoring the same copy
    /// again is detected too.
    pub(crate) fn advance_to(&self, number: u64, seal: &[u8]) -> Option<MarkUpdate> {
        if let Some(lost_at) = self.lost_at()
            && self.parsed_switch()?.acknowledged_until.is_none_or(|until| until < lost_at)
        {
            return None;
        }
        let new = HighWaterMark { number, seal: Digest(seal.try_into().ok()?), at: self.stamp() };
        Some(MarkUpdate { checked: self.mark, new })
    }
}

/// What the checks need of a database.
#[async_trait]
pub(crate) trait RollbackBackend: Store {
    fn rollback_guard(&self) -> &RollbackGuard;

    async fn observe(&self, mark: Option<HighWaterMark>) -> Result<JournalState, StoreError>;

    /// The rows of the tokens that are revoked or rotated, or have one of these digests.
    async fn revocation_states(
        &self,
        also: Vec<Digest>,
    ) -> Result<Vec<(Digest, RevocationState)>, StoreError>;
}

/// Opens the files in `folder`, and checks the journal against them.
pub(crate) async fn start(store: &impl RollbackBackend, folder: &Path) -> Result<(), StoreError> {
    let mark = HighWaterMarkFile::open(&folder.join(MARK_FILE))
        .map_err(|error| unusable(MARK_FILE, error))?;
    let revocations = RevocationFile::new(folder.join(REVOCATION_FILE));
    store.rollback_guard().0.get_or_init(|| Files { mark, revocations });
    // A damaged or full journal must still open, for `audit verify`. Each write is checked anyway.
    if let Err(error) = check(store).await {
        tracing::warn!("the journal could not be checked for a rollback: {error}");
    }
    Ok(())
}

/// Pauses writes if a record or a revocation is lost, makes lost revocations again, and remembers new ones.
pub(crate) async fn check(store: &impl RollbackBackend) -> Result<(), StoreError> {
    let guard = store.rollback_guard();
    let Some(files) = guard.0.get() else { return Ok(()) };
    loop {
        let known = files.revocations.read().map_err(|error| unusable(REVOCATION_FILE, error))?;
        let digests: Vec<Digest> = known.by_digest.keys().copied().collect();
        let rows = store.revocation_states(digests).await?;
        let observed = store.observe(guard.mark()?).await?;

        let mut lost_at = observed.lost_at();
        let mut lost_changes = Vec::new();
        for (digest, row) in &rows {
            let Some(entry) = known.by_digest.get(digest) else { continue };
            for change in entry.end.missing_from(row) {
                // An identity provider's token also gets a new row after its tenant has been erased.
                lost_at = lost_at.max(Some(entry.seen_at).filter(|_| row.id == entry.end.id));
                lost_changes.push((row.id.clone(), change));
            }
        }
        // The pause goes first, because making a revocation again removes the evidence of its loss.
        if let Some(pause) = lost_at.and_then(|at| observed.pause_for(at))
            && !store.swap_key(None, observed.switch.clone(), pause).await?
        {
            continue;
        }
        for (id, change) in lost_changes {
            store.change_token(&id, change).await?;
        }
        return remember(files, &rows, observed.stamp());
    }
}

/// Copies a change that has just been stored to the home, if it ends a token.
pub(crate) async fn note_token_change(store: &impl RollbackBackend, change: TokenChange) {
    let Some(files) = store.rollback_guard().0.get() else { return };
    if matches!(change, TokenChange::Used(_)) {
        return;
    }
    let copied = async {
        let rows = store.revocation_states(Vec::new()).await?;
        let observed = store.observe(None).await?;
        remember(files, &rows, observed.stamp())
    };
    // The token has ended all the same, and the next check copies that.
    if let Err(error) = copied.await {
        tracing::warn!("the end of a token is stored in the journal alone for now: {error}");
    }
}

fn remember(
    files: &Files,
    rows: &[(Digest, RevocationState)],
    now: Timestamp,
) -> Result<(), StoreError> {
    let update = || -> io::Result<()> {
        if files.revocations.read()?.updated(rows, now).is_none() {
            return Ok(());
        }
        // The file is read again under the lock, so that another process's entries are not overwritten.
        files.mark.locked(|_| match files.revocations.read()?.updated(rows, now) {
            Some(entries) => files.revocations.write(&entries),
            None => Ok(()),
        })
    };
    update().map_err(|error| unusable(REVOCATION_FILE, error))
}
