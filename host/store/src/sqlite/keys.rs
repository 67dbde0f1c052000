//! The `keys` table: small values that runs share, such as deduplication records.

use purser_core::run::{Key, KeyWrite};
use purser_core::{TenantId, Timestamp};
use rusqlite::{Connection, params};

use super::error::Result;
use super::statements::{Batch, Statements};
use crate::rows::Columns;

pub(super) fn get(connection: &Connection, key: Key) -> Result<Option<String>> {
    connection.first_row("SELECT value FROM keys WHERE key = ?1", [key.0], |row| row.value(0))
}

/// Writes a key-value entry, and schedules the runs that are waiting for it to change.
pub(super) fn put(batch: &Batch, tenant: Option<&TenantId>, write: &KeyWrite) -> Result<()> {
    let prunable_from = write.prunable_from.map(Timestamp::millis);
    batch.connection.run(
        "INSERT INTO keys VALUES (?1, ?2, ?3, ?4) ON CONFLICT (key) DO UPDATE SET value = ?3, idle_from = ?4",
        params![write.key.0, tenant.map(TenantId::as_str), write.value, prunable_from],
    )?;
    let wake = "UPDATE runs SET wake_at = ?2 WHERE waits_on = ?1";
    batch.connection.run(wake, params![write.key.0, batch.now.millis()]).map(drop)
}

/// Returns false, and writes nothing, unless the key has the expected value.
pub(super) fn swap(
    batch: &Batch,
    tenant: Option<&TenantId>,
    expected: &Option<String>,
    write: &KeyWrite,
) -> Result<bool> {
    if get(batch.connection, write.key)? != *expected {
        return Ok(false);
    }
    put(batch, tenant, write).map(|()| true)
}
