//! Keeps the migration that seals tokens from running twice.
//!
//! That migration vouches for whatever rows it finds, and anyone who can write the database can set
//! its format back. So the format number is not believed. The head must have the older kind of seal,
//! which the migration replaces and which cannot be made without the key. A marker beside the key also
//! stops someone who has kept a head from before the upgrade.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use purser_ports::StoreError;

use crate::integrity::Head;
use crate::seal::{Seal, Sealed};

fn marker(seal: &Seal) -> PathBuf {
    seal.key_path().with_extension("upgraded")
}

/// Fails unless the journal really is from before tokens were sealed. Returns its head's new seal.
pub(crate) fn upgrade_head(seal: &Seal, head: Option<Head>) -> Result<Vec<u8>, StoreError> {
    let genuine =
        head.filter(|(last, stored)| seal.verifies(Sealed::OldHead { last: *last }, stored));
    let Some((last, _)) = genuine else {
        return Err(StoreError::Damaged(
            "the journal is not upgraded, because its head does not match its key and its format: \
             either the key is another home's, or the journal has been changed. \
             Restore the right key, or the home from a backup"
                .into(),
        ));
    };
    let marker = marker(seal);
    if marker.exists() {
        return Err(StoreError::Damaged(format!(
            "the journal has an older format, though this home has already upgraded it, so its \
             tokens cannot be trusted. If you restored an older copy yourself, remove {}",
            marker.display()
        )));
    }
    Ok(seal.of(Sealed::Head { last }).to_vec())
}

/// Records, outside the database, that the journal has sealed tokens.
pub(crate) fn record_upgrade(seal: &Seal) -> Result<(), StoreError> {
    let marker = marker(seal);
    if marker.exists() {
        return Ok(());
    }
    // The file is empty, so that a full disk does not keep the journal from opening.
    let Err(error) = fs::File::create(&marker).and_then(|file| file.sync_all()) else {
        return Ok(());
    };
    match error.kind() {
        // Keys are often mounted read-only. The head's seal is then the only guard.
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Ok(()),
        _ => Err(StoreError::Unavailable(format!("cannot write {}: {error}", marker.display()))),
    }
}
