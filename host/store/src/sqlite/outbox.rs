//! What people have yet to be told of. An entry is written with the decision behind it.

use std::time::Duration;

use purser_core::Timestamp;
use purser_core::run::{Summary, Topic};
use purser_ports::{OutboxEntry, clock};
use rusqlite::{Connection, params};

use super::writer::Batch;
use super::{Failure, parsed};

pub(super) fn add(batch: &Batch, run: &Summary, topic: &Topic) -> Result<(), Failure> {
    let mut insert = batch
        .connection
        .prepare_cached("INSERT OR IGNORE INTO outbox VALUES (?1, ?2, ?3, 0, ?4)")?;
    insert.execute(params![
        topic.id(),
        run.run_id.as_str(),
        run.tenant.as_str(),
        batch.now.millis()
    ])?;
    Ok(())
}

pub(super) fn has_due(connection: &Connection) -> Result<bool, Failure> {
    let mut select = connection.prepare_cached("SELECT 1 FROM outbox WHERE due_at <= ?1")?;
    Ok(select.exists([clock::now().millis()])?)
}

pub(super) fn claim(
    batch: &Batch,
    limit: usize,
    lease: Duration,
) -> Result<Vec<OutboxEntry>, Failure> {
    let mut update = batch.connection.prepare_cached(
        "UPDATE outbox SET attempts = attempts + 1, due_at = ?2
         WHERE topic IN (SELECT topic FROM outbox WHERE due_at <= ?1 ORDER BY due_at LIMIT ?3)
         RETURNING topic, run_id, attempts",
    )?;
    let claimed = update.query_map(
        params![batch.now.millis(), (batch.now + lease).millis(), limit],
        |row| {
            Ok(OutboxEntry { topic: parsed(row, 0)?, run: parsed(row, 1)?, attempt: row.get(2)? })
        },
    )?;
    Ok(claimed.collect::<Result<_, _>>()?)
}

pub(super) fn release(
    batch: &Batch,
    topic: &Topic,
    again_at: Option<Timestamp>,
) -> Result<(), Failure> {
    match again_at {
        Some(at) => batch.connection.execute(
            "UPDATE outbox SET due_at = ?2 WHERE topic = ?1",
            params![topic.id(), at.millis()],
        ),
        None => batch.connection.execute("DELETE FROM outbox WHERE topic = ?1", [topic.id()]),
    }?;
    Ok(())
}
