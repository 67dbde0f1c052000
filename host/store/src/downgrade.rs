//! Stops an attacker who can write the database from getting a forged token sealed (given an HMAC).
//!
//! One migration seals whatever token rows it finds, and the attacker could lower the schema
//! version to make it run again. So the head (the row with the number of the last record) must also
//! have its old-style seal, which that migration replaces and which cannot be made without the HMAC
//! key. A marker file beside the key stops an attacker who kept a head from before the upgrade.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use purser_ports::StoreError;

use crate::integrity::Head;
use crate::seal::{SealKey, Sealed};

fn marker(seal_key: &SealKey) -> PathBuf {
    seal_key.key_path().with_extension("upgraded")
}

/// Returns the head's new seal. Fails if the schema version may have been lowered by an attacker.
pub(crate) fn verify_and_reseal_head(
    seal_key: &SealKey,
    head: Option<Head>,
) -> Result<Vec<u8>, StoreError> {
    let verified =
        head.filter(|(last, stored)| seal_key.verifies(Sealed::OldHead { last: *last }, stored));
    let Some((last, _)) = verified else {
        return Err(StoreError::Damaged(
            "the journal is not upgraded, because its head does not match its key and its \
             schema version: either the key is another home's, or the journal has been changed. \
             Restore the right key, or the home from a backup"
                .into(),
        ));
    };
    let marker = marker(seal_key);
    if marker.exists() {
        return Err(StoreError::Damaged(format!(
            "the journal has an older schema version, though this home has already upgraded it, \
             so its tokens cannot be trusted. If you restored an older copy yourself, remove {}",
            marker.display()
        )));
    }
    Ok(seal_key.seal(Sealed::Head { last }).to_vec())
}

/// Records, outside the database, that the tokens have been sealed.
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
