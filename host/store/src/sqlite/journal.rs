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

/// Writes the head anew, which proves that there is room and that the key is this journal's.
pub(super) fn probe(batch: &mut Batch) -> Result<(), Failure> {
    let last = batch.last_record.map_or_else(|| head(batch.connection, batch.seal), Ok)?;
    // SQLite would skip an update that changes nothing.
    batch.connection.execute("DELETE FROM journal_head", [])?;
    let seal = batch.seal.of(Sealed::Head { last });
    batch.connection.execute("INSERT INTO journal_head VALUES (?1, ?2)", params![last, seal])?;
    Ok(())
}

/// Checks each seal, so that an approval written straight into the database moves nothing.
pub(super) fn records(
    connection: &Connection,
    seal: &Seal,
    run: &RunId,
) -> Result<Vec<String>, Failure> {
    // One statement, so that the records and the seal on their number are of one moment.
    let mut statement = connection.prepare_cached(
        "SELECT number, record, seal, (SELECT seal FROM runs WHERE id = ?1),
                (SELECT last FROM journal_gaps WHERE first <= number ORDER BY first DESC LIMIT 1) >= number
         FROM journal WHERE run_id = ?1 ORDER BY version",
    )?;
    let mut rows = statement.query([run.as_str()])?;
    let tampered = |version| {
        StoreError::Damaged(format!("record {version} of {run} has been changed or removed"))
    };
    let (mut records, mut version, mut tip) = (Vec::new(), 0, None::<Vec<u8>>);
    while let Some(row) = rows.next()? {
        version += 1;
        let (text, was_pruned): (String, Option<bool>) = (row.get(1)?, row.get(4)?);
        let sealed =
            Sealed::Record { number: row.get(0)?, run: run.as_str(), version, text: &text };
        if was_pruned == Some(true) || !seal.verifies(sealed, &row.get::<_, Vec<u8>>(2)?) {
            return Err(tampered(version).into());
        }
        records.push(text);
        tip = row.get(3)?;
    }
    if version > 0
        && !seal.verifies(Sealed::Tip { run: run.as_str(), version }, &tip.unwrap_or_default())
    {
        return Err(tampered(version + 1).into());
    }
    Ok(records)
}
