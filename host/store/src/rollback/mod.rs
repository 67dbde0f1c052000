//! Detects that the journal (the event log) was rolled back, such as by restoring a backup. It uses
//! two files in the home (Purser's data directory): the high-water mark, which names the last
//! flushed record, and the list of revoked tokens.
//!
//! Both files hold only what the database has flushed, and are read before the database is. So
//! anything that they have and the database lacks was lost. A loss sets the kill switch, which
//! pauses writes to upstreams, because a forgotten write could be sent twice.

mod high_water_mark;
mod revocations;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use purser_core::run::{KeyWrite, KillSwitch, parse_stored_value};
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

fn file_error(file: &str, error: io::Error) -> StoreError {
    StoreError::Damaged(format!(
        "data/{file}, by which a rollback of the journal is detected, cannot be used: {error}; check \
         its permissions and the disk, or delete it if the journal is known to be the latest"
    ))
}

/// A store's handle on the two files. It does nothing until [`start`] has opened them.
#[derive(Clone, Default)]
pub(crate) struct RollbackDetector(Arc<OnceLock<Files>>);

impl RollbackDetector {
    pub(crate) fn is_started(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn mark(&self) -> Result<Option<HighWaterMark>, StoreError> {
        let Some(files) = self.0.get() else { return Ok(None) };
        files.mark.read().map_err(|error| file_error(MARK_FILE, error))
    }

    /// Stores a new mark. Call this after the flush and before the reply, so that the mark covers
    /// every write that is sent.
    pub(crate) fn advance(&self, advance: Option<MarkUpdate>) {
        if let Some((files, MarkUpdate { checked, new })) = self.0.get().zip(advance)
            && let Err(error) = files.mark.advance(checked, new)
        {
            tracing::error!("{}", file_error(MARK_FILE, error));
        }
    }

    /// Applies the home's list of revocations to a token that was read from the journal.
    pub(crate) fn with_revocation(
        &self,
        digest: Option<Digest>,
        mut token: Option<Token>,
    ) -> Result<Option<Token>, StoreError> {
        if let Some((files, token)) = self.0.get().zip(token.as_mut()) {
            let known =
                files.revocations.read().map_err(|error| file_error(REVOCATION_FILE, error))?;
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

/// A snapshot of the journal, to compare with a mark that was read before it.
pub(crate) struct JournalState {
    mark: Option<HighWaterMark>,
    /// The number of the last record.
    head: u64,
    /// The seal (HMAC) of the record that has the mark's number.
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

    /// Returns `None` if the kill switch cannot be parsed, which already blocks every write.
    fn parsed_switch(&self) -> Option<KillSwitch> {
        parse_stored_value::<KillSwitch>(self.switch.as_deref()).ok().map(Option::unwrap_or_default)
    }

    /// Returns when the marked record was stored, if the journal has lost it. A record that is
    /// missing below the head was pruned, and is not lost.
    fn lost_at(&self) -> Option<Timestamp> {
        let is_lost = |mark: &HighWaterMark| match &self.seal {
            Some(seal) => seal.as_slice() != mark.seal.0.as_slice(),
            None => self.head < mark.number,
        };
        self.mark.filter(is_lost).map(|mark| mark.at)
    }

    /// Returns the time to put on a new mark or revocation. It is later than any loss that an
    /// operator has acknowledged, even if the clock has gone back.
    fn next_timestamp(&self) -> Timestamp {
        let acknowledged = self.parsed_switch().and_then(|switch| switch.acknowledged_until);
        acknowledged.map_or(self.now, |until| self.now.max(until + Duration::from_millis(1)))
    }

    /// Returns the kill switch's new value for a loss, or `None` if the switch already covers it.
    fn pause_for(&self, lost_at: Timestamp) -> Option<KeyWrite> {
        let mut switch = self.parsed_switch()?;
        let rollback = switch.pause_for_loss(lost_at, self.now)?;
        tracing::error!("{rollback} Writes are paused until `purser resume`.");
        let value = serde_json::json!(switch).to_string();
        Some(KeyWrite { key: KillSwitch::KEY, value, prunable_from: None })
    }

    /// Returns the kill switch's new value, if the marked record is lost and the loss has not been
    /// reported. Write it before any commit.
    pub(crate) fn pause(&self) -> Option<KeyWrite> {
        self.pause_for(self.lost_at()?)
    }

    /// Returns the update that moves the mark to a record. Returns `None` while a loss is
    /// unacknowledged, so that the old mark stays and restoring the same copy again is detected
    /// too.
    pub(crate) fn advance_to(&self, number: u64, seal: &[u8]) -> Option<MarkUpdate> {
        if let Some(lost_at) = self.lost_at()
            && self.parsed_switch()?.acknowledged_until.is_none_or(|until| until < lost_at)
        {
            return None;
        }
        let new = HighWaterMark {
            number,
            seal: Digest(seal.try_into().ok()?),
            at: self.next_timestamp(),
        };
        Some(MarkUpdate { checked: self.mark, new })
    }
}

/// The queries that rollback detection needs from each database.
#[async_trait]
pub(crate) trait RollbackBackend: Store {
    fn rollback_detector(&self) -> &RollbackDetector;

    async fn journal_state(&self, mark: Option<HighWaterMark>) -> Result<JournalState, StoreError>;

    /// Returns the state of each token that is revoked or rotated, or whose digest is in `also`.
    async fn revocation_states(
        &self,
        also: Vec<Digest>,
    ) -> Result<Vec<(Digest, RevocationState)>, StoreError>;
}

/// Opens the files in `folder`, and checks the journal against them.
pub(crate) async fn start(store: &impl RollbackBackend, folder: &Path) -> Result<(), StoreError> {
    let mark = HighWaterMarkFile::open(&folder.join(MARK_FILE))
        .map_err(|error| file_error(MARK_FILE, error))?;
    let revocations = RevocationFile::new(folder.join(REVOCATION_FILE));
    store.rollback_detector().0.get_or_init(|| Files { mark, revocations });
    // A damaged or full journal must still open, for `audit verify`. Each write is checked anyway.
    if let Err(error) = check(store).await {
        tracing::warn!("the journal could not be checked for a rollback: {error}");
    }
    Ok(())
}

/// Pauses writes if a record or a revocation is lost, applies lost revocations again, and saves new
/// ones to the home's list.
pub(crate) async fn check(store: &impl RollbackBackend) -> Result<(), StoreError> {
    let detector = store.rollback_detector();
    let Some(files) = detector.0.get() else { return Ok(()) };
    loop {
        let known = files.revocations.read().map_err(|error| file_error(REVOCATION_FILE, error))?;
        let digests: Vec<Digest> = known.by_digest.keys().copied().collect();
        let rows = store.revocation_states(digests).await?;
        let state = store.journal_state(detector.mark()?).await?;

        let mut lost_at = state.lost_at();
        let mut lost_changes = Vec::new();
        for (digest, row) in &rows {
            let Some(entry) = known.by_digest.get(digest) else { continue };
            for change in entry.state.missing_from(row) {
                // A row with another id is no sign of a rollback: an identity provider's token also
                // gets a new row after its tenant has been erased.
                lost_at = lost_at.max(Some(entry.seen_at).filter(|_| row.id == entry.state.id));
                lost_changes.push((row.id.clone(), change));
            }
        }
        // Writes are paused first, because restoring a revocation removes the evidence of its loss.
        if let Some(pause) = lost_at.and_then(|at| state.pause_for(at))
            && !store.swap_key(None, state.switch.clone(), pause).await?
        {
            continue;
        }
        for (id, change) in lost_changes {
            store.change_token(&id, change).await?;
        }
        return save_revocations(files, &rows, state.next_timestamp());
    }
}

/// Updates the home's list after a token has been revoked or rotated in the journal.
pub(crate) async fn record_token_change(store: &impl RollbackBackend, change: TokenChange) {
    let Some(files) = store.rollback_detector().0.get() else { return };
    if matches!(change, TokenChange::Used(_) | TokenChange::SetExpiry(_)) {
        return;
    }
    let copied = async {
        let rows = store.revocation_states(Vec::new()).await?;
        let state = store.journal_state(None).await?;
        save_revocations(files, &rows, state.next_timestamp())
    };
    // The journal has the change even if this fails, and the next check copies it.
    if let Err(error) = copied.await {
        tracing::warn!("a token's revocation is stored only in the journal for now: {error}");
    }
}

fn save_revocations(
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
    update().map_err(|error| file_error(REVOCATION_FILE, error))
}
