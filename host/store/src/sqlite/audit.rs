//! Checks the whole journal (the event log) for tampering, and exports its records.

use purser_ports::{StoredRecord, Verification};
use rusqlite::{Connection, params};

use super::error::Result;
use super::statements::Statements;
use super::{journal, tokens};
use crate::integrity::{JournalVerifier, MISMATCHES, SELECT_ENTRIES};
use crate::rows::{self, Columns};
use crate::seal::SealKey;
use crate::token_row::TokenFilter;

pub(super) fn verify(connection: &Connection, seal_key: &SealKey) -> Result<Verification> {
    // Everything is read from one snapshot, however much a server appends meanwhile.
    let snapshot = connection.unchecked_transaction()?;
    let mut verifier = JournalVerifier::new(seal_key);
    let mut select = snapshot.prepare(SELECT_ENTRIES)?;
    let mut entries = select.query([])?;
    while let Some(row) = entries.next()? {
        verifier.check_entry(row);
    }
    Ok(verifier.finish(
        journal::head_row(&snapshot)?,
        snapshot.rows(MISMATCHES, [], |row| row.value(0))?,
        &tokens::select(&snapshot, TokenFilter::All)?,
        snapshot.query_row("SELECT count(*) FROM runs", [], |row| row.get(0))?,
    ))
}

pub(super) fn export(
    connection: &Connection,
    after: u64,
    limit: usize,
) -> Result<Vec<StoredRecord>> {
    let select = "SELECT number, run_id, journal.version, tenant, record, lower(hex(journal.seal))
        FROM journal LEFT JOIN runs ON id = run_id WHERE number > ?1 ORDER BY number LIMIT ?2";
    connection.rows(select, params![after, limit], |row| rows::stored_record(row))
}
