//! Verifies the whole journal, and reads it out.

use purser_ports::{StoredRecord, Verification};
use rusqlite::{Connection, params};

use super::{Failure, journal, parsed, tokens};
use crate::evidence::{MISMATCHES, Walk};
use crate::seal::Seal;

pub(super) fn verify(connection: &Connection, seal: &Seal) -> Result<Verification, Failure> {
    // One snapshot, however much a server appends meanwhile.
    let snapshot = connection.unchecked_transaction()?;
    let mut select = snapshot.prepare(
        "SELECT number, number, seal, run_id, version, record FROM journal
         UNION ALL SELECT first, last, seal, NULL, NULL, NULL FROM journal_gaps ORDER BY 1",
    )?;
    let (mut rows, mut walk) = (select.query([])?, Walk::new(seal));
    while let Some(row) = rows.next()? {
        // A value of the wrong kind reads as a default, and so breaks the seal.
        let number = |column| row.get::<_, u64>(column).unwrap_or_default();
        let text = |column| row.get_ref(column).ok().and_then(|value| value.as_str().ok());
        let version = u32::try_from(number(4)).unwrap_or_default();
        let record = text(3).map(|run| (run, version, text(5).unwrap_or_default()));
        walk.take((number(0), number(1)), &row.get::<_, Vec<u8>>(2).unwrap_or_default(), record);
    }
    walk.reach(journal::head_row(&snapshot)?);
    for text in snapshot.prepare(MISMATCHES)?.query_map([], |row| row.get(0))? {
        walk.fault(text?);
    }
    for fault in tokens::all_rows(&snapshot)?.iter().filter_map(|row| row.fault(seal)) {
        walk.fault(fault);
    }
    Ok(walk.end(snapshot.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?))
}

pub(super) fn export(
    connection: &Connection,
    after: u64,
    limit: usize,
) -> Result<Vec<StoredRecord>, Failure> {
    let mut select = connection.prepare_cached(
        "SELECT number, run_id, journal.version, tenant, record, lower(hex(journal.seal))
         FROM journal LEFT JOIN runs ON id = run_id WHERE number > ?1 ORDER BY number LIMIT ?2",
    )?;
    let records = select.query_map(params![after, limit], |row| {
        Ok(StoredRecord {
            number: row.get(0)?,
            run_id: parsed(row, 1)?,
            version: row.get(2)?,
            tenant: parsed(row, 3).ok(),
            record: row.get(4)?,
            seal: row.get(5)?,
        })
    })?;
    Ok(records.collect::<Result<_, _>>()?)
}
