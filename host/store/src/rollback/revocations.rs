//! A file that lists revoked and rotated tokens, so that a database rollback revives none of them.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use purser_core::token::Token;
use purser_core::{Digest, Timestamp, TokenId};
use purser_files::AtomicFile;
use purser_ports::TokenChange;
use serde::{Deserialize, Serialize};

/// How long a revocation is remembered after its token has expired. The token's runs outlive it.
const KEPT_AFTER_EXPIRY: Duration = Duration::from_hours(90 * 24);

/// The columns that say whether a token was revoked or rotated. Field names are a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RevocationState {
    pub(crate) id: TokenId,
    pub(crate) revoked_at: Option<Timestamp>,
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) is_replaced: bool,
}

impl RevocationState {
    /// Returns the revocation and the rotation that `self` has and `other` lacks.
    pub(super) fn missing_from(&self, other: &Self) -> Vec<TokenChange> {
        let revoked = self.revoked_at.filter(|_| other.revoked_at.is_none());
        let replaced = self.expires_at.filter(|_| self.is_replaced && !other.is_replaced);
        let revocation = revoked.map(TokenChange::Revoke);
        revocation.into_iter().chain(replaced.map(TokenChange::Replace)).collect()
    }

    fn must_be_kept(&self, now: Timestamp) -> bool {
        let is_recent = self.expires_at.is_none_or(|at| now < at + KEPT_AFTER_EXPIRY);
        // A rotated token is kept for ever, because a rollback would undo its expiry too.
        self.is_replaced || (self.revoked_at.is_some() && is_recent)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    #[serde(rename = "end")]
    pub(super) state: RevocationState,
    /// When this state was first read from the journal.
    pub(super) seen_at: Timestamp,
}

/// The content of the revocation file. Entries are keyed by digest, because an identity provider's
/// token gets a new id if a rollback has removed its row.
#[derive(Default)]
pub(super) struct Revocations {
    pub(super) by_digest: BTreeMap<Digest, Entry>,
    digests: HashMap<TokenId, Digest>,
}

impl Revocations {
    /// Marks a token as revoked or rotated if this list says so, whatever its row says.
    pub(super) fn apply(&self, digest: Option<Digest>, token: &mut Token) {
        let digest = digest.or_else(|| self.digests.get(&token.id).copied());
        let entry = digest.and_then(|digest| self.by_digest.get(&digest));
        let Some(Entry { state, .. }) = entry else { return };
        token.revoked_at = token.revoked_at.or(state.revoked_at);
        if state.is_replaced && !token.is_replaced {
            token.is_replaced = true;
            token.expires_at = token.expires_at.into_iter().chain(state.expires_at).min();
        }
    }

    /// Returns the entries with `rows` added and outdated ones removed, or `None` if none changes.
    pub(super) fn updated(
        &self,
        rows: &[(Digest, RevocationState)],
        now: Timestamp,
    ) -> Option<BTreeMap<Digest, Entry>> {
        let mut entries = self.by_digest.clone();
        for (digest, row) in rows {
            let known = entries.get(digest).map(|entry| &entry.state);
            // A row that has lost a change must not overwrite its entry before that is restored.
            let is_ahead = known.is_none_or(|known| {
                known.missing_from(row).is_empty()
                    && (known.id != row.id || !row.missing_from(known).is_empty())
            });
            if is_ahead {
                entries.insert(*digest, Entry { state: row.clone(), seen_at: now });
            }
        }
        entries.retain(|_, entry| entry.state.must_be_kept(now));
        (entries != self.by_digest).then_some(entries)
    }
}

/// A file's length and modification time.
type Version = (u64, SystemTime);

pub(super) struct RevocationFile {
    path: PathBuf,
    cache: Mutex<Option<(Version, Arc<Revocations>)>>,
}

impl RevocationFile {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, cache: Mutex::default() }
    }

    /// Returns the file's content. It is parsed only after a change, so every request can call
    /// this.
    pub(super) fn read(&self) -> io::Result<Arc<Revocations>> {
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Arc::default()),
            found => found?,
        };
        let version = (metadata.len(), metadata.modified()?);
        let mut cache = self.cache.lock();
        if let Some((_, cached)) = cache.as_ref().filter(|(cached, _)| *cached == version) {
            return Ok(Arc::clone(cached));
        }
        let by_digest: BTreeMap<Digest, Entry> = serde_json::from_slice(&fs::read(&self.path)?)?;
        let digests = by_digest.iter().map(|(digest, entry)| (entry.state.id.clone(), *digest));
        let digests = digests.collect();
        let revocations = Arc::new(Revocations { by_digest, digests });
        *cache = Some((version, Arc::clone(&revocations)));
        Ok(revocations)
    }

    pub(super) fn write(&self, entries: &BTreeMap<Digest, Entry>) -> io::Result<()> {
        let new = AtomicFile::begin(&self.path)?;
        new.file().write_all(&serde_json::to_vec(entries)?)?;
        // The server must be able to read a file that root wrote. The data folder's own permissions
        // keep other users out.
        #[cfg(unix)]
        new.file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        new.replace()
    }
}
