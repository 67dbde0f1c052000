//! Appends sealed records, and reads them back.

use purser_core::RunId;
use purser_engine::ports::StoreError;
use rusqlite::{Connection, OptionalExtension, params};

use super::Failure;
use super::writer::Batch;
use crate::seal::{Seal, Sealed};

/// The number of the last record. Building on a head that has been changed would seal the change.
pub(super) fn head(connection: &Connection, seal: &Seal) -> Result<u64, Failure> {
    let mut statement = connection.prepare_cached("SELECT last, seal FROM journal_head")?;
    let head =
        statement.query_row([], |row| Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?))).optional()?;
    match head {
        Some((last, stored)) if seal.verifies(Sealed::Head { last }, &stored) => Ok(last),
        _ => Err(StoreError::Damaged(
            "the journal's head does not match its key: either the key is another home's, \
             or the journal has been changed"
                .into(),
        )
        .into()),
    }
}

pub(super) fn append(
    batch: &mut Batch,
    run: &RunId,
    version: u32,
    text: &str,
) -> Result<(), Failure> {
    let number = 1 + batch.last_record.map_or_else(|| head(batch.connection, batch.seal), Ok)?;
    let seal = batch.seal.of(Sealed::Record { number, run: run.as_str(), version, text });
    let mut insert =
        batch.connection.prepare_cached("INSERT INTO journal VALUES (?1, ?2, ?3, ?4, ?5)")?;
    insert.execute(params![number, run.as_str(), version, text, seal])?;
    batch.last_record = Some(number);
    Ok(())
}

/// Moves the head past what the batch has appended.
pub(super) fn close(batch: &Batch) -> Result<(), Failure> {
    if let Some(last) = batch.last_record {
        let mut update =
            batch.connection.prepare_cached("UPDATE journal_head SET last = ?1, seal = ?2")?;
        update.execute(params![last, batch.seal.of(Sealed::Head { last })])?;
    }
    Ok(())
}

/// Checks each seal, so that an approval written straight into the database moves nothing.
pub(super) fn records(
    connection: &Connection,
    seal: &Seal,
    run: &RunId,
) -> Result<Vec<String>, Failure> {
    let mut statement = connection.prepare_cached(
        "SELECT number, record, seal, (SELECT version FROM runs WHERE id = ?1)
         FROM journal WHERE run_id = ?1 ORDER BY version",
    )?;
    let mut rows = statement.query([run.as_str()])?;
    let (mut records, mut expected) = (Vec::new(), Some(0));
    let tampered = |version| {
        StoreError::Damaged(format!("record {version} of {run} has been changed or removed"))
    };
    for version in 1.. {
        let Some(row) = rows.next()? else { break };
        let text: String = row.get(1)?;
        let sealed =
            Sealed::Record { number: row.get(0)?, run: run.as_str(), version, text: &text };
        if !seal.verifies(sealed, &row.get::<_, Vec<u8>>(2)?) {
            return Err(tampered(version as usize).into());
        }
        records.push(text);
        expected = row.get(3)?;
    }
    if expected != Some(records.len()) {
        return Err(tampered(records.len() + 1).into());
    }
    Ok(records)
}
