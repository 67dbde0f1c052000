//! The values that runs share.

use purser_core::run::{Key, KeyWrite};
use purser_core::{TenantId, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};

use super::Failure;
use super::writer::Batch;

pub(super) fn get(connection: &Connection, key: Key) -> Result<Option<String>, Failure> {
    let mut select = connection.prepare_cached("SELECT value FROM keys WHERE key = ?1")?;
    Ok(select.query_row([key.0], |row| row.get(0)).optional()?)
}

/// Writes a key, and makes the runs that wait on it due.
pub(super) fn put(
    batch: &Batch,
    tenant: Option<&TenantId>,
    write: &KeyWrite,
) -> Result<(), Failure> {
    let mut upsert = batch.connection.prepare_cached(
        "INSERT INTO keys VALUES (?1, ?2, ?3, ?4)
         ON CONFLICT (key) DO UPDATE SET value = ?3, idle_from = ?4",
    )?;
    let (tenant, idle_from) =
        (tenant.map(TenantId::as_str), write.idle_from.map(Timestamp::millis));
    upsert.execute(params![write.key.0, tenant, write.value, idle_from])?;
    let mut wake =
        batch.connection.prepare_cached("UPDATE runs SET wake_at = ?2 WHERE waits_on = ?1")?;
    wake.execute(params![write.key.0, batch.now.millis()])?;
    Ok(())
}
