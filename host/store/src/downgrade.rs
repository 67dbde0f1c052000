//! Prevents a downgrade attack on the migration that seals tokens.
//!
//! That migration seals whatever token rows it finds, and anyone who can write the database can set
//! its format number back to make it run again. So the format number is not trusted. The journal's
//! head must also have the older kind of seal, which the migration replaces and which cannot be
//! made without the key. A marker file beside the key stops someone who has kept a head from before
//! the upgrade.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use purser_ports::StoreError;

use crate::integrity::Head;
use crate::seal::{SealKey, Sealed};

fn marker(seal_key: &SealKey) -> PathBuf {
    seal_key.key_path().with_extension("upgraded")
}

/// Returns the head's new seal. Fails unless the journal really dates from before tokens were
/// sealed.
pub(crate) fn upgrade_head(seal_key: &SealKey, head: Option<Head>) -> Result<Vec<u8>, StoreError> {
    let verified =
        head.filter(|(last, stored)| seal_key.verifies(Sealed::OldHead { last: *last }, stored));
    let Some((last, _)) = verified else {
        return Err(StoreError::Damaged(
            "the journal is not upgraded, because its head does not match its key and its format: \
             either the key is another home's, or the journal has been changed. \
             Restore the right key, or the home from a backup"
                .into(),
        ));
    };
    let marker = marker(seal_key);
    if marker.exists() {
        return Err(StoreError::Damaged(format!(
            "the journal has an older format, though this home has already upgraded it, so its \
             tokens cannot be trusted. If you restored an older copy yourself, remove {}",
            marker.display()
        )));
    }
    Ok(seal_key.seal(Sealed::Head { last }).to_vec())
}

/// Records, outside the database, that the journal has sealed tokens.
pub(crate) fn record_upgrade(seal_key: &SealKey) -> Result<(), StoreError> {
    let marker = marker(seal_key);
    if marker.exists() {
        return Ok(());
    }
    // The file is empty, so that a full disk does not keep the journal from opening.
    let Err(error) = fs::File::create(&marker).and_then(|file| file.sync_all()) else {
        return Ok(());
    };
    match error.kind() {
        // Keys are often mounted read-only. The head's seal is then the only protection.
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Ok(()),
        _ => Err(StoreError::Unavailable(format!("cannot write {}: {error}", marker.display()))),
    }
}
