//! The outbox: notifications to deliver, each stored in the same commit as the decision it reports.

use std::time::Duration;

use purser_core::Timestamp;
use purser_core::run::{OutboxTopic, Summary};
use purser_ports::{OutboxEntry, clock};
use rusqlite::{Connection, params};

use super::error::Result;
use super::statements::{Batch, Statements};
use crate::rows;

pub(super) fn add(batch: &Batch, run: &Summary, topic: &OutboxTopic) -> Result<()> {
    let values = params![topic.id(), run.run_id.as_str(), run.tenant.as_str(), batch.now.millis()];
    batch
        .connection
        .run("INSERT OR IGNORE INTO outbox VALUES (?1, ?2, ?3, 0, ?4)", values)
        .map(drop)
}

pub(super) fn has_due(connection: &Connection) -> Result<bool> {
    let mut select = connection.prepare_cached("SELECT 1 FROM outbox WHERE due_at <= ?1")?;
    Ok(select.exists([clock::now().millis()])?)
}

pub(super) fn lease(batch: &Batch, limit: usize, lease: Duration) -> Result<Vec<OutboxEntry>> {
    let update = "UPDATE outbox SET attempts = attempts + 1, due_at = ?2
        WHERE topic IN (SELECT topic FROM outbox WHERE due_at <= ?1 ORDER BY due_at LIMIT ?3)
        RETURNING topic, run_id, attempts";
    let arguments = params![batch.now.millis(), (batch.now + lease).millis(), limit];
    batch.connection.rows(update, arguments, |row| rows::outbox_entry(row))
}

pub(super) fn release(
    batch: &Batch,
    topic: &OutboxTopic,
    again_at: Option<Timestamp>,
) -> Result<()> {
    let postpone = "UPDATE outbox SET due_at = ?2 WHERE topic = ?1";
    match again_at {
        Some(at) => batch.connection.run(postpone, params![topic.id(), at.millis()])?,
        None => batch.connection.run("DELETE FROM outbox WHERE topic = ?1", [topic.id()])?,
    };
    Ok(())
}
